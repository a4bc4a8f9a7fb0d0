"""The event log as server-sent events.

Each stream has only a cursor, and takes what follows it from the latest events or from the database. So a slow
reader costs no memory, and no event is skipped or repeated.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pydantic_core import to_json

from mutirao.core import events as ev
from mutirao.service import status
from mutirao.service.app import App
from mutirao.store import log
from mutirao.store.rows import Project
from mutirao.store.storage import Outage
from mutirao.team.team import Team
from mutirao.views import documents

RECHECK_SECONDS = 5
_POLL_SECONDS = 0.025  # for what other processes write
_DRAFT_SECONDS = 0.1
_PAGE = 200


@dataclass(frozen=True)
class Entry:
    seq: int
    whole: bytes
    brief: bytes


class Feed:
    def __init__(self, app: App, team: Team) -> None:
        self._app, self._team = app, team
        self._ends: dict[str, int] = {}
        self._latest: dict[str, deque[Entry]] = {}
        self._listeners: dict[asyncio.Event, str | None] = {}  # with the thread that each follows
        self._stirred = asyncio.Event()
        self._drafts: dict[tuple[str, str], bytes] = {}  # by project and thread
        self._access = 0  # counts the changes to who may see what
        self._closed = False

    async def follow(self) -> None:
        """Until cancelled, which ends every stream."""
        self._app.db.on_events = self._stirred.set
        drafted_at = checked_at = 0.0
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS if self._listeners else None):
                        await self._stirred.wait()
                self._stirred.clear()
                if not self._listeners:
                    continue
                try:
                    changed, now = self._catch_up(), time.monotonic()
                except Outage:
                    await asyncio.sleep(1)
                    continue
                if now - drafted_at > _DRAFT_SECONDS:
                    changed, drafted_at = self._read_drafts() or changed, now
                if now - checked_at > 1:  # lets each stream see whether its check is due
                    changed, checked_at = True, now
                if changed:
                    self._rouse()
        finally:
            self._closed = True
            self._rouse()

    def recheck_access(self) -> None:
        self._access += 1
        self._rouse()

    def _rouse(self) -> None:
        for listener in self._listeners:
            listener.set()

    def _catch_up(self) -> bool:
        before, ends = dict(self._ends), status.cursors(self._app)
        if before.keys() != ends.keys():
            self._access += 1
        for project_id, end in ends.items():
            if (seen := before.get(project_id, 0)) != end:
                latest = self._latest.setdefault(project_id, deque(maxlen=_PAGE))
                if end - seen > _PAGE:
                    latest.clear()
                    self._access += 1
                else:
                    latest += self._read(project_id, seen, end - seen)
            self._ends[project_id] = end
        return before != self._ends

    def _read(self, project_id: str, after: int, limit: int) -> list[Entry]:
        with self._app.db.read() as tx:
            project, records = tx.get(Project, project_id), log.after(tx, project_id, after, limit=limit)
        if any(isinstance(record.event, ev.MemberChanged) for record in records):
            self._access += 1
        return [
            Entry(record.seq, to_json(documents.event(project, record)), to_json(_brief(project, record)))
            for record in records
        ]

    def _after(self, project_id: str, seq: int) -> list[Entry]:
        latest = self._latest.get(project_id)
        if latest and latest[0].seq <= seq + 1:
            return list(islice(latest, seq + 1 - latest[0].seq, None))
        return self._read(project_id, seq, _PAGE)

    def _read_drafts(self) -> bool:
        before, self._drafts = self._drafts, {}
        for draft in self._team.drafts.of({thread for thread in self._listeners.values() if thread}):
            shown = {"thread": draft.thread, "agent": draft.agent, "text": draft.text}
            self._drafts[draft.project_id, draft.thread] = json.dumps(shown).encode()
        return before != self._drafts

    async def stream(
        self,
        cursors: dict[str, int],
        visible: Callable[[], Collection[str] | None],
        name: Callable[[dict[str, int]], str],
        *,
        brief: bool,
        thread: str | None,
    ) -> AsyncIterator[bytes]:
        """`visible` gives the projects that the reader may still see, or None. `name` makes an id of the cursors."""
        listener, draft = asyncio.Event(), None
        if self._catch_up():
            self._rouse()
        self._listeners[listener] = thread
        self._stirred.set()
        checked, checked_at, seen = -1, 0.0, set[str]()
        try:
            yield f"retry: 1000\nid: {name(cursors)}\n\n".encode()
            while not self._closed:
                listener.clear()
                chunks = []
                if checked != self._access or time.monotonic() - checked_at > RECHECK_SECONDS:
                    checked, checked_at = self._access, time.monotonic()
                    if (projects := visible()) is None or not seen <= set(projects):  # an open page then reloads
                        return
                    seen = set(projects)
                    cursors = {project_id: cursors.get(project_id, 0) for project_id in projects}
                    chunks.append(b":\n\n")  # which also keeps proxies from closing an idle stream
                for project_id, seq in cursors.items():
                    for entry in self._after(project_id, seq) if seq < self._ends.get(project_id, 0) else ():
                        cursors[project_id] = entry.seq
                        data = entry.brief if brief else entry.whole
                        chunks.append(b"id: %b\ndata: %b\n\n" % (name(cursors).encode(), data))
                    if thread and (now := self._drafts.get((project_id, thread))) not in (None, draft):
                        draft = now
                        chunks.append(b"event: draft\ndata: %b\n\n" % draft)
                if chunks:
                    yield b"".join(chunks)
                if any(seq < self._ends.get(project_id, 0) for project_id, seq in cursors.items()):
                    await asyncio.sleep(0)  # a long way behind, it must not hold up the engine
                else:
                    await listener.wait()
        except Outage:  # the reader comes back, from its last id
            return
        finally:
            del self._listeners[listener]


def _brief(project: Project, record: ev.Record) -> dict[str, object]:
    return {"seq": record.seq, "type": record.event.type, "project_id": project.id, "task": record.task_id}
