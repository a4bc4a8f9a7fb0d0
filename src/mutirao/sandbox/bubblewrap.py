"""A sandbox under bubblewrap.

The host writes each command as a script, with a pipe for its output, into a folder that the sandbox
sees read-only. So nothing that the host opens can have been replaced from inside.
"""

import asyncio
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from mutirao.core.errors import Failed
from mutirao.sandbox import shell
from mutirao.sandbox.jail import Jail
from mutirao.sandbox.output import PipedOutput
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import (
    CHANNEL,
    KEPT_LOGS,
    OUTPUT_BYTES,
    SECONDS_TO_KILL,
    Process,
    Result,
    Sandbox,
    Spec,
    Stream,
    loopback,
)

# Commands run in the foreground, since `&` would make them ignore SIGINT; a second shell does the killing.
_SUPERVISOR = f"""
exec 2>/dev/null
export PATH=/usr/bin:/bin
{shell.FUNCTIONS}
run() {{
    (become $1 $2) >{CHANNEL}/$1.out 2>&1
    echo $?
}}
run_when_told() {{
    (export BASH_ENV={CHANNEL}/wait; become $1) >{CHANNEL}/$1.out 2>&1
    echo $?
}}
while read -r number; do kill_marked "$number"; done <{CHANNEL}/kill >/dev/null &
"""
# Starting bash is most of what a short command costs. It reads this before it opens its script, so it can start early.
_WAIT = f"unset BASH_ENV; read -r _ <{CHANNEL}/go; SECONDS=0\n"
_SKIPS_WAIT = {"BASH_ENV", "POSIXLY_CORRECT", "SHELLOPTS"}


def is_installed() -> bool:
    return shutil.which("bwrap") is not None


