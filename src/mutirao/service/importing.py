"""Turning tickets into tasks."""

import re
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.backlog.tickets import BacklogError, Ticket, in_order
from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import one_line
from mutirao.service.app import MAX_TEXT_BYTES, App
from mutirao.store import budgets, dependencies, runs
from mutirao.store.rows import Base, RunRow, Session, Task
from mutirao.store.tables import projects, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Source, Transaction
from mutirao.team import lifecycle


@dataclass(frozen=True)
class Backlog:
    tickets: Sequence[Ticket]  # the open ones, each after those that it needs
    done: Sequence[Ticket]


def read_backlog(app: App, file: Path, source: str) -> Backlog:
    from mutirao.core.backlog import reading  # a single task should not wait for its imports

    with _explaining(file):
        with file.open("rb") as opened:
            tickets = reading.read(file.name, opened.read(reading.MAX_BYTES + 1))
        for ticket in tickets:
            if len("".join((ticket.title, ticket.description, *ticket.criteria)).encode()) > MAX_TEXT_BYTES:
                raise BacklogError(ticket.line, "this task is over the limit of 1 MB")
        return Backlog(in_order(tickets, _imported(app, source)), [ticket for ticket in tickets if ticket.done])


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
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


@dataclass(frozen=True, kw_only=True)
class Queueing:
    """What all the tasks of one run share."""

    session: Session
    base: Base
    branch: str
    max_steps: int | None

    def add(self, tx: Transaction, title: str, description: str, ticket: Ticket | None = None) -> Task:
        task = Task(
            id=_new_id(tx, title, ticket.reference if ticket else ""),
            project_id=self.session.project_id,
            session_id=self.session.id,
            base_id=self.base.id,
            base_branch=self.branch,
            start=self.base.commit,
            stacked_on=(self.base.commit,),
            title=one_line(title, 72),
            description=description,
            key=ticket.key if ticket else None,
            reference=ticket.reference if ticket else "",
            criteria=ticket.criteria if ticket else (),
            module=ticket.module if ticket else "",
        )
        tx.insert(task)
        tx.insert(budgets.for_task(task.project_id, task.id, self.max_steps))
        tx.emit(Source.of(task, self.session.opened_by), ev.TaskCreated(task.id, task.title))
        tx.wakes = True
        return task

    def add_backlog(self, tx: Transaction, backlog: Backlog) -> tuple[list[str], list[str]]:
        """Return the ids of the new tasks, and of those that an earlier import made."""
        ours = tasks.c.project_id == self.session.project_id, tasks.c.key.is_not(None)
        rows = tx.execute(sa.select(tasks.c.key, tasks.c.id, tasks.c.state).where(*ours)).all()
        ids, finished = {row.key: row.id for row in rows}, {row.key for row in rows if row.state in FINISHED}
        known = [ids[ticket.key] for ticket in backlog.tickets if ticket.key in ids]
        self._take_over(
            tx, [ids[ticket.key] for ticket in backlog.tickets if ticket.key in ids and ticket.key not in finished]
        )
        added = []
        for ticket in backlog.tickets:
            if ticket.key not in ids:
                task = self.add(tx, ticket.title, _description(ticket), ticket)
                ids[ticket.key] = task.id
                added.append(task.id)
                if needs := [ids[key] for key in ticket.needs if key not in finished]:
                    dependencies.add(tx, task.id, needs)
        return added, known

    def _take_over(self, tx: Transaction, task_ids: list[str]) -> None:
        """This run's models and budget apply to what an earlier import left unfinished."""
        tx.execute(sa.update(tasks).where(tasks.c.id.in_(task_ids)).values(session_id=self.session.id))
        theirs = run_table.c.task_id.in_(task_ids), run_table.c.state != "done"
        tx.execute(sa.update(run_table).where(*theirs).values(session_id=self.session.id))
        for run in tx.select(RunRow, *theirs, run_table.c.waiting_for.in_(("budget", "provider"))):
            runs.wake(tx, run, self.session.opened_by)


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
        text = {"description": _description(ticket), "criteria": ticket.criteria, "module": ticket.module}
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


def _description(ticket: Ticket) -> str:
    return f"{ticket.title}\n\n{ticket.description}".strip()


def _new_id(tx: Transaction, title: str, reference: str) -> str:
    """Readable in a list of branches, and short enough to type."""

    def words(text: str) -> list[str]:
        plain = unicodedata.normalize("NFKD", text[:200].lower()).encode("ascii", "ignore").decode()
        return [word[:12] for word in re.findall(r"[a-z0-9]+", plain)]

    telling = [word for word in words(title) if word not in ("a", "an", "the", "to", "of")]
    stem = [*words(reference)[:2], *telling[:3]] or ["task"]
    while tx.find(Task, task_id := "-".join([*stem, secrets.token_hex(2)])):
        pass
    return task_id
