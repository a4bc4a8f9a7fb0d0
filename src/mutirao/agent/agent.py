"""A role, and one run of it."""

from dataclasses import dataclass

from mutirao.actions.workspace import Workspace
from mutirao.agent.model import Model
from mutirao.agent.tools.tool import Tool, signature
from mutirao.core.journal import CHARACTERS_PER_TOKEN
from mutirao.core.text import clip


@dataclass(frozen=True)
class Role:
    name: str
    prompt: str
    tools: tuple[type[Tool], ...]  # in a fixed order, because they open the cached prefix
    takes_messages: bool = False


class Agent:
    def __init__(self, role: Role, model: Model, workspace: Workspace) -> None:
        self.role, self.model, self.workspace = role, model, workspace
        self.run, self.journal = workspace.run, workspace.run.journal
        self.tools = {tool.name: tool for tool in role.tools}
        assert self.journal.start
        # No compaction shrinks this part, so a long AGENTS.md may take only a quarter of a small window.
        context = clip(self.journal.start.context, model.window * CHARACTERS_PER_TOKEN // 4)
        system = f"{role.prompt}\n{context}"
        self.conversation = model.open(system, [signature(tool) for tool in role.tools])
