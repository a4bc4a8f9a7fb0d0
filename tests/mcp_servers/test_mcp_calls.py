"""MCP servers as tools, through the command line."""

import json
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import uvicorn
from support.harness import processes_with, wait_until
from support.model import call, done, write

SDK_SERVER = str(Path(__file__).with_name("sdk_server.py"))
ANY = {"allow": ["Mcp()"]}
FINISH = [write("new.txt", "new\n"), done()]
GIVE_UP = call("report_blocked", reason="That is all.")  # which spares a test the gates
WITHOUT_THE_EXTRA = partial(
    exec, "import sys; del sys.modules['mutirao.agent.mcp.connection']; sys.modules['mcp'] = None"
)


def mcp_tools(request):
    tools = [tool["function"] for tool in request.body["tools"]]
    return {tool["name"]: tool["parameters"] for tool in tools if tool["name"].startswith("mcp__")}


def test_a_server_on_the_official_sdk_is_called_through_an_approval(mutirao, model, configure, tmp_path):
    ledger, arguments = tmp_path / "ledger", {"title": "Olá", "labels": ["bug"]}
    configure(tracker={"command": sys.executable, "args": [SDK_SERVER, str(ledger)], "env": {"TEAM": "${SQUAD}"}})
    mutirao.env["SQUAD"] = "blue"
    model.script(call("mcp__tracker__file_issue", **arguments), call("mcp__tracker__surroundings"), FINISH)

    waiting = mutirao(*mutirao.run_arguments(permissions={"allow": ["Mcp(tracker surroundings)"]}), expect=3)
    assert "tracker file_issue" in waiting.out
    assert '{"title": "Olá", "labels": ["bug"]}' in waiting.out
    assert not ledger.exists()

    [approval] = mutirao.approvals()
    assert approval["type"] == "mcp"
    mutirao("approve", approval["id"])
    assert mutirao.work()["state"] == "awaiting_user"
    assert json.loads(ledger.read_text()) == arguments
    assert model.results[0] == "Filed Olá."

    surroundings = json.loads(model.results[1])
    assert surroundings["env"].keys() <= {"HOME", "PATH", "LC_CTYPE", "TEAM"}
    assert surroundings["env"]["TEAM"] == "blue"
    assert Path(surroundings["cwd"]).is_relative_to(mutirao.home / "mcp")
    assert not mcp_tools(model.of("qa")[0])
    wait_until(lambda: not processes_with(str(ledger)))


def test_a_call_that_a_kill_interrupts_is_not_run_again_and_its_server_ends(mutirao, model, configure, bare):
    bare.offer("hang")
    configure(bare=bare.entry)
    model.script(call("mcp__bare__hang"), GIVE_UP)
    engine = mutirao.start(*mutirao.run_arguments(permissions=ANY))
    wait_until((bare.folder / "hanging").exists)
    assert len(processes_with(str(bare.folder))) == 3  # the tether, the server and its child
    engine.signal(signal.SIGKILL)
    engine.wait()
    wait_until(lambda: not processes_with(str(bare.folder)))

    configure()
    mutirao.work(expect=1)
    assert bare.calls == ["hang"]
    assert "outcome is unknown" in model.results[0]
    assert model.requests[0].body["tools"] == model.requests[-1].body["tools"]


@pytest.mark.long
def test_results_are_bounded_text_and_a_server_that_dies_is_started_again(mutirao, model, configure, bare):
    bare.offer("flood", "leak", "crash", echo={"required": ["text"]})
    configure(bare=bare.entry | {"env": {"API_TOKEN": "token-of-the-owner"}})
    calls = [call(f"mcp__bare__{name}") for name in ("flood", "leak", "crash", "echo", "ecko")]
    model.script([*calls, call("mcp__bare__echo", text="hi", more=None)], GIVE_UP)
    mutirao.run(permissions=ANY, expect=1)

    flood, leak, crash, incomplete, misspelt, echo = model.results
    assert len(flood) < 16_100
    assert flood.endswith("[image/png was left out: only text is passed on]")
    assert "[redacted] has expired" in leak
    assert "it ended" in crash and "outcome is unknown" in crash
    assert "out of luck" in Path(re.search(r"its output is in (\S+\.log)", crash)[1]).read_text()
    assert "it needs text" in incomplete
    assert "mcp__bare__echo" in misspelt
    assert json.loads(echo) == {"echo": {"text": "hi", "more": None}}
    assert bare.calls == ["flood", "leak", "crash", "echo"]


@pytest.mark.long
def test_always_settles_one_tool_and_a_denial_runs_nothing(mutirao, model, configure, bare):
    bare.offer("echo", "erase")
    configure(bare=bare.entry)
    model.script(call("mcp__bare__echo", n=1), call("mcp__bare__echo", n=2), call("mcp__bare__erase"), GIVE_UP)
    mutirao.run(expect=3)
    mutirao("approve", mutirao.approvals()[0]["id"], "--always")
    mutirao.work(expect=3)
    mutirao("deny", mutirao.approvals()[0]["id"], "--reason", "Keep it")
    mutirao.work(expect=1)
    assert bare.calls == ["echo", "echo"]
    assert "Keep it" in model.results[2]


