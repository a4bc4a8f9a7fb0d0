"""The one way into a sandbox: a port on the host's loopback that leads to a server inside."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from mutirao.sandbox.proxy import pump
from mutirao.sandbox.sandbox import Sandbox

_MISDIRECTED = b"HTTP/1.1 421 Misdirected Request\r\nConnection: close\r\n\r\nUse the address that the preview gave.\n"
_LISTENING = re.compile(r"^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A ", re.MULTILINE)


async def listening(sandbox: Sandbox) -> dict[int, socket.AddressFamily]:
    """The ports on which something inside listens."""
    table = (await sandbox.run("cat /proc/net/tcp6 /proc/net/tcp", 10, keep=1 << 20)).output
    return {
        int(port, 16): socket.AF_INET if len(address) == 8 else socket.AF_INET6
        for address, port in _LISTENING.findall(table)
    }


class Inlet:
    def __init__(self, sandbox: Sandbox, port: int, found: dict[int, socket.AddressFamily], host: str) -> None:
        """It leads to the lowest of the ports `found`, but only until something listens on `port`."""
        self._sandbox, self._port, self._found = sandbox, port, found
        self._host = re.compile(rb"\r\nhost: *%b(:\d+)?\r\n" % re.escape(host).encode(), re.IGNORECASE)
        self._one_at_a_time = asyncio.Lock()  # the sandbox has one channel

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """No connection outlives this, since one may be waiting on the channel that the sandbox's end closes."""
        connections: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if server.is_serving():
                connections.add(connection := asyncio.create_task(self._carry(reader, writer)))
                connection.add_done_callback(connections.discard)

        server = await asyncio.start_server(accept, sock=listener)
        try:
            yield
        finally:
            server.close()
            while connections:  # again, as a wait that was just ending swallows a cancellation
                for connection in connections:
                    connection.cancel()
                await asyncio.wait(connections, timeout=0.1)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError), closing(writer):
            # Cookies ignore ports, so under the web app's name this would be sent a person's session.
            # A browser never reuses a connection for another name, so the first request stands for all.
            if not self._host.search(head := await reader.readuntil(b"\r\n\r\n")):
                writer.write(_MISDIRECTED)
                return
            async with self._one_at_a_time:
                if self._port not in self._found and (family := (await listening(self._sandbox)).get(self._port)):
                    self._found = {self._port: family}
                port = self._port if self._port in self._found else min(self._found)
                from_app, to_app = await self._sandbox.connect(port, self._found[port])
            with closing(to_app):
                to_app.write(head)
                await asyncio.gather(pump(reader, to_app), pump(from_app, writer))
