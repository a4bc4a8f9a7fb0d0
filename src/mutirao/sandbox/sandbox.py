"""A long-lived sandbox: commands, background processes and files, all through one confined shell.

The host writes each command as a script, with a pipe for its output, into a folder that the sandbox
sees read-only. So nothing that the host opens can have been replaced from inside.
"""

import asyncio
import os
import secrets
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from mutirao.core.errors import Failed
from mutirao.sandbox.bubblewrap import CHANNEL, HOME, PROXY_PORT, WORKSPACE, Jail, Spec, kill_sandbox
from mutirao.sandbox.output import Output
from mutirao.sandbox.proxy import Proxy

OUTPUT_BYTES = 16_000
_KEPT_LOGS = 16
_SECONDS_TO_KILL = 3
_PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
_ENVIRONMENT = {
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY_URL),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1,0.0.0.0,sandbox"),
    # Nobody is there to page, edit or answer.
    "TERM": "dumb",
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("CI", "NO_COLOR", "PYTHONUNBUFFERED"), "1"),
    "GIT_TERMINAL_PROMPT": "0",
    # An edit within a second that keeps a file's size would leave stale bytecode in force.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Tools that call home would each raise an approval.
    **dict.fromkeys(("DO_NOT_TRACK", "PIP_DISABLE_PIP_VERSION_CHECK", "NEXT_TELEMETRY_DISABLED"), "1"),
    **dict.fromkeys(("npm_config_update_notifier", "npm_config_audit", "npm_config_fund"), "false"),
    # The system's packages are read-only here, so pip falls back to the private home.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    # Download caches stay out of the home, which is copied into every sandbox.
    "PIP_CACHE_DIR": "/tmp/cache/pip",
    "UV_CACHE_DIR": "/tmp/cache/uv",
    "npm_config_cache": "/tmp/cache/npm",
}
_PROJECT_PATH = (f"{WORKSPACE}/.venv/bin", f"{WORKSPACE}/node_modules/.bin", f"{HOME}/.local/bin")

# Each command gets its number as its limit on file locks. Linux ignores that limit and every descendant
# inherits it, so it marks what to kill even after a process has left its group.
# Commands run in the foreground, since `&` would make them ignore SIGINT; a second shell does the killing.
# The project's variables are set in this same shell, hence the odd names.
_SUPERVISOR = rf"""
exec 2>/dev/null
PATH=/usr/bin:/bin
export PATH
__setsid=$(command -v setsid) __grep=$(command -v grep) __shell=$(command -v bash || command -v sh)
export SHELL=$__shell
if ulimit -x >/dev/null; then __locks=-x __processes=-u; else __locks=-w __processes=-p; fi
run() {{
    (ulimit $__locks $1; cd {WORKSPACE}; exec $__setsid $2 $__shell {CHANNEL}/$1.sh) </dev/null >{CHANNEL}/$1.out 2>&1
    echo $?
}}
kill_marked() {{
    for _ in 1 2 3 4 5; do
        for __file in $($__grep -ls "^Max file locks  *[0-9]*  *$1 " /proc/[0-9]*/limits); do
            __file=${{__file#/proc/}}
            kill -9 "${{__file%/limits}}"
        done
    done
}}
while read -r number; do kill_marked "$number"; done <{CHANNEL}/kill >/dev/null &
"""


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