@pytest.mark.long
@pytest.mark.parametrize("change", ["tools", "down", "withdrawn"])
def test_a_run_keeps_its_tools_whatever_becomes_of_the_server(mutirao, model, configure, bare, change):
    configure(bare=bare.entry)
    model.script(call("mcp__bare__echo"), GIVE_UP)
    mutirao.run(expect=3)
    mutirao("approve", mutirao.approvals()[0]["id"])
    bare.offer("other")
    edit, message = {
        "tools": ({}, "no longer has this tool"),
        "down": ({"args": ["-c", ""]}, "not available: it ended"),
        "withdrawn": ({"roles": ["architect"]}, "has withdrawn this tool"),
    }[change]
    configure(bare=bare.entry | edit)
    mutirao.work(expect=1)
    assert message in model.results[0]
    assert bare.calls == []
    assert list(mcp_tools(model.requests[0])) == ["mcp__bare__echo"]
    assert model.requests[0].body["tools"] == model.requests[-1].body["tools"]


@pytest.mark.long
def test_a_server_added_later_waits_for_the_next_run_and_a_repository_adds_none(mutirao, model, repo, configure, bare):
    theirs = json.dumps({"mcpServers": {"bare": bare.entry}})
    repo.commit({"mcp.json": theirs, ".mcp.json": theirs})

    def add_a_server(request):
        configure(bare=bare.entry | {"roles": ["developer", "qa-automation"]})
        return call("terminal", command="true")

    model.script(add_a_server, FINISH)
    mutirao.run(permissions={"ask": ["Terminal(true)"]}, expect=3)
    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao.work()
    assert [mcp_tools(request) for request in model.of("developer")] == [{}, {}]
    assert list(mcp_tools(model.of("qa")[0])) == ["mcp__bare__echo"]


@pytest.mark.long
def test_a_new_run_sees_a_tool_as_it_is_now(mutirao, model, configure, bare):
    configure(bare=bare.entry)
    (backlog := mutirao.folder / "backlog.md").write_text("- [ ] First\n- [ ] Second\n")

    def change_the_schema(request):
        bare.offer(echo={"properties": {"text": {"type": "string"}}})
        return GIVE_UP

    model.script(change_the_schema)
    mutirao("run", "--backlog", backlog, "--parallel", 1, "--check", "true", expect=1)
    assert [list(mcp_tools(request)["mcp__bare__echo"]["properties"]) for request in model.requests] == [[], ["text"]]


@pytest.mark.long
def test_odd_names_and_schemas_are_made_fit_for_any_provider(mutirao, model, configure, bare):
    either = {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "string"}}}]}
    names = ["read file", "read.file", "read_file", "x" * 100, "x" * 101]
    unfit = {"spaced": {"properties": {"a b": {}}}, "wrong": {"properties": {"a": {"type": "text"}}}}
    bare.offer(*names, either=either, **unfit, vast={"description": "x" * 200_000})
    configure(**{"my.server": bare.entry})
    model.script(lambda request: [call(name) for name in mcp_tools(request)], GIVE_UP)
    out = mutirao(*mutirao.run_arguments(permissions=ANY), expect=1).out

    tools = mcp_tools(model.requests[0])
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in tools)
    assert bare.calls == ["either", *names]
    first = next(iter(tools.values()))
    assert (list(first["properties"]), "anyOf" in first) == (["a", "b"], False)
    assert "describes spaced, wrong in a way" in out and "leaves out vast" in out


@pytest.mark.long
def test_a_tool_that_this_model_cannot_be_sent_is_left_out(mutirao, model, configure, bare):
    bare.offer("echo", tree={"properties": {"child": {"$ref": "#"}}})
    configure(bare=bare.entry)
    model.script(GIVE_UP)
    mutirao.run("--model", "ollama:qwen3", env={"OLLAMA_BASE_URL": f"{model.origin}/v1"}, expect=1)
    assert list(mcp_tools(model.requests[0])) == ["mcp__bare__echo"]


@pytest.mark.long
def test_a_lead_keeps_its_tools_through_its_turns(mutirao, model, configure, bare):
    configure(bare=bare.entry | {"roles": ["creative"]})
    replies = [call("mcp__bare__echo", n=1), call("talk_to_person", message="Who is it for?")]
    model.respond = lambda request: replies[min(request.step, 1)]
    mutirao("new", "A shop", "--dir", mutirao.folder / "shop", expect=3)
    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao("work", expect=3)
    configure()
    mutirao("answer", mutirao.approvals()[0]["id"], "For me")
    mutirao("work", expect=3)
    assert bare.calls == ["echo"]
    assert [list(mcp_tools(request)) for request in model.of("creative")] == [["mcp__bare__echo"]] * 3


