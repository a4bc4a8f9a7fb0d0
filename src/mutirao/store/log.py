"""Reading the event log."""

from collections.abc import Collection
from functools import cache
from typing import Any, cast

import sqlalchemy as sa

from mutirao.core.events import KINDS, Event, Record, Replied, ToolCalled, ToolResult
from mutirao.store.prepared import Prepared
from mutirao.store.tables import events, from_json, runs
from mutirao.store.transaction import Transaction

_OF_RUN = events.c.run_id == sa.bindparam("run")
_AFTER = Prepared(
    sa.select(events.c.type, events.c.payload).where(_OF_RUN, events.c.seq > sa.bindparam("seq")).order_by(events.c.seq)
)
_UP_TO = Prepared(sa.select(sa.func.count()).where(_OF_RUN, events.c.seq <= sa.bindparam("seq")))


def _event(row: sa.Row[*tuple[Any, ...]]) -> Any:
    return from_json(KINDS[row.type], row.payload)


def of_run(tx: Transaction, run_id: str, after: int = 0) -> list[Event]:
    return [_event(row) for row in tx.query(_AFTER, {"run": run_id, "seq": after})]


def length_of_run(tx: Transaction, run_id: str, up_to: int) -> int:
    return int(tx.query(_UP_TO, {"run": run_id, "seq": up_to})[0][0])


@cache
def _unsettled() -> Prepared:
    def seqs(kind: type[Event], *more: sa.ColumnElement[bool]) -> sa.Select[int]:
        return sa.select(events.c.seq).where(own, events.c.type == kind.type, *more).correlate(None).limit(1)

    own = events.c.run_id == sa.bindparam("run")
    unknown = seqs(ToolResult, events.c.payload.like('%"outcome_unknown":true%')).order_by(events.c.seq)
    end = sa.func.coalesce(unknown.scalar_subquery(), sa.cast(2**62, sa.BigInteger))
    reply = seqs(Replied, events.c.seq < end).order_by(events.c.seq.desc()).scalar_subquery()
    kinds = sa.or_(*(events.c.type == kind.type for kind in (Replied, ToolCalled, ToolResult)))
    wanted = sa.select(events.c.type, events.c.payload).where(own, kinds, events.c.seq >= reply)
    return Prepared(wanted.order_by(events.c.seq))


def unsettled_exchanges(tx: Transaction, run_id: str) -> list[Event]:
    """A run's replies, calls and results, from its last reply on, or from the first that led to an unknown outcome."""
    return [_event(row) for row in tx.query(_unsettled(), {"run": run_id})]


def of_task[E: Event](tx: Transaction, task_id: str, kind: type[E]) -> list[E]:
    """Events of one kind from all of a task's runs."""
    return of_runs(tx, sa.select(runs.c.id).where(runs.c.task_id == task_id), [kind])


def of_runs[E: Event](
    tx: Transaction, run_ids: Collection[str] | sa.Select[str], kinds: Collection[type[E]]
) -> list[E]:
    return [cast(E, record.event) for record in records_of_runs(tx, run_ids, kinds)]


def records_of_runs(
    tx: Transaction, run_ids: Collection[str] | sa.Select[str], kinds: Collection[type[Event]]
) -> list[Record]:
    theirs = events.c.run_id.in_(run_ids), events.c.type.in_([kind.type for kind in kinds])
    return list(map(_record, tx.execute(sa.select(events).where(*theirs).order_by(events.c.seq))))


def _record(row: sa.Row[*tuple[Any, ...]]) -> Record:
    return Record(row.seq, row.actor, row.at, row.task_id, _event(row))


def after(
    tx: Transaction,
    project_id: str,
    seq: int,
    *,
    kinds: Collection[type[Event]] = (),
    task_id: str | None = None,
    limit: int = 1000,
) -> list[Record]:
    whose = events.c.task_id == task_id if task_id else events.c.project_id == project_id
    query = sa.select(events).where(whose, events.c.seq > seq)
    if kinds:
        query = query.where(events.c.type.in_([kind.type for kind in kinds]))
    rows = tx.execute(query.order_by(events.c.seq).limit(limit))
    return list(map(_record, rows))


def before(
    tx: Transaction, seq: int | None, limit: int, *where: sa.ColumnElement[bool], kinds: Collection[type[Event]] = ()
) -> list[Record]:
    """The last events before `seq`, or the last of all, oldest first."""
    query = sa.select(events).where(*where).order_by(events.c.seq.desc()).limit(limit)
    if seq is not None:
        query = query.where(events.c.seq < seq)
    if kinds:
        query = query.where(events.c.type.in_([kind.type for kind in kinds]))
    return list(map(_record, reversed(tx.execute(query).all())))


def last_of_run[E: Event](tx: Transaction, run_id: str, *kinds: type[E]) -> E | None:
    return next((cast(E, found.event) for found in before(tx, None, 1, events.c.run_id == run_id, kinds=kinds)), None)
