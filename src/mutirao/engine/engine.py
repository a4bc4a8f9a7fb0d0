"""The embedded engine. What can run is always a query, so it keeps no queue that a crash could lose."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from mutirao.core import names
from mutirao.engine import readiness
from mutirao.engine.recovery import recover
from mutirao.engine.tidying import tidy
from mutirao.sandbox import limits
from mutirao.store import containers, runs
from mutirao.store.rows import RunRow
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import claims, stalls
from mutirao.team.driving import drive, may_linger, settle
from mutirao.team.team import Team

POLL_SECONDS = 2
TIDY_SECONDS = 300
STOP_SECONDS = 1.5


@dataclass
class Live:
    row: RunRow
    recovering: bool
    work: asyncio.Task[None]
    whole: asyncio.Task[None]  # the work, and then settling what it held


class Engine:
    """One for each home: the caller holds the lock."""

    def __init__(self, team: Team) -> None:
        self.team, self.db = team, team.db
        self.live: dict[str, Live] = {}
        self.ticked = asyncio.Event()
        self._wake = asyncio.Event()
        self._fault: BaseException | None = None

    async def serve(self) -> None:
        """Until cancelled, which stops the work in order: that is no interruption, and costs no resume."""
        loop, doorbell = asyncio.get_running_loop(), self.db.home.doorbell
        doorbell.unlink(missing_ok=True)
        os.mkfifo(doorbell)
        bell = os.open(doorbell, os.O_RDWR | os.O_NONBLOCK)

        def answer_bell() -> None:
            os.read(bell, 4096)
            self._wake.set()

        loop.add_reader(bell, answer_bell)
        self.db.on_wake = self._wake.set
        limits.sweep()
        with self.db.write() as tx:  # an earlier engine may have had no way to reach their runner
            for row in tx.select(RunRow, run_table.c.state == "waiting", run_table.c.waiting_for == "runner"):
                if containers.is_running(tx, row.project_id):
                    runs.wake(tx, row)
        tidying, tidied_at = asyncio.create_task(tidy(self.db)), time.monotonic()
        try:
            while self._fault is None:
                self._wake.clear()
                pause = await self._tick()
                self.ticked.set()
                if self.live and tidying.done() and time.monotonic() - tidied_at > TIDY_SECONDS:
                    tidying, tidied_at = asyncio.create_task(tidy(self.db)), time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._wake.wait()
            raise self._fault
        finally:
            self.db.on_wake = self.db.home.nudge
            loop.remove_reader(bell)
            os.close(bell)
            await self._stop(tidying)

    @property
    def is_idle(self) -> bool:
        return not self.live and not self._wake.is_set()

    async def _tick(self) -> float:
        """Start whatever can run, and return how long it is until a timer is due."""
        now = time.time()
        with self.db.write() as tx:
            self._keep_up(tx, now)
            stale = [run for run in self.team.lingering if not may_linger(tx.get(RunRow, run))]
            timers = (run_table.c.state == "waiting", run_table.c.waiting_for == "timer")
            for row in tx.select(RunRow, *timers, run_table.c.wake_at <= now):
                runs.wake(tx, row)
            claims.claim_tasks(tx)
            orphans = self._orphans(tx)
            starting = [runs.move(tx, row, "running") for row in self._startable(tx, orphans)]
            next_timer = tx.execute(sa.select(sa.func.min(run_table.c.wake_at)).where(*timers)).scalar()
            if not (self.live or starting or orphans):
                stalls.report_stalls(tx)
            tx.wakes = False
        for row in orphans:
            self._launch(row, recover)
        for row in starting:
            self._launch(row, drive)
        for run_id in stale:
            await self.team.evict(run_id)
        return POLL_SECONDS if next_timer is None else min(POLL_SECONDS, max(0, next_timer - now))

    def _keep_up(self, tx: Transaction, now: float) -> None:
        """Cancel the runs that were taken from us. For the rest, a long command counts as activity."""
        heartbeat = min(30, self.db.home.resume_window / 4)
        for row in tx.select(RunRow, run_table.c.id.in_(self.live)) if self.live else []:
            live = self.live[row.id]
            if row.generation != live.row.generation:
                if not live.work.cancelling():
                    live.work.cancel()
            elif now - row.active_at > heartbeat:
                tx.update(row, active_at=now)

    def _orphans(self, tx: Transaction) -> list[RunRow]:
        running = tx.select(RunRow, run_table.c.state == "running", run_table.c.role != names.MERGE)
        return [row for row in running if row.id not in self.live]

    def _startable(self, tx: Transaction, orphans: list[RunRow]) -> list[RunRow]:
        taken = {(row.project_id, row.lane) for row in (*orphans, *(live.row for live in self.live.values()))}
        waiting = (row for row in readiness.next_in_each_lane(tx) if row.id not in self.live)
        return [row for row in waiting if (row.project_id, row.lane) not in taken]

    def _launch(self, row: RunRow, job: Callable[[Team, RunRow], Awaitable[None]]) -> None:
        async def work() -> None:
            await job(self.team, row)

        async def whole() -> None:
            try:
                await asyncio.wait([live.work])
                if not live.work.cancelled():
                    live.work.result()
                await settle(self.team, row.id)
            except Exception as error:  # not even a failure could be recorded
                self._fault = error
            finally:
                del self.live[row.id]
                self._wake.set()

        live = self.live[row.id] = Live(row, job is recover, asyncio.create_task(work()), asyncio.create_task(whole()))

    async def _stop(self, tidying: asyncio.Task[None]) -> None:
        stopping = list(self.live.values())
        tasks = [task for live in stopping for task in (live.work, live.whole)]
        for task in tasks:
            task.cancel()
        try:
            with self.db.write() as tx:
                for live in stopping:
                    if not live.recovering and tx.get(RunRow, live.row.id).generation == live.row.generation:
                        runs.move(tx, live.row, "ready")
        finally:
            await asyncio.wait([*tasks, tidying, asyncio.create_task(self.team.close())], timeout=STOP_SECONDS)
