"""Getting a sandbox from whichever back end a project uses."""

import os
import shutil
from dataclasses import dataclass

from mutirao.core.egress import Egress
from mutirao.core.errors import Failed
from mutirao.core.images import Backend
from mutirao.sandbox.broker import Broker, Environment, LocalBroker
from mutirao.sandbox.bubblewrap import BubblewrapSandbox, is_installed
from mutirao.sandbox.container import ContainerSandbox
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Sandbox, Spec
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Container
lazy from mutirao.sandbox.broker_socket import RemoteBroker

_TOLD = {
    "git": "The image has no git, so agents cannot read the history or their own diff.",
    "network": "The image has no perl, python3 or BusyBox nc to reach the proxy with, so it has no network.",
}


def broker_of(db: Database) -> Broker:
    return _separate() or local_broker(db)


def broker_for(home: Home) -> Broker:
    """For asking which engine answers, before there is a project or a database."""
    return _separate() or LocalBroker(home, lambda _: None)


def _separate() -> Broker | None:
    """With MUTIRAO_BROKER set, this process never touches an engine."""
    if path := os.environ.get("MUTIRAO_BROKER"):
        return RemoteBroker(path)
    return None


def local_broker(db: Database) -> LocalBroker:
    def registered(project_id: str) -> Environment | None:
        with db.read() as tx:
            container = tx.find(Container, project_id)
        return Environment(container.backend, container.image, container.resources) if container else None

    return LocalBroker(db.home, registered)


async def choose(wanted: Backend | None, broker: Broker, *, wants_image: bool, is_new: bool = False) -> Backend:
    """An engine where an image is wanted or bubblewrap is absent, and for a new project if one answers."""
    if wanted:
        return wanted
    if (wants_image or is_new or not is_installed()) and (engine := await broker.engine()):
        return engine
    if wants_image:
        raise Failed(
            "infra", "An image needs Docker or Podman, and neither answers.", "Start one, or leave the image out."
        )
    return "bubblewrap"


def make(backend: str, spec: Spec, proxy: Proxy, broker: Broker) -> Sandbox:
    return BubblewrapSandbox(spec, proxy) if backend == "bubblewrap" else ContainerSandbox(spec, proxy, broker)


def closed_proxy() -> Proxy:
    return Proxy(Egress, lambda host, decision: None)


@dataclass(frozen=True)
class Trial:
    limits: dict[str, str]
    notes: tuple[str, ...]
    output: str


async def try_out(sandbox: Sandbox, probe: str = "true") -> Trial:
    """Start it on an empty folder, which is the only proof that a sandbox can be had."""
    folder = sandbox.spec.folder
    try:
        for name in ("workspace", "home", "tmp"):
            (folder / name).mkdir(parents=True)
        await sandbox.start()
        if not (result := await sandbox.run(probe, 30)).ok:
            raise Failed("infra", f"A sandbox starts but runs nothing: {result.output}.", "It needs sh and setsid.")
        if not (await sandbox.run(": >written", 30)).ok:
            advice = "The engine maps users, as Docker's userns-remap does. Turn that off."
            raise Failed("infra", "A sandbox cannot write to its own tree.", advice)
    finally:
        await sandbox.close()
        shutil.rmtree(folder, ignore_errors=True)
    return Trial(sandbox.limits, tuple(_TOLD[lack] for lack in sandbox.lacks), result.output)
