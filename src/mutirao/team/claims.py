"""The one place where a developer takes a task."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.store import budgets, containers, dependencies, runs
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Base, Developer, Project, RunRow, Task
from mutirao.store.tables import bases, developers, projects, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Source, Transaction
from mutirao.team import briefs, lifecycle
lazy from mutirao.team.bases import describe  # with it comes most of the engine, which `status` does not need

_RUNS_AHEAD = 4
CLAIMABLE = (
    tasks.c.state == "todo",
    tasks.c.unmet == 0,
    tasks.c.waiting_for.is_(None),
    sa.exists().where(bases.c.id == tasks.c.base_id, bases.c.ready),
)
# A run that waits for a person frees its lane. One on a provider's timer does not: the next would wait too.
ACTIVE = run_table.c.state.in_(("ready", "running")) | (
    (run_table.c.state == "waiting") & (run_table.c.waiting_for == "timer")
)
_HAS_WORK = sa.exists().where(tasks.c.project_id == projects.c.id, *CLAIMABLE)
_MAY_BE_BUSY = sa.exists().where(developers.c.project_id == projects.c.id, developers.c.idle_because.is_(None))
_TO_LOOK_AT = Prepared(sa.select(projects).where(_HAS_WORK | _MAY_BE_BUSY))


def claim_tasks(tx: Transaction) -> None:
    for project in tx.rows(Project, _TO_LOOK_AT, {}):
        _claim(tx, project)


def available(tx: Transaction, project: Project) -> list[Developer]:
    """The project's developers, other than those that were stopped."""
    known = {row.name: row for row in tx.select(Developer, developers.c.project_id == project.id)}
    team = (f"dev-{number}" for number in range(1, project.settings.parallel + 1))
    everyone = (known.get(name) or Developer(project_id=project.id, name=name) for name in team)
    return [row for row in everyone if len(row.blocked_in_a_row) < lifecycle.MAX_BLOCKED_IN_A_ROW]


def paused_sessions(tx: Transaction, project_id: str) -> list[str]:
    """Those in which one more task would only wait too: for the provider's account, or for a shared budget."""
    why = run_table.c.waiting_for
    waits = run_table.c.state == "waiting", why.in_(("provider", "budget")), run_table.c.project_id == project_id
    one_of_each = sa.select(sa.func.min(run_table.c.id)).where(*waits).group_by(run_table.c.session_id, why)
    return [
        run.session_id
        for run in tx.select(RunRow, run_table.c.id.in_(one_of_each))
        if run.waiting_for == "provider" or budgets.exhausted(tx, run, shared_only=True)
    ]


def claimable(tx: Transaction, project_id: str, limit: int, *where: sa.ColumnElement[bool]) -> list[Task]:
    ours = tasks.c.project_id == project_id, tasks.c.session_id.not_in(paused_sessions(tx, project_id))
    return tx.select(Task, *ours, *CLAIMABLE, *where, order="created_at", limit=limit)


def _claim(tx: Transaction, project: Project) -> None:
    lanes = tx.execute(sa.select(run_table.c.lane).where(run_table.c.project_id == project.id, ACTIVE)).scalars().all()
    busy = set(lanes)
    free = [developer for developer in available(tx, project) if developer.name not in busy]
    if free and busy:
        free = _take_over_corrections(tx, project, free)
    # Running far ahead of the gates would finish nothing sooner, and would fill the disk with trees.
    if not free or len(lanes) > project.settings.parallel * _RUNS_AHEAD:
        return
    queue = claimable(tx, project.id, len(free))
    running = containers.is_running(tx, project.id)
    for index, developer in enumerate(free):
        task = queue[index] if index < len(queue) else None
        if tx.find(Developer, project.id, developer.name) is None:
            if task is None:
                break  # developers are hired as they are needed
            tx.insert(developer)
        if task and running:
            tx.update(developer, idle_because=None)
            _start(tx, task, developer)
            continue
        reason = ev.DeveloperIdle() if running or not queue else ev.DeveloperLacksContainer()
        if developer.idle_because != reason.type:
            tx.update(developer, idle_because=reason.type)
            tx.emit(Source(project.id, developer.name), reason)


def _take_over_corrections(tx: Transaction, project: Project, free: list[Developer]) -> list[Developer]:
    """Work that came back to a busy developer goes on in a free one's lane, before any new task."""
    ours = run_table.c.project_id == project.id, run_table.c.role == names.DEVELOPER
    occupied = tx.execute(sa.select(run_table.c.lane).where(run_table.c.state == "running", *ours)).scalars().all()
    held_up = tx.select(RunRow, run_table.c.state == "ready", *ours, run_table.c.lane.in_(occupied), limit=len(free))
    for run, developer in zip(held_up, free, strict=False):
        runs.move(tx, run, "ready", lane=developer.name)
    return free[len(held_up) :]


def _start(tx: Transaction, task: Task, developer: Developer) -> None:
    task = tx.update(lifecycle.move(tx, task, "in_progress", by=developer.name), developer=developer.name)
    run = RunRow(
        project_id=task.project_id,
        session_id=task.session_id,
        base_id=task.base_id,
        task_id=task.id,
        role=names.DEVELOPER,
        agent=developer.name,
        lane=developer.name,
    )
    brief = briefs.for_developer(task, dependencies.needs(tx, task.id), describe(tx, task.base_id))
    tx.emit(Source.of(runs.create(tx, run)), ev.RunStarted(names.DEVELOPER, tx.get(Base, task.base_id).context, brief))
