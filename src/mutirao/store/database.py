"""Opening the database, keeping its schema current, and handing out transactions."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
lazy from alembic import command, config

from mutirao.core.errors import MissingExtra, MutiraoError, UsageError
from mutirao.store import pairing
from mutirao.store.home import Home
from mutirao.store.rows import new_id
from mutirao.store.sqlite import Sqlite
from mutirao.store.storage import Outage, Storage
from mutirao.store.transaction import Transaction

SCHEMA_REVISION = "0001"  # known here so that an ordinary start need not load Alembic
MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    def __init__(self, home: Home, *, moving: bool = False) -> None:
        """While data is `moving`, a database and a home need not belong together."""
        self.home = home
        host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())[:30]
        self.node = f"{host}:{os.getpid()}:{new_id()[:4]}"  # names this process to the others, and to a person
        self.draining = False
        self.on_events: Callable[[], object] = lambda: None
        self.storage = _storage(home, self.node)
        self.engine = self.storage.engine
        self._idle: list[sa.Connection] = []
        if not (moving or self.storage.is_shared) and home.mark.exists():
            if home.database.exists():
                raise UsageError(f"`mutirao db move` did not finish. Run it again or, to stay, remove {home.mark}.")
            raise UsageError(f"The data of {home.root} is in PostgreSQL. Set MUTIRAO_DATABASE_URL.")
        try:
            home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {home.root} as the home: {error.strerror}. Set MUTIRAO_HOME.") from None
        if self.storage.is_shared and self.check_revision() == SCHEMA_REVISION:
            self._check_home(moving)  # with no lock, which a frozen process might be holding
            return
        with self.lock("schema"):
            self._migrate()
            self._check_home(moving)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._begin(self.storage.begin_read) as connection:
            yield (tx := Transaction(connection))
            tx.driver.commit()  # a rollback would make psycopg forget its prepared statements

    @contextmanager
    def write(self, project_id: str | None = None) -> Iterator[Transaction]:
        """Never await inside one: the write lock is held from the start, so what it reads stays true.

        One that names a project may read and write that project alone.
        """
        with self._begin(self.storage.begin_write(project_id)) as connection:
            yield (tx := Transaction(connection))
            if tx.emitted:
                self.storage.append(tx, tx.number_events())
            self.storage.before_commit(tx)
            tx.is_sealed = True
            self._commit(tx)
        if tx.wakes or tx.readied:
            self.storage.ring()
        if tx.emitted:
            self.on_events()

    def _commit(self, tx: Transaction) -> None:
        tx.driver.commit()

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """For work that spans transactions. Yield whether it is held."""
        return self.storage.lock(name, wait)

    def has_engine(self) -> bool:
        return self.storage.count_engines() > 0

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                _end(self._idle.pop())
        self.engine.dispose()

    @contextmanager
    def _begin(self, statement: str) -> Iterator[sa.Connection]:
        driver = self.engine.dialect.loaded_dbapi
        try:
            with self._connection() as connection:
                connection.connection.cursor().execute(statement)
                yield connection
        except (sa.exc.DBAPIError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, driver.IntegrityError):
                raise  # a bug, and not the database's doing
            if isinstance(fault := self.storage.explain(cause), Outage):
                self.close()  # the idle connections have most likely ended too
            raise fault from error

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        """Going to the pool and back for each transaction would be a tenth of a step."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.engine.connect()
        try:
            yield connection
        except BaseException:
            _end(connection)
            raise
        self._idle.append(connection)

    def check_revision(self) -> str | None:
        revision: str | None = None
        with self._begin(self.storage.begin_read) as connection:
            if sa.inspect(connection).has_table("alembic_version"):
                revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            connection.commit()
        if revision and revision > SCHEMA_REVISION:
            raise MutiraoError(f"{self.storage.name} was written by a newer Mutirão. Upgrade to open it.")
        return revision

    def _migrate(self) -> None:
        if (revision := self.check_revision()) == SCHEMA_REVISION:
            return
        if self.has_engine():
            raise MutiraoError("An older Mutirão is at work on this database. Stop it, so that this one can upgrade.")

        with self._begin("BEGIN" if self.storage.is_shared else "BEGIN IMMEDIATE") as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            connection.begin()
            command.upgrade(settings, "head")
            tx = Transaction(connection)
            if revision is None:
                self.storage.furnish(tx)
            self._commit(tx)

    def _check_home(self, moving: bool) -> None:
        if moving or not self.storage.is_shared:
            return
        with self.read() as tx:
            if pairing.is_paired(tx):
                pairing.check(tx, self.home)
                return
        with self.write() as tx:
            if not pairing.is_paired(tx):
                pairing.pair(tx, self.home)
            pairing.check(tx, self.home)


def _end(connection: sa.Connection) -> None:
    """Roll back whatever it has begun. One that cannot do that has been lost, and must not go back to the pool."""
    try:
        connection.connection.rollback()
    except connection.dialect.loaded_dbapi.Error, sa.exc.SQLAlchemyError:
        connection.invalidate()
    connection.close()


def _storage(home: Home, node: str) -> Storage:
    if not home.database_url or home.database_url.startswith("sqlite:///"):
        return Sqlite(home)
    if not re.match(r"postgres(ql)?(\+psycopg)?://", home.database_url):
        raise UsageError("MUTIRAO_DATABASE_URL must start with postgresql:// or sqlite:///.")
    try:
        from mutirao.store.postgres import Postgres
    except ModuleNotFoundError:
        raise MissingExtra("PostgreSQL", "postgres") from None
    return Postgres(home, node)
