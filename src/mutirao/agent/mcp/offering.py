"""Choosing a run's MCP tools, once, and putting them in a form that every provider takes."""

import asyncio
import json
import math
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

lazy from jsonschema import Draft202012Validator as Draft  # type: ignore[import-untyped]  # the SDK brings it

from mutirao.agent.mcp.servers import ServerFault, Servers
from mutirao.agent.model import Model
from mutirao.agent.tools.tool import Signature
from mutirao.core import events as ev
from mutirao.core.journal import CHARACTERS_PER_TOKEN
from mutirao.core.text import clip, fingerprint, listing, one_line, storable
from mutirao.store.runs import Run

if TYPE_CHECKING:
    from mutirao.agent.mcp.config import Server

MAX_TOOLS = 100  # with a role's own, under OpenAI's limit of 128
_MAX_NAME = 64
_MAX_DESCRIPTION = 2000
_MAX_DEPTH = 32
_ALTERNATIVES = ("allOf", "anyOf", "oneOf")


async def offer(servers: Servers, run: Run, model: Model) -> None:
    """Record the tools before the run's first request. They open the cached prefix, so they never change."""
    if run.journal.has_replied or run.journal.last(ev.McpToolsOffered):
        return
    theirs = {name: one for name, one in servers.configured().items() if one.serves(run.row.role, run.project)}
    if theirs:
        run.record(await survey(servers, run.project.id, theirs, model))


async def survey(
    servers: Servers, owner: str, chosen: Mapping[str, Server], model: Model | None = None
) -> ev.McpToolsOffered:
    """A tool that would fail every request is left out, since a run could never be rid of it."""
    room = model.window * CHARACTERS_PER_TOKEN // 4 if model else math.inf  # no compaction shrinks them
    asking = (servers.reach(owner, name, server) for name, server in chosen.items())
    answers = await asyncio.gather(*asking, return_exceptions=True)
    tools: dict[str, ev.McpTool] = {}
    problems = []
    for (name, server), answer in zip(chosen.items(), answers, strict=True):
        if isinstance(answer, ServerFault):
            problems.append(f"{name} is not available: {answer}.")
            continue
        if isinstance(answer, BaseException):
            raise answer
        listed = {tool.name: tool for tool in answer[1] if server.offers(tool.name)}
        unfit, surplus = [], []
        for _, listed_tool in sorted(listed.items()):  # whatever the server's order, so that runs share a cache
            tool = _portable(name, server, listed_tool, tools)
            if not tool or (model and not model.accepts(Signature(tool.name, tool.description, tool.parameters))):
                unfit.append(one_line(storable(listed_tool.name), 60))
            elif len(tools) == MAX_TOOLS or _size(tool) > room:
                surplus.append(tool.tool)
            else:
                tools[tool.name], room = tool, room - _size(tool)
        if missing := [tool for tool in server.tools or () if tool not in listed]:
            problems.append(storable(f"{name} has no tool named {listing(missing)}."))
        if unfit:
            problems.append(f"{name} describes {listing(unfit)} in a way that a provider would refuse.")
        if surplus:
            problems.append(f"{name} has more tools than fit, which leaves out {listing(surplus)}. List its `tools`.")
    return ev.McpToolsOffered(tuple(tools.values()), tuple(problems))


def _size(tool: ev.McpTool) -> int:
    return len(tool.name + tool.description + json.dumps(tool.parameters))


def _portable(name: str, server: Server, tool: Signature, taken: Collection[str]) -> ev.McpTool | None:
    if not (0 < len(tool.name) <= 128 and tool.name.isprintable() and _is_storable(tool.schema)):
        return None
    if (parameters := _object_schema(tool.schema)) is None or not _is_json_schema(parameters):
        return None
    description = clip(server.redact(tool.description), _MAX_DESCRIPTION).strip() or f"{tool.name}, of {name}."
    return ev.McpTool(_tool_name(name, tool.name, taken), name, tool.name, description, parameters)


def _tool_name(server: str, tool: str, taken: Collection[str]) -> str:
    wanted = f"mcp__{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if name == wanted and len(name) <= _MAX_NAME and name not in taken:
        return name
    return f"{name[: _MAX_NAME - 9]}_{fingerprint(server, tool)[:8]}"


def _object_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Providers want a plain object at the top. The server still checks the rules that are dropped here."""
    branches = [*schema[key] for key in _ALTERNATIVES if isinstance(schema.get(key), list)]
    properties: dict[str, Any] = {}
    for part in (*branches, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in properties):
        return None
    kept = {key: value for key, value in schema.items() if key not in (*_ALTERNATIVES, "enum", "not", "$schema")}
    return kept | {"type": "object", "properties": properties}


def _is_json_schema(schema: dict[str, Any]) -> bool:
    return bool(Draft(Draft.META_SCHEMA).is_valid(schema))


def _is_storable(value: Any, depth: int = 0) -> bool:
    match value:
        case dict():
            return _is_storable([*value, *value.values()], depth)
        case list():
            return depth < _MAX_DEPTH and all(_is_storable(item, depth + 1) for item in value)
        case str():
            return storable(value) == value
    return not isinstance(value, float) or math.isfinite(value)
