"""A state change, its events and the wake it causes, committed together."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic_core import to_json

from mutirao.core.events import Event
from mutirao.store import tables
from mutirao.store.rows import Row, RunRow, Task

R = TypeVar("R", bound=Row)

_RESERVE_SEQ = (
    sa.update(tables.projects)
    .where(tables.projects.c.id == sa.bindparam("project"))
    .values(last_seq=tables.projects.c.last_seq + sa.bindparam("count"))
    .returning(tables.projects.c.last_seq)
)
_APPEND = sa.insert(tables.events)


@dataclass(frozen=True)
class Source:
    """Who caused an event, and whose history it joins."""

    project_id: str
    actor: str
    task_id: str | None = None
    run_id: str | None = None

    @staticmethod
    def of(subject: RunRow | Task, actor: str | None = None) -> "Source":
        if isinstance(subject, Task):
            return Source(subject.project_id, actor or "server", subject.id)
        return Source(subject.project_id, actor or subject.agent, subject.task_id, subject.id)


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.execute = connection.execute
        self.emitted: list[tuple[Source, Event]] = []
        self.wakes = False  # something may now be able to run

    def emit(self, source: Source, *events: Event) -> None:
        self.emitted += [(source, event) for event in events]

    def find(self, kind: type[R], *key: str) -> R | None:
        row = self.execute(_by_key(kind.table), {f"key{index}": part for index, part in enumerate(key)}).first()
        return kind(**row._asdict()) if row else None

    def get(self, kind: type[R], *key: str) -> R:
        row = self.find(kind, *key)
        if row is None:
            raise LookupError(f"{kind.table.name} has no row {key}")
        return row

    def select(
        self,
        kind: type[R],
        *where: sa.ColumnElement[bool],
        order: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[R]:
        """An `order` that starts with - is descending. `after` is the id of the last row of the page before."""
        table = kind.table
        query = sa.select(table).where(*where).limit(limit)
        if order:
            columns = table.c[order.lstrip("-")], *table.primary_key
            query = query.order_by(*(map(sa.desc, columns) if order[0] == "-" else columns))
            if after:
                last = sa.select(*columns).where(table.c.id == after).correlate(None).scalar_subquery()
                query = query.where(sa.tuple_(*columns) < last if order[0] == "-" else sa.tuple_(*columns) > last)
        return [kind(**row._asdict()) for row in self.execute(query)]

    def insert(self, row: R) -> R:
        self.execute(sa.insert(row.table), vars(row))
        return row

    def put(self, row: R) -> R:
        """Insert the row, in the place of any with its key."""
        self.delete(row)
        return self.insert(row)

    def count(self, *where: sa.ColumnElement[bool]) -> int:
        return self.execute(sa.select(sa.func.count()).where(*where)).scalar_one()

    def update(self, row: R, **changes: Any) -> R:
        self.execute(sa.update(row.table).where(*_identity(row)), changes)
        return type(row)(**vars(row) | changes)

    def delete(self, row: Row) -> None:
        self.execute(sa.delete(row.table).where(*_identity(row)))

    def append_events(self) -> None:
        """Number the events from the project's counter, whose row lock keeps `seq` dense and in commit order."""
        now = time.time()
        for project in sorted({source.project_id for source, _ in self.emitted}):
            batch = [(source, event) for source, event in self.emitted if source.project_id == project]
            last = self.execute(_RESERVE_SEQ, {"project": project, "count": len(batch)}).scalar_one()
            rows = [
                {**vars(source), "seq": seq, "type": event.type, "payload": to_json(event).decode(), "at": now}
                for seq, (source, event) in enumerate(batch, last - len(batch) + 1)
            ]
            self.execute(_APPEND, rows)


@cache
def _by_key(table: sa.Table) -> sa.Select[Any]:
    keys = (column == sa.bindparam(f"key{index}") for index, column in enumerate(table.primary_key))
    return sa.select(table).where(*keys)


def _identity(row: Row) -> list[sa.ColumnElement[bool]]:
    return [column == getattr(row, column.name) for column in row.table.primary_key]
