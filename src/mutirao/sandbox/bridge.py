"""Carrying connections across the edge of a container that has no network, with whatever its image has.

A listener inside hands each connection to a pair of named pipes, and one `exec` joins that pair to the proxy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from shlex import quote

from mutirao.core.errors import Failed
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import CHANNEL, PROXY_PORT, Stream

_AT_ONCE = 32  # each takes five of the sandbox's processes
_COPY = "dd bs=65536"  # BusyBox's cat would splice from the socket, and hold the pipe's lock while it waits
_HANDLER = f"""f={CHANNEL}/call$$; mkfifo $f.up $f.down; echo $$ >{CHANNEL}/calls
exec 2>/dev/null 3<&0; {_COPY} <&3 >$f.up & {_COPY} <$f.down; kill $!; rm -f $f.up $f.down"""
_PERL = f"""use IO::Socket::INET; $SIG{{CHLD}} = "IGNORE";
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:{PROXY_PORT}", Listen => 128) or exit 1;
while (1) {{
    $client = $server->accept or next;
    if ((fork // 1) == 0) {{ open STDIN, "<&", $client; open STDOUT, ">&", $client; exec "sh", "{CHANNEL}/handler" }}
    close $client;
}}"""
_PYTHON = f"""import signal, socket, subprocess
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
server = socket.socket(); server.bind(("127.0.0.1", {PROXY_PORT})); server.listen(128)
while True:
    with server.accept()[0] as client:
        subprocess.Popen(["sh", "{CHANNEL}/handler"], stdin=client, stdout=client)"""
_PORT_IS_OPEN = f"grep -qs ':{PROXY_PORT:04X} [0-9A-F:]* 0A' /proc/net/tcp /proc/net/tcp6"
# The two netcats are BusyBox's large and small ones. This prints a line once one of them listens, or none can.
# A listener that is killed, as by an agent's `pkill`, is started again.
_LISTEN = f"""exec 2>/dev/null; cd {CHANNEL}; mkfifo calls
printf %s {quote(_HANDLER)} >handler; printf %s {quote(_PERL)} >a; printf %s {quote(_PYTHON)} >b
listen() {{ "$@"; [ $? -gt 128 ]; }}
while listen perl a || listen python3 -I -S b || listen nc -lk -p {PROXY_PORT} -e sh {CHANNEL}/handler ||
    listen nc -ll -p {PROXY_PORT} -e sh {CHANNEL}/handler; do :; done >/dev/null &
until {_PORT_IS_OPEN}; do kill -0 $! || exit; sleep 0.02; done
echo listening; exec cat <>calls
"""
# An `exec` shows no end of its output until it exits. A tunnel is over once its client has closed.
_JOIN = f"""exec 3<&0 4<{{0}}.up; {_COPY} <&3 >{{0}}.down &
IFS= read -r line <&4; printf '%s\\n' "$line"; cat <&4
case $line in CONNECT*) kill $! ;; *) wait ;; esac"""


class Bridge:
    def __init__(self, execute: Callable[[str], Awaitable[Stream]], proxy: Proxy) -> None:
        self._execute, self._proxy = execute, proxy
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> bool:
        """False where the image has nothing that can listen."""
        reader, writer = await self._execute("exec sh -s")
        writer.write(_LISTEN.encode())
        if is_listening := await reader.readline() == b"listening\n":
            self._spawn(self._answer(reader, writer))
        else:
            writer.close()
        return is_listening

    def close(self) -> None:
        self._proxy.close()
        for task in self._tasks:
            task.cancel()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, calls: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError):
            async for line in calls:
                if line.strip().isdigit():
                    await self._room.acquire()
                    self._spawn(self._join(int(line[:20])))

    async def _join(self, number: int) -> None:
        try:
            with suppress(Failed, OSError):
                reader, writer = await self._execute(_JOIN.format(f"{CHANNEL}/call{number}"))
                self._proxy.accept(reader, writer)
                await writer.wait_closed()
        finally:
            self._room.release()


def dial(address: str, port: int) -> str:
    """A script that joins its own input and output to a port inside."""
    with_bash = f"exec 3<>/dev/tcp/{address}/{port} || exit; {_COPY} <&3 & out=$!; "
    with_bash += f"{{ {_COPY} >&3; kill $out; }} <&0 & wait $out; kill $!"
    return f"if command -v bash >/dev/null; then exec bash -c {quote(with_bash)}; else exec nc {address} {port}; fi"
