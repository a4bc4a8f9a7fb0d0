"""The demo's stand-in for a model. It replays a script, and reads nothing that it is sent."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from mutirao.agent.model import SCRIPTED, Response
from mutirao.agent.tools.tool import Signature
from mutirao.core import events as ev
from mutirao.core.conversation import Call, Text, Usage
from mutirao.core.errors import UsageError
from mutirao.core.journal import Journal


def load_script(name: str) -> dict[str, Any]:
    for script in (files("mutirao") / "demos").iterdir():
        if script.name == f"{name}.toml":
            return tomllib.loads(script.read_text())
    raise UsageError(f"There is no demo named {name!r}. They are task, backlog and idea.")


class ScriptedModel:
    window = 1_000_000

    def __init__(self, name: str) -> None:
        self.name = name
        self._script = load_script(name.removeprefix(SCRIPTED))

    def accepts(self, tool: Signature) -> bool:
        return True

    def open(self, system: str, tools: Sequence[Signature]) -> Replay:
        return Replay(self._script["parts"])


@dataclass(frozen=True)
class Replay:
    parts: list[dict[str, Any]]

    def draft(self) -> str:
        return ""

    async def ask(self, journal: Journal, note: str | None) -> Response:
        """Take the first part whose role and cue fit this run, and give its next reply."""
        assert journal.start
        step = sum(isinstance(entry, ev.Replied) for entry in journal.history)
        for part in self.parts:
            if part["role"] == journal.start.role and part.get("cue", "") in journal.start.brief:
                for reply in part["replies"][step : step + 1]:
                    calls = [Call("", call["tool"], call["arguments"]) for call in reply["calls"]]
                    return Response(calls, Usage(usd=0))
        return Response([Text("The script has ended.")], Usage(usd=0))
