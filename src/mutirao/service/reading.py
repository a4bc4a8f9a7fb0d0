"""Showing a person a task's change: all of it, or what is new to them."""

from mutirao.core import events as ev
from mutirao.core.actions import has_role
from mutirao.core.errors import MutiraoError
from mutirao.service.app import App, find_task
from mutirao.service.projects import mirror_of
from mutirao.store import log
from mutirao.store.rows import Member, Task
from mutirao.store.tables import events
from mutirao.store.transaction import Source, Transaction


async def diff(app: App, name: str, *, only_new: bool = False) -> tuple[Task, bytes, ev.ChangeShown | None]:
    """The task's latest work, gated or not, and the earlier version that it was compared with."""
    with app.db.read() as tx:
        task = find_task(tx, name)
    if task.commit is None:
        raise MutiraoError(f"{task.id} has no commit yet.")
    since = last_read(app, task) if only_new else None
    patch = await mirror_of(app, task.project_id).diff(await _old_side(app, task, since), task.commit)
    note_shown(app, task)
    return task, patch, since


async def patches(app: App, task: Task, since: ev.ChangeShown | None = None) -> list[tuple[str, str, bytes]]:
    """Each changed file's path before and after, and its part of the diff."""
    if task.commit is None:
        return []
    return await mirror_of(app, task.project_id).patches(await _old_side(app, task, since), task.commit)


async def _old_side(app: App, task: Task, since: ev.ChangeShown | None) -> str:
    """An earlier version is first moved onto the task's present start, so that other people's work stays out."""
    if since is None:
        return task.start
    return (await mirror_of(app, task.project_id).merge(task.start, since.commit, since=since.start)).tree


def last_read(app: App, task: Task) -> ev.ChangeShown | None:
    """The version that this person was shown before the present one."""
    with app.db.read() as tx:
        return next((shown for shown in _shown_to(tx, app.person, task) if shown.commit != task.commit), None)


def note_shown(app: App, task: Task) -> None:
    """What a maintainer was shown also binds `merge`, which refuses a task that has changed since."""
    assert task.commit
    shown = ev.ChangeShown(task.commit, task.start)
    with app.db.read() as tx:
        role = tx.get(Member, task.project_id, app.person).role
        is_news = has_role(role, "developer") and _shown_to(tx, app.person, task)[:1] != [shown]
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
