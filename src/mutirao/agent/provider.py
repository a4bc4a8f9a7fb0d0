"""Real models, through pydantic-ai's direct API. No other module imports that library."""

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as wire
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from mutirao.actions import pacing
from mutirao.agent.model import ModelFault, Response
from mutirao.agent.tools.tool import Signature
from mutirao.core import events as ev
from mutirao.core.conversation import Call, Part, Reasoning, Text, Usage
from mutirao.core.errors import UsageError
from mutirao.core.journal import Entry, Journal
from mutirao.core.repair import read_call
from mutirao.core.text import one_line, storable
from mutirao.store.home import Home

_ASSUMED_WINDOW = 128_000
_PROVENANCE = ("id", "signature", "provider_name", "provider_details")
_OVERFLOW = re.compile(
    r"context.{0,20}(length|window|size|limit)|(prompt|input) is too long|maximum (prompt|model) length"
    r"|too many (input )?tokens|input token count",
    re.IGNORECASE,
)
# No retry can pass, though OpenAI says the first with a 429, and some llama.cpp builds the second with a 500.
_OVERFLOW_AT_ANY_STATUS = re.compile(r"Request too large .* on tokens per min|exceeds the available context size")
_OF_THE_ACCOUNT = (errors.ModelAuthenticationError, errors.ModelNotFoundError, errors.ModelQuotaExceededError)
_UNKNOWN_NAME = re.compile(r"not a valid model", re.IGNORECASE)  # OpenRouter says so with a 400
# Gemini's words for a reply that the model botched. That is the model's fault, and it is billed.
_BOTCHED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_DROP_UNBOUND_THINKING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_PROVIDERS = "anthropic:NAME, openai:NAME, openai-chat:NAME, google:NAME, openrouter:NAME or ollama:NAME"


class ProviderModel:
    def __init__(self, name: str, home: Home) -> None:
        self.name, self._home = name, home
        self.model = _load(name)
        self.priced = True
        self.settings = ModelSettings(cache=True, timeout=home.model_timeout)
        if name.startswith("openrouter:"):
            self.settings.update(openrouter_usage={"include": True})  # type: ignore[call-arg]
        _adapt_schemas_once(self.model)
        client: Any = getattr(self.model, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0  # the loop owns retries, since only its waits survive a restart
        if hasattr(client, "chat"):
            # Otherwise a stream that was dropped half way would pass for a whole reply.
            self.model.profile.update(openai_chat_streaming_requires_finish_reason=True)  # type: ignore[call-arg]
            _skip_request_walk(client.responses if name.startswith("openai:") else client.chat.completions)

    @property
    def window(self) -> int:
        return self._home.context_window or self.model.context_window or _ASSUMED_WINDOW

    def accepts(self, tool: Signature) -> bool:
        try:
            self.model.customize_request_parameters(ModelRequestParameters(function_tools=[_definition(tool)]))
        except Exception:  # the library trusts a schema's shape, and fails in any way on a wrong one
            return False
        return True

    def open(self, system: str, tools: Sequence[Signature]) -> ProviderConversation:
        return ProviderConversation(self, system, tools)

    def usage(self, response: wire.ModelResponse) -> Usage:
        used, usd = response.usage, response.usage.cost  # the provider's own figure, where it gives one
        if usd is None and self.priced and used.input_tokens:
            try:
                usd = response.cost().total_price
            except LookupError, ValueError:
                self.priced = False
        cost = None if usd is None else float(usd)
        return Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, cost)


def _definition(tool: Signature) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.schema, strict=False
    )


def _load(name: str) -> Model:
    provider, _, model = name.partition(":")
    unknown = UsageError(f"Unknown model {name!r}. Name it as {_PROVIDERS}.")
    if not provider or not model.strip():
        raise unknown
    if provider == "ollama":
        os.environ.setdefault("OLLAMA_BASE_URL", "http://localhost:11434/v1")
    _check_key(f"{provider.removesuffix('-chat').upper()}_API_KEY")
    warnings.filterwarnings("ignore", category=errors.UnsupportedSettingWarning)
    warnings.filterwarnings("ignore", message=".* rejected a replayed thinking block")
    try:
        return infer_model(name)
    except ImportError:
        raise UsageError(f"{name} needs a library that is not installed: pydantic-ai-slim[{provider}].") from None
    except (errors.UserError, ValueError) as error:
        if variable := re.search(r"`(\w+)` environment variable", str(error)):
            raise UsageError(f"{name} needs {variable[1]} to be set in the environment.") from None
        raise unknown from None
    except Exception as error:  # each library has its own for an address that it cannot parse
        raise UsageError(f"{name} cannot be reached at that address: {error}.") from None


