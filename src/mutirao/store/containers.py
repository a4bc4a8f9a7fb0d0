"""The registered state of a project's container."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.errors import Failure
from mutirao.core.states import ContainerState, check_container_move
from mutirao.store.rows import Container
from mutirao.store.tables import containers
from mutirao.store.transaction import Source, Transaction

_STATE = sa.select(containers.c.state).where(containers.c.project_id == sa.bindparam("project"))
_EVENTS = {
    "provisioning": ev.ContainerProvisioning,
    "running": ev.ContainerRunning,
    "stopped": ev.ContainerStopped,
    "removed": ev.ContainerRemoved,
}


def is_running(tx: Transaction, project_id: str) -> bool:
    """The one predicate behind both claiming a task and running a command."""
    return tx.execute(_STATE, {"project": project_id}).scalar() == "running"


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
