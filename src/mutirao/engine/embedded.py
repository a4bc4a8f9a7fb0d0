"""The one engine of a SQLite home. What can run is always a query, so it keeps no queue that a crash could lose."""

import time

from mutirao.engine import readiness
from mutirao.engine.engine import POLL_SECONDS, Engine
from mutirao.engine.recovery import recover
from mutirao.store import runs
from mutirao.team import stalls
from mutirao.team.driving import drive


class Embedded(Engine):
    async def drain(self) -> None:
        """There is no other engine to go on, so it stops at once."""

    def _tick(self) -> float:
        """Start whatever can run, and return how long it is until a timer is due."""
        with self.db.write() as tx:
            readiness.make_ready(tx)
            next_timer = readiness.next_timer(tx)
            orphans = [row for row in readiness.running(tx) if row.id not in self.live]
            taken = {(row.project_id, row.lane) for row in (*orphans, *(live.row for live in self.live.values()))}
            starting = [
                runs.move(tx, row, "running", node=self.db.node)
                for row in readiness.next_in_each_lane(tx)
                if row.id not in self.live and (row.project_id, row.lane) not in taken
            ]
            if not (self.live or starting or orphans):
                stalls.report_stalls(tx)
            tx.wake_nobody()
        for row in orphans:
            self._launch(row, recover)
        for row in starting:
            self._launch(row, drive)
        return POLL_SECONDS if next_timer is None else min(POLL_SECONDS, max(0, next_timer - time.time()))