class BubblewrapSandbox(Sandbox):
    def __init__(self, spec: Spec, proxy: Proxy) -> None:
        super().__init__(spec)
        self._proxy = proxy
        self._runtime = spec.new_runtime()
        self._io = self._runtime / "io"
        self._jail: Jail | None = None
        self._killer: int | None = None
        self._go: int | None = None  # a line here releases the shell that was started early
        self._early: PipedOutput | None = None  # that shell's output
        self._number = 0
        self._outputs: list[PipedOutput] = []
        self._logs: list[Path] = []

    async def start(self) -> None:
        try:
            self._io.mkdir(parents=True)
            os.mkfifo(self._io / "kill")
            self._killer = os.open(self._io / "kill", os.O_RDWR | os.O_NONBLOCK)
            if shutil.which("bash", path="/usr/bin:/bin") and _SKIPS_WAIT.isdisjoint(self.spec.env):
                (self._io / "wait").write_text(_WAIT)
                os.mkfifo(self._io / "go")
                self._go = os.open(self._io / "go", os.O_RDWR | os.O_NONBLOCK)
            jail = self._jail = Jail(self.spec, self._runtime)
            await self._proxy.serve(await jail.listener())
            script = _SUPERVISOR + shell.exports(":".join(jail.toolchains.path), jail.toolchains.env, self.spec.env)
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
        self.alive = False
        self._proxy.close()
        for output in self._outputs:
            output.close()
        for pipe in (self._killer, self._go):
            if pipe is not None:
                os.close(pipe)
        jail, self._jail, self._killer, self._go, self._early = self._jail, None, None, None, None
        if jail:
            await jail.kill()
        shutil.rmtree(self._runtime, ignore_errors=True)

    async def run(self, command: str, timeout: float, *, keep: int = OUTPUT_BYTES) -> Result:
        if not self.alive:
            return Result(None, "")
        early = self._take_early()
        number, output = self._stage(command, keep, early)
        timed_out = False
        try:
            async with asyncio.timeout(timeout):
                status = await (self._release() if early else self._ask(f"run {number}"))
        except TimeoutError:
            timed_out, status = True, None
            await self._kill_foreground(number)
        output.drain()
        data, text = output.data, shell.in_own_name(output.take(), number)
        output.ignore_the_rest()
        self._unstage(number)
        if status is None and not timed_out:
            await self.close()
        return Result(status, text, timed_out, data)

    def expect_command(self) -> None:
        if not self.alive or self._early or self._go is None or self._jail is None:
            return
        with suppress(BlockingIOError):
            os.read(self._go, 1 << 16)  # what a shell that was killed left unread
        with suppress(OSError):  # the command meets the fault again
            output = self._open_output(self._number + 1)
            self._jail.socket.sendall(f"run_when_told {self._number + 1}\n".encode())
            self._early = output

    async def start_process(self, command: str) -> Process | None:
        await self._dismiss_early()
        if not self.alive:
            return None
        number, output = self._stage(shell.in_background(command), OUTPUT_BYTES)
        if await self._ask(f"run {number} $__setsid") is None:  # setsid forks, and so returns, when run by itself
            await self.close()
            return None
        self.processes[number] = Process(number, command, output)
        return self.processes[number]

    async def stop_process(self, process: Process) -> None:
        await self._dismiss_early()
        await self._ask(f"kill_marked {process.id}; echo 0")
        with suppress(TimeoutError):
            await asyncio.wait_for(process.output.ended.wait(), 2)

    async def offer(self, content: bytes) -> None:
        (self._io / "content").write_bytes(content)

    async def connect(self, port: int, family: socket.AddressFamily) -> Stream:
        await self._dismiss_early()
        inside = await self._jail.socket_inside(family) if self._jail else None
        if inside is None:
            raise ConnectionRefusedError
        with inside:
            inside.setblocking(False)
            await asyncio.get_running_loop().sock_connect(inside, (loopback(family), port))
            return await asyncio.open_connection(sock=inside.dup())

    def _stage(self, script: str, keep: int, early: PipedOutput | None = None) -> tuple[int, PipedOutput]:
        number = self._number = self._number + 1
        (self._io / f"{number}.sh").write_bytes(script.encode())
        output = early or self._open_output(number)
        output.keep = keep
        return number, output

    def _open_output(self, number: int) -> PipedOutput:
        pipe, log = self._io / f"{number}.out", self._io / f"{number}.log"
        pipe.unlink(missing_ok=True)  # an early shell may have had this number
        output = PipedOutput(pipe, OUTPUT_BYTES, log, f"{CHANNEL}/{number}.log")
        self._logs += [other.log for other in self._outputs if other.ended.is_set() and other.log]
        self._outputs = [*(other for other in self._outputs if not other.ended.is_set()), output]
        while len(self._logs) >= KEPT_LOGS:
            self._logs.pop(0).unlink(missing_ok=True)
        return output

    def _unstage(self, number: int) -> None:
        for suffix in ("sh", "out"):
            (self._io / f"{number}.{suffix}").unlink(missing_ok=True)

    def _take_early(self) -> PipedOutput | None:
        """The output of the shell that was started early, unless something inside has killed that shell."""
        early, self._early = self._early, None
        if early and self._jail:
            try:
                self._jail.socket.recv(64)
            except BlockingIOError:  # the supervisor has printed no status
                return early
            except OSError:
                pass
        return None

    async def _dismiss_early(self) -> None:
        """The supervisor hears nothing while it waits for that shell, which ends on finding no script."""
        if self._take_early():
            await self._release()

    async def _release(self) -> int | None:
        assert self._go is not None
        os.write(self._go, b"\n")
        return await self._ask(None)

    async def _ask(self, line: str | None) -> int | None:
        """Have the supervisor run a line, and return the next status that it prints; None if it has died."""
        if self._jail is None:
            return None
        loop = asyncio.get_running_loop()
        with suppress(OSError, ValueError):
            if line:
                await loop.sock_sendall(self._jail.socket, f"{line}\n".encode())
            return int(await loop.sock_recv(self._jail.socket, 64))
        self.alive = False
        return None

    async def _kill_foreground(self, number: int) -> None:
        idle = asyncio.create_task(self._sweep(number))
        try:
            async with asyncio.timeout(SECONDS_TO_KILL):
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
