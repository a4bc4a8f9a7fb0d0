"""The one way into sandboxes: a port on the host that leads to each by a host name of its own."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from mutirao.core.errors import UsageError
from mutirao.sandbox.inlet import Inlet
from mutirao.sandbox.proxy import pump

LOOPBACK = "127.0.0.1"
_HEAD_SECONDS = 60
_HOST = re.compile(rb"\r\nhost: *([^\s:]+)(?::\d+)?\r\n", re.IGNORECASE)
_MISDIRECTED = (
    b"HTTP/1.1 421 Misdirected Request\r\nConnection: close\r\n\r\n"
    b"No preview is here. It has ended, or this is not the address that it gave.\n"
)


def listen(address: str, port: int, advice: str) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(f"Cannot listen on {address}, port {port}: {cause}. {advice}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener


class Door:
    def __init__(self, port: int) -> None:
        self.port = port
        self._inlets: dict[bytes, Inlet] = {}
        self._connections: dict[asyncio.Task[None], Inlet | None] = {}  # with no inlet until it names a host

    @classmethod
    @asynccontextmanager
    async def open(cls, address: str = LOOPBACK, port: int = 0) -> AsyncIterator[Door]:
        listener = listen(address, port, "Choose another for previews.")
        door = cls(listener.getsockname()[1])

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            def ended(connection: asyncio.Task[None]) -> None:
                del door._connections[connection]
                if connection.cancelled():  # closing alone would wait for a client that has stopped reading
                    writer.transport.abort()

            if server.is_serving():
                door._connections[connection := asyncio.create_task(door._carry(reader, writer))] = None
                connection.add_done_callback(ended)

        server = await asyncio.start_server(accept, sock=listener, start_serving=False)
        try:
            await server.start_serving()
            yield door
        finally:
            server.close()
            await door._hang_up(None)

    @asynccontextmanager
    async def leading(self, host: str, inlet: Inlet) -> AsyncIterator[None]:
        """No connection outlives this, since one may be waiting on the channel that the sandbox's end closes."""
        self._inlets[host.encode()] = inlet
        try:
            yield
        finally:
            del self._inlets[host.encode()]
            await self._hang_up(inlet)

    async def _hang_up(self, inlet: Inlet | None) -> None:
        # Again and again, as a wait that was just ending swallows a cancellation.
        while connections := [task for task, its in self._connections.items() if its is inlet]:
            for connection in connections:
                connection.cancel()
            await asyncio.wait(connections, timeout=0.1)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError), closing(writer):
            async with asyncio.timeout(_HEAD_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
            # Cookies ignore ports, so under the web app's name an app would be sent a person's session.
            # A browser never reuses a connection for another name, so the first request stands for all.
            host = _HOST.search(head)
            if not (inlet := host and self._inlets.get(host[1].lower())):
                writer.write(_MISDIRECTED)
                return
            connection = asyncio.current_task()
            assert connection
            self._connections[connection] = inlet
            from_app, to_app = await inlet.connect()
            with closing(to_app):
                to_app.write(head)
                await asyncio.gather(pump(reader, to_app), pump(from_app, writer))
