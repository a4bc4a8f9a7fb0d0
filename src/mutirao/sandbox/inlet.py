"""The one way into a sandbox: a port on the host's loopback that leads to a server inside."""

import asyncio
import re
import socket
from contextlib import closing, suppress

from mutirao.sandbox.proxy import pump
from mutirao.sandbox.sandbox import Sandbox

_LISTENING = re.compile(r"^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A ", re.MULTILINE)


async def listening(sandbox: Sandbox) -> dict[int, socket.AddressFamily]:
    """The ports on which something inside listens."""
    table = (await sandbox.run("cat /proc/net/tcp6 /proc/net/tcp", 10, keep=1 << 20)).output
    return {
        int(port, 16): socket.AF_INET if len(address) == 8 else socket.AF_INET6
        for address, port in _LISTENING.findall(table)
    }


class Inlet:
    def __init__(self, sandbox: Sandbox, port: int, family: socket.AddressFamily) -> None:
        self._sandbox, self._port, self._family = sandbox, port, family
        self._one_at_a_time = asyncio.Lock()  # the sandbox has one channel

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            async with self._one_at_a_time:
                inside = await self._sandbox.socket_inside(self._family)
            if inside is None:
                return
            with inside:
                inside.setblocking(False)
                address = "127.0.0.1" if self._family == socket.AF_INET else "::1"
                await asyncio.get_running_loop().sock_connect(inside, (address, self._port))
                from_app, to_app = await asyncio.open_connection(sock=inside.dup())
            with closing(to_app):
                await asyncio.gather(pump(reader, to_app), pump(from_app, writer))
