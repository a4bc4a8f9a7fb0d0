"""What every engine does with the runs that it has: advance them, let go of them, and hand them back."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from mutirao.engine import readiness
from mutirao.engine.recovery import recover
from mutirao.engine.tidying import tidy
from mutirao.sandbox import limits
from mutirao.store import containers, runs
from mutirao.store.rows import RunRow
from mutirao.store.storage import Outage
from mutirao.store.tables import runs as run_table
from mutirao.team.driving import settle
from mutirao.team.team import Team

POLL_SECONDS = 2
TIDY_SECONDS = 300
STOP_SECONDS = 1.5

Work = Callable[[Team, RunRow], Awaitable[None]]


@dataclass
class Live:
    row: RunRow
    recovering: bool
    work: asyncio.Task[None]
    whole: asyncio.Task[None]  # the work, and then settling what it held


class Engine(ABC):
    def __init__(self, team: Team) -> None:
        self.team, self.db = team, team.db
        self.live: dict[str, Live] = {}
        self.ticked = asyncio.Event()
        self._wake = asyncio.Event()
        self._fault: BaseException | None = None
        self._interrupted: set[str] = set()  # the runs that recovery must judge, which are not handed back

    def hear(self, news: str | Outage) -> None:
        if isinstance(news, Outage):
            self._fail(news)
        elif news:
            self.team.drafts.hear(news)
        else:
            self._wake.set()

    async def serve(self) -> None:
        """Until cancelled, which stops the work in order: that is no interruption, and costs no resume."""
        limits.sweep()
        with self.db.write() as tx:  # an earlier engine may have had no way to reach their runner
            for row in tx.select(RunRow, run_table.c.state == "waiting", run_table.c.waiting_for == "runner"):
                if containers.is_running(tx, row.project_id):
                    runs.wake(tx, row)
        tidying, tidied_at = asyncio.create_task(tidy(self.db)), time.monotonic()
        try:
            while self._fault is None:
                self._wake.clear()
                await self._keep_up()
                pause = self._tick()
                self.ticked.set()
                if self.live and tidying.done() and time.monotonic() - tidied_at > TIDY_SECONDS:
                    tidying, tidied_at = asyncio.create_task(tidy(self.db)), time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._wake.wait()
            raise self._fault
        except Outage as outage:
            self._fail(outage)
            raise
        finally:
            await self._stop(tidying)

    @abstractmethod
    async def drain(self) -> None:
        """Before it is cancelled."""

    @abstractmethod
    def _tick(self) -> float:
        """Return how long the next may wait."""

    def gives_way(self) -> bool:
        """For a command that is the engine only for want of another: whether one has come, and has all the work."""
        return False

    @property
    def is_idle(self) -> bool:
        return not self.live and not self._wake.is_set()

    async def _keep_up(self) -> None:
        """Let go of the runs that were taken from us. For the rest, a long command counts as activity."""
        if not (held := [*self.live, *self.team.lingering]):
            return
        with self.db.read() as tx:
            rows = tx.select(RunRow, run_table.c.id.in_(held))
        quiet, now = [], time.time()
        for row in rows:
            if (live := self.live.get(row.id)) and row.generation != live.row.generation:
                if not live.work.cancelling():
                    live.work.cancel()
            elif live and now - row.active_at > min(30, self.db.home.resume_window / 4):
                quiet.append(row)
        if quiet:
            with self.db.write() as tx:
                for row in quiet:
                    if tx.get(RunRow, row.id).generation == row.generation:
                        tx.update(row, active_at=now)
        for row in rows:
            if row.id not in self.live and not self.team.may_keep(row):
                await self.team.evict(row.id)

    def _launch(self, row: RunRow, job: Work) -> Live:
        async def work() -> None:
            await job(self.team, row)

        async def whole() -> None:
            try:
                await asyncio.wait([live.work])
                if not live.work.cancelled():
                    live.work.result()
                await settle(self.team, row.id)
            except Exception as error:  # not even a failure could be recorded
                if live.recovering or not isinstance(error, Outage):
                    self._interrupted.add(row.id)
                self._fail(error)
            finally:
                del self.live[row.id]
                self._wake.set()

        live = self.live[row.id] = Live(row, job is recover, asyncio.create_task(work()), asyncio.create_task(whole()))
        return live

    def _fail(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._wake.set()

    async def _stop(self, tidying: asyncio.Task[None]) -> None:
        tasks = [task for live in self.live.values() for task in (live.work, live.whole)]
        self._interrupted.update(run_id for run_id, live in self.live.items() if live.recovering)
        if not isinstance(self._fault, Outage):
            for batch in self.team.batches.values():
                batch.flush()  # replies that have been paid for, and results that could not be had again
        for task in tasks:
            task.cancel()
        try:
            if not isinstance(self._fault, Outage):
                self._hand_back()
        finally:
            await asyncio.wait([*tasks, tidying, asyncio.create_task(self.team.close())], timeout=STOP_SECONDS)

    def _hand_back(self) -> None:
        with self.db.write() as tx:
            for row in readiness.running(tx):
                if row.node == self.db.node and row.id not in self._interrupted:
                    runs.move(tx, row, "ready", node=None)
