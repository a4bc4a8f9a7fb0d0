"""Making a model's raw reply safe to commit: whatever it sent, the history stays valid for a provider."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from mutirao.core.conversation import Call, Part, Provenance, Text
from mutirao.core.text import clip, storable

CUT_OFF = (
    "Your reply reached the output limit while writing this call, so it did not run. "
    "Send it again in smaller pieces: write part of a file, then extend it with edit_file."
)
_WRITTEN_CALL = re.compile(r'\{\s*"(?:name|tool|type|function|arguments|parameters)"\s*:')
_TAGGED_CALL = re.compile(r"<function=(\w+)>(.*?)</function>", re.DOTALL)
_TAGGED_ARGUMENT = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "parameters", "input")
_MAX_DEPTH = 32


def read_call(call_id: str, name: str, raw: object, provenance: Provenance) -> Call:
    call_id, fault = storable(call_id), ""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name.removeprefix("functions."))[:64] or "unnamed"
    arguments: Any = raw or {}
    try:
        for _ in range(2):  # some servers encode the object twice
            arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            raise ValueError("they must be an object")
        arguments = clean(arguments)
    except (ValueError, RecursionError) as error:
        arguments, fault = (
            {},
            storable(f"The arguments were not valid JSON ({error}). They were: {clip(str(raw), 400)}"),
        )
    return Call(call_id, name, arguments, fault, provenance)


def clean(value: Any, depth: int = 0) -> Any:
    """A JSON value as the log can hold it."""
    if depth > _MAX_DEPTH:
        raise ValueError("they are nested too deeply")
    match value:
        case str():
            return storable(value)
        case list():
            return [clean(item, depth + 1) for item in value]
        case dict():
            return {storable(key): clean(item, depth + 1) for key, item in value.items()}
        case float() if not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number")
    return value


def repair(
    parts: Sequence[Part], *, cut_off: bool, offered: Collection[str], used_ids: Collection[str]
) -> tuple[Part, ...]:
    mended = [part if isinstance(part, Call) else replace(part, text=storable(part.text)) for part in parts]
    mended = [replace(part, provenance=clean(part.provenance)) for part in mended]
    if cut_off and mended and isinstance(last := mended[-1], Call):
        mended[-1] = replace(last, arguments={}, fault=CUT_OFF)
    if not any(isinstance(part, Call) for part in mended):
        mended += [*_written_calls(part.text, offered) for part in mended if isinstance(part, Text)]

    fresh: set[str] = set()
    for index, part in enumerate(mended):
        if isinstance(part, Call):
            call_id, number = part.id, len(used_ids) + index
            while not call_id or call_id in used_ids or call_id in fresh:  # some servers number from 0 each time
                call_id = f"call{(number := number + 1):05}"
            fresh.add(call_id)
            mended[index] = replace(part, id=call_id)
    return tuple(mended)


def _written_calls(text: str, offered: Collection[str]) -> list[Call]:
    """Calls that a model wrote out as text, as small models often do."""
    if tagged := _TAGGED_CALL.findall(text):
        return [
            read_call("", name, dict(_TAGGED_ARGUMENT.findall(body)) or body.strip(), {})
            for name, body in tagged
            if name in offered
        ]
    calls, decoder, position = [], json.JSONDecoder(strict=False), 0
    while found := _WRITTEN_CALL.search(text, position):
        try:
            value, position = decoder.raw_decode(text, found.start())
        except ValueError, RecursionError:
            break
        value = value["function"] if isinstance(value.get("function"), dict) else value
        name = value.get("name") or value.get("tool")
        arguments = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
        if isinstance(name, str) and name in offered and arguments is not None:
            calls.append(read_call("", name, arguments, {}))
    return calls
