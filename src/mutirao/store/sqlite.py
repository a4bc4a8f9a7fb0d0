"""The default storage: one file in the home, one engine, and a named pipe to wake it."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from mutirao.store import tables
from mutirao.store.home import Home
from mutirao.store.storage import Bell, StorageError
from mutirao.store.transaction import Transaction


class Sqlite:
    is_shared = False
    begin_read = "BEGIN"

    def __init__(self, home: Home) -> None:
        self._home, self._doorbell = home, home.root / "engine.wake"
        self._bell: Bell | None = None  # while this process is the engine
        self.name = f"The database in {home.root}"
        url = home.database_url or sa.URL.create("sqlite", database=str(home.database))
        self.engine = sa.create_engine(
            url, paramstyle="named", max_overflow=-1, connect_args={"timeout": 30, "isolation_level": None}
        )
        sa.event.listen(self.engine, "connect", _configure)

    def begin_write(self, project_id: str | None) -> str:
        return "BEGIN IMMEDIATE"

    def explain(self, error: Exception) -> StorageError:
        advice = "Mend that (free some space, say), then run `mutirao work`."
        return StorageError(f"{self.name} cannot be used: {error}. {advice}")

    def append(self, tx: Transaction, events: Iterable[Sequence[Any]]) -> None:
        self.load(tx, tables.events, events)

    def before_commit(self, tx: Transaction) -> None:
        pass

    def ring(self) -> None:
        if self._bell:
            self._bell("")
        else:
            self._sound(b".")

    def broadcast(self, message: str) -> None:
        pass

    def count_engines(self) -> int:
        return int(self._sound(b""))

    def _sound(self, sound: bytes) -> bool:
        try:
            pipe = os.open(self._doorbell, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(pipe, sound)
        os.close(pipe)
        return True

    def lock(self, name: str, wait: bool) -> AbstractContextManager[bool]:
        return self._home.lock(name, wait=wait)

    @contextmanager
    def attend(self, bell: Bell, only_if_alone: bool) -> Iterator[bool]:
        with self.lock("engine", wait=False) as held:
            if not held:
                yield False
                return
            self._doorbell.unlink(missing_ok=True)
            os.mkfifo(self._doorbell)
            loop, pipe = asyncio.get_running_loop(), os.open(self._doorbell, os.O_RDWR | os.O_NONBLOCK)

            def answer() -> None:
                os.read(pipe, 4096)
                bell("")

            loop.add_reader(pipe, answer)
            self._bell = bell
            try:
                yield True
            finally:
                self._bell = None
                loop.remove_reader(pipe)
                os.close(pipe)

    def furnish(self, tx: Transaction) -> None:
        pass

    def load(self, tx: Transaction, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
        tx.driver.executemany(f"INSERT INTO {tables.heading(table)} VALUES ({', '.join('?' * len(table.c))})", rows)

    def damage(self, tx: Transaction) -> list[str]:
        return [line for (line,) in tx.driver.execute("PRAGMA integrity_check") if line != "ok"]


def _configure(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
