"""Copying every row from one database to another, of either kind."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.store import pairing, tables
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.transaction import Transaction

_PAGE = 2000


def copy_all(source: Transaction, target: Database) -> int:
    """In one transaction, so that the target gets everything or nothing. Return how many events it got."""
    counts = {table: _count(source, table) for table in tables.metadata.sorted_tables}  # while the target holds no lock
    with target.write() as tx:
        require_empty(tx, target)
        for table, count in counts.items():
            target.storage.load(tx, table, _rows(source, table))
            if _count(tx, table) != count:
                raise MutiraoError(f"Not every row of {table.name} arrived, so nothing was kept.")
        if target.storage.is_shared:
            tx.driver.execute(f"ANALYZE {', '.join(table.name for table in counts)}")
            pairing.renew(tx, target.home)
    return counts[tables.events]


def snapshot(db: Database, home: Home) -> None:
    """Write its rows as the SQLite database of an empty home."""
    with db.read() as tx:
        if db.storage.is_shared:
            with closing(Database(home)) as target:
                copy_all(tx, target)
        else:  # a vacuum is its own transaction and, unlike a copy of the pages, takes nothing that was deleted
            tx.driver.commit()
            try:
                tx.driver.execute("VACUUM INTO CAST(? AS TEXT)", [os.fsencode(home.database)])
            except sqlite3.OperationalError as error:  # most likely the destination's fault
                raise MutiraoError(f"The database could not be copied into {home.root.parent}: {error}.") from None


def require_empty(tx: Transaction, db: Database) -> None:
    if any(_count(tx, table) for table in tables.metadata.sorted_tables):
        raise UsageError(f"{db.storage.name} is not empty. Use a new one.")


def _ours(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.name != pairing.PREFERENCE if table is tables.preferences else sa.true()


def _count(tx: Transaction, table: sa.Table) -> int:
    return tx.execute(sa.select(sa.func.count()).select_from(table).where(_ours(table))).scalar_one()


def _rows(tx: Transaction, table: sa.Table) -> Iterable[Sequence[Any]]:
    """As they are stored, a page at a time, and each run after its parent."""
    columns = [sa.type_coerce(one, sa.Text) if isinstance(one.type, tables.Stored) else one for one in table.c]
    order = [table.c.parent_id.is_not(None)] if table is tables.runs else table.primary_key
    return tx.execute(sa.select(*columns).where(_ours(table)).order_by(*order).execution_options(yield_per=_PAGE))
