"""What a model says and is told, in a form that belongs to no provider."""

from dataclasses import field
from typing import Any, Literal

from mutirao.core.values import Value

# Ids, signatures and the like, which only the model that wrote a part may be sent again.
Provenance = dict[str, Any]


class Text(Value):
    text: str
    provenance: Provenance = field(default_factory=dict)
    kind: Literal["text"] = "text"


class Reasoning(Value):
    text: str
    provenance: Provenance = field(default_factory=dict)
    kind: Literal["reasoning"] = "reasoning"


class Call(Value):
    id: str
    name: str
    arguments: dict[str, Any]
    fault: str = ""  # why this call must not run: it was cut off, or its arguments were not JSON
    provenance: Provenance = field(default_factory=dict)
    kind: Literal["call"] = "call"

    @property
    def gist(self) -> str:
        """The call as a person would name it."""
        keys = ("command", "pattern", "glob", "path", "action", "goal", "verdict")
        return f"{self.name} {next(filter(None, map(self.arguments.get, keys)), '')}".strip()


Part = Text | Reasoning | Call


class Usage(Value):
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None  # unknown is not zero

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class PlanStep(Value):
    text: str
    state: Literal["pending", "in_progress", "done", "dropped"]