def _check_key(variable: str) -> None:
    """A pasted key that no header can hold would otherwise look like a network fault, and be retried."""
    if variable in os.environ:
        key = os.environ[variable] = os.environ[variable].strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{variable} holds a line break or another character that no key has. Set it again.")


def _adapt_schemas_once(model: Model) -> None:
    """The library rewrites each tool's schema for the provider on every request, always to the same result."""
    adapt = model.customize_request_parameters
    adapted: dict[tuple[str, ...], tuple[list[ToolDefinition], list[ToolDefinition]]] = {}

    def from_memory(model_request_parameters: ModelRequestParameters) -> ModelRequestParameters:
        tools = model_request_parameters.function_tools
        names = tuple(tool.name for tool in tools)
        if names not in adapted or adapted[names][0] != tools:  # an MCP server may change a tool and keep its name
            adapted[names] = tools, adapt(model_request_parameters).function_tools
        return replace(model_request_parameters, function_tools=adapted[names][1])

    model.customize_request_parameters = from_memory  # type: ignore[method-assign]


def _skip_request_walk(resource: Any) -> None:
    """The OpenAI SDK walks every message by its type on each request. `extra_body` sends the same JSON as is."""
    create = resource.create

    def create_directly(**request: Any) -> Any:
        bulky = {key: request[key] for key in ("messages", "input", "tools") if isinstance(request.get(key), list)}
        body = {**bulky, **(request.get("extra_body") or {})}
        return create(**(request | {key: [] for key in bulky} | {"extra_body": body}))

    resource.create = create_directly


class ProviderConversation:
    """Keeps the history in the library's form, and converts only what is new."""

    def __init__(self, owner: ProviderModel, system: str, tools: Sequence[Signature]) -> None:
        self._owner = owner
        self._parameters = ModelRequestParameters(
            function_tools=list(map(_definition, tools)), instruction_parts=[wire.InstructionPart(content=system)]
        )
        self._settings = owner.settings.copy()
        self._messages: list[wire.ModelMessage] = []
        self._converted, self._compactions = 0, -1
        self._stream: StreamedResponse | None = None

    def draft(self) -> str:
        return storable("\n\n".join(filter(None, map(_so_far, self._stream.get().parts)))) if self._stream else ""

    async def ask(self, journal: Journal, note: str | None) -> Response:
        await pacing.take_turn()
        messages = self._history(journal)
        if note:
            messages = [*messages, wire.ModelRequest([wire.SystemPromptPart(note)])]
        try:
            async with model_request_stream(
                self._owner.model,
                messages,
                model_settings=self._settings,
                model_request_parameters=self._parameters,
            ) as stream:
                self._stream = stream
                async for _ in stream:
                    pass
                response = stream.get()
        except errors.AgentRunError as error:
            raise _fault(error) from error
        except Exception as error:  # the libraries trust a reply's shape, and fail in any way on a wrong one
            raise ModelFault("passing", _fit_to_log(f"the exchange failed: {type(error).__name__}: {error}")) from error
        finally:
            self._stream = None
        details = response.provider_details or {}
        ending = response.finish_reason or details.get("finish_reason")  # some servers have words of their own
        if ending in (None, "error") and details.get("finish_reason") not in _BOTCHED:
            raise ModelFault("passing", "the reply ended before it was complete")
        if any(change.get("type") == "thinking_dropped" for change in details.get("input_transformations", ())):
            # The resume note changed the prefix that some thinking is bound to. Unless asked to drop that
            # thinking, Anthropic refuses each later request once before the library asks again.
            self._settings.update(anthropic_thinking=_DROP_UNBOUND_THINKING)  # type: ignore[call-arg]
        parts = [part for part in map(_from_wire, response.parts) if part]
        return Response(parts, self._owner.usage(response), cut_off=response.finish_reason == "length")

    def _history(self, journal: Journal) -> list[wire.ModelMessage]:
        assert journal.start
        if self._compactions != journal.compactions:
            opening = "\n\n".join(filter(None, (journal.start.brief, journal.digest)))
            self._messages = [wire.ModelRequest([wire.UserPromptPart(opening)])]
            self._converted, self._compactions = 0, journal.compactions
        for index in range(self._converted, len(journal.history)):
            self._append(journal.history[index], stale=index < journal.stale_entries)
        self._converted = len(journal.history)
        return self._messages

    def _append(self, entry: Entry, *, stale: bool) -> None:
        if isinstance(entry, ev.Replied):
            # Reasoning is signed for one model and one prefix, and is refused anywhere else.
            own = entry.model == self._owner.name and not stale
            parts = [_to_wire(part, own) for part in entry.parts if own or not isinstance(part, Reasoning)]
            if not any(
                isinstance(part, Call) or (isinstance(part, Text) and part.text.strip()) for part in entry.parts
            ):
                parts = [wire.TextPart("(no reply)")]  # providers refuse an empty turn
            self._messages.append(wire.ModelResponse(parts, provider_name=self._owner.model.system if own else None))
            return
        part: wire.ModelRequestPart = (
            wire.UserPromptPart(entry.text)
            if isinstance(entry, ev.Told)
            else wire.ToolReturnPart(entry.tool, entry.text, entry.call)
        )
        if isinstance(last := self._messages[-1], wire.ModelRequest):
            self._messages[-1] = replace(last, parts=[*last.parts, part])
        else:
            self._messages.append(wire.ModelRequest([part]))


