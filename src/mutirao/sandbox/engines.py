"""Docker's and Podman's command lines."""

import asyncio
import csv
import io
import json
import re
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Thread

from mutirao.core import images
from mutirao.core.errors import Failed
from mutirao.core.states import Resources
from mutirao.core.text import decode, one_line
from mutirao.sandbox.sandbox import CHANNEL, GIT_OBJECTS, HOME, WORKSPACE, Stream

_SECONDS = 60
_CONTROLLERS = ("cpu", "memory", "pids")
_UP = b"mutirao: up\n"
# Docker copies these in from the user's own settings, passwords and all.
_PROXY_VARIABLES = [
    case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str.lower, str.upper)
]


@dataclass(frozen=True, kw_only=True)
class ContainerSpec:
    name: str
    image: str
    resources: Resources
    folder: Path
    git_objects: Path | None
    labels: Mapping[str, str]


class Engine:
    def __init__(self, name: str) -> None:
        self.name = name
        self._rootless: bool | None = None
        self._controllers: Collection[str] = _CONTROLLERS
        self._removal: tuple[str, ...] = ()

    @contextmanager
    def _installed(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            advice = "Install it, or choose another --sandbox."
            raise Failed("infra", f"{self.name} is not installed.", advice) from None

    async def _spawn(self, *arguments: str, stderr: int) -> asyncio.subprocess.Process:
        with self._installed():
            return await asyncio.create_subprocess_exec(
                self.name, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=stderr, start_new_session=True
            )

    async def _ask(self, *arguments: str) -> str:
        process = await self._spawn(*arguments, stderr=PIPE)
        try:
            async with asyncio.timeout(_SECONDS):
                output, complaint = await process.communicate()
        except TimeoutError:
            output, complaint = b"", f"no answer in {_SECONDS} s".encode()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode != 0:
            raise self._fault(f"{self.name} {arguments[0]} failed", complaint)
        return decode(output)

    def _fault(self, what: str, complaint: bytes) -> Failed:
        cause = one_line(decode(complaint), 400) or "it said nothing"
        if re.search("(?i)no such image|image not known", cause):
            return Failed(
                "infra", f"The image is missing ({cause}).", "Pull it with `mutirao container start`, then resume."
            )
        return Failed(
            "infra", f"{what} ({cause}).", f"See that {self.name} is running and open to this user, then try again."
        )

    async def check(self) -> None:
        """Raise unless it answers."""
        info = json.loads(await self._ask("info", "--format={{json .}}"))
        if self.name == "podman":
            self._rootless = info["host"]["security"]["rootless"]
            # It refuses a limit that systemd has not handed to the user, as older ones do not hand over the CPU's.
            self._controllers = (info["host"].get("cgroupControllers") or ()) if self._rootless else _CONTROLLERS
            # It would first ask a container to stop, and wait. Before version 4, it cannot be told not to.
            self._removal = () if re.match(r"[0-3]\.", info["version"]["Version"]) else ("--time=0",)
            return
        if errors := info.get("ServerErrors"):  # older clients then exit with 0
            raise self._fault("docker does not answer", " ".join(errors).encode())
        if "host" in info:
            raise Failed("infra", "This docker is Podman under another name.", "Use --sandbox podman.")
        self._rootless = "name=rootless" in (info.get("SecurityOptions") or ())

    async def has(self, image: str) -> bool:
        try:
            await self._ask("image", "inspect", "--format={{.Id}}", "--", image)
        except Failed:
            await self.check()
            return False
        return True

    async def pull(self, image: str, seconds: float, progress: Callable[[str], None]) -> None:
        process = await self._spawn("pull", "--", images.in_full(image), stderr=STDOUT)
        assert process.stdout
        last = ""
        try:
            async with asyncio.timeout(seconds):
                async for line in process.stdout:
                    progress(last := one_line(decode(line), 300))
                await process.wait()
        except TimeoutError:
            advice = "Pull it by hand, or raise MUTIRAO_PULL_TIMEOUT, then start the container again."
            raise Failed("infra", f"{image} was not pulled within {seconds:g} s.", advice) from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            advice = f"Check its name, or log in with `{self.name} login`, then start the container again."
            raise Failed("infra", f"{image} could not be pulled ({last}).", advice)

    async def run(self, spec: ContainerSpec) -> Stream:
        """The container lives only while this stream is open, so it ends with whoever asked for it."""
        if self._rootless is None:
            await self.check()
        command = (
            "--entrypoint=sh",
            "--",
            spec.image,
            "-c",
            f"echo {_UP.decode().strip()}; while read -r _; do :; done",
        )
        reader, writer = await self._attach(spec.folder, "run", *self._options(spec), *command, with_errors=True)
        try:
            async with asyncio.timeout(_SECONDS):
                await reader.readuntil(_UP)
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError) as error:
            writer.close()
            raise self._fault(f"{self.name} could not start {spec.image}", getattr(error, "partial", b"")) from None
        return reader, writer

    def _options(self, spec: ContainerSpec) -> list[str]:
        owner, limits = spec.folder.stat(), spec.resources
        # Without root, Docker's user 0 is the folder's owner.
        user = "0:0" if self._rootless and self.name == "docker" else f"{owner.st_uid}:{owner.st_gid}"
        places = {"workspace": WORKSPACE, "home": HOME, "tmp": "/tmp"}
        mounts = [_mount(spec.folder / name, target) for name, target in places.items()]
        mounts += [_mount(spec.git_objects, GIT_OBJECTS, "readonly")] if spec.git_objects else []
        bounds = {
            "cpu": ("--cpu-period=100000", f"--cpu-quota={limits.cpus * 100_000}"),
            "memory": (f"--memory={limits.memory_mib}m", f"--memory-swap={limits.memory_mib}m"),
            "pids": (f"--pids-limit={limits.processes}",),
        }
        options = [
            *("--rm", "--interactive", "--init", "--pull=never", "--no-healthcheck", "--log-driver=none"),
            *(f"--name={spec.name}", "--hostname=sandbox", "--workdir=/", f"--user={user}", "--network=none"),
            "--add-host=sandbox:127.0.0.1",
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"),
            "--security-opt=label=disable",  # SELinux would otherwise refuse the tree
            *(option for controller in self._controllers for option in bounds.get(controller, ())),
            f"--tmpfs={CHANNEL}:rw,exec,mode=1777,size=256m",
            *mounts,
            *(f"--env={name}=" for name in _PROXY_VARIABLES),
            *(f"--label={name}={value}" for name, value in spec.labels.items()),
        ]
        return options + ["--userns=keep-id"] * bool(self._rootless and self.name == "podman")

    async def exec(self, name: str, folder: Path, script: str) -> Stream:
        return await self._attach(folder, "exec", "--interactive", "--", name, "sh", "-c", script, with_errors=False)

    async def _attach(self, folder: Path, *arguments: str, with_errors: bool) -> Stream:
        """From a folder of ours, since Podman leaves a file named `oom` wherever it was started."""
        ours, theirs = socket.socketpair()
        with theirs, self._installed():
            errors = theirs.fileno() if with_errors else DEVNULL
            end = theirs.fileno()
            client = Popen(
                [self.name, *arguments], stdin=end, stdout=end, stderr=errors, cwd=folder, start_new_session=True
            )
        Thread(target=client.wait, daemon=True).start()  # it may outlast the event loop by a moment
        return await asyncio.open_connection(sock=ours)

    async def named(self, labels: Mapping[str, str]) -> list[str]:
        filters = (f"--filter=label={name}={value}" for name, value in labels.items())
        return (await self._ask("ps", "--all", *filters, "--format={{.Names}}")).split()

    async def remove(self, names: list[str]) -> None:
        if names:
            if self._rootless is None:
                await self.check()
            await self._ask("rm", "--force", "--volumes", *self._removal, "--", *names)


def _mount(source: Path, target: str, *more: str) -> str:
    """Both read this option as a row of CSV, so a comma in a path must be quoted."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(["type=bind", f"source={source}", f"target={target}", *more])
    return f"--mount={row.getvalue()}"
