"""Storage that several nodes share.

Writes take turns, as they do on SQLite, so the use cases are the same code on both: a write to one project waits for
that project's writes, and any other write waits for all.
"""

import asyncio
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.string import StrDumperUnknown
from pydantic_core import to_json

from mutirao.core.errors import UsageError
from mutirao.core.text import one_line
from mutirao.store import jobs, tables
from mutirao.store.home import Home
from mutirao.store.storage import Bell, Outage, StorageError
from mutirao.store.transaction import Transaction

_EVERY_NODE, _CLIENT = "mutirao", "mutirao "
# A node that is cut off must find out before another takes its work, and the server must then free its locks.
_DEFAULTS = {
    "client_encoding": "UTF8",
    "connect_timeout": "4",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}
_EVENT_COLUMNS = tables.column_names(tables.events)
_ESCAPE = "In a password, write @ as %40, / as %2F and % as %25."
_SESSION = """SET lock_timeout = '60s'; SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 3; SET default_transaction_isolation = 'read committed'"""
# A frozen process would otherwise hold up every other.
_BEGIN_WRITE = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'; SELECT "
# A connection that failed, a server that is read-only, full or stopping, and a turn that was lost or not had in time.
_PASSING = ("08", "25006", "53300", "57", "25P03", "40", "55P03")
_NODES = """SELECT application_name, extract(epoch FROM now() - max(state_change))::float FROM pg_stat_activity
    WHERE datname = current_database() GROUP BY application_name HAVING bool_or(pid IN (
        SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted
        AND (classid::bigint << 32 | objid::bigint) = %s))"""


def _key(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())


_ALL_PROJECTS, _ENGINES = _key("write"), _key("engine")


class _TextWithoutNul(StrDumperUnknown):
    """PostgreSQL's text cannot hold NUL, so a name with one must be an unknown name and not a fault."""

    def dump(self, text: str) -> bytes:
        return text.replace("\0", "\ufffd").encode()


