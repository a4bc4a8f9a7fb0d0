"""The servers that one process has started. Each project gets its own, so that none sees another's state."""

import asyncio
from typing import TYPE_CHECKING

from mutirao.agent.tools.tool import Signature
from mutirao.core.errors import MissingExtra
from mutirao.store.home import Home
lazy from mutirao.agent.mcp import config

if TYPE_CHECKING:
    from mutirao.agent.mcp.config import Server
    from mutirao.agent.mcp.connection import Connection


class ServerFault(Exception):
    """Why a server cannot be used, as a clause such as "it ended"."""


class Servers:
    def __init__(self, home: Home) -> None:
        self.file, self._home = home.root / "mcp.json", home
        self._connections: dict[tuple[str, str], Connection] = {}  # by owner and name
        self._holders: set[asyncio.Task[None]] = set()

    def configured(self) -> dict[str, Server]:
        """Read on every use, so that an edit takes effect at once. It stops the servers that have changed."""
        servers = {}
        if self.file.exists():
            servers = config.read(self.file)
        for (owner, name), connection in list(self._connections.items()):
            server = servers.get(name)
            if server and not server.disabled and server.launch == connection.server.launch:
                connection.server = server
            else:
                self._drop(owner, name, connection)
        return servers

    async def reach(self, owner: str, name: str, server: Server) -> tuple[Connection, list[Signature]]:
        """A connection that has just listed its tools, and so is alive. One that has died since is replaced."""
        connection = self._connections.get((owner, name)) or self._start(owner, name, server)
        had_answered = connection.has_answered
        try:
            return connection, await connection.list_tools()
        except ServerFault:
            if connection.calls_in_flight:  # it may only be busy with another run's call
                raise
            self._drop(owner, name, connection)
            if not had_answered:
                raise
        return await self.reach(owner, name, server)

    def _start(self, owner: str, name: str, server: Server) -> Connection:
        try:
            from mutirao.agent.mcp.connection import Connection
        except ImportError:
            raise MissingExtra(f"A server in {self.file}", "mcp") from None
        root = self._home.root
        connection = self._connections[owner, name] = Connection(server, root / "mcp" / owner / name, root / "projects")
        self._holders.add(connection.holder)
        connection.holder.add_done_callback(self._holders.discard)
        return connection

    def _drop(self, owner: str, name: str, connection: Connection) -> None:
        connection.close()
        if self._connections.get((owner, name)) is connection:
            del self._connections[owner, name]

    async def close(self) -> None:
        for key, connection in list(self._connections.items()):
            self._drop(*key, connection)
        if self._holders:
            await asyncio.wait(self._holders)
