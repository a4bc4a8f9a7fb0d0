"""A role, and one run of it."""

from dataclasses import dataclass

from mutirao.actions.workspace import Workspace
from mutirao.agent.mcp.calling import McpCall
from mutirao.agent.mcp.servers import Servers
from mutirao.agent.model import Model
from mutirao.agent.tools.tool import Signature, Tool, parse, signature
from mutirao.core import events as ev
from mutirao.core.conversation import Call
from mutirao.core.journal import CHARACTERS_PER_TOKEN
from mutirao.core.text import clip
from mutirao.store.batch import Batch


@dataclass(frozen=True)
class Role:
    name: str
    prompt: str
    tools: tuple[type[Tool], ...]  # in a fixed order, because they open the cached prefix
    takes_messages: bool = False


class Agent:
    def __init__(self, role: Role, model: Model, workspace: Workspace, servers: Servers, batch: Batch) -> None:
        self.role, self.model, self.workspace, self.batch = role, model, workspace, batch
        self.run, self.journal = workspace.run, workspace.run.journal
        offer = self.journal.last(ev.McpToolsOffered)
        self._servers, self._mcp_tools = servers, {tool.name: tool for tool in offer.tools} if offer else {}
        self._own_tools = {tool.name: tool for tool in role.tools}
        signatures = [signature(tool) for tool in role.tools]
        signatures += [Signature(tool.name, tool.description, tool.parameters) for tool in self._mcp_tools.values()]
        self.tools = [tool.name for tool in signatures]
        assert self.journal.start
        # No compaction shrinks this part, so a long AGENTS.md may take only a quarter of a small window.
        context = clip(self.journal.start.context, model.window * CHARACTERS_PER_TOKEN // 4)
        system = f"{role.prompt}\n{context}"
        self.conversation = model.open(system, signatures)
        self.cleared_to_ask = False  # its latest commit found that nothing stands before the next request

    def parse(self, call: Call) -> Tool:
        if offered := self._mcp_tools.get(call.name):
            return McpCall.parse(call, offered, self._servers)
        return parse(call, self._own_tools, others=self._mcp_tools)
