"""The registered state of a project's container."""

from typing import Any

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.errors import Failure
from mutirao.core.states import FINISHED, ContainerState, check_container_move
from mutirao.store import runs
from mutirao.store.database import Database
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Base, Container, RunRow, Task
from mutirao.store.tables import baselines, bases, containers, passed_trees, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Source, Transaction

_EVENTS = {"provisioning": ev.ContainerProvisioning, "stopped": ev.ContainerStopped, "removed": ev.ContainerRemoved}


def running_in(project_id: sa.ColumnElement[str]) -> sa.Exists:
    """The one predicate behind both claiming a task and running a command."""
    return sa.exists().where(
        containers.c.project_id == project_id, containers.c.state == "running", containers.c.reachable
    )


_IS_RUNNING = Prepared(sa.select(running_in(sa.bindparam("project"))))


def is_running(tx: Transaction, project_id: str) -> bool:
    return bool(tx.query(_IS_RUNNING, {"project": project_id})[0][0])


def was_running(tx: Transaction, project_id: str) -> bool:
    """As of the first time that this transaction asked."""
    return bool(tx.recall(_IS_RUNNING, project_id)[0][0])


def register(tx: Transaction, source: Source, change: ContainerState | Failure, *notes: str, **facts: Any) -> Container:
    """`facts` are the other columns that change with the state."""
    state: ContainerState = "failed" if isinstance(change, Failure) else change
    before = tx.find(Container, source.project_id)
    check_container_move(before.state if before else None, state)
    container = tx.put(
        Container(**(vars(before) if before else {"project_id": source.project_id}) | facts | {"state": state})
    )
    if isinstance(change, Failure):
        tx.emit(source, ev.ContainerFailed(**vars(change)))
    elif state == "running":
        tx.emit(source, ev.ContainerRunning(container.backend, container.image, notes))
        wake_waiting(tx, source.project_id)
    else:
        tx.emit(source, _EVENTS[state](container.backend))
    tx.wakes = True
    return container


def wake_waiting(tx: Transaction, project_id: str) -> None:
    waiting = run_table.c.state == "waiting", run_table.c.waiting_for.in_(("container", "runner"))
    for run in tx.select(RunRow, *waiting, run_table.c.project_id == project_id):
        runs.wake(tx, run)


def forget_results(tx: Transaction, project_id: str) -> None:
    """What passed or failed in one environment says nothing of another."""
    with_commands = bases.c.project_id == project_id, bases.c.dependencies != ""
    tx.execute(sa.delete(passed_trees).where(passed_trees.c.project_id == project_id))
    tx.execute(sa.delete(baselines).where(baselines.c.base_id.in_(sa.select(bases.c.id).where(*with_commands))))
    tx.execute(sa.update(bases).where(*with_commands).values(ready=False))
    open_tasks = tx.select(Task, tasks.c.project_id == project_id, tasks.c.state.not_in((*FINISHED, "blocked")))
    for task in {task.base_id: task for task in open_tasks}.values():
        if not (base := tx.get(Base, task.base_id)).ready:
            runs.prepare(tx, base, task.session_id)


def forget_absent_runners(db: Database) -> None:
    """The server that has a runner holds its lock, so these are gone, whatever a crash left registered."""
    with db.read() as tx:
        registered = tx.select(Container, containers.c.runner.is_not(None), containers.c.reachable)
    for container in registered:
        with db.lock(f"runner-{container.project_id}", wait=False) as is_absent:
            if is_absent:
                with db.write() as tx:
                    tx.update(container, reachable=False, node=None)
