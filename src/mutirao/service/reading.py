"""Showing a person a task's change: all of it, or what is new to them."""

from dataclasses import dataclass

from mutirao.core import events as ev
from mutirao.core.actions import has_role
from mutirao.core.errors import MutiraoError
from mutirao.core.text import listing
from mutirao.service.app import App, find_task
from mutirao.service.projects import mirror_of
from mutirao.store import log
from mutirao.store.rows import Member, Task
from mutirao.store.tables import events
from mutirao.store.transaction import Source, Transaction


@dataclass(frozen=True)
class OldSide:
    """What a task's commit is compared with."""

    tree: str
    remark: str = ""


async def diff(app: App, name: str, *, only_new: bool = False) -> tuple[Task, bytes, OldSide]:
    """The task's latest work, gated or not."""
    with app.db.read() as tx:
        task = find_task(tx, name)
    if task.commit is None:
        raise MutiraoError(f"{task.id} has no commit yet.")
    old = await old_side(app, task, only_new=only_new)
    patch = await mirror_of(app, task.project_id).diff(old.tree, task.commit)
    note_shown(app, task)
    return task, patch, old


async def patches(app: App, task: Task, old: OldSide | None = None) -> list[tuple[str, str, bytes]]:
    """Each changed file's path before and after, and its part of the diff."""
    mirror = mirror_of(app, task.project_id)
    return await mirror.patches(old.tree if old else task.start, task.commit) if task.commit else []


async def old_side(app: App, task: Task, *, only_new: bool) -> OldSide:
    """An earlier version is first moved onto the task's present start, so that other people's work stays out."""
    if not (only_new and (read := last_read(app, task))):
        return OldSide(task.start)
    moved = await mirror_of(app, task.project_id).merge(task.start, read.commit, since=read.start)
    if moved.conflicts:  # git settles some without markers, so its tree could hold what the person never saw
        conflict = f"what you read conflicts with other work in {listing(moved.conflicts)}"
        return OldSide(task.start, f"This is the whole change, since {conflict}.")
    return OldSide(moved.tree, f"This is only what differs from {read.commit[:8]}, which you read.")


def last_read(app: App, task: Task) -> ev.ChangeShown | None:
    """The version that this person was shown before the present one."""
    with app.db.read() as tx:
        return next((shown for shown in _shown_to(tx, app.person, task) if shown.commit != task.commit), None)


def note_shown(app: App, task: Task, *, in_full: bool = True) -> None:
    """Only a change that was shown in full counts as read. Any that a maintainer was shown binds `merge`."""
    assert task.commit
    shown = ev.ChangeShown(task.commit, task.start)
    with app.db.read() as tx:
        role = tx.get(Member, task.project_id, app.person).role
        is_news = in_full and has_role(role, "developer") and _shown_to(tx, app.person, task)[:1] != [shown]
    binds = has_role(role, "maintainer") and task.shown != task.commit
    if is_news or binds:
        with app.changing(task.id) as (tx, current):
            if is_news:
                tx.emit(Source.of(task, app.person), shown)
            if binds:
                tx.update(current, shown=task.commit)


def _shown_to(tx: Transaction, person: str, task: Task) -> list[ev.ChangeShown]:
    """The last two versions, the latest first."""
    records = log.before(tx, None, 2, events.c.task_id == task.id, events.c.actor == person, kinds=[ev.ChangeShown])
    return [record.event for record in reversed(records) if isinstance(record.event, ev.ChangeShown)]
