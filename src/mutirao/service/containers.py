"""A project's container: what is registered, what is observed, and starting and stopping it."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from mutirao.core.actions import Action
from mutirao.core.egress import Egress
from mutirao.core.errors import Failed
from mutirao.sandbox import bubblewrap
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Sandbox
from mutirao.service.app import App
from mutirao.store import containers
from mutirao.store.rows import Container, Project
from mutirao.store.transaction import Source


@dataclass(frozen=True)
class Observation:
    fault: Failed | None
    limits: dict[str, str]


async def observe() -> Observation:
    """Start a real sandbox on an empty folder, which is the only proof that one can be had."""
    with TemporaryDirectory(prefix="mutirao-") as folder:
        for name in ("workspace", "home", "tmp"):
            Path(folder, name).mkdir()
        sandbox = Sandbox(bubblewrap.Spec(folder=Path(folder)), Proxy(Egress, lambda host, decision: None))
        try:
            await sandbox.start()
            if not (result := await sandbox.run("true", 30)).ok:
                raise Failed("infra", f"A sandbox starts but runs nothing: {result.output}.", "It needs sh and setsid.")
        except Failed as fault:
            return Observation(fault, {})
        finally:
            await sandbox.close()
    return Observation(None, sandbox.limits)


def registered(app: App, project: Project) -> Container | None:
    with app.db.read() as tx:
        return tx.find(Container, project.id)


def start(app: App, project: Project, observed: Observation) -> None:
    """`running` is registered only on the back end's word."""
    with app.write() as tx:
        container, actor = tx.find(Container, project.id), Source(project.id, app.person)
        if container and container.state == "running":
            return
        app.perform(tx, project.id, Action("container_start", project.name))
        if container is None or container.state in ("failed", "removed"):
            containers.register(tx, actor, bubblewrap.NAME, "provisioning")
        containers.register(tx, actor, bubblewrap.NAME, observed.fault.failure if observed.fault else "running")
    if observed.fault:
        raise observed.fault


def end(app: App, project: Project, how: Literal["stop", "remove"]) -> None:
    with app.write() as tx:
        app.perform(tx, project.id, Action("container_stop" if how == "stop" else "container_remove", project.name))
        containers.register(
            tx, Source(project.id, app.person), bubblewrap.NAME, "stopped" if how == "stop" else "removed"
        )
