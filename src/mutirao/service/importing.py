"""Turning tickets into tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mutirao.core.backlog.tickets import BacklogError, Ticket, in_order
from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.service.app import MAX_TEXT_BYTES, App
from mutirao.store import dependencies, runs
from mutirao.store.rows import Member, RunRow, Session, Task
from mutirao.store.tables import budgets, projects, sessions, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import lifecycle
from mutirao.team.queueing import Queueing


@dataclass(frozen=True)
class Backlog:
    tickets: Sequence[Ticket]  # the open ones, each after those that it needs
    done: Sequence[Ticket]


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes


def read_backlog(app: App, file: Path | Upload, source: str) -> Backlog:
    from mutirao.core.backlog import reading  # a single task should not wait for its imports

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
    if not app.home.exists:
        return []
    query = sa.select(tasks.c.reference, tasks.c.key).join(projects).where(projects.c.source == source)
    with app.db.read() as tx:
        return [(row.reference, row.key) for row in tx.execute(query.where(tasks.c.reference != ""))]


def add_backlog(tx: Transaction, queueing: Queueing, backlog: Backlog) -> tuple[list[str], list[str]]:
    """Return the ids of the new tasks, and of those that an earlier import made."""
    ours = tasks.c.project_id == queueing.session.project_id, tasks.c.key.is_not(None)
    rows = tx.execute(sa.select(tasks.c.key, tasks.c.id, tasks.c.state).where(*ours)).all()
    ids, finished = {row.key: row.id for row in rows}, {row.key for row in rows if row.state in FINISHED}
    known = [ticket.key for ticket in backlog.tickets if ticket.key in ids]
    _take_over(tx, queueing.session, [ids[key] for key in known if key not in finished])
    added = []
    for ticket in backlog.tickets:
        if ticket.key not in ids:
            task = queueing.add(tx, ticket.title, key=ticket.key, reference=ticket.reference, **_text(ticket))
            ids[ticket.key] = task.id
            added.append(task.id)
            if needs := [ids[key] for key in ticket.needs if key not in finished]:
                dependencies.add(tx, task.id, needs)
    return added, [ids[key] for key in known]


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
    unfinished = tasks.c.project_id == project_id, tasks.c.key.is_not(None), tasks.c.state.not_in(FINISHED)
    by_key = {task.key: task for task in tx.select(Task, *unfinished)}
    listed = {ticket.key for ticket in (*backlog.tickets, *backlog.done)}
    # Plain numbers recur from one backlog to the next, so only a tracker's id shows that a ticket was renamed.
    unlisted = {
        task.reference: task for task in by_key.values() if task.key not in listed and not task.reference.isdigit()
    }
    notes = []
    for ticket in (*backlog.tickets, *backlog.done):
        text = _text(ticket)
        if (task := by_key.get(ticket.key)) is None:
            if ticket.reference and (old := unlisted.get(ticket.reference)):
                notes.append(
                    f"{ticket.reference} was imported under another title. To drop that: mutirao close {old.id}"
                )
        elif ticket.done and task.run_id is None:
            lifecycle.move(tx, task, "closed", "Its ticket is marked as done.", by=person)
        elif ticket.done:
            notes.append(f"{task.id} is marked as done, but has started. To drop it: mutirao close {task.id}")
        elif task.run_id is None:
            tx.update(task, **text)
        elif any(getattr(task, name) != value for name, value in text.items()):
            notes.append(f"{task.id} started before its ticket was edited. Tell it with: mutirao revise {task.id} TEXT")
    return notes


def _text(ticket: Ticket) -> dict[str, Any]:
    description = f"{ticket.title}\n\n{ticket.description}".strip()
    return {"description": description, "criteria": ticket.criteria, "module": ticket.module}
