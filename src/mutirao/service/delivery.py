"""Reading a task's change, and merging it."""

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import listing
from mutirao.repo.mirror import Mirror
from mutirao.repo.upstream import upstream_of
from mutirao.service.app import App, find_project, find_task
from mutirao.store import dependencies
from mutirao.store.rows import Project, Task
from mutirao.store.runs import Fenced
from mutirao.store.tables import tasks
from mutirao.team import merging
from mutirao.team.team import Team


async def diff(app: App, name: str) -> tuple[Task, bytes]:
    """The task's latest work, gated or not. `merge` will hold to the commit that this showed."""
    with app.changing(name, "viewer") as (tx, task):
        if task.commit is None:
            raise MutiraoError(f"{task.id} has no commit yet.")
        tx.update(task, shown=task.commit)
    return task, await Mirror(app.home.folder(task.project_id).mirror).diff(task.start, task.commit)


def mergeable(app: App, repo: str | None) -> tuple[list[Task], list[tuple[Task, str]]]:
    """What `merge --all` takes, in the order in which they were tried together, and what it leaves out and why."""
    taken: dict[str, Task] = {}
    left_out = []
    with app.db.read() as tx:
        ready = tasks.c.project_id == find_project(tx, repo).id, tasks.c.state == "awaiting_user"
        needs = dependencies.unmerged(tx, *ready)
        for task in tx.select(Task, *ready, order="ready_at"):
            missing = [need for need in needs.get(task.id, ()) if need not in taken]
            if why := f"it builds on {listing(missing)}" if missing else _reservation(task):
                left_out.append((task, why))
            else:
                taken[task.id] = task
    return list(taken.values()), left_out


def _reservation(task: Task) -> str:
    assert task.evidence
    if task.shown not in (None, task.published):
        return "it changed after you last read its diff"
    return "it is unchecked" if task.evidence.unchecked else "; ".join(task.evidence.flags)


async def merge(app: App, team: Team, name: str, commit: str | None = None) -> tuple[Task, str | None]:
    """Return the task, merged or sent back, and a remark if its branch holds more than was taken."""
    with app.db.read() as tx:
        project = tx.get(Project, find_task(tx, name).project_id)
    with app.home.lock(f"merge-{project.id}", wait=False) as held:
        if not held:
            raise MutiraoError(f"Another merge into {project.name} is under way. Try again when it has ended.")
        with app.changing(name, "maintainer") as (tx, task):
            _check_ready(task, commit)
            if missing := dependencies.unmerged(tx, tasks.c.id == task.id).get(task.id):
                raise MutiraoError(f"{task.id} builds on {listing(missing)}. Merge that first, or use `merge --all`.")
            row = merging.begin(tx, task)
        try:
            task = await merging.merge(team, row, task, app.person)
        except Fenced:
            raise MutiraoError(f"{task.id} changed while it was being merged. See `mutirao status`.") from None
    branch_tip = await upstream_of(project.source).tip(task.branch)
    moved = branch_tip not in (None, task.published)
    return (task, f"{task.branch} has commits that the gates never saw. They were not merged." if moved else None)


def _check_ready(task: Task, commit: str | None) -> None:
    if task.state == "merged":
        raise MutiraoError(f"{task.id} is already merged.")
    if task.state != "awaiting_user" or not task.published:
        raise MutiraoError(f"{task.id} is {task.state}, and only a task that has passed its gates can be merged.")
    if commit is not None and len(commit) < 7:
        raise UsageError("Give at least seven characters of the commit.")
    if not task.published.startswith(commit or task.shown or ""):
        raise MutiraoError(
            f"{task.id} is now at {task.published[:12]}, not the {(commit or task.shown or '')[:12]} that you saw. "
            f"Read it again with `mutirao diff {task.id}`."
        )
