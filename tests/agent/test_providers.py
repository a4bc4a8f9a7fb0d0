"""Each real provider's library, talking to the scripted server in that provider's own wire format."""

import asyncio
import base64
import json
import socket
from dataclasses import dataclass
from functools import partial

import pytest
from support.model import Raw, stream

from mutirao.agent import provider
from mutirao.agent.model import ModelFault
from mutirao.agent.provider import ProviderModel
from mutirao.agent.tools.files import ReadFile
from mutirao.agent.tools.reports import RecordPlan
from mutirao.agent.tools.tool import signature
from mutirao.core import events as ev
from mutirao.core.conversation import Call, Reasoning, Text, Usage
from mutirao.core.errors import UsageError
from mutirao.core.journal import Journal
from mutirao.core.repair import repair
from mutirao.store.home import Home

pytestmark = pytest.mark.filterwarnings("ignore:.* is deprecated by its provider")

KEY = "key-of-the-test"
THOUGHT = "Read the file first. "
SEAL = base64.b64encode(b"sealed by the provider").decode()
ARGUMENTS = {"path": "a.txt"}
HALVES = ('{"path": ', '"a.txt"}')

OVER_THE_RATE = (
    "Request too large for gpt-5 in organization org-1 on tokens per min (TPM): Limit 30000, Requested 36741."
)
AT_THE_RATE = "Rate limit reached for gpt-5 in organization org-1 on tokens per min (TPM): Limit 30000, Used 29937."
WITH_THE_REPLY = "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000"
FOR_GEMINI = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
FOR_LLAMA_CPP = "the request exceeds the available context size, try increasing it"
FLAGGED = 'openai/gpt-5 requires moderation on OpenAI. Your input was flagged for "violence".'


def error(status, body, **headers):
    return Raw(status, json.dumps(body), headers)


class Anthropic:
    name, other = "anthropic:claude-sonnet-4-6", "anthropic:claude-haiku-4-5"
    path, turns = "/v1/messages", "messages"
    usage = Usage(1000, 50, 800, 100, (100 * 3 + 800 * 0.3 + 100 * 3.75 + 50 * 15) / 1e6)

    def events(self, cut_off=False):
        used = {"input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 100}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "content": []}
        blocks = [
            (
                {"type": "thinking", "thinking": "", "signature": ""},
                [{"type": "thinking_delta", "thinking": THOUGHT}, {"type": "signature_delta", "signature": SEAL}],
            ),
            ({"type": "redacted_thinking", "data": "redacted"}, []),
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": "Reading."}]),
            (
                {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {}},
                [{"type": "input_json_delta", "partial_json": half} for half in HALVES[: 1 if cut_off else 2]],
            ),
        ]
        yield {"type": "message_start", "message": message | {"usage": used | {"output_tokens": 1}}}
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": "max_tokens" if cut_off else "tool_use"}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}}
        yield {"type": "message_stop"}

    closing = 2  # how many events at the end say that the reply is whole

    def replay(self, call_id):
        return [
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": THOUGHT, "signature": SEAL},
                    {"type": "redacted_thinking", "data": "redacted"},
                    {"type": "text", "text": "Reading."},
                    {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": ARGUMENTS},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "toolu_1",
                        "content": [{"type": "text", "text": "contents"}],
                        "is_error": False,
                    }
                ],
            },
        ]

    def system(self, body):
        return [body["system"], *(turn for turn in body["messages"] if turn["role"] == "system")]

    def failures(self):
        def body(kind, message):
            return {"type": "error", "error": {"type": kind, "message": message}}

        invalid = "invalid_request_error"
        return {
            "key": error(401, body("authentication_error", f"invalid x-api-key {KEY}")),
            "credit": error(400, body(invalid, "Your credit balance is too low to access the Anthropic API.")),
            "name": error(404, body("not_found_error", "model: claude-sonnet-4-6")),
            "rate": error(429, body("rate_limit_error", "Your rate limit was exceeded."), **{"Retry-After": 7}),
            "overload": error(529, body("overloaded_error", "Overloaded")),
            "midway": stream(next(self.events()), body("overloaded_error", "Overloaded")),
            "overflow": error(400, body(invalid, "prompt is too long: 210000 tokens > 200000 maximum")),
            "invalid": error(400, body(invalid, "tools.0.name: Field required")),
        }


