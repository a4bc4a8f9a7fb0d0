"""The steps of one project's agents, committed together: one lock, one append and one sync serve them all."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mutirao.store.runs import Fenced, Run, shared_transaction
from mutirao.store.storage import StorageError
from mutirao.store.transaction import Transaction

LARGEST = 32  # so that other writers soon get their turn
_GAP_SECONDS = 0.00004  # between two commits, for each agent at work: 20 ms for 500, whose replies take seconds


@dataclass(frozen=True)
class _Entry:
    run: Run
    write: Callable[[Transaction], Any]
    outcome: asyncio.Future[Any]


class Batch:
    def __init__(self) -> None:
        self._members = 0
        self._entries: list[_Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._committed_at = 0.0

    @contextmanager
    def joined(self) -> Iterator[None]:
        self._members += 1
        try:
            yield
        finally:
            self._members -= 1

    async def commit[T](self, run: Run, write: Callable[[Transaction], T]) -> T:
        """As `run.transaction()` would. `write` may be called twice, so it must change nothing but its transaction."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()
        self._entries.append(_Entry(run, write, outcome))
        if len(self._entries) >= min(self._members, LARGEST):
            self.flush()
        elif not self._timer:
            due = self._committed_at + self._members * _GAP_SECONDS
            self._timer = loop.call_later(due - time.monotonic(), self.flush)
        return await outcome

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        entries, self._entries, self._timer = self._entries, [], None
        if wanted := [entry for entry in entries if not entry.outcome.cancelled()]:
            _commit(wanted)
        self._committed_at = time.monotonic()


def _commit(entries: list[_Entry]) -> None:
    tx = None
    try:
        with shared_transaction([entry.run for entry in entries]) as (tx, owners):
            results = {entry.run: entry.write(tx) for entry in entries if entry.run in owners}
    except Exception as error:
        one_at_fault = len(entries) > 1 and tx and not tx.is_sealed and not isinstance(error, StorageError)
        for entry in entries:
            if one_at_fault:  # which must cost the others nothing
                _commit([entry])
            else:
                entry.outcome.set_exception(error)
        return
    for entry in entries:
        if entry.run in results:
            entry.outcome.set_result(results[entry.run])
        else:
            entry.outcome.set_exception(Fenced())
