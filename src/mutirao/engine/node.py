"""One engine of several, which gets its runs from Procrastinate."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from mutirao.engine import readiness
from mutirao.engine.dispatching import dispatch
from mutirao.engine.engine import POLL_SECONDS, STOP_SECONDS, Engine
from mutirao.engine.recovery import clear_trees, recover
from mutirao.engine.workers import Workers
from mutirao.store import containers, jobs, pairing, runs
from mutirao.store.postgres import Postgres
from mutirao.store.rows import RunRow
from mutirao.store.storage import Outage
from mutirao.store.tables import runs as run_table
from mutirao.team.driving import drive
from mutirao.team.team import Team

_RETRY_SECONDS = 0.25
_HOUSEKEEPING_SECONDS = 5


class Node(Engine):
    def __init__(self, team: Team) -> None:
        super().__init__(team)
        assert isinstance(self.db.storage, Postgres)
        self._storage, self._workers = self.db.storage, Workers(self, self.db.storage.conninfo)
        self.ticked_at, self.db.draining = time.monotonic(), False
        self._left = asyncio.Event()
        self._is_leaving, self._was_busy, self._kept_house_at = False, True, 0.0

    async def serve(self) -> None:
        """An outage ends it too, but only once the database is back and has its runs again."""
        with self.db.write() as tx:
            pairing.check(tx, self.db.home)
        self._workers.start()
        try:
            await super().serve()
        except Outage:
            self.team.tell("The database cannot be reached. This node has stopped its work, and waits for it.")
            raise
        finally:
            try:
                while isinstance(self._fault, Outage) and not self._has_handed_back():
                    await asyncio.sleep(_RETRY_SECONDS)
            finally:
                await self._leave()

    def _has_handed_back(self) -> bool:
        task = asyncio.current_task()
        with suppress(Outage):
            self._hand_back()
            self.team.tell("The database is back, and has this node's work again.")
            return True
        return bool(task and task.cancelling())  # asked to stop, it leaves its runs to be taken over

    async def _stop(self, tidying: asyncio.Task[None]) -> None:
        self._is_leaving = True
        await super()._stop(tidying)

    async def _leave(self) -> None:
        self._is_leaving = True
        self._left.set()
        await self._workers.close(STOP_SECONDS)
        with suppress(Outage), self.db.write() as tx:
            jobs.forget_workers(tx, self._workers.ids)
            ours = run_table.c.node == self.db.node, run_table.c.state != "running"
            tx.execute(sa.update(run_table).where(*ours).values(node=None))
            tx.wakes = True

    async def drain(self) -> None:
        """Give the runs that are here time to reach the end of a step."""
        self.db.draining = True
        if self.live:
            self.team.tell(f"Draining, for up to {self.db.home.drain_timeout:g} s.")
            await asyncio.wait([live.whole for live in self.live.values()], timeout=self.db.home.drain_timeout)

    def gives_way(self) -> bool:
        if not self.db.draining and self._storage.count_engines() > 1:
            self.db.draining = True
        return self.db.draining and not self.live

    @property
    def is_taking(self) -> bool:
        return not (self._is_leaving or self.db.draining)

    def _tick(self) -> float:
        self.ticked_at = time.monotonic()
        if self._was_busy and not self.live:  # so that a command which ends here has first logged why work stalls
            dispatch(self.db)
            self._was_busy = False
        return POLL_SECONDS

    async def advance(self, job_id: int, project_id: str, run_id: str, generation: int) -> None:
        """The job. It holds the run's lane until it returns."""
        if earlier := self.live.get(run_id):  # in the lane that it has just left
            await asyncio.wait([earlier.whole])
        with self._guarded():
            if self.is_taking and (whole := self._take(job_id, project_id, run_id, generation)):
                await asyncio.wait([whole])
        if self._fault or self._is_leaving:  # a free lane would make a run that is not yet handed back an orphan
            await self._left.wait()

    def _take(self, job_id: int, project_id: str, run_id: str, generation: int) -> asyncio.Task[None] | None:
        with self.db.write(project_id) as tx:
            before = tx.get(RunRow, run_id)
            is_ours = before.generation == generation and jobs.runners_node(tx, before) in (None, self.db.node)
            if not (is_ours and jobs.is_held(tx, job_id) and readiness.has_the_turn(tx, before)):
                tx.wakes = True
                return None
            if before.state == "running":
                row, work = runs.seize(tx, before, self.db.node), recover
            else:
                row = runs.move(tx, before, "running", node=self.db.node)
                work = drive if before.node == self.db.node else _drive_from_elsewhere
        if work is recover and before.node:
            self.team.tell(f"Taking {row.handle} over from {before.node}.")
        self._was_busy = True
        return self._launch(row, work).whole

    async def dispatch(self) -> None:
        with self._guarded():
            if not self._is_leaving:
                dispatch(self.db)

    async def keep_house(self) -> float:
        """Return the seconds of silence after which a node now counts as dead."""
        with self._guarded():
            if time.monotonic() - self._kept_house_at > _HOUSEKEEPING_SECONDS:
                self._kept_house_at = time.monotonic()
                containers.forget_absent_runners(self.db)
                with self.db.write() as tx:
                    pairing.check(tx, self.db.home)
                    pairing.renew(tx, self.db.home)
            with self.db.read() as tx:
                if not self._storage.nodes_may_return(tx.driver):
                    return self.db.home.node_timeout
        return 24 * 3600

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Procrastinate would only log a job's failure."""
        try:
            yield
        except Exception as error:
            self._fail(error)


async def _drive_from_elsewhere(team: Team, row: RunRow) -> None:
    if await clear_trees(team, row):
        await drive(team, row)
