"""The replies that models are writing now, which are not stored. Another node's are asked for while someone looks."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from mutirao.agent.agent import Agent
from mutirao.core.text import printable, storable
from mutirao.store.database import Database
from mutirao.store.storage import Outage

_SHOWN = 4000  # characters, from the end
_SENT_BYTES = 3500  # escaped, that still fits in one of PostgreSQL's notifications
_FRESH_SECONDS = 1


@dataclass(frozen=True)
class Draft:
    project_id: str
    thread: str
    agent: str
    text: str


class Drafts:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.playing: dict[str, Agent] = {}  # by run
        self._heard: dict[str, tuple[float, Draft]] = {}

    def of(self, threads: Collection[str]) -> list[Draft]:
        now = time.monotonic()
        self._heard = {thread: heard for thread, heard in self._heard.items() if now - heard[0] < _FRESH_SECONDS}
        here = self._here(threads)
        for thread in set(threads) - {draft.thread for draft in here}:
            self._send({"wanted": thread[:200]})
        return [*(draft for thread, (_, draft) in self._heard.items() if thread in threads), *here]

    def hear(self, message: str) -> None:
        if "wanted" not in (fields := json.loads(message)):
            self._heard[fields["thread"]] = time.monotonic(), Draft(**fields)
            return
        for draft in self._here([fields["wanted"]]):
            self._send(vars(draft) | {"text": draft.text.encode()[-_SENT_BYTES:].decode(errors="ignore")})

    def _here(self, threads: Collection[str]) -> list[Draft]:
        return [
            Draft(row.project_id, row.handle, row.agent, printable(storable(text[-_SHOWN:])))
            for agent in self.playing.values()
            if (row := agent.run.row).handle in threads and (text := agent.conversation.draft())
        ]

    def _send(self, fields: dict[str, str]) -> None:
        with suppress(Outage):
            self._db.storage.broadcast(json.dumps(fields, ensure_ascii=False))
