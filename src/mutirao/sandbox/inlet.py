"""Finding the server inside a sandbox, and connecting to it."""

import asyncio
import re
import socket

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
    def __init__(self, sandbox: Sandbox, port: int, found: dict[int, socket.AddressFamily]) -> None:
        """It leads to the lowest of the ports `found`, but only until something listens on `port`."""
        self._sandbox, self._port, self._found = sandbox, port, found
        self._one_at_a_time = asyncio.Lock()  # the sandbox has one channel

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with self._one_at_a_time:
            if self._port not in self._found and (family := (await listening(self._sandbox)).get(self._port)):
                self._found = {self._port: family}
            port = self._port if self._port in self._found else min(self._found)
            return await self._sandbox.connect(port, self._found[port])