@pytest.mark.long
def test_a_slow_call_ends_as_unknown_and_its_server_is_replaced(mutirao, model, configure, bare):
    bare.offer("hang", "echo")
    configure(bare=bare.entry | {"timeout": 1, "startTimeout": 8})
    model.script(call("mcp__bare__hang"), call("mcp__bare__echo"), GIVE_UP)
    mutirao.run(permissions=ANY, expect=1)
    assert "did not answer within 1 s" in model.results[0] and "outcome is unknown" in model.results[0]
    assert bare.calls == ["hang", "echo"]
    wait_until(lambda: not processes_with(str(bare.folder)))


@pytest.mark.long
def test_work_goes_on_without_a_server_that_cannot_start(mutirao, model, configure, bare):
    configure(gone={"command": "no-such-program"}, bare=bare.entry, other=bare.entry | {"projects": ["elsewhere"]})
    model.script(FINISH)
    assert "its command, no-such-program, was not found" in mutirao(*mutirao.run_arguments()).out
    assert list(mcp_tools(model.requests[0])) == ["mcp__bare__echo"]


@pytest.mark.long
def test_a_bad_file_or_a_missing_extra_blocks_a_task_until_it_is_mended(mutirao, model, configure, bare):
    configure(bare=bare.entry | {"role": "developer"})
    model.script(FINISH)
    assert "bare.role: there is no such key" in mutirao(*mutirao.run_arguments(), expect=1).out
    configure(bare=bare.entry)
    assert "'.[mcp]'" in mutirao("doctor", prepare=WITHOUT_THE_EXTRA, expect=1).out
    mutirao("resume", "--all")
    assert "'.[mcp]'" in mutirao("work", prepare=WITHOUT_THE_EXTRA, expect=1).out
    assert not model.requests
    mutirao("resume", "--all")
    assert mutirao.work()["state"] == "awaiting_user"
    assert list(mcp_tools(model.requests[0])) == ["mcp__bare__echo"]


@pytest.mark.long
def test_without_the_file_the_library_is_not_imported(mutirao, model):
    model.script(FINISH)
    command = [sys.executable, "-X", "importtime", "-m", "mutirao", *mutirao.run_arguments()]
    result = subprocess.run(command, env=mutirao.env, cwd=mutirao.repo.path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "mutirao.agent.loop" in imported
    assert not imported & {"mcp", "mutirao.agent.mcp.config", "mutirao.agent.mcp.connection"}


@contextmanager
def serving(app):
    """Behind a check of the bearer token."""

    async def guarded(scope, receive, send):
        if scope["type"] == "lifespan" or (b"authorization", b"Bearer token-of-the-owner") in scope["headers"]:
            await app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_server_at_a_url_gets_its_headers(mutirao, model, configure, tmp_path, kind):
    tracker = runpy.run_path(SDK_SERVER)["tracker"](tmp_path / "ledger")
    app, path = (tracker.sse_app(), "/sse") if kind == "sse" else (tracker.streamable_http_app(), "/mcp")
    model.script(call("mcp__tracker__file_issue", title="Remote"), GIVE_UP)
    with serving(app) as origin:
        entry = {"type": kind, "url": origin + path}
        configure(tracker=entry | {"headers": {"Authorization": "Bearer ${TRACKER_TOKEN}"}}, stranger=entry)
        out = mutirao(
            *mutirao.run_arguments(permissions=ANY), env={"TRACKER_TOKEN": "token-of-the-owner"}, expect=1
        ).out
    assert model.results == ["Filed Remote."]
    assert "stranger is not available: it answered HTTP 401" in out
    assert "token-of-the-owner" not in json.dumps(mutirao.events())


@pytest.mark.long
def test_doctor_reports_each_server(mutirao, configure, bare):
    (tree := mutirao.home / "projects/one/trees/task/workspace").mkdir(parents=True)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        configure(
            good=bare.entry,
            partial=bare.entry | {"tools": ["echo", "ecko"]},
            off=bare.entry | {"disabled": True},
            mute={"command": "sleep", "args": ["100"], "startTimeout": 0.5},
            unset=bare.entry | {"env": {"KEY": "${NOWHERE}"}},
            inside=bare.entry | {"cwd": str(tree)},
            closed={"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp"},
        )
        found = {item["subject"]: item for item in mutirao("doctor", "--json", expect=1).json()}
    for name, state, detail in [
        ("good", "ok", "1 tool for developer: echo"),
        ("partial", "note", "no tool named ecko"),
        ("off", "note", "disabled"),
        ("mute", "fault", "did not answer within 0.5 s"),
        ("unset", "fault", "needs the variable NOWHERE"),
        ("inside", "fault", "among the files that agents write"),
        ("closed", "fault", "cannot be reached"),
    ]:
        assert found[f"mcp {name}"]["state"] == state
        assert detail in found[f"mcp {name}"]["detail"]
    assert bare.calls == []