class Chat:
    name, other = "openai-chat:gpt-5", "openai-chat:gpt-5-mini"
    path, turns, closing = "/v1/chat/completions", "messages", 3
    usage = Usage(1000, 50, 800, 0, (200 * 1.25 + 800 * 0.125 + 50 * 10) / 1e6)
    reasoning, billed = (), ()

    def chunk(self, delta, finish=None):
        head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": self.name.partition(":")[2]}
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def events(self, cut_off=False):
        function = {"name": "read_file", "arguments": HALVES[0]}
        yield self.chunk({"role": "assistant", "content": "", **dict(self.reasoning)})
        yield self.chunk({"content": "Reading."})
        yield self.chunk({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
        if not cut_off:
            yield self.chunk({"tool_calls": [{"index": 0, "function": {"arguments": HALVES[1]}}]})
        yield self.chunk({}, "length" if cut_off else "tool_calls")
        used = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050, **dict(self.billed)}
        yield self.chunk({}) | {"choices": [], "usage": used | {"prompt_tokens_details": {"cached_tokens": 800}}}
        yield "[DONE]"

    def replay(self, call_id):
        made = {"id": call_id, "type": "function", "function": {"name": "read_file", "arguments": '{"path":"a.txt"}'}}
        return [
            {"role": "assistant", "content": "Reading.", "tool_calls": [made], **dict(self.reasoning)},
            {"role": "tool", "tool_call_id": call_id, "content": "contents"},
        ]

    def system(self, body):
        turns = [turn for turn in body[self.turns] if turn.get("role") in ("system", "developer")]
        return [body.get("instructions"), *turns]

    def failures(self):
        def body(code, message, kind="invalid_request_error"):
            return {"error": {"message": message, "type": kind, "param": None, "code": code}}

        return {
            "key": error(401, body("invalid_api_key", f"Incorrect API key provided: {KEY}.")),
            "credit": error(429, body("insufficient_quota", "You exceeded your current quota.", "insufficient_quota")),
            "name": error(404, body("model_not_found", "The model does not exist.")),
            "rate": error(429, body("rate_limit_exceeded", "Rate limit reached.", "tokens"), **{"Retry-After": 7}),
            "overload": error(503, body(None, "The engine is currently overloaded.", "server_error")),
            "midway": stream(next(self.events()), body(None, "The server had an error.", "server_error")),
            "overflow": error(400, body("context_length_exceeded", "Your input exceeds the context window.")),
            "invalid": error(400, body("invalid_value", "Invalid value for 'tools'.")),
        }


class Responses(Chat):
    name, other = "openai:gpt-5", "openai:gpt-5-mini"
    path, turns, closing = "/v1/responses", "input", 1

    def events(self, cut_off=False):
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5", "output": [], "tools": []}
        thought, text, made, _ = self.replay("call_1")
        made |= {"arguments": HALVES[0] if cut_off else "".join(HALVES)}
        yield {"type": "response.created", "response": head | {"status": "in_progress"}}
        for index, (item, empty, kind, more) in enumerate(
            [
                (thought, {"summary": [], "encrypted_content": None}, "reasoning_summary_text", {"delta": THOUGHT}),
                (text, {"content": []}, "output_text", {"delta": "Reading.", "content_index": 0, "logprobs": []}),
                (made, {"arguments": ""}, "function_call_arguments", {"delta": made["arguments"]}),
            ]
        ):
            place = {"output_index": index, "item_id": item["id"], "summary_index": 0}
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            yield {"type": f"response.{kind}.delta", **place, **more}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        used = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
        used |= {"input_tokens_details": {"cached_tokens": 800}, "output_tokens_details": {"reasoning_tokens": 20}}
        status = "incomplete" if cut_off else "completed"
        ending = {"status": status, "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None}
        yield {
            "type": f"response.{status}",
            "response": head | ending | {"output": [thought, text, made], "usage": used},
        }

    def replay(self, call_id):
        summary = [{"type": "summary_text", "text": THOUGHT}]
        content = [{"type": "output_text", "text": "Reading.", "annotations": []}]
        made = {"call_id": "call_1", "name": "read_file", "arguments": '{"path":"a.txt"}'}
        return [
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SEAL},
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content},
            {"type": "function_call", "id": "fc_1", **made},
            {"type": "function_call_output", "call_id": "call_1", "output": "contents"},
        ]

    def failures(self):
        created = next(self.events())
        failed = {"status": "failed", "error": {"code": "server_error", "message": "The server had an error."}}
        ending = {"type": "response.failed", "response": created["response"] | failed}
        too_long = {"type": "error", "code": "context_length_exceeded", "message": "It exceeds the context window."}
        return super().failures() | {"midway": stream(created, ending), "overflow": stream(created, too_long)}


