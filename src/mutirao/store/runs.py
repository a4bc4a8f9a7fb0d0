"""A run's moves between ready, running, waiting and done, and the live handle of its owner."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.journal import Journal
from mutirao.core.states import RunState, Wait
from mutirao.store import log
from mutirao.store.database import Database
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Approval, Base, Project, RunRow, Session, Task
from mutirao.store.tables import approvals, runs, tasks
from mutirao.store.transaction import Source, Transaction

# A literal, because SQLite uses a partial index only where it can see the value.
IS_PENDING = approvals.c.state == sa.literal_column("'pending'")
_ACTIVITY_SECONDS = 0.5  # noting it more often would add a page to every commit
_PENDING_OF = Prepared(sa.select(approvals).where(approvals.c.run_id == sa.bindparam("run"), IS_PENDING))
_SHOW = Prepared(
    sa.update(tasks)
    .where(tasks.c.id == sa.bindparam("task"))
    .values(run_id=sa.bindparam("run"), waiting_for=sa.bindparam("why"), waiting_note=sa.bindparam("note"))
)


class Fenced(Exception):
    """The run was stopped or taken over, so this owner may write no more."""


class Suspended(Exception):
    """The run now waits as rows. Raised to unwind its owner, after the wait has been committed."""


class Run:
    """A run that this process owns. Its journal is read once, and then follows its writes."""

    def __init__(self, db: Database, row: RunRow, *, attended_by: str | None = None, before: Run | None = None) -> None:
        """`before` is this run as it was up to a wait. Its journal is taken over, unless it has missed an event."""
        self.db, self.row, self.id = db, row, row.id
        self.attended_by = attended_by  # a person who started this run by hand and is its only approver
        self.source = Source.of(row, attended_by)
        self.folder = db.home.folder(row.project_id)
        with db.read() as tx:
            self.project = tx.get(Project, row.project_id)
            self.session = tx.get(Session, row.session_id)
            if before and log.length_of_run(tx, row.id, before._seq) != before._length:
                before = None
            self.journal: Journal = before.journal if before else Journal([])
            self._length: int = before._length if before else 0
            self._follow(log.of_run(tx, row.id, before._seq if before else 0), self.project.last_seq)

    def _follow(self, events: list[ev.Event], seq: int) -> None:
        self._length, self._seq = self._length + len(events), seq
        for event in events:
            self.journal.apply(event)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with shared_transaction([self]) as (tx, owners):
            if not owners:
                raise Fenced
            yield tx

    def record(self, *events: ev.Event) -> None:
        with self.transaction() as tx:
            tx.emit(self.source, *events)

    def yield_to_drain(self) -> None:
        """Between two steps, where another node can go on with nothing lost or paid for twice."""
        if self.db.draining:
            with self.transaction() as tx:
                move(tx, self.row, "ready", node=None)
            raise Suspended

    def task(self, tx: Transaction) -> Task:
        assert self.row.task_id
        return tx.get(Task, self.row.task_id)


@contextmanager
def shared_transaction(writers: Sequence[Run]) -> Iterator[tuple[Transaction, list[Run]]]:
    """For runs of one project. It comes with those that have not been fenced out, and only they may write."""
    with writers[0].db.write(writers[0].row.project_id) as tx:
        ids = _numbered(writers)
        active_at = {(row.id, row.generation): row.active_at for row in tx.query(_ownership(*ids), ids)}
        owners, now = [run for run in writers if (run.id, run.row.generation) in active_at], time.time()
        if ids := _numbered(run for run in owners if now - active_at[run.id, run.row.generation] > _ACTIVITY_SECONDS):
            tx.change(_activity(*ids), ids | {"now": now})
        yield tx, owners
    if tx.emitted:
        for run in owners:
            run._follow([event for source, event in tx.emitted if source.run_id == run.id], tx.last_seq)


def _numbered(writers: Iterable[Run]) -> dict[str, str]:
    return {f"run{number}": run.id for number, run in enumerate(writers)}


@cache
def _ownership(*names: str) -> Prepared:
    return Prepared(
        sa.select(runs.c.id, runs.c.generation, runs.c.active_at).where(runs.c.id.in_(map(sa.bindparam, names)))
    )


@cache
def _activity(*names: str) -> Prepared:
    return Prepared(
        sa.update(runs).where(runs.c.id.in_(map(sa.bindparam, names))).values(active_at=sa.bindparam("now"))
    )


def move(
    tx: Transaction,
    run: RunRow,
    state: RunState,
    waiting_for: Wait | None = None,
    wake_at: float | None = None,
    note: str = "",
    **more: str | None,
) -> RunRow:
    """Every move raises the generation, which ends the previous owner's right to write."""
    before = tx.get(RunRow, run.id)
    wait = {"waiting_for": waiting_for, "wake_at": wake_at, "waiting_note": note, "failure": None}
    node = before.node if replace(before, state=state, waiting_for=waiting_for).may_linger else None
    changes = {"state": state, "generation": before.generation + 1, "active_at": time.time(), "node": node}
    after = tx.update(before, **changes | wait | more)
    if before.node and (before.state == "running" or before.node != after.node):
        tx.dispossessed.add(before.node)
    tx.wakes |= before.state == "running"  # its lane is free
    _announce(tx, after)
    return after


