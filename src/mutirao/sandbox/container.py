"""A sandbox in a Docker or Podman container.

Everything goes through the input and output of one long-lived `sh`, since an `exec` is slow and a pipe in a mounted
folder does not cross into a virtual machine. A command's output is followed by a random mark and its status.
"""

import asyncio
import base64
import fcntl
import os
import secrets
import shutil
import socket
from contextlib import ExitStack, closing, suppress
from io import BytesIO
from shlex import quote
from typing import BinaryIO

from mutirao.core.errors import Failed
from mutirao.sandbox import shell, toolchains
from mutirao.sandbox.bridge import Bridge, dial
from mutirao.sandbox.broker import Broker, SandboxId
from mutirao.sandbox.output import Output
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import (
    CHANNEL,
    HOME,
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

_NEEDS = "base64 cat dd grep head mkfifo rm setsid sleep"
_SECONDS_TO_ANSWER = 60
_WRITABLE = {"GOPATH": f"{HOME}/go", "CARGO_HOME": f"{HOME}/.cargo"}  # images keep these on the read-only root
# `arm` readies the next command's pipe and its reader, once the last has answered. Whatever the last left in the
# background gets a reader of its own, so that it is neither killed by its next write nor heard in a later result.
_SUPERVISOR = f"""
exec 2>/dev/null
__cat=$(command -v cat) __mkfifo=$(command -v mkfifo) __rm=$(command -v rm) __base64=$(command -v base64)
arm() {{
    if [ "$__reader" ]; then kill $__reader; wait $__reader; $__cat <&4 >/dev/null & fi
    $__rm -f {CHANNEL}/out "$@"; $__mkfifo {CHANNEL}/out
    exec 3<>{CHANNEL}/out 4<{CHANNEL}/out 5>{CHANNEL}/out 3<&-
    $__cat <&4 5>&- & __reader=$!
}}
run() {{
    (become $1) >&5 2>&5 4<&- 5>&-
    printf '%s%03d' $2 $? >&5; exec 5>&-
}}
"""
_LIMITS = {
    "cpu": ("cpu.max", "cpu/cpu.cfs_quota_us"),
    "memory": ("memory.max", "memory/memory.limit_in_bytes"),
    "pids": ("pids.max", "pids/pids.max"),
}
_SURVEY = f"""
echo "path $PATH"
for tool in {_NEEDS} git; do command -v $tool >/dev/null || echo "lacks $tool"; done
limit() {{ for file in $2 $3; do read -r value _ </sys/fs/cgroup/$file && echo "$1 $value"; done; }}
""" + "".join(f"limit {name} {' '.join(files)}\n" for name, files in _LIMITS.items())


class ContainerSandbox(Sandbox):
    def __init__(self, spec: Spec, proxy: Proxy, broker: Broker) -> None:
        super().__init__(spec)
        self._runtime = spec.new_runtime()
        self._broker, self._id = broker, SandboxId.of(self._runtime)
        self._bridge = Bridge(self._exec, proxy)
        self._held = ExitStack()
        self._channel: Stream | None = None
        self._unread = b""
        self._prelude = ""  # what any shell in it must be told
        self._number = 0
        self._logs: list[str] = []
        self._is_made = False

    async def start(self) -> None:
        try:
            self._runtime.mkdir(parents=True)
            fcntl.flock(self._held.enter_context((self._runtime / "claim").open("w")), fcntl.LOCK_EX)
            self._is_made = True
            self._held.enter_context(closing((await self._broker.start(self._id))[1]))
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                bridging = asyncio.ensure_future(self._bridge.open())
                self._held.callback(bridging.cancel)
                await self._open_channel()
                self.lacks += () if await bridging else ("network",)
            self.alive = True
        except OSError, EOFError:  # a timeout too
            await self.close()
            raise Failed("infra", "The sandbox stopped as it started.", "Run `mutirao container start`.") from None
        except BaseException:
            await self.close()
            raise

    async def _open_channel(self) -> None:
        self._channel = await self._exec("exec sh -s")
        self._held.enter_context(closing(self._channel[1]))
        facts = [line.partition(" ")[::2] for line in (await self._ask(_SUPERVISOR + _SURVEY)).splitlines()]
        self.lacks = tuple(value for name, value in facts if name == "lacks")
        if missing := [tool for tool in self.lacks if tool != "git"]:
            raise Failed("infra", f"The image lacks {', '.join(missing)}.", "Choose one that has BusyBox or coreutils.")
        resources = self.spec.resources
        wanted = {"cpu": resources.cpus * 100_000, "memory": resources.memory_mib << 20, "pids": resources.processes}
        self.limits = {name: "a control group" for name, value in facts if value == str(wanted.get(name))}
        trust = toolchains.trust_files(os.environ)
        inside = {file: f"trust{number}.pem" for number, file in enumerate(dict.fromkeys(trust.values()))}
        for file, name in inside.items():
            await self._upload(name, file.open("rb"))
        host = toolchains.plain_variables(os.environ) | {
            name: f"{CHANNEL}/{inside[file]}" for name, file in trust.items()
        }
        self._prelude = shell.FUNCTIONS + shell.exports(dict(facts)["path"], _WRITABLE, host, self.spec.env)
        await self._ask(f"{self._prelude}arm")

    async def close(self) -> None:
        self.alive, self._channel = False, None
        self._bridge.close()
        is_made, self._is_made = self._is_made, False
        try:
            if is_made:
                with suppress(Failed):  # with the engine gone, so is the container
                    await self._broker.stop(self._id)
        finally:
            self._held.close()
            for process in self.processes.values():
                process.output.close()
            shutil.rmtree(self._runtime, ignore_errors=True)

    async def run(self, command: str, timeout: float, *, keep: int = OUTPUT_BYTES) -> Result:
        if not self.alive:
            return Result(None, "")
        number, begin, end = self._next_number(), _mark(), _mark()
        output = Output(keep, self._runtime / "log", log := f"{CHANNEL}/{number}.log")
        self._send(f"{_script(number, command)}printf {begin}; run {number} {end}")
        reading = asyncio.ensure_future(self._read_command(begin, end, output))
        try:
            if timed_out := not (await asyncio.wait([reading], timeout=timeout))[0]:
                await self._kill(number, reading)
            status = reading.result() if reading.done() else None
            if not reading.done():
                reading.cancel()
                await asyncio.wait([reading])
        finally:
            reading.cancel()
            output.close()
        data, text = output.data, shell.in_own_name(output.take(), number)
        if status is None:
            await self.close()
        else:
            self._logs += [log] * bool(output.log)
            old = [self._logs.pop(0)] if len(self._logs) > KEPT_LOGS else []
            self._send(f"arm {CHANNEL}/{number}.sh {' '.join(old)}")
            if output.log:
                await self._upload(f"{number}.log", output.log.open("rb"))
        return Result(None if timed_out else status, text, timed_out, data)

    async def _read_command(self, begin: str, end: str, output: Output) -> int | None:
        with suppress(OSError, EOFError, ValueError):
            await self._read_until(begin, Output(0))
            await self._read_until(end, output)
            while len(self._unread) < 3:
                await self._read_more()
            return int(self._unread[:3])
        return None

    async def _kill(self, number: int, reading: asyncio.Future[int | None]) -> None:
        """If this fails, the caller ends the container, which nothing survives."""
        with suppress(OSError, Failed):
            async with asyncio.timeout(SECONDS_TO_KILL):
                while True:  # again, as the command may not have begun yet
                    reader, writer = await self._exec(f"{shell.FUNCTIONS}kill_marked {number}")
                    with closing(writer):
                        await reader.read()
                    if (await asyncio.wait([reading], timeout=0.1))[0]:
                        return

    async def start_process(self, command: str) -> Process | None:
        if not self.alive:
            return None
        number, output = self._next_number(), Output(OUTPUT_BYTES)
        try:
            reader, writer = await self._exec("exec sh -s")
            self._held.enter_context(closing(writer))
            script = f"{self._prelude}{_script(number, shell.in_background(command))}echo started; "
            # `cat` keeps the stream open for as long as any child can write to it.
            writer.write(f"{script}(become {number}) 2>&1 | $(command -p -v cat); exit\n".encode())
            await reader.readuntil(b"started\n")
        except OSError, EOFError, Failed:
            await self.close()
            return None

        async def collect() -> None:
            with closing(output), closing(writer), suppress(OSError):
                while chunk := await reader.read(1 << 16):
                    output.feed(chunk)

        self._held.callback(asyncio.create_task(collect()).cancel)
        self.processes[number] = Process(number, command, output)
        return self.processes[number]

    async def stop_process(self, process: Process) -> None:
        with suppress(OSError, EOFError):
            async with asyncio.timeout(SECONDS_TO_KILL):
                await self._ask(f"kill_marked {process.id}")
                await process.output.ended.wait()

    async def offer(self, content: bytes) -> None:
        await self._upload("content", BytesIO(content))

    async def connect(self, port: int, family: socket.AddressFamily) -> Stream:
        try:
            return await self._exec(dial(loopback(family), port))
        except Failed:
            raise ConnectionRefusedError from None

    async def _exec(self, script: str) -> Stream:
        return await self._broker.exec(self._id, script)

    def _next_number(self) -> int:
        self._number += 1
        return self._number

    def _send(self, script: str) -> None:
        if self._channel and not self._channel[1].is_closing():
            self._channel[1].write(f"{script}\n".encode())

    async def _upload(self, name: str, file: BinaryIO) -> None:
        """If the shell takes no more, the next command finds that out."""
        self._send(f": >{CHANNEL}/{name}")
        with file, suppress(OSError):
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                while self._channel and (piece := file.read(1 << 18)):
                    self._send(f"printf %s {base64.b64encode(piece).decode()} | $__base64 -d >>{CHANNEL}/{name}")
                    await self._channel[1].drain()

    async def _ask(self, script: str) -> str:
        answer, end = Output(1 << 16), _mark()
        self._send(f"{script}\nprintf {end}")
        await self._read_until(end, answer)
        return answer.take()

    async def _read_until(self, mark: str, output: Output) -> None:
        sought = mark.encode()
        try:
            while (found := self._unread.find(sought)) < 0:
                output.feed(self._unread[: -len(sought)])  # the rest could be the mark's start
                self._unread = self._unread[-len(sought) :]
                await self._read_more()
        except BaseException:
            output.feed(self._unread)
            self._unread = b""
            raise
        output.feed(self._unread[:found])
        self._unread = self._unread[found + len(sought) :]

    async def _read_more(self) -> None:
        if not (chunk := await self._channel[0].read(1 << 18) if self._channel else b""):
            raise EOFError
        self._unread += chunk


def _mark() -> str:
    return secrets.token_hex(12)


def _script(number: int, command: str) -> str:
    return f"printf %s {quote(command.replace(chr(0), ''))} >{CHANNEL}/{number}.sh\n"
