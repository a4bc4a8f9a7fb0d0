"""Passing the log to one outlet, from a thread of its own so that no receiver can hold up the work."""

import logging
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from threading import Event, Thread
from typing import Protocol

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.outlets import cursors
from mutirao.outlets.cursors import Cursor, Memory
from mutirao.service import status
from mutirao.service.app import App
from mutirao.store.rows import Project
from mutirao.store.storage import Outage
from mutirao.store.tables import events, from_json
from mutirao.store.transaction import Transaction

_POLL_SECONDS = 0.5
_LONGEST_BACKOFF = 300
_PAGE = 1000

Delivery = Callable[[], bool]  # returns whether the receiver took it


@dataclass(frozen=True)
class Entry:
    project_id: str
    task_id: str | None
    run_id: str | None
    actor: str
    seq: int
    at: float
    event: ev.Event


class Outlet(Protocol):
    key: str  # names its cursor
    title: str  # names it to a person, and holds no secret
    kinds: Collection[type[ev.Event]]
    gather_seconds: float  # from the first news to its delivery
    rest_seconds: float  # from one delivery to the next look

    def prepare(self, tx: Transaction, entries: list[Entry], memory: Memory) -> Delivery | None:
        """Send nothing yet. Changes to `memory` are kept only once the delivery has succeeded."""

    def close(self) -> None: ...


class Follower:
    """The cursor moves only after a delivery, so a crash can repeat one but never loses one."""

    def __init__(self, app: App, outlet: Outlet) -> None:
        self.outlet, self.flushed = outlet, False
        self._app, self._closing = app, Event()
        self._failures = 0
        self.thread = Thread(target=self._follow, name=outlet.key, daemon=True)

    def start(self) -> None:
        """Before the engine's first step, which a new outlet must not take for history."""
        with self._app.db.lock("new-outlet"):
            if cursors.load(self._app.home, self.outlet.key) is None:
                cursors.save(self._app.home, self.outlet.key, Cursor(status.cursors(self._app)))
        self.thread.start()

    def finish(self) -> None:
        """Have the thread deliver what is left, and end."""
        self._closing.set()

    def _follow(self) -> None:
        while True:
            is_last = self._closing.is_set()
            pause = self._attempt()
            if is_last:
                break
            self._closing.wait(pause)
        self.outlet.close()
        self.flushed = not self._failures

    def _attempt(self) -> float:
        """Return how long to wait before the next."""
        cause = "It refused, or could not be reached."
        try:
            # Another node may be at it, or the engine before this one may still be flushing.
            with self._app.db.lock(f"{self._app.home.cursors.name}/{self.outlet.key}"):
                pause = self._catch_up()
        except Outage:  # which is not the receiver's doing
            return _POLL_SECONDS
        except Exception as error:  # its message could hold the receiver's address
            pause, cause = None, f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"
        if pause is not None:
            self._failures = 0
            return pause
        if not self._failures:
            logging.getLogger("mutirao").error(
                "Nothing reaches %s, which is being retried. %s", self.outlet.title, cause
            )
        self._failures += 1
        return min(1 << self._failures, _LONGEST_BACKOFF)

    def _catch_up(self) -> float | None:
        """None if a delivery failed."""
        home, outlet, pause = self._app.home, self.outlet, _POLL_SECONDS
        cursor = cursors.load(home, outlet.key)
        while cursor:
            delivery, moved, more = self._read(cursor)
            if delivery and outlet.gather_seconds and not more:
                self._closing.wait(outlet.gather_seconds)
                delivery, moved, more = self._read(cursor)
            if delivery:
                if not delivery():
                    return None
                pause = outlet.rest_seconds
            if moved != cursor:
                cursors.save(home, outlet.key, moved)
            cursor = moved if more else None
        return pause

    def _read(self, cursor: Cursor) -> tuple[Delivery | None, Cursor, bool]:
        """What follows the cursor, the cursor after that, and whether there is more."""
        moved, entries, more = Cursor({}, dict(cursor.memory)), [], False
        with self._app.db.read() as tx:
            for project in tx.select(Project, order="name"):
                seen = cursor.seen.get(project.id, 0)
                page = _page(tx, project.id, seen, self.outlet.kinds) if seen < project.last_seq else []
                is_full = len(page) == _PAGE
                moved.seen[project.id] = page[-1].seq if is_full else project.last_seq
                entries += page
                more |= is_full
            return self.outlet.prepare(tx, entries, moved.memory) if entries else None, moved, more


def _page(tx: Transaction, project_id: str, after: int, kinds: Collection[type[ev.Event]]) -> list[Entry]:
    wanted = events.c.project_id == project_id, events.c.seq > after, events.c.type.in_([kind.type for kind in kinds])
    return [
        Entry(
            project_id, row.task_id, row.run_id, row.actor, row.seq, row.at, from_json(ev.KINDS[row.type], row.payload)
        )
        for row in tx.execute(sa.select(events).where(*wanted).order_by(events.c.seq).limit(_PAGE))
    ]