class OpenRouter(Chat):
    name, other = "openrouter:anthropic/claude-sonnet-4.6", "openrouter:anthropic/claude-haiku-4.5"
    usage, billed = Usage(1000, 50, 800, 0, 0.0123), (("cost", 0.0123),)
    detail = (("type", "reasoning.text"), ("text", THOUGHT), ("signature", SEAL), ("format", "anthropic-claude-v1"))
    reasoning = (("reasoning_details", [dict(detail, index=0)]),)

    def failures(self):
        def body(code, message):
            return {"error": {"code": code, "message": message}}

        return {
            "key": error(401, body(401, f"No user has the key {KEY}")),
            "credit": error(402, body(402, "Insufficient credits.")),
            "name": error(400, body(400, "anthropic/claude-sonnet-4.6 is not a valid model ID")),
            "rate": error(429, body(429, "Rate limit exceeded."), **{"Retry-After": 7}),
            "overload": error(502, body(502, "Provider returned error")),
            "midway": stream(next(self.events()), self.chunk({}, "error") | body(502, "Provider disconnected")),
            "overflow": error(400, body(400, "This endpoint's maximum context length is 200000 tokens.")),
            "invalid": error(400, body(400, "Invalid value for 'tools'.")),
        }


class Ollama(Chat):
    name, other = "ollama:qwen3", "ollama:llama3.2"
    usage, reasoning = Usage(1000, 50, 800, 0, None), (("reasoning", THOUGHT),)

    def failures(self):
        too_long = {"error": {"message": "the input length exceeds the context length", "type": "api_error"}}
        return super().failures() | {"overflow": error(400, too_long)}


