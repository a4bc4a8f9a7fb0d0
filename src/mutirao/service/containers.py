"""A project's container: what is registered, what is observed, and starting and stopping it."""

from typing import Literal

from mutirao.actions.containers import Observation, register_start
from mutirao.core.actions import Action
from mutirao.sandbox import bubblewrap
from mutirao.service.app import App
from mutirao.store import containers
from mutirao.store.rows import Container, Project
from mutirao.store.transaction import Source


def registered(app: App, project: Project) -> Container | None:
    with app.db.read() as tx:
        return tx.find(Container, project.id)


def start(app: App, project: Project, observed: Observation) -> None:
    with app.write() as tx:
        if containers.is_running(tx, project.id):
            return
        app.perform(tx, project.id, Action("container_start", project.name))
        register_start(tx, Source(project.id, app.person), observed)
    if observed.fault:
        raise observed.fault


def end(app: App, project: Project, how: Literal["stop", "remove"]) -> None:
    with app.write() as tx:
        app.perform(tx, project.id, Action("container_stop" if how == "stop" else "container_remove", project.name))
        containers.register(
            tx, Source(project.id, app.person), bubblewrap.NAME, "stopped" if how == "stop" else "removed"
        )
