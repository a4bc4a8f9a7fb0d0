"""Making Procrastinate's queue say what the tables say can run. Any node does it, for all."""

import time

from mutirao.engine import readiness
from mutirao.store import jobs
from mutirao.store.database import Database
from mutirao.store.rows import RunRow
from mutirao.store.transaction import Transaction
from mutirao.team import stalls


def dispatch(db: Database) -> None:
    with db.write() as tx:
        readiness.make_ready(tx)
        held, running = jobs.held_lanes(tx), readiness.running(tx)
        wanted = {jobs.lane_of(row): row for row in readiness.next_in_each_lane(tx)}
        wanted = {
            lane: row if lane in held else _set_free(tx, row, db.home.node_timeout / 5) for lane, row in wanted.items()
        }
        # A run's owner holds its lane, so these have none.
        wanted |= {lane: row for row in running if (lane := jobs.lane_of(row)) not in held}
        jobs.queue_exactly(tx, [jobs.advance(tx, row) for row in wanted.values()])
        if not (running or wanted):
            stalls.report_stalls(tx)
        tx.wake_nobody()


def _set_free(tx: Transaction, run: RunRow, patience: float) -> RunRow:
    """A run waits only so long for the node that has its sandbox, which may be full or dead."""
    if run.node is None or time.time() - run.active_at < patience:
        return run
    tx.dispossessed.add(run.node)
    return tx.update(run, node=None)
