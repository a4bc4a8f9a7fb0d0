"""What SQLite and PostgreSQL each provide, beyond the SQL that they share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy as sa

from mutirao.core.errors import MutiraoError
from mutirao.store.transaction import Transaction


class StorageError(MutiraoError):
    """The database refused a read or a write, so nothing more can be recorded."""


class Outage(StorageError):
    """The server cannot be reached, which passes."""


# Called with a message from another process, with "" when there may be work, or with the end of the connection.
Bell = Callable[[str | Outage], None]


class Storage(Protocol):
    engine: sa.Engine
    name: str  # for a person, so it holds no password
    is_shared: bool  # whether several engines can work on it at once
    begin_read: str

    def begin_write(self, project_id: str | None) -> str:
        """The statement that begins a transaction and takes its lock."""

    def explain(self, error: Exception) -> StorageError: ...

    def append(self, tx: Transaction, events: Iterable[Sequence[Any]]) -> None: ...

    def before_commit(self, tx: Transaction) -> None: ...

    def ring(self) -> None:
        """After a commit that may let work start. A lost ring costs only time."""

    def broadcast(self, message: str) -> None:
        """To the bell of every node, if there are several. It is limited to 8,000 bytes, and is not kept."""

    def lock(self, name: str, wait: bool) -> AbstractContextManager[bool]:
        """Yield whether the lock is held. It is freed when its process dies."""

    def attend(self, bell: Bell, only_if_alone: bool) -> AbstractContextManager[bool]:
        """Yield whether this process is an engine now."""

    def count_engines(self) -> int: ...

    def furnish(self, tx: Transaction) -> None:
        """Add what a new database needs beyond our tables."""

    def load(self, tx: Transaction, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None: ...

    def damage(self, tx: Transaction) -> list[str]: ...