def seize(tx: Transaction, run: RunRow, node: str) -> RunRow:
    """Fence out a silent owner, leaving the time of its last activity for recovery to judge."""
    tx.dispossessed.update(filter(None, [run.node]))
    return tx.update(run, generation=run.generation + 1, node=node)


def _announce(tx: Transaction, run: RunRow) -> None:
    tx.readied.pop(run.id, None)
    if run.state == "ready":
        tx.readied[run.id] = run
    elif run.state != "running":
        tx.wakes = True


def create(tx: Transaction, run: RunRow) -> RunRow:
    """A new run of a task is the one that has it."""
    _announce(tx, tx.insert(run))
    _show(tx, run, None, "")
    return run


def park(
    tx: Transaction, run: RunRow, why: Wait, note: str = "", *, until: float | None = None, by: str | None = None
) -> None:
    move(tx, run, "waiting", why, until, note)
    if why != "colleague":
        tx.emit(Source.of(run, by), ev.RunWaiting(why, note))
        _show(tx, run, why, note)


def wake(tx: Transaction, run: RunRow, by: str | None = None) -> None:
    """Make a waiting run ready, unless a person still owes it a decision."""
    run = tx.get(RunRow, run.id)
    if approval := pending_approval(tx, run.id):
        park(tx, run, "approval" if approval.action else "question", approval.id, by=by)
        return
    move(tx, run, "ready")
    if run.waiting_for not in (None, "colleague"):
        tx.emit(Source.of(run, by), ev.RunWoken(run.waiting_for))
    _show(tx, run, None, "")


def finish(tx: Transaction, run: RunRow) -> None:
    move(tx, run, "done")
    withdraw(tx, run)


def withdraw(tx: Transaction, run: RunRow) -> None:
    """Take back whatever the run has asked of a person."""
    if approval := pending_approval(tx, run.id):
        tx.update(approval, state="withdrawn")
        tx.emit(Source.of(run), ev.RequestWithdrawn(approval.id))


def pending_approval(tx: Transaction, run_id: str) -> Approval | None:
    return next(iter(tx.rows(Approval, _PENDING_OF, {"run": run_id})), None)


def unfinished(tx: Transaction, task_id: str) -> list[RunRow]:
    return tx.select(RunRow, runs.c.task_id == task_id, runs.c.state != "done", order="created_at")


def preparation(tx: Transaction, base_id: str) -> RunRow | None:
    """The run that is setting a base up."""
    setting_up = runs.c.base_id == base_id, runs.c.role == names.SETUP
    found = tx.select(RunRow, runs.c.task_id.is_(None), *setting_up, runs.c.state != "done")
    return next(iter(found), None)


def _show(tx: Transaction, run: RunRow, why: Wait | None, note: str) -> None:
    if run.task_id:
        tx.change(_SHOW, {"task": run.task_id, "run": run.id, "why": why, "note": note})


def prepare(tx: Transaction, base: Base, session_id: str) -> None:
    if not preparation(tx, base.id):
        role = names.SETUP
        row = RunRow(
            project_id=base.project_id, session_id=session_id, base_id=base.id, role=role, agent=role, lane=role
        )
        create(tx, row)
