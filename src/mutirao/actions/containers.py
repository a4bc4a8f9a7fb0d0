"""Asking the back end whether it can give a sandbox, and registering its answer."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from mutirao.core import events as ev
from mutirao.core.errors import Failed, RunnerAway
from mutirao.core.text import count
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree, draft_name
from mutirao.sandbox import backends
from mutirao.sandbox.broker import Environment
from mutirao.sandbox.bubblewrap import BubblewrapSandbox
from mutirao.sandbox.sandbox import Spec
from mutirao.store import containers
from mutirao.store.database import Database
from mutirao.store.rows import Container, Project
from mutirao.store.transaction import Source, Transaction

_TOOLCHAINS = """for tool in python3 node deno bun go cargo java ruby php dotnet elixir gcc make uv; do
    case $tool in go) ask=version ;; *) ask=--version ;; esac
    version=$($tool $ask 2>/dev/null | grep -m1 '[0-9]') && echo "$tool: $version" &
done; wait"""

Writer = Callable[[], AbstractContextManager[Transaction]]


@dataclass(frozen=True)
class Observation:
    fault: Failed | None
    limits: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    detail: str = "a sandbox can be started"

    @property
    def summary(self) -> str:
        return str(self.fault or self.detail)


async def try_bubblewrap() -> Observation:
    try:
        return Observation(None, (await _on_bubblewrap("true")).limits)
    except Failed as fault:
        return Observation(fault)


async def _on_bubblewrap(probe: str) -> backends.Trial:
    with TemporaryDirectory(prefix="mutirao-") as folder:
        return await backends.try_out(
            BubblewrapSandbox(Spec(folder=Path(folder, "tree")), backends.closed_proxy()), probe
        )


async def _in_container(db: Database, container: Container, probe: str) -> backends.Trial:
    spec = Spec(folder=db.home.folder(container.project_id).trees / draft_name(), resources=container.resources)
    sandbox = backends.make(container.backend, spec, backends.closed_proxy(), backends.broker_of(db))
    return await backends.try_out(sandbox, probe)


async def toolchains(db: Database, project: Project) -> list[str] | None:
    """What a sandbox can run, with versions. None where that cannot be found out yet."""
    with db.read() as tx:
        container = tx.find(Container, project.id) if containers.is_running(tx, project.id) else None
    if project.settings.on_runner or (project.settings.sandbox != "bubblewrap" and not container):
        return None
    try:
        if container and container.backend != "bubblewrap":
            return sorted((await _in_container(db, container, _TOOLCHAINS)).output.splitlines())
        return sorted((await _on_bubblewrap(_TOOLCHAINS)).output.splitlines())
    except Failed:  # the container's start reports that
        return None


async def observe(db: Database, project: Project) -> Observation:
    """How the back end stands now, whatever is registered."""
    with db.read() as tx:
        container = tx.find(Container, project.id)
    if project.settings.on_runner:
        connected = container and container.reachable and db.has_engine()
        return (
            Observation(None, detail=f"{container.runner} is connected")
            if container and connected
            else Observation(RunnerAway())
        )
    if container is None and project.settings.sandbox not in (None, "bubblewrap"):
        return Observation(None, detail="nothing has been started")
    if container is None or container.backend == "bubblewrap":
        return await try_bubblewrap()
    try:
        found = await backends.broker_of(db).inspect(project.id)
        if not found.has_image:
            raise Failed("infra", f"The image {container.image} is missing.", "`mutirao container start` pulls it.")
        trial = await _in_container(db, container, "true")
    except Failed as fault:
        return Observation(fault)
    return Observation(
        None, trial.limits, trial.notes, f"a sandbox can be started; {count(found.sandboxes, 'container')} in use"
    )


async def provision(
    db: Database,
    write: Writer,
    source: Source,
    project: Project,
    wanted: Environment,
    tell: Callable[[str], None] = lambda line: None,
) -> Observation:
    """Get the image, and try a sandbox. `register_start` then records the outcome."""
    if project.settings.on_runner:  # which did both as it connected
        if fault := (await observe(db, project)).fault:
            raise fault
        with write() as tx:
            container = tx.get(Container, project.id)
            begin(tx, source, Environment(container.backend, container.image))
        return Observation(None)
    with db.lock(f"provision-{source.project_id}", wait=False) as held:
        if not held:
            raise Failed("infra", "The container is already provisioning.", "Try again when that has ended.")
        with write() as tx:
            container, is_another = begin(tx, source, wanted)
        if is_another:
            for folder in db.home.folder(source.project_id).prepared.glob("*"):
                await Tree(folder, Mirror(db.home.folder(source.project_id).mirror)).remove()
        if wanted.backend == "bubblewrap":
            return await try_bubblewrap()
        told_at = 0.0

        def progress(line: str) -> None:
            nonlocal told_at
            if time.monotonic() - told_at > 1:
                told_at = time.monotonic()
                tell(f"Pulling {wanted.image}: {line}")
                with write() as tx:
                    tx.emit(source, ev.ContainerPulling(wanted.image, line))

        try:
            await backends.broker_of(db).pull(source.project_id, progress)
            trial = await _in_container(db, container, "true")
        except Failed as fault:
            return Observation(fault)
    return Observation(None, trial.limits, trial.notes)


def begin(tx: Transaction, source: Source, wanted: Environment) -> tuple[Container, bool]:
    """Register that it is provisioning, unless it is already that environment. Return whether it was another."""
    container = tx.find(Container, source.project_id)
    is_another = container is not None and (container.backend, container.image) != (wanted.backend, wanted.image)
    if container and is_another:
        containers.forget_results(tx, source.project_id)
        if container.state not in ("failed", "removed"):
            container = containers.register(tx, source, "removed")
    if container is None or container.state in ("failed", "removed"):
        container = containers.register(tx, source, "provisioning", backend=wanted.backend, image=wanted.image)
    return container, is_another


def register_start(tx: Transaction, source: Source, observed: Observation) -> None:
    """`running` is registered only on the back end's word. A person may have started or removed it meanwhile."""
    state = tx.get(Container, source.project_id).state
    if observed.fault and state not in ("failed", "removed"):
        containers.register(tx, source, observed.fault.failure)
    elif state in ("provisioning", "stopped"):
        containers.register(tx, source, "running", *observed.notes)
