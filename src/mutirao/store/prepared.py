"""Statements that run on every step or wake. SQLAlchemy compiles each once, and the driver then runs it directly."""

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from mutirao.store.tables import Stored, from_json, to_stored


@dataclass(frozen=True)
class Compiled:
    sql: str
    constants: dict[str, Any]
    stored: tuple[str, ...]  # the parameters that are kept as JSON
    readers: tuple[tuple[int, Callable[[Any], Any]], ...]  # for the columns that the driver gives in another type
    row: Any

    def parameters(self, given: dict[str, Any]) -> dict[str, Any]:
        values = self.constants | given
        for name in self.stored:
            values[name] = to_stored(values[name])
        return values

    def read(self, raw: tuple[Any, ...]) -> Any:
        values = list(raw)
        for index, reader in self.readers:
            if values[index] is not None:
                values[index] = reader(values[index])
        return self.row._make(values)


class Prepared:
    def __init__(self, statement: sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update) -> None:
        self._statement = statement
        self._compiled: dict[str, Compiled] = {}

    def on(self, dialect: sa.Dialect) -> Compiled:
        return self._compiled.get(dialect.name) or self._compiled.setdefault(dialect.name, self._compile(dialect))

    def _compile(self, dialect: sa.Dialect) -> Compiled:
        compiled = self._statement.compile(dialect=dialect)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        columns = list(self._statement.exported_columns)
        return Compiled(
            sql=compiled.string,
            constants={name: bind.value for name, bind in binds.items() if not bind.required},
            stored=tuple(name for name, bind in binds.items() if isinstance(bind.type, Stored)),
            readers=tuple((index, read) for index, column in enumerate(columns) if (read := _reader(column.type))),
            row=namedtuple("row", [str(column.key) for column in columns], rename=True),
        )


def _reader(kind: object) -> Callable[[Any], Any] | None:
    if isinstance(kind, Stored):
        return partial(from_json, kind.kind)
    return bool if isinstance(kind, sa.Boolean) else None
