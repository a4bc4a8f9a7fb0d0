"""A state change, its events and the wake it causes, committed together."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from mutirao.core.events import Event
from mutirao.store import tables
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Row, RunRow, Task

_RESERVE_SEQ = Prepared(
    sa.update(tables.projects)
    .where(tables.projects.c.id == sa.bindparam("project"))
    .values(last_seq=tables.projects.c.last_seq + sa.bindparam("count"))
    .returning(tables.projects.c.last_seq)
)


@dataclass(frozen=True)
class Source:
    """Who caused an event, and whose history it joins."""

    project_id: str
    actor: str
    task_id: str | None = None
    run_id: str | None = None

    @staticmethod
    def of(subject: RunRow | Task, actor: str | None = None) -> Source:
        if isinstance(subject, Task):
            return Source(subject.project_id, actor or "server", subject.id)
        return Source(subject.project_id, actor or subject.agent, subject.task_id, subject.id)


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.execute, self._dialect = connection.execute, connection.dialect
        self.driver: Any = connection.connection.driver_connection
        self._cursor: Any = connection.connection.cursor()
        self.emitted: list[tuple[Source, Event]] = []
        self.last_seq = 0  # of the events of one project, once they are appended
        self.readied: dict[str, RunRow] = {}  # the runs that it leaves ready, by id
        self.dispossessed: set[str] = set()  # the nodes from which it takes a run
        self.wakes = False  # other work may now be able to start
        self.is_sealed = False  # from here on, a fault leaves it unknown whether it was committed
        self._recalled: dict[tuple[Prepared, str], list[Any]] = {}

    def query(self, statement: Prepared, parameters: dict[str, Any]) -> list[Any]:
        compiled = statement.on(self._dialect)
        return list(map(compiled.read, self._cursor.execute(compiled.sql, compiled.parameters(parameters)).fetchall()))

    def rows[R: Row](self, kind: type[R], statement: Prepared, parameters: dict[str, Any]) -> list[R]:
        return [kind(**row._asdict()) for row in self.query(statement, parameters)]

    def recall(self, statement: Prepared, project_id: str) -> list[Any]:
        """Rows of a project that this transaction does not change, read once for all the runs that share it."""
        if (key := (statement, project_id)) not in self._recalled:
            self._recalled[key] = self.query(statement, {"project": project_id})
        return self._recalled[key]

    def change(self, statement: Prepared, parameters: dict[str, Any]) -> int:
        """Return how many rows it changed."""
        compiled = statement.on(self._dialect)
        return int(self._cursor.execute(compiled.sql, compiled.parameters(parameters)).rowcount)

    def emit(self, source: Source, *events: Event) -> None:
        self.emitted += [(source, event) for event in events]

    def wake_nobody(self) -> None:
        """For an engine that has itself seen to everything that can start."""
        self.wakes, self.readied = False, {}

    def find[R: Row](self, kind: type[R], *key: str) -> R | None:
        parts = {f"key{index}": part for index, part in enumerate(key)}
        return next(iter(self.rows(kind, _finding(kind.table), parts)), None)

    def get[R: Row](self, kind: type[R], *key: str) -> R:
        row = self.find(kind, *key)
        if row is None:
            raise LookupError(f"{kind.table.name} has no row {key}")
        return row

    def select[R: Row](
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
        names = tables.column_names(table)
        return [kind(**dict(zip(names, row, strict=True))) for row in self.execute(query).all()]

    def insert[R: Row](self, row: R) -> R:
        self.change(_inserting(row.table), vars(row))
        return row

    def put[R: Row](self, row: R) -> R:
        """Insert the row, in the place of any with its key."""
        self.delete(row)
        return self.insert(row)

    def count(self, *where: sa.ColumnElement[bool]) -> int:
        return self.execute(sa.select(sa.func.count()).where(*where)).scalar_one()

    def update[R: Row](self, row: R, **changes: Any) -> R:
        key = {f"key{index}": getattr(row, column.name) for index, column in enumerate(row.table.primary_key)}
        self.change(_updating(row.table, *changes), changes | key)
        return type(row)(**vars(row) | changes)

    def delete(self, row: Row) -> None:
        self.execute(sa.delete(row.table).where(*_identity(row)))

    def number_events(self) -> list[tuple[Any, ...]]:
        """Their rows, numbered from the project's counter, whose row lock keeps `seq` dense and in commit order."""
        now, rows = time.time(), list[tuple[Any, ...]]()
        for project in sorted({source.project_id for source, _ in self.emitted}):
            own = [(source, event) for source, event in self.emitted if source.project_id == project]
            ((self.last_seq,),) = self.query(_RESERVE_SEQ, {"project": project, "count": len(own)})
            rows += [
                (project, seq, event.type, source.actor, source.task_id, source.run_id, to_json(event).decode(), now)
                for seq, (source, event) in enumerate(own, self.last_seq - len(own) + 1)
            ]
        return rows


def _by_key(table: sa.Table) -> list[sa.ColumnElement[bool]]:
    return [column == sa.bindparam(f"key{index}") for index, column in enumerate(table.primary_key)]


@cache
def _finding(table: sa.Table) -> Prepared:
    return Prepared(sa.select(table).where(*_by_key(table)))


@cache
def _inserting(table: sa.Table) -> Prepared:
    return Prepared(sa.insert(table))


@cache
def _updating(table: sa.Table, *columns: str) -> Prepared:
    values = {name: sa.bindparam(name, type_=table.c[name].type) for name in columns}
    return Prepared(sa.update(table).where(*_by_key(table)).values(values))


def _identity(row: Row) -> list[sa.ColumnElement[bool]]:
    return [column == getattr(row, column.name) for column in row.table.primary_key]
