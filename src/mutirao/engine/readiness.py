"""What can run, as queries. A lost wake therefore costs only time."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from mutirao.core import names
from mutirao.store import containers
from mutirao.store.rows import Project, RunRow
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
_PLACE = sa.func.row_number().over(partition_by=(runs.c.project_id, runs.c.lane), order_by=runs.c.created_at)
_QUEUES = sa.select(runs.c.id, _PLACE.label("place")).where(runs.c.state == "ready", _UNHINDERED).subquery()
_FIRST_IN_LANE = runs.c.id.in_(sa.select(_QUEUES.c.id).where(_QUEUES.c.place == 1))


def next_in_each_lane(tx: Transaction) -> list[RunRow]:
    return tx.select(RunRow, _FIRST_IN_LANE, order="created_at")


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
