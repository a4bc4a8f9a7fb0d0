"""Merging finished tasks."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import listing
from mutirao.repo.upstream import upstream_of
from mutirao.service.app import App, find_project, find_task
from mutirao.store import dependencies
from mutirao.store.rows import Project, RunRow, Task
from mutirao.store.runs import Fenced, Run
from mutirao.store.tables import tasks
from mutirao.team import merging
from mutirao.team.team import Team


@dataclass(frozen=True)
class LeftOut:
    task: Task
    why: str
    may_be_named: bool  # or else what it builds on must go first


def mergeable(app: App, repo: str | None) -> tuple[list[Task], list[LeftOut]]:
    """What `merge --all` takes, in the order in which they were tried together, and what it leaves out."""
    taken: dict[str, Task] = {}
    left_out = []
    with app.db.read() as tx:
        ready = tasks.c.project_id == find_project(tx, repo).id, tasks.c.state == "awaiting_user"
        needs = dependencies.unmerged(tx, *ready)
        for task in tx.select(Task, *ready, order="ready_at"):
            missing = [need for need in needs.get(task.id, ()) if need not in taken]
            if why := f"it builds on {listing(missing)}" if missing else _reservation(task):
                left_out.append(LeftOut(task, why, may_be_named=not missing))
            else:
                taken[task.id] = task
    return list(taken.values()), left_out


def _reservation(task: Task) -> str:
    assert task.evidence
    if task.changed_since_shown:
        return "it changed after you last read its diff"
    return "it is unchecked" if task.evidence.unchecked else "; ".join(task.evidence.flags)


@dataclass(frozen=True)
class Outcome:
    task: Task  # merged, or sent back
    remark: str | None = None


async def merge(
    app: App, team: Team, wanted: Sequence[tuple[str, str | None]], tell: Callable[[str, Outcome | MutiraoError], None]
) -> None:
    """Take each task, at the commit given for it. One that is refused does not stop the others."""
    with app.db.read() as tx:
        left = {find_task(tx, name).id: commit for name, commit in wanted}

    async def settled(task_id: str, refusal: MutiraoError | None = None) -> None:
        outcome = refusal or await _outcome(app, task_id)
        del left[task_id]
        tell(task_id, outcome)

    if len(left) > 1:
        with suppress(MutiraoError):  # a landing was refused, which happens again below for the task that it concerns
            await _merge_together(app, team, dict(left), settled)
    for task_id, commit in list(left.items()):
        try:
            await _merge_together(app, team, {task_id: commit}, settled)
        except MutiraoError as refusal:
            tell(task_id, refusal)


async def _merge_together(
    app: App, team: Team, wanted: dict[str, str | None], settled: Callable[..., Awaitable[None]]
) -> None:
    with app.db.read() as tx:
        found = [tx.get(Task, task_id) for task_id in wanted]
        projects = {project.id: project for project in tx.select(Project)}
    for (project_id, branch), group in groupby(found, lambda task: (task.project_id, task.base_branch)):
        train = merging.Train(team, projects[project_id], branch, settled)
        with _merging(app, projects[project_id]):
            for task in group:
                try:
                    task, row = _begin(app, task.id, wanted[task.id], train.aboard)
                except MutiraoError as refusal:
                    await settled(task.id, refusal)
                else:
                    await train.add(Run(app.db, row, attended_by=app.person), task)
            await train.land()


def _begin(app: App, task_id: str, commit: str | None, ahead: Collection[str]) -> tuple[Task, RunRow]:
    with app.changing(task_id, "maintainer") as (tx, task):
        _check_ready(task, commit)
        needs = dependencies.unmerged(tx, tasks.c.id == task.id).get(task.id, ())
        if missing := listing(need for need in needs if need not in ahead):
            raise MutiraoError(f"{task.id} builds on {missing}. Merge that first.")
        return task, merging.begin(tx, task)


@contextmanager
def _merging(app: App, project: Project) -> Iterator[None]:
    with app.db.lock(f"merge-{project.id}", wait=False) as held:
        if not held:
            raise MutiraoError(f"Another merge into {project.name} is under way. Try again when it has ended.")
        try:
            with app.db.write() as tx:
                merging.end_all(tx, project.id)
            yield
        except Fenced:
            raise MutiraoError("The task changed while it was being merged. See `mutirao status`.") from None
        finally:
            with app.db.write() as tx:
                merging.end_all(tx, project.id)


async def _outcome(app: App, task_id: str) -> Outcome:
    with app.db.read() as tx:
        task = tx.get(Task, task_id)
        source = tx.get(Project, task.project_id).source
    if await upstream_of(source).tip(task.branch) in (None, task.published):
        return Outcome(task)
    return Outcome(task, f"{task.branch} has commits that the gates never saw. They were not merged.")


def _check_ready(task: Task, commit: str | None) -> None:
    if task.state == "merged":
        raise MutiraoError(f"{task.id} is already merged.")
    if task.waiting_for == "plan":
        raise MutiraoError(f"{task.id} waits for the plan, and then for its gates.")
    if task.waiting_for == "approval":
        raise MutiraoError(f"{task.id} waits for your approval first: see `mutirao approvals`.")
    if task.state != "awaiting_user" or not task.published:
        raise MutiraoError(f"{task.id} is {task.state}, and only a task that has passed its gates can be merged.")
    if commit is not None and len(commit) < 7:
        raise UsageError("Give at least seven characters of the commit.")
    if not task.published.startswith(commit or task.shown or ""):
        raise MutiraoError(
            f"{task.id} is now at {task.published[:12]}, not the {(commit or task.shown or '')[:12]} that you saw. "
            f"Read what has changed with `mutirao diff {task.id} --new`."
        )
