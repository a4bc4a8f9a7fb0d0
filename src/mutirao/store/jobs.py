"""The jobs that Procrastinate holds for us. They are deferred in the transaction that calls for them.

A job only names work that the tables describe, so one that is lost, stale or doubled does no harm.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from procrastinate import SyncPsycopgConnector
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager

from mutirao.core import names
from mutirao.store.rows import Container, RunRow
from mutirao.store.transaction import Transaction

ADVANCE, DISPATCH = "advance", "dispatch"
ANY_NODE = "runs"  # a queue. Dispatching has its own, and so has each node
_MANAGER = JobManager(SyncPsycopgConnector())  # never opened: it is always given the caller's connection


@dataclass(frozen=True)
class Advance:
    run_id: str
    generation: int
    lane: str  # Procrastinate's lock
    queue: str


def advance(tx: Transaction, run: RunRow) -> Advance:
    """It goes to the node that has its project's runner or, failing that, its sandbox."""
    queue = runners_node(tx, run) or (run.state == "ready" and run.node) or ANY_NODE
    return Advance(run.id, run.generation, lane_of(run), queue)


def lane_of(run: RunRow) -> str:
    return f"{run.project_id}:{run.lane}"


def runners_node(tx: Transaction, run: RunRow) -> str | None:
    container = tx.find(Container, run.project_id)
    return container.node if container and container.runner and container.reachable else None


def follow_from(tx: Transaction) -> None:
    """Of several runs in one lane, dispatching finds the rest."""
    firsts = {lane_of(run): run for run in reversed(tx.readied.values()) if run.role != names.MERGE}
    waiting = "SELECT FROM procrastinate_jobs WHERE status = 'todo' AND task_name = %s LIMIT 1"
    # One that is waiting will see this transaction's changes, since it needs the write lock.
    if tx.wakes and not tx.driver.execute(waiting, [DISPATCH]).rowcount:
        _MANAGER.defer_job(Job(queue=DISPATCH, task_name=DISPATCH, lock=None, queueing_lock=None), tx.driver)
    _defer(tx, [advance(tx, run) for run in firsts.values()])


def _defer(tx: Transaction, wanted: Iterable[Advance]) -> None:
    new = [
        Job(
            queue=job.queue,
            task_name=ADVANCE,
            lock=job.lane,
            queueing_lock=None,
            priority=int(job.queue != ANY_NODE),
            task_kwargs={"project_id": job.lane.partition(":")[0], "run_id": job.run_id, "generation": job.generation},
        )
        for job in wanted
    ]
    if new:
        _MANAGER.batch_defer_jobs(new, tx.driver)


def held_lanes(tx: Transaction) -> set[str]:
    return {lane for (lane,) in tx.driver.execute("SELECT lock FROM procrastinate_jobs WHERE status = 'doing'")}


def is_held(tx: Transaction, job_id: int) -> bool:
    return bool(tx.driver.execute("SELECT FROM procrastinate_jobs WHERE id = %s", [job_id]).rowcount)


def queue_exactly(tx: Transaction, wanted: Iterable[Advance]) -> None:
    """A stale job must go, because it would keep its lane's next job waiting."""
    missing = dict.fromkeys(wanted, True)
    listed = """SELECT id, status, args->>'run_id', (args->>'generation')::int, lock, queue_name
        FROM procrastinate_jobs WHERE task_name = %s AND status IN ('todo', 'doing') ORDER BY status DESC, id"""
    for job_id, status, *job in tx.driver.execute(listed, [ADVANCE]).fetchall():
        if not missing.pop(Advance(*job), False) and status == "todo":
            _MANAGER.cancel_job_by_id(job_id, delete_job=True, connection=tx.driver)
    _defer(tx, missing)


def create_schema(tx: Transaction) -> None:
    tx.driver.execute(SchemaManager.get_schema())


def forget_nodes(session: Any) -> None:
    """When none is connected, there is no heartbeat to wait for. Their jobs then count as stalled."""
    session.execute("DELETE FROM procrastinate_workers; UPDATE runs SET node = NULL WHERE node IS NOT NULL")


def forget_workers(tx: Transaction, worker_ids: list[int]) -> None:
    tx.driver.execute("DELETE FROM procrastinate_workers WHERE id = ANY(%s)", [worker_ids])
