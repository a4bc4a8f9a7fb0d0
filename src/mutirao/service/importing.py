"""Turning tickets into tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mutirao.core.backlog.tickets import BacklogError, Ticket, in_order
from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import listing
from mutirao.service import projects
from mutirao.service.app import MAX_TEXT_BYTES, App
from mutirao.store import dependencies, runs
from mutirao.store.rows import Member, RunRow, Session, Task
from mutirao.store.tables import budgets, sessions, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import lifecycle, stacking
from mutirao.team.queueing import Queueing
lazy from mutirao.core.backlog import reading  # a single task should not wait for its imports


@dataclass(frozen=True)
class Backlog:
    tickets: Sequence[Ticket]  # the open ones, each after those that it needs
    done: Sequence[Ticket]


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes


def read_backlog(app: App, file: Path | Upload, source: str) -> Backlog:
    with _explaining(file if isinstance(file, Path) else file.name):
        if isinstance(file, Path):
            with file.open("rb") as opened:
                file = Upload(file.name, opened.read(reading.MAX_BYTES + 1))
        tickets = reading.read(file.name, file.content)
        for ticket in tickets:
            if len("".join((ticket.title, ticket.description, *ticket.criteria)).encode()) > MAX_TEXT_BYTES:
                raise BacklogError(ticket.line, "this task is over the limit of 1 MB")
        return Backlog(in_order(tickets, _imported(app, source)), [ticket for ticket in tickets if ticket.done])


@contextmanager
def _explaining(file: Path | str) -> Iterator[None]:
    try:
        yield
    except BacklogError as error:
        raise UsageError(f"{file}: {error}. Nothing was imported.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the backlog {file}: {error.strerror}.") from None


def _imported(app: App, source: str) -> list[tuple[str, str]]:
    if not (project := projects.known(app, source)):
        return []
    query = sa.select(tasks.c.reference, tasks.c.key).where(tasks.c.project_id == project.id, tasks.c.reference != "")
    with app.db.read() as tx:
        return [(row.reference, row.key) for row in tx.execute(query)]


def add_backlog(tx: Transaction, queueing: Queueing, backlog: Backlog) -> tuple[list[str], list[str]]:
    """Return the ids of the new tasks, and of those that an earlier import made."""
    by_key = _by_key(tx, queueing.session.project_id)
    known = [by_key[ticket.key] for ticket in backlog.tickets if ticket.key in by_key]
    _take_over(tx, queueing.session, [task.id for task in known if task.state not in FINISHED])
    drafts = [
        {"title": ticket.title, "key": ticket.key, "reference": ticket.reference, **_text(ticket)}
        for ticket in backlog.tickets
        if ticket.key not in by_key
    ]
    added = queueing.add_all(tx, drafts)
    _link(tx, queueing, backlog.tickets, by_key | {task.key: task for task in added})
    return [task.id for task in added], [task.id for task in known]


def _by_key(tx: Transaction, project_id: str) -> dict[str | None, Task]:
    imported = tasks.c.project_id == project_id, tasks.c.key.is_not(None)
    return {task.key: task for task in tx.select(Task, *imported)}


def _link(tx: Transaction, queueing: Queueing, tickets: Sequence[Ticket], by_key: dict[str | None, Task]) -> None:
    """Give each task that has not started the needs that its ticket names.

    Only a need on another of these tickets is dropped: a file says nothing of those that it omits or marks as done.
    """
    edges = dependencies.of_project(tx, queueing.session.project_id)
    listed, changed = {by_key[ticket.key].id for ticket in tickets}, {}
    for ticket in tickets:
        task, named = by_key[ticket.key], [by_key[key] for key in ticket.needs]
        if task.run_id or task.state in FINISHED:
            continue
        before = edges[task.id]
        is_behind = task.base_id != queueing.base.id and task.base_branch == queueing.branch
        if is_behind and any(need.state == "merged" and need.id not in before for need in named):
            stacking.move_to_base(tx, task, queueing.base)  # its own base may lack that work
            before = {need.id for need in dependencies.needs(tx, task.id)}
        inherited = (other for need in named if need.state == "closed" for other in edges[need.id])
        kept = (before - listed) | (before & {*inherited, *(need.id for need in named)})
        if (wanted := kept | {need.id for need in named if need.state not in FINISHED}) != before:
            edges[task.id] = changed[task.id] = wanted
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        cycle = listing(error.args[1][1:], 12)
        raise UsageError(f"These tasks would need each other: {cycle}. Nothing was imported.") from None
    dependencies.replace(tx, changed)


def _take_over(tx: Transaction, session: Session, task_ids: list[str]) -> None:
    """This run's models and budget apply to what an earlier import left unfinished."""
    if tx.get(Member, session.project_id, session.opened_by).role != "owner":  # only an owner may lift a limit
        limited = sa.select(budgets.c.scope).where(budgets.c.max_usd.is_not(None))
        own = sa.select(sessions.c.id).where(
            sessions.c.opened_by == session.opened_by, ("session:" + sessions.c.id).not_in(limited)
        )
        task_ids = [task.id for task in tx.select(Task, tasks.c.id.in_(task_ids), tasks.c.session_id.in_(own))]
    tx.execute(sa.update(tasks).where(tasks.c.id.in_(task_ids)).values(session_id=session.id))
    theirs = run_table.c.task_id.in_(task_ids), run_table.c.state != "done"
    tx.execute(sa.update(run_table).where(*theirs).values(session_id=session.id))
    for run in tx.select(RunRow, *theirs, run_table.c.waiting_for.in_(("budget", "provider"))):
        runs.wake(tx, run, session.opened_by)