class Postgres:
    is_shared = True
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, home: Home, node: str) -> None:
        try:
            given = conninfo_to_dict("postgresql://" + (home.database_url or "").partition("://")[2])
        except psycopg.ProgrammingError:  # whose message may quote the password
            raise UsageError(
                f"The database's URL is not of the form postgresql://USER:PASSWORD@HOST/NAME. {_ESCAPE}"
            ) from None
        if "@" in f"{given.get('host')}{given.get('port')}{given.get('dbname')}":  # then they hold part of the password
            raise UsageError(f"The database's URL has an @ out of place. {_ESCAPE}")
        self._node, self._timeout, self._outage_at = node, home.node_timeout, -math.inf
        self.conninfo = make_conninfo("", **_DEFAULTS | given | {"application_name": _CLIENT + node})
        self.name = f"The PostgreSQL database {given.get('dbname', '')}".strip()
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",  # transactions are begun by hand
            max_overflow=-1,
            pool_use_lifo=True,
            use_native_hstore=False,
        )

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(self.conninfo, autocommit=True)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise UsageError(f"{self.name} is in {encoding}. Create one with ENCODING 'UTF8'.")
        connection.adapters.register_dumper(str, _TextWithoutNul)
        connection.execute(_SESSION)
        return connection

    def begin_write(self, project_id: str | None) -> str:
        if project_id is None:
            return f"{_BEGIN_WRITE}pg_advisory_xact_lock({_ALL_PROJECTS})"
        return f"{_BEGIN_WRITE}pg_advisory_xact_lock_shared({_ALL_PROJECTS}), pg_advisory_xact_lock({_key(project_id)})"

    def explain(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlstate", None)
        cause = one_line(str(error).partition("\n")[0], 300).rstrip(".")
        if not (code.startswith(_PASSING) if code else isinstance(error, psycopg.OperationalError)):
            advice = " Make the URL's user its owner." if code == "42501" else ""
            return StorageError(f"{self.name} cannot be used: {cause}.{advice}")
        self._outage_at = time.monotonic()
        return Outage(f"{self.name} cannot be used: {cause}.")

    def nodes_may_return(self, session: Any) -> bool:
        """Just after an outage, silence says nothing of a node: it may be about to hand its runs back."""
        young = "SELECT now() - pg_postmaster_start_time() < make_interval(secs => %s) FROM procrastinate_workers"
        known = session.execute(young, [self._timeout]).fetchone()
        return bool(known) and (known[0] or time.monotonic() - self._outage_at < self._timeout)

    def append(self, tx: Transaction, events: Iterable[Sequence[Any]]) -> None:
        """In one message. A node that froze during a COPY would not count as idle, and would keep its turn."""
        rows = to_json([dict(zip(_EVENT_COLUMNS, row, strict=True)) for row in events]).decode()
        tx.driver.execute("INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, %s)", [rows])

    def before_commit(self, tx: Transaction) -> None:
        if tx.readied or tx.wakes:
            jobs.follow_from(tx)
        for node in tx.dispossessed:
            tx.driver.execute("SELECT pg_notify(%s, '')", [f"{_EVERY_NODE}_{node}"])

    def ring(self) -> None:
        pass  # the jobs were part of the transaction

    def broadcast(self, message: str) -> None:
        with self._session() as session:
            session.execute("SELECT pg_notify(%s, %s)", [_EVERY_NODE, message])

    def count_engines(self) -> int:
        return len(self.nodes())

    def nodes(self) -> dict[str, float]:
        """Those that are connected, and the seconds since each was last heard."""
        with self._session() as session:
            found = session.execute(_NODES, [_ENGINES])
            return {name.removeprefix(_CLIENT): max(0, silence or 0) for name, silence in found}

    @contextmanager
    def _session(self) -> Iterator[Any]:
        """A connection outside any transaction."""
        try:
            with self.engine.connect() as connection:
                try:
                    yield (session := connection.connection.driver_connection)
                finally:
                    if session is None or session.closed:
                        connection.invalidate()
                        self.engine.dispose()
        except (psycopg.Error, sa.exc.DBAPIError) as error:
            raise self.explain(getattr(error, "orig", error)) from error

    @contextmanager
    def lock(self, name: str, wait: bool) -> Iterator[bool]:
        with self._session() as session:
            if wait:
                session.execute("SELECT pg_advisory_lock(%s)", [_key(name)])
            try:
                yield wait or _answer(session, "SELECT pg_try_advisory_lock(%s)", _key(name))
            finally:
                with suppress(psycopg.OperationalError):  # it went with the connection
                    session.execute("SELECT pg_advisory_unlock_all()")

    @contextmanager
    def attend(self, bell: Bell, only_if_alone: bool) -> Iterator[bool]:
        """Every node shares one lock, so whoever can have it outright knows that there is none."""
        with self._session() as session:
            alone = _answer(session, "SELECT pg_try_advisory_lock(%s)", _ENGINES)
            if first := alone and not self.nodes_may_return(session):
                jobs.forget_nodes(session)
            joins = first or not only_if_alone
            joins = joins and _answer(session, "SELECT pg_try_advisory_lock_shared(%s)", _ENGINES)
            if alone:
                session.execute("SELECT pg_advisory_unlock(%s)", [_ENGINES])
            if not joins:
                yield False
                return
            loop, socket = asyncio.get_running_loop(), session.fileno()

            def answer() -> None:
                try:
                    for notice in list(session.notifies(timeout=0)):
                        bell(notice.payload)
                except psycopg.Error as error:
                    loop.remove_reader(watched)
                    bell(Outage(str(self.explain(error))))

            session.execute(f'LISTEN {_EVERY_NODE}; LISTEN "{_EVERY_NODE}_{self._node}"')
            loop.add_reader(watched := os.dup(socket), answer)  # libpq closes its own when the connection ends
            try:
                yield True
            finally:
                loop.remove_reader(watched)
                os.close(watched)
                with suppress(psycopg.Error):
                    session.execute("SELECT pg_advisory_unlock_all()")
                session.close()

    def furnish(self, tx: Transaction) -> None:
        jobs.create_schema(tx)

    def load(self, tx: Transaction, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
        with tx.driver.cursor().copy(f"COPY {tables.heading(table)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def damage(self, tx: Transaction) -> list[str]:
        invalid = (
            "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid AND indrelid::regclass::text = ANY(%s)"
        )
        return [
            f"the index {name} is invalid" for (name,) in tx.driver.execute(invalid, [list(tables.metadata.tables)])
        ]


def _answer(session: psycopg.Connection[Any], query: str, key: int) -> Any:
    return session.execute(query.encode(), [key]).fetchall()[0][0]
