"""A scripted model behind a real HTTP server, which refuses the histories that a provider would refuse."""

import itertools
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ROLE_BY_TOOL = {
    "report_done": "developer",
    "record_brief": "creative",
    "record_stories": "product-owner",
    "record_modules": "architect",
    "open_infra_pr": "infra-lead",
    "submit_workflow": "infra-workflows",
    "record_tasks": "dev-lead",
}


@dataclass
class Call:
    name: str
    arguments: dict | str  # a string is sent as it is, valid or not
    id: str | None = None


def call(tool, /, **arguments):
    return Call(tool, arguments)


def sh(command, **more):
    return call("terminal", command=command, **more)


def write(path, content):
    return call("write_file", path=path, content=content)


def done(summary="Done."):
    return call("report_done", summary=summary)


def verdict(verdict="approved", summary="Looks right.", **more):
    return call("submit_verdict", verdict=verdict, summary=summary, **more)


@dataclass
class Reply:
    """For what a bare string, a call or a list of calls cannot say."""

    calls: list = field(default_factory=list)
    text: str | None = None
    finish: str | None = "auto"  # None drops the stream before its end
    delta: dict = field(default_factory=dict)
    usage: dict = field(default_factory=lambda: {"prompt_tokens": 100, "completion_tokens": 10})


@dataclass
class Raw:
    """An HTTP response, byte for byte."""

    status: int
    body: str = '{"error": {"message": "scripted failure"}}'
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float = field(default_factory=time.perf_counter)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def role(self):
        for tool in self.body["tools"]:
            if role := _ROLE_BY_TOOL.get(tool["function"]["name"]):
                return role
        return "specialist" if "You review performance" in self.messages[0]["content"] else "qa"

    @property
    def brief(self):
        return self.messages[1]["content"]

    @property
    def step(self):
        """How many replies the conversation holds, so that a script needs no memory of its own."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def last(self):
        return self.messages[-1]["content"]


def history_fault(messages):
    awaited, ids = [], set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                return "a result has no open call"
            awaited.remove(message["tool_call_id"])
        elif awaited:
            break
        elif not message.get("content") and not message.get("tool_calls"):
            return "a message is empty"
        for made in message.get("tool_calls", []):
            if made["id"] in ids:
                return "a call's id is used twice"
            try:
                json.loads(made["function"]["arguments"])
            except ValueError:
                return "a call's arguments are not JSON"
            ids.add(made["id"])
            awaited.append(made["id"])
    return "a call has no result" if awaited else None


class ScriptedServer:
    """Set `respond` to a function of the request, or give each role its replies with `script`."""

    def __init__(self):
        self.requests, self.faults = [], []
        self.respond = lambda request: "Nothing is scripted."
        self._ids = itertools.count(1)
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, *developer, qa=None, specialist=None):
        """Reply by step, repeating the last. A reply may be a function of the request. Reviewers approve."""
        parts = {"developer": developer, "qa": qa or [verdict()], "specialist": specialist or [verdict()]}

        def respond(request):
            replies = parts[request.role]
            reply = replies[min(request.step, len(replies) - 1)]
            return reply(request) if callable(reply) else reply

        self.respond = respond

    def of(self, role):
        return [request for request in self.requests if request.role == role]

    @property
    def results(self):
        """Every tool result that the developer had been sent by its last request."""
        return self.of("developer")[-1].results

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, request):
        self.requests.append(request)
        if request.path.endswith("/chat/completions") and (fault := history_fault(request.messages)):
            self.faults.append(fault)
            return Raw(400, json.dumps({"error": {"message": fault}}))
        try:
            reply = self.respond(request)
        except Exception as error:
            self.faults.append(f"the script failed: {error!r}")
            return Raw(400)
        if isinstance(reply, Raw):
            return reply
        if not isinstance(reply, Reply):
            reply = (
                Reply(text=reply) if isinstance(reply, str) else Reply(reply if isinstance(reply, list) else [reply])
            )
        return self._render(request, reply)

    def _render(self, request, reply):
        message = {"role": "assistant", "content": reply.text, **reply.delta}
        for index, made in enumerate(reply.calls):
            arguments = made.arguments if isinstance(made.arguments, str) else json.dumps(made.arguments)
            entry = {"index": index, "id": made.id or f"call_{next(self._ids)}", "type": "function"}
            message.setdefault("tool_calls", []).append(
                entry | {"function": {"name": made.name, "arguments": arguments}}
            )
        finish = ("tool_calls" if reply.calls else "stop") if reply.finish == "auto" else reply.finish
        usage = {"total_tokens": reply.usage["prompt_tokens"] + reply.usage["completion_tokens"], **reply.usage}
        head = {"id": "scripted", "created": int(time.time()), "model": request.body["model"]}
        if not request.body.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return Raw(200, json.dumps({**head, "object": "chat.completion", "choices": choices, "usage": usage}))
        head["object"] = "chat.completion.chunk"
        first = {**head, "choices": [{"index": 0, "delta": message}]}
        last = {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}
        return stream(first, last, "[DONE]") if finish else stream(first)


def stream(*events):
    """Server-sent events. One with a `type` is also named by it."""
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        lines.append(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
    return Raw(200, "".join(lines), {"Content-Type": "text/event-stream"})


@contextmanager
def slow_model(*pieces):
    """It writes a piece of its reply each time that it is let, and never ends."""
    turns = threading.Semaphore(0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            for piece in pieces:
                turns.acquire()
                chunk = {"id": "slow", "created": 1, "model": "slow", "object": "chat.completion.chunk"}
                self.wfile.write(stream(chunk | {"choices": [{"index": 0, "delta": {"content": piece}}]}).body.encode())
            self.rfile.read()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/v1", turns
        http.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # tests kill clients in mid-request
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.owner.answer(Request(self.path, dict(self.headers), body))
        data = response.body.encode()
        headers = {"Content-Type": "application/json", **response.headers, "Content-Length": len(data)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {response.status} Scripted\r\n{lines}\r\n".encode() + data)

    def log_message(self, *_):
        pass
