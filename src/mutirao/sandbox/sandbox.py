"""A long-lived sandbox, whatever confines it: commands, background processes and files, all through one shell."""

import asyncio
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote

from mutirao.core.states import Resources
from mutirao.sandbox.output import Output
from mutirao.store.home import MACHINE

WORKSPACE = "/workspace"
HOME = "/home/agent"
CHANNEL = "/mutirao/io"
GIT_OBJECTS = "/mutirao/objects"
PROXY_PORT = 3128
OUTPUT_BYTES = 16_000
KEPT_LOGS = 16
SECONDS_TO_KILL = 3

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True, kw_only=True)
class Spec:
    folder: Path  # holds `workspace`, `home` and `tmp`, the only places that a sandbox can write to
    git_objects: Path | None = None
    private: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = field(default_factory=Resources)

    def new_runtime(self) -> Path:
        """A folder that stands for one sandbox for as long as it lives, and says on which machine."""
        return self.folder / "run" / f"{MACHINE}{secrets.token_hex(4)}"


class FileError(Exception):
    """A file could not be read or written inside the sandbox."""


@dataclass(frozen=True)
class Result:
    exit_code: int | None  # None where the command was killed, or its sandbox was
    output: str
    timed_out: bool = False
    data: bytes | None = None

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class Process:
    id: int
    command: str
    output: Output


class Sandbox(ABC):
    def __init__(self, spec: Spec) -> None:
        self.spec, self.alive = spec, False
        self.processes: dict[int, Process] = {}
        self.limits: dict[str, str] = {}  # each bounded resource, and by what
        self.lacks: tuple[str, ...] = ()  # of git and network

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """When this returns, no process of the sandbox is left to touch its files."""

    @abstractmethod
    async def run(self, command: str, timeout: float, *, keep: int = OUTPUT_BYTES) -> Result: ...

    @abstractmethod
    async def start_process(self, command: str) -> Process | None:
        """None if the sandbox has stopped."""

    @abstractmethod
    async def stop_process(self, process: Process) -> None: ...

    @abstractmethod
    async def offer(self, content: bytes) -> None:
        """Make those bytes the file `content` in the channel's folder."""

    @abstractmethod
    async def connect(self, port: int, family: socket.AddressFamily) -> Stream:
        """To a server on the sandbox's own loopback."""

    def expect_command(self) -> None:  # noqa: B027
        """A hint that `run` will be called after a pause, which may be used to get ready."""

    async def read(self, path: str, limit: int) -> bytes | None:
        """A file's bytes, or None where nothing has that name."""
        script = (
            f'f={quote(_located(path))}; [ -e "$f" ] || exit 44; [ -d "$f" ] && exit 45; [ -f "$f" ] || exit 46\n'
            f'exec head -c {limit + 1} <"$f"'
        )
        result = await self.run(script, 60, keep=limit + 1)
        if result.exit_code == 44:
            return None
        if not result.ok or result.data is None:
            known = {45: "it is a directory", 46: "it is not a regular file"}
            raise FileError(known.get(result.exit_code or 0) or _complaint(result))
        if len(result.data) > limit:
            raise FileError(f"it is larger than {limit >> 20} MiB")
        return result.data

    async def write(self, path: str, content: bytes) -> None:
        """Replace a file in one step, keeping its mode, so that a crash never leaves half of it."""
        if self.alive:
            await self.offer(content)
        script = f"""set -e; f={quote(_located(path))}
            if [ -L "$f" ]; then f=$(readlink -m "$f" 2>/dev/null || readlink -f "$f"); fi
            if [ -d "$f" ] || [ -z "${{f##*/}}" ]; then echo "it is a directory"; exit 1; fi
            [ -d "${{f%/*}}/" ] || mkdir -p "${{f%/*}}"
            draft="${{f%/*}}/.mutirao-draft"; trap '[ ! -e "$draft" ] || rm -f "$draft"' EXIT
            if [ -e "$draft" ]; then rm -f "$draft"; fi
            if [ -f "$f" ]; then cp -p "$f" "$draft"; fi
            if [ -f "$f" ] && [ ! -w "$draft" ]; then chmod u+w "$draft"; protected=1; else protected=; fi
            cat {CHANNEL}/content >"$draft"
            if [ "$protected" ]; then chmod u-w "$draft"; fi
            mv -f "$draft" "$f" """
        result = await self.run(script, 60)
        if not result.ok:
            raise FileError(_complaint(result))


def loopback(family: socket.AddressFamily) -> str:
    return "127.0.0.1" if family == socket.AF_INET else "::1"


def _located(path: str) -> str:
    """As a shell would read it, and never like an option."""
    if path.startswith("~/"):
        return HOME + path[1:]
    return path if path.startswith("/") else f"./{path}"


def _complaint(result: Result) -> str:
    if result.exit_code is None:
        return "it took too long" if result.timed_out else "the sandbox stopped"
    return result.output.strip().rpartition(": ")[2] or f"status {result.exit_code}"
