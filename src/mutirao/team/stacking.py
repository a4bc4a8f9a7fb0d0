"""Building a task on the tasks that it needs, and rebuilding it when they or its base change."""

import time

from mutirao.core import events as ev
from mutirao.core.errors import Failed
from mutirao.core.text import listing
from mutirao.repo.mirror import Mirror
from mutirao.store import dependencies, runs
from mutirao.store.rows import Base, Project, Task
from mutirao.store.runs import Run
from mutirao.store.transaction import Transaction
from mutirao.team import bases, briefs, lifecycle


def footing(tx: Transaction, task: Task) -> tuple[str, ...]:
    """The commits that the task should stand on: its base, then what it needs."""
    needed = (need.published for need in dependencies.needs(tx, task.id))
    return (tx.get(Base, task.base_id).commit, *filter(None, needed))


def is_current(tx: Transaction, task: Task) -> bool:
    return not task.unmet and task.stacked_on == footing(tx, task)


def move_to_base(tx: Transaction, task: Task, base: Base) -> Task:
    """Give the task other commands, or a newer commit, which then already holds whatever has been merged."""
    base, before = bases.register(tx, base, task.session_id), tx.get(Base, task.base_id)
    for need in dependencies.needs(tx, task.id):
        if need.state == "merged" and base.commit != before.commit:
            dependencies.remove(tx, task.id, need.id)
    for run in runs.unfinished(tx, task.id):
        tx.update(run, base_id=base.id)
    need_commands(tx, task, base)
    return tx.update(task, base_id=base.id)


def need_commands(tx: Transaction, task: Task, base: Base) -> None:
    """Code that is judged by commands which its base cannot run builds on the branch that brings their files."""
    if base.bare and task.kind == "code" and (name := tx.get(Project, task.project_id).settings.commands_need):
        beneath = [need.id for need in dependencies.needs(tx, name)]
        if tx.get(Task, name).base_branch == task.base_branch and task.id not in beneath:
            dependencies.add(tx, task.id, [name])


async def stack_new(run: Run) -> None:
    """Before a developer has a tree."""
    with run.db.read() as tx:
        wanted = footing(tx, task := run.task(tx))
    if wanted != task.stacked_on and task.commit is None:
        start = await _combine(Mirror(run.folder.mirror), wanted)
        with run.transaction() as tx:
            tx.update(task, start=start, stacked_on=wanted)


async def rebuild(run: Run, commit: str, message: str) -> None:
    """Move the task's change onto what it should now stand on. That ends `run`, a cycle of the gates."""
    mirror = Mirror(run.folder.mirror)
    with run.db.read() as tx:
        task = run.task(tx)
        wanted, needs = footing(tx, task), dependencies.needs(tx, task.id)
    start = await _combine(mirror, wanted)
    merge = await mirror.merge(start, commit, since=task.start)
    commit = await mirror.commit(merge.tree, [start], message, time.time())
    await mirror.keep(f"tasks/{task.id}", commit)
    with run.transaction() as tx:
        task = tx.update(task, start=start, stacked_on=wanted, commit=commit, evidence=None)
        tx.emit(run.source, ev.Rebuilt(start, tuple(need.id for need in needs)))
        lifecycle.tell_developer(tx, task, briefs.after_rebuild(task.base_branch, needs))
        if merge.conflicts:
            reason = f"it conflicts with other work in {listing(merge.conflicts)}"
            lifecycle.send_back(tx, run.row, reason, briefs.after_conflict(merge.conflicts))
        else:
            lifecycle.start_gates(tx, task, commit=commit)


async def _combine(mirror: Mirror, commits: tuple[str, ...]) -> str:
    latest = (await mirror.git("merge-base", "--independent", *commits)).text.split()
    start, *others = (commit for commit in dict.fromkeys(commits) if commit in latest)
    for commit in others:
        merge = await mirror.merge(start, commit)
        if merge.conflicts:
            reason = f"The work that this task builds on conflicts in {listing(merge.conflicts)}."
            advice = "Resume it to start from the branch as it is now, or close a task that it needs."
            raise Failed("code", reason, advice)
        start = await mirror.commit(merge.tree, [start, commit], "Combine the work that a task needs", time.time())
    await mirror.keep(f"bases/{start}", start)
    return start
