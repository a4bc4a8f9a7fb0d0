"""What a tool is. Its class is its schema, and its docstring is what the model reads."""

import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from mutirao.actions.workspace import Workspace
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.conversation import Call
from mutirao.core.repair import clean
from mutirao.core.text import clip


class ToolError(Exception):
    """Goes to the model as a failed result, so it says what to do next."""


@dataclass(frozen=True)
class Answer:
    text: str
    ok: bool = True
    events: tuple[ev.Event, ...] = ()
    refused_hosts: tuple[str, ...] = ()
    outcome_unknown: bool = False


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Tool(Arguments):
    name: ClassVar[str]
    # After a crash: run it again, look at what happened, or never run it again.
    recovery: ClassVar[Literal["repeat", "reconcile", "unknown"]] = "repeat"
    uses_sandbox: ClassVar[bool] = True
    finishes: ClassVar[bool] = False

    def action(self, workspace: Workspace) -> Action | None:
        """What the policy must decide on first, if anything."""
        return None

    @property
    def prepares(self) -> bool:
        return type(self).prepare is not Tool.prepare

    async def prepare(self, workspace: Workspace) -> str:
        """Whatever `happened` will need, to be committed before the tool runs."""
        return ""

    async def run(self, workspace: Workspace) -> Answer:
        raise NotImplementedError

    async def happened(self, workspace: Workspace, intent: str) -> Answer | None:
        """For a tool that reconciles: the answer, if its effect is already there."""
        return None


@dataclass(frozen=True)
class Signature:
    name: str
    description: str
    schema: dict[str, Any]


@cache
def signature(tool: type[Tool]) -> Signature:
    schema = tool.model_json_schema()
    definitions = schema.pop("$defs", {})
    schema.pop("description", None)
    paragraphs = inspect.cleandoc(tool.__doc__ or "").split("\n\n")
    return Signature(tool.name, "\n".join(" ".join(p.split()) for p in paragraphs), _plain(schema, definitions))


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """No references, titles or nullable unions: they cost tokens, and small models stumble on them."""
    schema = dict(schema)
    if "$ref" in schema:
        schema |= definitions[schema.pop("$ref").rpartition("/")[2]]
    if "anyOf" in schema:
        schema |= schema.pop("anyOf")[0]
    if "properties" in schema:
        schema["properties"] = {name: _plain(field, definitions) for name, field in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    return {key: value for key, value in schema.items() if key not in ("title", "default")}


def parse(call: Call, offered: Mapping[str, type[Tool]], others: Iterable[str] = ()) -> Tool:
    """`others` names the run's remaining tools, for a model that has misspelt one."""
    if call.name not in offered:
        raise ToolError(f"There is no tool named {call.name!r}. Your tools are: {', '.join([*offered, *others])}.")
    tool = offered[call.name]
    if call.fault:
        raise ToolError(f"{call.fault}\n{_expected(tool)}")
    arguments = {key: value for key, value in call.arguments.items() if value is not None}
    for key, field in tool.model_fields.items():
        if get_origin(field.annotation) is list and isinstance(text := arguments.get(key), str):
            arguments[key] = [text] if text.strip() else []
            with suppress(ValueError, RecursionError):
                if isinstance(decoded := json.loads(text, strict=False), list):
                    arguments[key] = clean(decoded)  # its escapes were still harmless when the reply was cleaned
    try:
        return tool.model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:6])
        received = clip(json.dumps(call.arguments, ensure_ascii=False), 300)
        raise ToolError(f"{call.name} did not run: {problems}.\nIt received: {received}\n{_expected(tool)}") from None


def _expected(tool: type[Tool]) -> str:
    return f"It expects: {json.dumps(signature(tool).schema)}"
