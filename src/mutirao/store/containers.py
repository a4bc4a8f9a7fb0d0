"""The registered state of a project's container."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.errors import Failure
from mutirao.core.states import ContainerState, check_container_move
from mutirao.store import runs
from mutirao.store.rows import Container, RunRow
from mutirao.store.tables import containers
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Source, Transaction

_EVENTS = {
    "provisioning": ev.ContainerProvisioning,
    "running": ev.ContainerRunning,
    "stopped": ev.ContainerStopped,
    "removed": ev.ContainerRemoved,
}


def running_in(project_id: sa.ColumnElement[str]) -> sa.Exists:
    """The one predicate behind both claiming a task and running a command."""
    return sa.exists().where(containers.c.project_id == project_id, containers.c.state == "running")


_IS_RUNNING = sa.select(running_in(sa.bindparam("project")))


def is_running(tx: Transaction, project_id: str) -> bool:
    return bool(tx.execute(_IS_RUNNING, {"project": project_id}).scalar())


def register(tx: Transaction, source: Source, backend: str, change: ContainerState | Failure) -> None:
    state: ContainerState = "failed" if isinstance(change, Failure) else change
    container = tx.find(Container, source.project_id)
    check_container_move(container.state if container else None, state)
    if container:
        tx.update(container, state=state, backend=backend)
    else:
        tx.insert(Container(project_id=source.project_id, state=state, backend=backend))
    tx.emit(source, ev.ContainerFailed(**vars(change)) if isinstance(change, Failure) else _EVENTS[state](backend))
    tx.wakes = True
    if state == "running":
        ours = run_table.c.project_id == source.project_id
        for run in tx.select(RunRow, run_table.c.state == "waiting", run_table.c.waiting_for == "container", ours):
            runs.wake(tx, run)