class Google:
    name, other = "google:gemini-3.1-pro-preview", "google:gemini-3.1-flash-lite"
    path, turns, closing = "/v1beta/models/gemini-3.1-pro-preview:streamGenerateContent", "contents", 1
    usage = Usage(1000, 50, 800, 0, (200 * 2 + 800 * 0.2 + 50 * 12) / 1e6)

    def chunk(self, part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **more}
        return {"candidates": [candidate], "modelVersion": "gemini-3.1-pro-preview", "responseId": "r1"}

    def events(self, cut_off=False):
        yield self.chunk({"text": THOUGHT, "thought": True})
        yield self.chunk({"text": "Reading."})
        yield self.chunk({"functionCall": {"name": "read_file", "args": ARGUMENTS}, "thoughtSignature": SEAL})
        used = {"promptTokenCount": 1000, "cachedContentTokenCount": 800, "candidatesTokenCount": 30}
        ending = self.chunk({"text": ""}, finishReason="MAX_TOKENS" if cut_off else "STOP")
        yield ending | {"usageMetadata": used | {"thoughtsTokenCount": 20, "totalTokenCount": 1050}}

    def replay(self, call_id):
        made = {"functionCall": {"id": call_id, "name": "read_file", "args": ARGUMENTS}, "thoughtSignature": SEAL}
        result = {"id": call_id, "name": "read_file", "response": {"return_value": "contents"}}
        return [
            {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, {"text": "Reading."}, made]},
            {"role": "user", "parts": [{"functionResponse": result}]},
        ]

    def system(self, body):
        return body["systemInstruction"]

    def failures(self):
        def failure(code, status, message, **detail):
            details = [{"@type": f"type.googleapis.com/google.rpc.{kind}", **rest} for kind, rest in detail.items()]
            return error(code, {"error": {"code": code, "status": status, "message": message, "details": details}})

        invalid, exhausted = "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"
        overloaded = failure(503, "UNAVAILABLE", "The model is overloaded.")
        return {
            "key": failure(400, invalid, f"API key not valid: {KEY}", ErrorInfo={"reason": "API_KEY_INVALID"}),
            "credit": failure(403, "PERMISSION_DENIED", "This API method requires billing to be enabled."),
            "name": failure(404, "NOT_FOUND", "models/gemini-3.1-pro-preview is not found for API version v1beta"),
            "rate": failure(429, exhausted, "You exceeded your current quota.", RetryInfo={"retryDelay": "7s"}),
            "overload": overloaded,
            "midway": stream(next(self.events()), overloaded.body),
            "overflow": failure(400, invalid, FOR_GEMINI),
            "invalid": failure(400, invalid, "Invalid JSON payload received."),
        }


def wires(*kinds):
    return pytest.mark.parametrize("wire", [kind() for kind in kinds], ids=[kind.__name__ for kind in kinds])


every_provider = wires(Anthropic, Responses, Chat, Google, OpenRouter, Ollama)


@dataclass
class Talk:
    """What the loop does around a model call, without tools or a database."""

    model: ProviderModel
    journal: Journal

    def __post_init__(self):
        self.conversation = self.model.open("The role.", [signature(ReadFile), signature(RecordPlan)])

    async def step(self, note=None):
        response = await self.conversation.ask(self.journal, note)
        parts = repair(response.parts, cut_off=response.cut_off, offered=["read_file"], used_ids=self.journal.call_ids)
        reply = ev.Replied(self.model.name, parts, response.usage, response.cut_off)
        for event in (reply, *(ev.ToolResult(made.id, made.name, "contents") for made in reply.calls)):
            self.journal.apply(event)
        return reply

    def steps(self, *notes):
        async def take():
            async with self.model.model:  # closes its connections before the loop ends
                return [await self.step(note) for note in notes]

        return asyncio.run(take())

    def fault(self):
        with pytest.raises(ModelFault) as raised:
            self.steps(None)
        return raised.value


@pytest.fixture
def talk(model, monkeypatch, tmp_path):
    for name in ("ANTHROPIC", "OPENAI", "GOOGLE", "OPENROUTER", "OLLAMA"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)

    def start(name, history=(), origin=model.origin, **settings):
        for variable, path in {"ANTHROPIC": "", "GOOGLE_GEMINI": "", "OPENAI": "/v1", "OLLAMA": "/v1"}.items():
            monkeypatch.setenv(f"{variable}_BASE_URL", origin + path)
        made = ProviderModel(name, Home(root=tmp_path, **settings))
        if name.startswith("openrouter:"):
            made.model.client.base_url = f"{origin}/v1"
        client = made.model.client
        address = client._api_client._http_options.base_url if name.startswith("google:") else client.base_url
        assert str(address).startswith(origin)
        return Talk(made, Journal([ev.RunStarted("developer", "", "The task."), *history]))

    return start


