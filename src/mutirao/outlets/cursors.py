"""How far an outlet has come, kept in the home so that the next engine goes on from there."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from mutirao.store.home import Home, write_whole

Memory = dict[str, float]  # whatever an outlet must recall of the events before its cursor


@dataclass(frozen=True)
class Cursor:
    seen: dict[str, int]  # by project
    memory: Memory = field(default_factory=dict)


_FORMAT = TypeAdapter(Cursor)


def _file(home: Home, key: str) -> Path:
    return home.cursors / f"{key}.json"


def load(home: Home, key: str) -> Cursor | None:
    try:
        return _FORMAT.validate_json(_file(home, key).read_bytes())
    except FileNotFoundError, ValueError:
        return None


def save(home: Home, key: str, cursor: Cursor) -> None:
    home.cursors.mkdir(exist_ok=True)
    write_whole(_file(home, key), _FORMAT.dump_json(cursor).decode())


def keep_only(home: Home, keys: Collection[str]) -> None:
    """An outlet that is switched on again must not replay the time that it was off."""
    for file in home.cursors.glob("*.json"):
        if file.stem not in keys:
            file.unlink(missing_ok=True)