def _so_far(part: wire.ModelResponsePart) -> str:
    """Agents speak through their calls, so the words in those count too."""
    if isinstance(part, (wire.TextPart, wire.ThinkingPart)):
        return part.content
    if not isinstance(part, wire.ToolCallPart):
        return ""
    with suppress(ValueError, AttributeError):
        given = from_json(part.args_as_json_str(), allow_partial="trailing-strings")
        return str(given.get("message") or given.get("summary") or Call("", part.tool_name, given).gist)
    return part.tool_name


def _from_wire(part: wire.ModelResponsePart) -> Part | None:
    provenance = {key: value for key in _PROVENANCE if (value := getattr(part, key, None)) is not None}
    match part:
        case wire.TextPart() if part.content.strip() or "provider_details" in provenance:
            return Text(part.content, provenance)
        case wire.ThinkingPart():
            return Reasoning(part.content, provenance)
        case wire.ToolCallPart():
            return read_call(part.tool_call_id, part.tool_name, part.args, provenance)
    return None


def _to_wire(part: Part, own: bool) -> wire.ModelResponsePart:
    provenance = part.provenance if own else {}
    match part:
        case Text():
            return wire.TextPart(part.text, **provenance)
        case Reasoning():
            return wire.ThinkingPart(part.text, **provenance)
        case Call():
            return wire.ToolCallPart(part.name, part.arguments, part.id, **provenance)


def _fit_to_log(message: str) -> str:
    for name, value in os.environ.items():
        if name.endswith(("_API_KEY", "_TOKEN")) and len(secret := value.strip()) >= 8:
            message = message.replace(secret, f"[{name}]")  # some providers quote the key that they refused
    return storable(one_line(message, 400))


def _fault(error: errors.AgentRunError) -> ModelFault:
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        detail = body.get("metadata")  # where OpenRouter puts the words of the provider behind it
        body = f"{inner}: {detail['raw']}" if isinstance(detail, dict) and detail.get("raw") else inner
    message = _fit_to_log(f"HTTP {status}: {body or 'no detail'}" if status else str(body or error))

    passing = status in (408, 409, 429) or (status or 0) >= 500
    if (
        isinstance(error, errors.ModelContextWindowExceededError)
        or status == 413
        or (status == 400 and _OVERFLOW.search(message))
        or _OVERFLOW_AT_ANY_STATUS.search(message)
    ):
        return ModelFault("overflow", message)
    # The library tells a 403 for the key from OpenRouter's for flagged input, and Gemini's daily 429 from a rate's.
    if status in (401, 402, 404) or isinstance(error, _OF_THE_ACCOUNT) or _UNKNOWN_NAME.search(message):
        return ModelFault("account", message)
    if isinstance(error, errors.ModelConnectionError) and error.phase == "connect":
        return ModelFault("unreachable", message)
    if not passing and (
        isinstance(error, (errors.ModelRequestRejectedError, errors.ContentFilterError)) or (status or 0) >= 400
    ):
        return ModelFault("rejected", message)
    return ModelFault("passing", message, getattr(error, "retry_after", None))