def answer_with(model, wire):
    model.respond = lambda request: stream(*wire.events())


def meaning(value):
    """Without cache marks and empty fields, and with the two spellings of a plain text made one."""
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: meaning(item) for key, item in value.items() if key != "cache_control" and item not in (None, "")}
    match value:
        case {"role": _, "content": [{"type": "text", "text": text}]}:
            return value | {"content": text}
    return value


@every_provider
def test_a_call_and_its_reasoning_go_back_in_the_providers_own_form(wire, model, talk):
    answer_with(model, wire)

    reply, _ = talk(wire.name).steps(None, None)

    assert [(made.name, made.arguments, made.fault) for made in reply.calls] == [("read_file", ARGUMENTS, "")]
    assert [part.text for part in reply.parts if isinstance(part, Text)] == ["Reading."]
    first, second = model.requests
    assert second.path.partition("?")[0] == wire.path
    assert any(KEY in value for value in second.headers.values())
    assert "The role." in json.dumps(wire.system(first.body))
    assert meaning(second.body[wire.turns]) == meaning(first.body[wire.turns] + wire.replay(reply.calls[0].id))
    assert second.body | {wire.turns: None} == first.body | {wire.turns: None}


@every_provider
def test_tokens_cache_hits_and_cost_are_counted(wire, model, talk):
    answer_with(model, wire)

    (reply,) = talk(wire.name).steps(None)

    assert vars(reply.usage) == pytest.approx(vars(wire.usage))


@every_provider
def test_a_history_read_back_after_a_restart_makes_the_same_request(wire, model, talk):
    answer_with(model, wire)
    live = talk(wire.name)
    live.steps(None, None, None)

    talk(wire.name, live.journal.history[:4]).steps(None)

    assert json.dumps(model.requests[3].body) == json.dumps(model.requests[2].body)


@every_provider
@pytest.mark.parametrize("change", ["another model", "a compaction"])
def test_reasoning_goes_only_to_its_model_and_under_its_prefix(wire, change, model, talk):
    answer_with(model, wire)
    first = talk(wire.name)
    (reply,) = first.steps(None)

    if change == "another model":
        talk(wire.other, first.journal.history).steps(None)
    else:
        talk(wire.name, [*first.journal.history, ev.Compacted("The digest.", 2)]).steps(None)

    sent = json.dumps(model.requests[-1].body[wire.turns])
    assert [secret for secret in (SEAL, THOUGHT.strip(), "rs_1", "fc_1", "msg_1") if secret in sent] == []
    assert sent.count(reply.calls[0].id) == 2


@every_provider
def test_a_history_written_by_another_provider_is_accepted(wire, model, talk):
    answer_with(model, wire)
    sealed = {"signature": SEAL, "provider_name": "elsewhere"}
    parts = (Reasoning(THOUGHT, sealed), Call("functions.read_file:0", "read_file", ARGUMENTS))
    history = [ev.Replied("elsewhere:kimi", parts, Usage()), ev.ToolResult(parts[1].id, "read_file", "contents")]

    talk(wire.name, history).steps(None)

    sent = json.dumps(model.requests[0].body[wire.turns])
    assert "contents" in sent
    assert SEAL not in sent
    if isinstance(wire, Anthropic):  # which allows only letters, digits, `_` and `-` in an id
        assert parts[1].id not in sent
    if isinstance(wire, Google):  # which wants a signature on every call, and has a stand-in for others' calls
        assert "thoughtSignature" in sent


@every_provider
def test_the_resume_note_is_system_text_in_one_request(wire, model, talk):
    answer_with(model, wire)

    talk(wire.name).steps(None, "You were interrupted.", None)

    _, noted, later = (request.body for request in model.requests)
    assert "You were interrupted." in json.dumps(wire.system(noted))
    assert "The role." in json.dumps(wire.system(noted))
    assert json.dumps(noted).count("You were interrupted.") == 1
    assert "You were interrupted." not in json.dumps(later)


