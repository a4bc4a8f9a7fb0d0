"""Which tasks need which others first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from mutirao.core.states import DELIVERED
from mutirao.store.rows import Task
from mutirao.store.tables import dependencies, tasks
from mutirao.store.transaction import Transaction

_NEEDED = tasks.alias("needed")
_UNMET = (
    sa.select(sa.func.count())
    .select_from(dependencies.join(_NEEDED, _NEEDED.c.id == dependencies.c.needs_id))
    .where(dependencies.c.task_id == tasks.c.id, _NEEDED.c.state.not_in(DELIVERED))
    .scalar_subquery()
)


def _needed_by(task_id: str) -> sa.Select[str]:
    return sa.select(dependencies.c.needs_id).where(dependencies.c.task_id == task_id)


def _needing(task_id: str) -> sa.Select[str]:
    return sa.select(dependencies.c.task_id).where(dependencies.c.needs_id == task_id)


def needs(tx: Transaction, task_id: str) -> list[Task]:
    return tx.select(Task, tasks.c.id.in_(_needed_by(task_id)), order="created_at")


def dependents(tx: Transaction, task_id: str) -> list[Task]:
    return tx.select(Task, tasks.c.id.in_(_needing(task_id)), order="created_at")


def of_project(tx: Transaction, project_id: str) -> defaultdict[str, set[str]]:
    """What each of its tasks needs."""
    query = sa.select(dependencies).join(tasks, tasks.c.id == dependencies.c.task_id)
    edges = defaultdict(set)
    for task_id, needs_id in tx.execute(query.where(tasks.c.project_id == project_id)).all():
        edges[task_id].add(needs_id)
    return edges


def add(tx: Transaction, task_id: str, needed: Iterable[str]) -> None:
    replace(tx, {task_id: {*needed, *tx.execute(_needed_by(task_id)).scalars()}})


def replace(tx: Transaction, needed: Mapping[str, set[str]]) -> None:
    """Give each of those tasks these needs and no others."""
    tx.execute(sa.delete(dependencies).where(dependencies.c.task_id.in_(needed)))
    if rows := [{"task_id": task_id, "needs_id": other} for task_id, others in needed.items() for other in others]:
        tx.execute(sa.insert(dependencies), rows)
    tx.execute(sa.update(tasks).where(tasks.c.id.in_(needed)).values(unmet=_UNMET))


def remove(tx: Transaction, task_id: str, needs_id: str) -> None:
    tx.execute(sa.delete(dependencies).where(dependencies.c.task_id == task_id, dependencies.c.needs_id == needs_id))


def recount(tx: Transaction, needs_id: str) -> None:
    """After a task has been delivered or taken back. The count lets a claim find its task by an index."""
    tx.execute(sa.update(tasks).where(tasks.c.id.in_(_needing(needs_id))).values(unmet=_UNMET))


def unmerged(tx: Transaction, *where: sa.ColumnElement[bool]) -> dict[str, list[str]]:
    """For each task that `where` picks, the tasks that must be merged before it."""
    joined = dependencies.join(tasks, tasks.c.id == dependencies.c.task_id)
    query = sa.select(dependencies).select_from(joined.join(_NEEDED, _NEEDED.c.id == dependencies.c.needs_id))
    edges: dict[str, list[str]] = {}
    for task_id, needs_id in tx.execute(
        query.where(_NEEDED.c.state != "merged", *where).order_by(_NEEDED.c.created_at)
    ):
        edges.setdefault(task_id, []).append(needs_id)
    return edges