class Sandbox:
    def __init__(self, spec: Spec, proxy: Proxy) -> None:
        self.spec, self.alive = spec, False
        self.processes: dict[int, Process] = {}
        self._proxy = proxy
        self._runtime = spec.folder / "run" / secrets.token_hex(4)
        self._io = self._runtime / "io"
        self._jail: Jail | None = None
        self._killer: int | None = None
        self._number = 0
        self.limits: dict[str, str] = {}
        self._outputs: list[Output] = []
        self._logs: list[Path] = []

    async def start(self) -> None:
        try:
            self._io.mkdir(parents=True)
            os.mkfifo(self._io / "kill")
            self._killer = os.open(self._io / "kill", os.O_RDWR | os.O_NONBLOCK)
            jail = self._jail = Jail(self.spec, self._runtime)
            await self._proxy.serve(await jail.listener())
            path = ":".join((*_PROJECT_PATH, *jail.toolchains.path))
            env = {**_ENVIRONMENT, **jail.toolchains.env, "PATH": path, **self.spec.env}
            # Values travel on the socket, where no process list shows them.
            script = _SUPERVISOR + "".join(f"export {name}={quote(value)}\n" for name, value in env.items())
            if jail.limits.applied.get("pids") == "a resource limit":
                script += f"ulimit $__processes {self.spec.resources.processes}\n"
            self.limits = jail.limits.applied
            self.alive = await self._ask(script + "echo 0") == 0
            if not self.alive:
                raise Failed("infra", "The sandbox stopped as it started.", "Run `mutirao doctor`, and check --env.")
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """When this returns, no process of the sandbox is left to touch its files."""
        self.alive = False
        self._proxy.close()
        for output in self._outputs:
            output.close()
        if self._killer is not None:
            os.close(self._killer)
        jail, self._jail, self._killer = self._jail, None, None
        if jail:
            await jail.kill()
        shutil.rmtree(self._runtime, ignore_errors=True)

    async def run(self, command: str, timeout: float, *, keep: int = OUTPUT_BYTES) -> Result:
        if not self.alive:
            return Result(None, "")
        number, output = self._stage(command, keep)
        timed_out = False
        try:
            async with asyncio.timeout(timeout):
                status = await self._ask(f"run {number}")
        except TimeoutError:
            timed_out, status = True, None
            await self._kill_foreground(number)
        output.drain()
        data, text = output.data, output.take().replace(f"{CHANNEL}/{number}.sh:", "bash:")
        output.ignore_the_rest()
        self._unstage(number)
        if status is None and not timed_out:
            await self.close()
        return Result(status, text, timed_out, data)

    async def start_process(self, command: str) -> Process | None:
        """None if the sandbox has stopped."""
        if not self.alive:
            return None
        script = f'"${{BASH:-sh}}" -c {quote(command)}\necho "[exited with status $?]"'
        number, output = self._stage(script, OUTPUT_BYTES)
        if await self._ask(f"run {number} $__setsid") is None:  # setsid forks, and so returns, when run by itself
            await self.close()
            return None
        self.processes[number] = Process(number, command, output)
        return self.processes[number]

    async def stop_process(self, process: Process) -> None:
        await self._ask(f"kill_marked {process.id}; echo 0")
        with suppress(TimeoutError):
            await asyncio.wait_for(process.output.ended.wait(), 2)

    async def socket_inside(self, family: socket.AddressFamily) -> socket.socket | None:
        """An unconnected socket on the sandbox's own network. None if the sandbox has stopped."""
        return await self._jail.socket_inside(family) if self._jail else None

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
            (self._io / "content").write_bytes(content)
        script = f"""set -e; f={quote(_located(path))}
            if [ -L "$f" ]; then f=$(readlink -m "$f"); fi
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

    def _stage(self, script: str, keep: int) -> tuple[int, Output]:
        number = self._number = self._number + 1
        (self._io / f"{number}.sh").write_bytes(script.encode())
        output = Output(self._io / f"{number}.out", self._io / f"{number}.log", f"{CHANNEL}/{number}.log", keep)
        self._logs += [other.log for other in self._outputs if other.ended.is_set() and other.log]
        self._outputs = [*(other for other in self._outputs if not other.ended.is_set()), output]
        while len(self._logs) >= _KEPT_LOGS:
            self._logs.pop(0).unlink(missing_ok=True)
        return number, output

    def _unstage(self, number: int) -> None:
        for suffix in ("sh", "out"):
            (self._io / f"{number}.{suffix}").unlink(missing_ok=True)

    async def _ask(self, line: str) -> int | None:
        """Have the supervisor run a line, and return the status that it prints; None if it has died."""
        if self._jail is None:
            return None
        loop = asyncio.get_running_loop()
        with suppress(OSError, ValueError):
            await loop.sock_sendall(self._jail.socket, f"{line}\n".encode())
            return int(await loop.sock_recv(self._jail.socket, 64))
        self.alive = False
        return None

    async def _kill_foreground(self, number: int) -> None:
        idle = asyncio.create_task(self._sweep(number))
        try:
            async with asyncio.timeout(_SECONDS_TO_KILL):
                while not idle.done() and self._killer is not None:  # again, as the command may not have begun yet
                    os.write(self._killer, f"{number}\n".encode())
                    await asyncio.wait([idle], timeout=0.1)
                await idle
        except OSError:  # a timeout too
            idle.cancel()
            await asyncio.gather(idle, return_exceptions=True)
            await self.close()  # the kill that nothing survives
        finally:
            idle.cancel()

    async def _sweep(self, number: int) -> None:
        """Kill what a command left. Its status may have been read and lost, so read up to a mark instead."""
        if self._jail is None:
            return
        loop, channel, answer = asyncio.get_running_loop(), self._jail.socket, b""
        await loop.sock_sendall(channel, f"kill_marked {number}; printf .\n".encode())
        while b"." not in answer:
            if not (answer := await loop.sock_recv(channel, 64)):
                raise ConnectionResetError


def _located(path: str) -> str:
    """As a shell would read it, and never like an option."""
    if path.startswith("~/"):
        return HOME + path[1:]
    return path if path.startswith("/") else f"./{path}"


def _complaint(result: Result) -> str:
    if result.exit_code is None:
        return "it took too long" if result.timed_out else "the sandbox stopped"
    return result.output.strip().rpartition(": ")[2] or f"status {result.exit_code}"


async def kill_leftovers(folder: Path) -> None:
    """End any sandbox that a dead engine left on this folder."""
    for runtime in folder.glob("run/*"):
        await kill_sandbox(runtime)
        shutil.rmtree(runtime, ignore_errors=True)