@wires(Anthropic, OpenRouter)
def test_claude_is_asked_to_cache_the_prompt_and_the_conversation(wire, model, talk):
    answer_with(model, wire)

    talk(wire.name).steps(None, None)

    body = model.requests[1].body
    assert "cache_control" in json.dumps(wire.system(body))
    assert "cache_control" in body or "cache_control" in json.dumps(body["messages"][-1])
    assert json.dumps(body).count("cache_control") <= 4


@wires(Anthropic)
def test_claude_has_room_to_write_a_whole_file(wire, model, talk):
    answer_with(model, wire)

    talk(wire.name).steps(None)

    assert model.requests[0].body["max_tokens"] >= 16_000


@wires(Anthropic)
def test_thinking_that_the_resume_note_unbound_is_refused_only_once(wire, model, talk):
    def respond(request):
        start, *rest = wire.events()
        if len(request.messages) > 1:
            if "block_binding" not in request.body.get("thinking", {}):
                message = "messages.1.content.0: The block is bound to a different conversation."
                return error(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})
            dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}
            start["message"]["input_transformations"] = [dropped]
        return stream(start, *rest)

    model.respond = respond

    talk("anthropic:claude-opus-5-5").steps("You were interrupted.", None, None, None)

    assert len(model.requests) == 5


@wires(Chat, Ollama)
def test_a_reply_that_ends_with_a_servers_own_word_is_whole(wire, model, talk):
    model.respond = lambda request: stream(wire.chunk({"content": "Hello."}), wire.chunk({}, "eos_token"), "[DONE]")

    (reply,) = talk(wire.name).steps(None)

    assert ([part.text for part in reply.parts], reply.usage.usd) == (["Hello."], None)


@wires(Google)
def test_a_call_that_gemini_botched_is_a_paid_empty_reply_and_no_fault_of_the_provider(wire, model, talk):
    *_, ending = wire.events()
    model.respond = lambda request: stream(ending | {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})

    (reply,) = talk(wire.name).steps(None)

    assert (reply.parts, reply.usage.usd) == ((), pytest.approx(wire.usage.usd))


@pytest.mark.parametrize("key", [f"{KEY}\n{KEY}", f"{KEY}\u200b"], ids=["two lines", "an invisible character"])
def test_a_key_that_cannot_be_sent_is_refused_without_being_quoted(key, talk, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)

    with pytest.raises(UsageError, match="OPENAI_API_KEY holds") as raised:
        talk(Chat.name)

    assert KEY not in str(raised.value)


@wires(Chat)
def test_a_key_pasted_with_its_line_ending_works(wire, model, talk, monkeypatch):
    answer_with(model, wire)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")

    talk(wire.name).steps(None)

    assert f"Bearer {KEY}" in model.requests[0].headers.values()


@wires(Responses)
def test_openai_is_asked_for_reasoning_that_can_be_replayed(wire, model, talk):
    answer_with(model, wire)

    talk(wire.name).steps(None)

    assert "reasoning.encrypted_content" in model.requests[0].body["include"]


@wires(Anthropic, Responses, Chat, OpenRouter, Ollama)
def test_a_call_cut_by_the_output_limit_is_marked_and_can_be_sent_back(wire, model, talk):
    model.respond = lambda request: stream(*wire.events(cut_off=True))

    reply, _ = talk(wire.name).steps(None, None)

    assert reply.cut_off
    assert "output limit" in reply.calls[0].fault
    assert "contents" in json.dumps(model.requests[1].body[wire.turns][-1])


