"""A role, and one run of it."""

from dataclasses import dataclass

from mutirao.actions.workspace import Workspace
from mutirao.agent.model import Model
from mutirao.agent.tools.tool import Tool, signature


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
        system = f"{role.prompt}\n{self.journal.start.context}"
        self.conversation = model.open(system, [signature(tool) for tool in role.tools])
