"""What can run, as queries. A lost wake therefore costs only time."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import sqlalchemy as sa

from mutirao.core import names
from mutirao.store import containers
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Project, RunRow
from mutirao.store.runs import wake
from mutirao.store.tables import bases, runs, tasks
from mutirao.store.transaction import Transaction
from mutirao.team import claims

_BASE_READY = sa.exists().where(bases.c.id == runs.c.base_id, bases.c.ready)
_HAS_CONTAINER = containers.running_in(runs.c.project_id)
_UNHINDERED = sa.case(
    {names.MERGE: sa.false(), names.SETUP: _HAS_CONTAINER, names.GATES: _HAS_CONTAINER & _BASE_READY},
    value=runs.c.role,
    else_=_BASE_READY,
)
_READY = (runs.c.state == "ready") & _UNHINDERED
_PLACE = sa.func.row_number().over(partition_by=(runs.c.project_id, runs.c.lane), order_by=runs.c.created_at)
_QUEUES = sa.select(runs.c.id, _PLACE.label("place")).where(_READY).subquery()
_FIRST_IN_LANE = runs.c.id.in_(sa.select(_QUEUES.c.id).where(_QUEUES.c.place == 1))
_NEXT_IN_EACH_LANE = Prepared(sa.select(runs).where(_FIRST_IN_LANE).order_by(runs.c.created_at, runs.c.id))
_RUNNING = Prepared(sa.select(runs).where(runs.c.state == "running", runs.c.role != names.MERGE))
_HAS_THE_TURN = Prepared(
    sa.select(runs.c.id)
    .where(runs.c.project_id == sa.bindparam("project"), runs.c.lane == sa.bindparam("lane"))
    .where(_READY | (runs.c.state == "running"))
    .order_by(runs.c.state.desc(), runs.c.created_at)
    .limit(1)
)
_ON_TIMER = runs.c.state == "waiting", runs.c.waiting_for == "timer"
_DUE = Prepared(sa.select(runs).where(*_ON_TIMER, runs.c.wake_at <= sa.bindparam("now")))
_NEXT_TIMER = Prepared(sa.select(sa.func.min(runs.c.wake_at).label("at")).where(*_ON_TIMER))


def make_ready(tx: Transaction) -> None:
    """Wake the runs whose timers are due, and let free developers take tasks."""
    for row in tx.rows(RunRow, _DUE, {"now": time.time()}):
        wake(tx, row)
    claims.claim_tasks(tx)


def next_timer(tx: Transaction) -> float | None:
    return cast(float | None, tx.query(_NEXT_TIMER, {})[0].at)


def running(tx: Transaction) -> list[RunRow]:
    """A merge is run by the person's own command, and never by an engine."""
    return tx.rows(RunRow, _RUNNING, {})


def next_in_each_lane(tx: Transaction) -> list[RunRow]:
    return tx.rows(RunRow, _NEXT_IN_EACH_LANE, {})


def has_the_turn(tx: Transaction, run: RunRow) -> bool:
    """Whether it is the one running in its lane or, with none, the next."""
    return [row.id for row in tx.query(_HAS_THE_TURN, {"project": run.project_id, "lane": run.lane})] == [run.id]


@dataclass(frozen=True)
class Focus:
    """The work that a command follows: some tasks, one project, or with neither everything."""

    task_ids: Collection[str] | None = None
    project_id: str | None = None


def can_move(tx: Transaction, focus: Focus) -> bool:
    """Whether that work will get further without a person."""
    ours: list[sa.ColumnElement[bool]] = []
    moving = [claims.ACTIVE, _UNHINDERED]
    if focus.project_id:
        ours.append(tasks.c.project_id == focus.project_id)
        moving.append(runs.c.project_id == focus.project_id)
    if focus.task_ids is not None:
        ours.append(tasks.c.id.in_(focus.task_ids))
        setting_up = (runs.c.role == names.SETUP) & runs.c.base_id.in_(sa.select(tasks.c.base_id).where(*ours))
        moving.append(runs.c.task_id.in_(focus.task_ids) | setting_up)
    if tx.execute(sa.select(runs.c.id).where(*moving).limit(1)).first():
        return True
    return any(
        claims.claimable(tx, project.id, 1, *ours)
        and containers.is_running(tx, project.id)
        and claims.available(tx, project)
        for project in tx.select(Project)
    )