@every_provider
def test_a_stream_that_stops_anywhere_short_of_its_end_is_a_passing_fault(wire, model, talk):
    events = list(wire.events())
    for length in (0, 1, len(events) // 2, len(events) - wire.closing):
        model.respond = lambda request, length=length: stream(*events[:length])

        assert talk(wire.name).fault().kind == "passing", length


@every_provider
@pytest.mark.parametrize(
    "garbage",
    [
        Raw(200, "<html>Sign in to the network</html>", {"Content-Type": "text/html"}),
        Raw(200, '{"error": {"message": "upstream failed"}}'),
        stream('{"choices": [{"del'),
        stream({"type": "message_start", "choices": [{"delta": 1}], "candidates": 1}, "[1]", "null"),
        Raw(502, "<html>Bad gateway</html>", {"Content-Type": "text/html"}),
    ],
    ids=["a web page", "an error as plain JSON", "half an event", "wrong shapes", "a gateway's page"],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_an_answer_that_is_no_reply_is_a_passing_fault(wire, garbage, model, talk):
    model.respond = lambda request: garbage

    assert talk(wire.name).fault().kind == "passing"


@every_provider
def test_each_error_gets_its_kind_after_one_request_and_hides_the_key(wire, model, talk):
    faults = {}
    for cause, response in wire.failures().items():
        model.respond = lambda request, response=response: response
        faults[cause] = talk(wire.name).fault()

    assert {cause: fault.kind for cause, fault in faults.items()} == {
        **dict.fromkeys(("key", "credit", "name"), "account"),
        **dict.fromkeys(("rate", "overload", "midway"), "passing"),
        "overflow": "overflow",
        "invalid": "rejected",
    }
    assert len(model.requests) == len(faults)
    assert faults["rate"].retry_after == 7
    assert KEY not in faults["key"].message
    assert "_API_KEY]" in faults["key"].message


def saying(status, message, **fields):
    return error(status, {"error": {"code": status, "message": message, **fields}})


def relayed(status, message):
    """As OpenRouter passes on the error of the provider behind it."""
    return saying(status, "Provider returned error", metadata={"raw": json.dumps({"error": {"message": message}})})


def from_anthropic(status, message, kind="invalid_request_error"):
    return error(status, {"type": "error", "error": {"type": kind, "message": message}})


@pytest.mark.parametrize(
    ("wire", "answer", "status", "words", "kind"),
    [
        (Chat, partial(saying, code="rate_limit_exceeded", type="tokens"), 429, OVER_THE_RATE, "overflow"),
        (Chat, partial(saying, code="rate_limit_exceeded", type="tokens"), 429, AT_THE_RATE, "passing"),
        (Anthropic, from_anthropic, 400, WITH_THE_REPLY, "overflow"),
        (Anthropic, from_anthropic, 400, "You have reached your specified API usage limits.", "account"),
        (OpenRouter, partial(saying, metadata={"reasons": ["violence"]}), 403, FLAGGED, "rejected"),
        (OpenRouter, saying, 403, "Key limit exceeded", "account"),
        (OpenRouter, relayed, 429, OVER_THE_RATE, "overflow"),
        (OpenRouter, relayed, 400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
        (OpenRouter, relayed, 400, WITH_THE_REPLY, "overflow"),
        (OpenRouter, relayed, 400, FOR_GEMINI, "overflow"),
        (OpenRouter, relayed, 400, "This model's maximum prompt length is 131072", "overflow"),  # xAI
        (OpenRouter, relayed, 400, "Input is too long for requested model.", "overflow"),  # Bedrock
        (OpenRouter, relayed, 400, "Too many input tokens", "overflow"),  # Bedrock
        (Ollama, saying, 400, "the prompt is longer than the context length currently available", "overflow"),
        # vLLM
        (Chat, saying, 400, "This model's maximum context length is 16384 tokens.", "overflow"),
        (Chat, saying, 400, "The decoder prompt (length 5951) is longer than the maximum model length", "overflow"),
        # llama.cpp. The last is about the cache that all its requests share, so a retry can pass.
        (Chat, saying, 400, FOR_LLAMA_CPP, "overflow"),
        (Chat, saying, 500, FOR_LLAMA_CPP, "overflow"),
        (Chat, saying, 500, "Context size has been exceeded.", "passing"),
    ],
)
def test_a_providers_own_words_get_their_kind_and_are_passed_on(wire, answer, status, words, kind, model, talk):
    model.respond = lambda request: answer(status, words)

    fault = talk(wire.name).fault()

    assert fault.kind == kind and words in fault.message


@wires(Responses)
def test_a_request_over_the_whole_rate_is_an_overflow_inside_a_stream_too(wire, model, talk):
    created = next(wire.events())
    failed = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": OVER_THE_RATE}}
    ending = {"type": "response.failed", "response": created["response"] | failed}
    model.respond = lambda request: stream(created, ending)

    assert talk(wire.name).fault().kind == "overflow"


@wires(Google)
@pytest.mark.parametrize(("period", "kind"), [("Minute", "passing"), ("Day", "account")])
def test_a_daily_quota_pauses_the_work_though_it_comes_with_a_delay_of_seconds(wire, period, kind, model, talk):
    response = wire.failures()["rate"]
    body = json.loads(response.body)
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    body["error"]["details"].append({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]})
    model.respond = lambda request: error(429, body)

    assert talk(wire.name).fault().kind == kind


@every_provider
def test_a_403_that_names_no_cause_is_the_accounts(wire, model, talk):
    model.respond = lambda request: Raw(403, "Forbidden", {"Content-Type": "text/plain", "Retry-After": "7"})

    assert talk(wire.name).fault().kind == "account"


@every_provider
def test_a_server_that_refuses_connections_is_unreachable(wire, talk):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))

        assert talk(wire.name, origin=f"http://127.0.0.1:{unheard.getsockname()[1]}").fault().kind == "unreachable"


