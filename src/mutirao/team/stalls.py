"""Saying why queued work cannot start, once everyone is idle."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.text import count, listing
from mutirao.store import containers
from mutirao.store.rows import Project, Task
from mutirao.store.tables import dependencies, projects, runs, tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import claims

_QUEUED = ((tasks.c.state == "todo") & tasks.c.waiting_for.is_(None)) | (
    (tasks.c.state == "awaiting_qa") & (tasks.c.waiting_for == "dependency")
)
_WITH_QUEUE = sa.exists().where(tasks.c.project_id == projects.c.id, _QUEUED)


def report_stalls(tx: Transaction) -> None:
    """Each cause is logged once, and again only after it has changed."""
    for project in tx.select(Project, _WITH_QUEUE | (projects.c.stalled != "")):
        if (cause := _cause(tx, project)) != project.stalled:
            tx.update(project, stalled=cause)
            if cause:
                tx.emit(Source(project.id, "server"), ev.Stalled(cause))


def _cause(tx: Transaction, project: Project) -> str:
    ours = tasks.c.project_id == project.id
    queued = tx.count(ours, _QUEUED)
    if not queued:
        return ""
    waiting = f"{count(queued, 'task')} cannot start"
    if not containers.is_running(tx, project.id):
        return f"{waiting}: {'no runner is connected, or ' * project.settings.on_runner}the container is not running."
    moving = runs.c.project_id == project.id, runs.c.role != names.MERGE, claims.ACTIVE
    if tx.execute(sa.select(runs.c.id).where(*moving).limit(1)).first():
        return ""
    if not claims.available(tx, project):
        return f"{waiting}: every developer was stopped after three blocked tasks in a row."
    if claims.paused_sessions(tx, project.id):
        return f"{waiting} until a budget is raised, or the provider's account is mended."
    stuck = (tasks.c.state == "blocked") | (tasks.c.waiting_for != "dependency")
    needed = sa.exists().where(dependencies.c.needs_id == tasks.c.id)
    if roots := tx.select(Task, ours, stuck, needed, order="created_at", limit=20):
        causes = listing(f"{task.id} ({task.waiting_for or task.state})" for task in roots)
        return f"{waiting} before you deal with {causes}."
    return f"{waiting}: the base's setup waits for a decision."
