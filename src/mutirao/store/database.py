"""Opening the database, keeping its schema current, and handing out transactions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.store.home import Home
from mutirao.store.transaction import Transaction

SCHEMA_REVISION = "0001"  # known here so that an ordinary start need not load Alembic
MIGRATIONS = Path(__file__).with_name("migrations")


class StorageError(MutiraoError):
    """The database refused a read or a write, so nothing more can be recorded."""


class Database:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.on_wake: Callable[[], object] = home.nudge
        self.on_events: Callable[[], object] = lambda: None
        url = home.database_url or sa.URL.create("sqlite", database=str(home.database))
        if not str(url).startswith("sqlite:///"):
            raise UsageError("MUTIRAO_DATABASE_URL must be a sqlite:/// URL; no other database is supported yet.")
        try:
            home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {home.root} as the home: {error.strerror}. Set MUTIRAO_HOME.") from None
        self.engine = sa.create_engine(url, connect_args={"timeout": 30, "isolation_level": None})
        sa.event.listen(self.engine, "connect", _configure_sqlite)
        with home.lock("schema"):
            self._migrate()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._begin("BEGIN") as connection:
            yield Transaction(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Never await inside one: the write lock is held from the start, so what it reads stays true."""
        with self._begin("BEGIN IMMEDIATE") as connection:
            yield (tx := Transaction(connection))
            tx.append_events()
            connection.commit()
        if tx.wakes:
            self.on_wake()
        if tx.emitted:
            self.on_events()

    def copy_to(self, file: Path) -> None:
        with self._begin("SELECT 1") as connection:  # VACUUM cannot run inside a transaction
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begin(self, statement: str) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                connection.connection.cursor().execute(statement)
                yield connection
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise  # these are bugs, not the disk's doing
        except (sa.exc.DatabaseError, self.engine.dialect.loaded_dbapi.DatabaseError) as error:
            cause = getattr(error, "orig", error)
            raise StorageError(
                f"The database in {self.home.root} cannot be used: {cause}. "
                "Mend that (free some space, say), then run `mutirao work`."
            ) from error

    def _migrate(self) -> None:
        with self._begin("BEGIN") as connection:
            revision = None
            if sa.inspect(connection).has_table("alembic_version"):
                revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if revision == SCHEMA_REVISION:
            return
        if revision and revision > SCHEMA_REVISION:
            raise MutiraoError(f"{self.home.root} was written by a newer Mutirão. Upgrade to open it.")

        from alembic import command, config

        with self._begin("BEGIN IMMEDIATE") as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            connection.begin()
            command.upgrade(settings, "head")
            connection.commit()


def _configure_sqlite(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