@every_provider
def test_a_server_that_stays_silent_is_a_passing_fault(wire, talk):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        origin = f"http://127.0.0.1:{silent.getsockname()[1]}"

        assert talk(wire.name, origin=origin, model_timeout=0.1).fault().kind == "passing"


@wires(Anthropic, Responses, Chat, OpenRouter, Ollama)
def test_the_shortcuts_send_the_body_that_the_libraries_would(wire, model, talk, monkeypatch):
    answer_with(model, wire)
    talk(wire.name).steps(None, None, "A note.")

    monkeypatch.setattr(provider, "_skip_request_walk", lambda resource: None)
    monkeypatch.setattr(provider, "_adapt_schemas_once", lambda model: None)
    talk(wire.name).steps(None, None, "A note.")

    bodies = [request.body for request in model.requests]
    assert bodies[:3] == bodies[3:]


@wires(Chat)
def test_each_entry_of_a_history_is_converted_once(wire, model, talk, monkeypatch):
    answer_with(model, wire)
    converted, convert = [], provider._to_wire
    monkeypatch.setattr(provider, "_to_wire", lambda part, own: converted.append(part) or convert(part, own))

    replies = talk(wire.name).steps(*[None] * 5)

    assert converted == [part for reply in replies[:-1] for part in reply.parts]


@pytest.mark.parametrize("name", ["gpt-5", "openai:", "nobody:model"])
def test_a_name_without_a_known_provider_is_refused_with_the_valid_forms(name, tmp_path):
    with pytest.raises(UsageError, match="Name it as anthropic:NAME"):
        ProviderModel(name, Home(root=tmp_path))


@wires(Anthropic, Responses, Chat, Google, OpenRouter)
def test_a_missing_key_is_named_before_any_request(wire, tmp_path, monkeypatch):
    variable = wire.name.partition(":")[0].removesuffix("-chat").upper() + "_API_KEY"
    for name in (variable, "GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    with pytest.raises(UsageError, match=f"needs {variable} to be set"):
        ProviderModel(wire.name, Home(root=tmp_path))