def count_unfinished(tx: Transaction, session: Session) -> int:
    return tx.count(tasks.c.session_id == session.id, tasks.c.state.not_in(FINISHED))


def follow_edits(tx: Transaction, project_id: str, backlog: Backlog, person: str) -> list[str]:
    """Tasks that have not started follow their edited tickets. Return a note on each edit that was not followed."""
    by_key, edges = _by_key(tx, project_id), dependencies.of_project(tx, project_id)
    unfinished = {key: task for key, task in by_key.items() if task.state not in FINISHED}
    listed = {ticket.key: ticket for ticket in (*backlog.tickets, *backlog.done)}
    # Plain numbers recur from one backlog to the next, so only a tracker's id shows that a ticket was renamed.
    unlisted = {
        task.reference: task for task in unfinished.values() if task.key not in listed and not task.reference.isdigit()
    }

    def is_new_need(key: str, task: Task) -> bool:
        return key not in by_key or (key in unfinished and by_key[key].id not in edges[task.id])

    notes = []
    for key, ticket in listed.items():
        if (task := unfinished.get(key)) is None:
            if ticket.reference and (old := unlisted.get(ticket.reference)):
                notes.append(
                    f"{ticket.reference} was imported under another title. To drop that: mutirao close {old.id}"
                )
            continue
        is_edited = any(getattr(task, name) != value for name, value in _text(ticket).items())
        if task.run_id is None:
            if ticket.done:
                lifecycle.move(tx, task, "closed", "Its ticket is marked as done.", by=person)
            elif is_edited:
                tx.update(task, **_text(ticket))
        elif ticket.done:
            notes.append(f"{task.id} is marked as done, but has started. To drop it: mutirao close {task.id}")
        elif is_edited or any(is_new_need(need, task) for need in ticket.needs):
            notes.append(f"{task.id} started before its ticket was edited. Tell it with: mutirao revise {task.id} TEXT")
    return notes


def _text(ticket: Ticket) -> dict[str, Any]:
    description = f"{ticket.title}\n\n{ticket.description}".strip()
    return {"description": description, "criteria": ticket.criteria, "module": ticket.module}
