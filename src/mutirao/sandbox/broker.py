"""The one holder of a container engine's socket. It takes ids, and works out each container's spec itself."""

import fcntl
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mutirao.core.errors import Failed, UsageError
from mutirao.core.images import ENGINES, Backend, check_image
from mutirao.core.states import Resources
from mutirao.core.text import fingerprint
from mutirao.sandbox.engines import ContainerSpec, Engine
from mutirao.sandbox.sandbox import Stream
from mutirao.store.home import Home

_ID = re.compile(r"[a-z0-9][a-z0-9@-]{0,200}")
_ENGINES = {name: Engine(name) for name in ENGINES}


@dataclass(frozen=True)
class Environment:
    backend: Backend
    image: str = ""
    resources: Resources = field(default_factory=Resources)


@dataclass(frozen=True)
class SandboxId:
    project: str
    area: str  # trees or prepared
    tree: str
    number: str

    @staticmethod
    def of(runtime: Path) -> SandboxId:
        """From its folder, which is projects/PROJECT/AREA/TREE/run/NUMBER in the home."""
        project, area, tree, _, number = runtime.parts[-5:]
        return SandboxId(project, area, tree, number)


@dataclass(frozen=True)
class Inspection:
    has_image: bool
    sandboxes: int


class Broker(Protocol):
    async def engine(self) -> Backend | None:
        """The first that answers."""

    async def inspect(self, project: str) -> Inspection: ...

    async def pull(self, project: str, progress: Callable[[str], None]) -> None:
        """Unless the image is there."""

    async def start(self, sandbox: SandboxId) -> Stream:
        """The container ends when the stream is closed."""

    async def exec(self, sandbox: SandboxId, script: str) -> Stream: ...

    async def stop(self, sandbox: SandboxId) -> None: ...

    async def remove(self, project: str, orphans_only: bool) -> None:
        """The project's containers that this home started, and never anyone else's."""


class LocalBroker:
    def __init__(self, home: Home, environment_of: Callable[[str], Environment | None]) -> None:
        self._home, self._environment_of = home, environment_of

    async def engine(self) -> Backend | None:
        for name, engine in _ENGINES.items():
            with suppress(Failed):
                await engine.check()
                return name
        return None

    async def inspect(self, project: str) -> Inspection:
        engine, environment = self._of(project)
        return Inspection(await engine.has(environment.image), len(await engine.named(self._labels(project))))

    async def pull(self, project: str, progress: Callable[[str], None]) -> None:
        engine, environment = self._of(project)
        if not await engine.has(environment.image):
            await engine.pull(environment.image, self._home.pull_timeout, progress)

    async def start(self, sandbox: SandboxId) -> Stream:
        (engine, environment), name = self._of(sandbox.project), self._name(sandbox)
        project = self._home.folder(sandbox.project)
        folder, objects = project.root / sandbox.area / sandbox.tree, project.mirror / "objects"
        for place in (folder / "workspace", folder / "home", folder / "tmp", objects):
            if not place.is_dir() or place.resolve() != self._home.root.resolve() / place.relative_to(self._home.root):
                raise _refusal("that tree is missing, or leads out of the home")
        return await engine.run(
            ContainerSpec(
                name=name,
                image=environment.image,
                resources=environment.resources,
                folder=folder,
                git_objects=objects,
                labels=self._labels(sandbox.project),
            )
        )

    async def exec(self, sandbox: SandboxId, script: str) -> Stream:
        name, root = self._name(sandbox), self._home.folder(sandbox.project).root
        return await self._of(sandbox.project)[0].exec(name, root, script)

    async def stop(self, sandbox: SandboxId) -> None:
        await self._remove(sandbox.project, lambda name: name == self._name(sandbox), [self._name(sandbox)])

    async def remove(self, project: str, orphans_only: bool) -> None:
        def is_unwanted(name: str) -> bool:
            claims = self._home.folder(project).root.glob(f"*/*/run/{name.rpartition('-')[2]}/claim")
            return not (orphans_only and any(map(_is_held, claims)))

        engine, _ = self._of(project)
        await self._remove(project, is_unwanted, list(filter(is_unwanted, await engine.named(self._labels(project)))))

    async def _remove(self, project: str, is_unwanted: Callable[[str], bool], names: list[str]) -> None:
        """A container that is removing itself refuses a second removal, so what counts is that it goes."""
        engine, _ = self._of(project)
        for _ in range(50):
            try:
                return await engine.remove(names)
            except Failed:
                if not (names := list(filter(is_unwanted, await engine.named(self._labels(project))))):
                    return None
        return await engine.remove(names)

    def _of(self, project: str) -> tuple[Engine, Environment]:
        environment = self._environment_of(project) if _ID.fullmatch(project) else None
        if environment is None or environment.backend not in _ENGINES:
            raise _refusal("that project has no container on an engine")
        try:
            check_image(environment.image)  # so it can never be read as an option
        except UsageError as error:
            raise _refusal(str(error).rstrip(".")) from None
        return _ENGINES[environment.backend], environment

    def _name(self, sandbox: SandboxId) -> str:
        if sandbox.area not in ("trees", "prepared") or not all(map(_ID.fullmatch, vars(sandbox).values())):
            raise _refusal("that is not a sandbox's id")
        return f"mutirao-{self._labels(sandbox.project)['mutirao.home'][:8]}-{sandbox.project}-{sandbox.number}"

    def _labels(self, project: str) -> dict[str, str]:
        return {"mutirao.home": fingerprint(str(self._home.root)), "mutirao.project": project}


def _refusal(why: str) -> Failed:
    return Failed("policy", f"The broker refused: {why}.", "See `mutirao container status`.")


def _is_held(claim: Path) -> bool:
    """A sandbox's owner locks this file for as long as it lives."""
    try:
        with claim.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
