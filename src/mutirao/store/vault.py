"""Providers' keys and forges' tokens, encrypted in the database under a key that is kept outside it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import sqlalchemy as sa
lazy from cryptography.fernet import Fernet, InvalidToken

from mutirao.core.errors import MutiraoError
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Preference
from mutirao.store.tables import preferences

_PREFIX = "variable:"
_exported: set[str] = set()


def save(db: Database, changes: Mapping[str, str | None]) -> None:
    """None removes a variable. This process follows at once."""
    with db.write() as tx:
        for variable, value in changes.items():
            tx.execute(sa.delete(preferences).where(preferences.c.name == _PREFIX + variable))
            if value is not None:
                tx.insert(Preference(name=_PREFIX + variable, value=_seal(db.home, value)))
    load(db)


def _seal(home: Home, value: str) -> str:
    if not home.vault_key.exists():  # the write lock keeps a second key from being made meanwhile
        with NamedTemporaryFile(dir=home.root, delete=False) as draft:
            draft.write(Fernet.generate_key())
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).rename(home.vault_key)
    return _cipher(home).encrypt(value.encode()).decode()


def _cipher(home: Home) -> Fernet:
    try:
        return Fernet(home.vault_key.read_bytes())
    except ValueError:
        raise MutiraoError(f"{home.vault_key} is damaged. Remove it, and enter your keys again.") from None


def read(db: Database) -> dict[str, str]:
    """Without those that another key sealed, as in a restored backup."""
    if not db.home.vault_key.exists():
        return {}
    with db.read() as tx:
        rows = tx.select(Preference, preferences.c.name.startswith(_PREFIX))
    values = {}
    for row in rows:
        with suppress(InvalidToken):
            values[row.name.removeprefix(_PREFIX)] = _cipher(db.home).decrypt(row.value).decode()
    return values


@cache
def inherited() -> frozenset[str]:
    """Set by whoever started this process, which beats what is stored. Read once, as loading a model sets defaults."""
    return frozenset(variable for variable, value in os.environ.items() if value)


def export(values: dict[str, str]) -> None:
    """Providers' libraries read the environment, which no sandbox inherits."""
    for variable in _exported - values.keys():
        del os.environ[variable]
    _exported.intersection_update(values)
    for variable, value in values.items():
        if variable not in inherited():
            os.environ[variable] = value
            _exported.add(variable)


def load(db: Database) -> None:
    export(read(db))
