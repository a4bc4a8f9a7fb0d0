"""A model's call of a server's tool."""

import json
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, PrivateAttr

from mutirao.actions.workspace import Workspace
from mutirao.agent.mcp.servers import ServerFault, Servers
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.conversation import Call

if TYPE_CHECKING:
    from mutirao.agent.mcp.config import Server
    from mutirao.agent.mcp.connection import Connection


class McpCall(Tool):
    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    recovery = "unknown"
    uses_sandbox = False
    servers: Servers
    offered: ev.McpTool
    arguments: dict[str, Any]
    _connection: Connection = PrivateAttr()

    @classmethod
    def parse(cls, call: Call, offered: ev.McpTool, servers: Servers) -> Self:
        """The server checks the arguments. This only spares a person a request that cannot work."""
        required = offered.parameters.get("required")
        missing = [key for key in map(str, required) if key not in call.arguments] if isinstance(required, list) else []
        if call.fault or missing:
            problem = call.fault or f"{call.name} did not run: it needs {', '.join(missing)}."
            raise ToolError(f"{problem}\nIt expects: {json.dumps(offered.parameters)}")
        return cls(servers=servers, offered=offered, arguments=call.arguments)

    def action(self, workspace: Workspace) -> Action:
        self._server(workspace)
        arguments = json.dumps(self.arguments, ensure_ascii=False)
        return Action("mcp", f"{self.offered.server} {self.offered.tool}", {"arguments": arguments})

    async def prepare(self, workspace: Workspace) -> str:
        """Connect before the call is recorded as started, so that a server that is down leaves nothing unknown."""
        name = self.offered.server
        try:
            self._connection, tools = await self.servers.reach(workspace.run.project.id, name, self._server(workspace))
        except ServerFault as fault:
            raise ToolError(f"Nothing was run: the server {name} is not available: {fault}.") from None
        if all(tool.name != self.offered.tool for tool in tools):
            raise ToolError(f"Nothing was run: the server {name} no longer has this tool. Do without it.")
        return ""

    async def run(self, workspace: Workspace) -> Answer:
        return await self._connection.call(self.offered.tool, self.arguments)

    def _server(self, workspace: Workspace) -> Server:
        run, server = workspace.run, self.servers.configured().get(self.offered.server)
        if not (server and server.serves(run.row.role, run.project) and server.offers(self.offered.tool)):
            raise ToolError("Nothing was run: the owner has withdrawn this tool. Do without it.")
        return server
