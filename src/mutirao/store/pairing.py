"""Proving that a process sees the one home that belongs to a shared database.

Both hold the same mark: a random name, and a count that live nodes keep raising, in the home first. So a folder that
is not shared has no mark, and a copy of the shared one falls behind.
"""

import socket

from mutirao.core.errors import UsageError
from mutirao.core.text import storable
from mutirao.store.home import Home, write_whole
from mutirao.store.rows import Preference, new_id
from mutirao.store.transaction import Transaction

PREFERENCE = "home"


def is_paired(tx: Transaction) -> bool:
    return tx.find(Preference, PREFERENCE) is not None


def check(tx: Transaction, home: Home) -> None:
    name, count, place = tx.get(Preference, PREFERENCE).value.split(maxsplit=2)
    found = home.mark.read_text().split() if home.mark.exists() else []
    if found[:1] != [name]:
        raise UsageError(
            f"{home.root} is not the home of the database in MUTIRAO_DATABASE_URL, which was last used as {place}. "
            "Every node needs the same shared folder as MUTIRAO_HOME."
        )
    if not (found[-1].isdecimal() and int(found[-1]) >= int(count)):
        raise UsageError(
            f"{home.root} is an old copy of the home that was last used as {place}. Mount or copy that one here. "
            f"If it did no work, or is lost, set the number in {home.mark} to {count}."
        )


def pair(tx: Transaction, home: Home) -> None:
    """A new database takes only a new home."""
    if home.database.exists():
        raise UsageError(f"{home.root} has a SQLite database. Carry it over with `mutirao db move`.")
    if any(home.root.glob("projects/*")):
        raise UsageError(f"The projects in {home.root} are not in this database. Is MUTIRAO_DATABASE_URL right?")
    renew(tx, home)


def renew(tx: Transaction, home: Home) -> None:
    known = tx.find(Preference, PREFERENCE)
    name, count = known.value.split()[:2] if known else (new_id(), "0")
    write_whole(home.mark, mark := f"{name} {int(count) + 1}")
    tx.put(Preference(name=PREFERENCE, value=storable(f"{mark} {socket.gethostname()}:{home.root}")))
