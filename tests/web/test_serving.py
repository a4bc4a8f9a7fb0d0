"""`mutirao up` as a process, and work that is driven through it."""

import signal
import socket
import threading

import pytest
from support.harness import wait_until
from support.model import call, done, write
from support.web import Client, Server, adopt

EDIT = write("greeting.txt", "hello, world\n")
APP = "exec /usr/bin/python3 -m http.server $PORT --bind 127.0.0.1"


def test_an_address_that_cannot_be_used_is_refused_in_one_line(server, mutirao):
    def refusal(*flags):
        (line,) = mutirao("up", "--no-browser", "--port", server.port, *flags, expect=2).err.splitlines()
        return line

    assert "Is it running already?" in refusal()
    assert "--url" in refusal("--host", "0.0.0.0")
    for url in ("mutirao.example.org", "https://example.org/mutirao", "http://[:::]", "http://example.org:99999"):
        assert "a scheme and a host" in refusal("--url", url)


def test_behind_a_proxy_the_public_address_is_used_for_links_origins_and_a_secure_cookie(server, mutirao):
    server.stop()
    public = "https://mutirao.example.org"
    up = mutirao.start("up", "--no-browser", "--port", server.port, "--url", "https://Mutirao.example.org:443/")
    wait_until(lambda: "#" in up.out)
    proxy = Client(server.url, headers={"Host": "mutirao.example.org", "Origin": public})
    address, _, secret = up.out.split()[-1].partition("#")

    cookie = proxy.post("/login/link", json={"secret": secret}).headers["set-cookie"]

    assert address == f"{public}/app/login"
    assert cookie.startswith("__Host-")
    assert "Secure" in cookie
    assert server.anonymous().get("/app/login").headers["location"] == f"{public}/app/login"


@pytest.mark.database("sqlite")
def test_beside_another_engine_the_app_serves_and_takes_over_when_that_one_ends(mutirao, model):
    release = threading.Event()
    model.script(lambda _: release.wait(60) and EDIT, done())
    engine = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: model.requests)
    server = Server(mutirao)
    owner = server.owner()
    project = "/projects/" + owner("GET /projects")[0]["id"]
    (task,) = owner(f"GET {project}/tasks")["items"]
    assert owner("GET /readyz") == {"status": "ok"}
    assert len(model.requests) == 1

    engine.signal(signal.SIGTERM)
    engine.wait()
    release.set()

    owner.task_when(project, task["id"], state="awaiting_user")
    (mutirao.home / "engine.wake").unlink()
    owner("GET /readyz", expect=503)
    assert owner("GET /healthz") == {"status": "ok"}


def test_an_agent_is_resumed_only_from_an_interruption(mutirao, model, repo):
    release = threading.Event()
    model.script(lambda _: release.wait(60) and call("report_blocked", reason="Which greeting?"))
    server = Server(mutirao, env={"MUTIRAO_AUTO_RESUMES": 0})
    owner = server.owner()
    project = adopt(owner, repo)
    task = owner(f"POST {project}/tasks", text="Greet the world")["thread"]
    wait_until(lambda: model.requests)
    agents = f"{project}/sessions/{owner(f'GET {project}/tasks/{task}')['session']}/agents"
    owner(f"POST {agents}/dev-1/resume", expect=409)

    server.stop(signal.SIGKILL)
    server.start()
    owner.task_when(project, task, state="blocked")

    owner(f"POST {agents}/dev-2/resume", expect=404)
    owner(f"POST {project}/sessions/nothing/agents/dev-1/resume", expect=404)
    assert owner(f"POST {agents}/dev-1/resume", expect=200) == {"threads": [task]}
    owner(f"POST {agents}/dev-1/resume", expect=409)
    owner(f"POST {project}/threads/{task}/stop")
    owner(f"POST {agents}/dev-1/resume", expect=409)
    release.set()
    owner(f"POST {project}/threads/{task}/resume")
    assert "Which greeting?" in owner.task_when(project, task, state="blocked")["failure"]["reason"]
    owner(f"POST {agents}/dev-1/resume", expect=409)


@pytest.mark.long
def test_a_preview_answers_to_its_own_name_and_a_merge_takes_only_the_commit_that_was_reviewed(server, model, repo):
    model.script([EDIT, done()], [write("greeting.txt", "hello again\n"), done()])
    owner = server.owner()
    project, before = adopt(owner, repo), repo.git("rev-parse", "HEAD")
    owner(f"PATCH {project}/settings", start=APP)
    task = owner(f"POST {project}/tasks", text="Greet the world")["thread"]
    first = owner.task_when(project, task, state="awaiting_user")["commit"]

    name, _, port = owner(f"POST {project}/tasks/{task}/preview")["url"].removeprefix("http://").partition(":")

    def fetch(host):
        return Client(f"http://127.0.0.1:{port}").get("/greeting.txt", headers={"Host": f"{host}:{port}"})

    assert fetch(name).text == "hello, world\n"
    for host in ("localhost", "127.0.0.1", "preview-0.localhost", f"{name}.evil.example", f"x{name}"):
        assert fetch(host).status_code == 421
    assert name in owner.get(f"/app{project}/tasks/{task}").text
    owner(f"DELETE {project}/tasks/{task}/preview")
    assert name not in owner.get(f"/app{project}/tasks/{task}").text
    assert not list(server.mutirao.home.glob("projects/*/trees/draft-*"))

    comment = {"path": "greeting.txt", "line": 1, "code": "hello, world", "text": "Say it again"}
    owner(f"POST {project}/tasks/{task}/revise", comments=[comment, comment | {"code": "hello", "removed": True}])
    second = owner.task_when(project, task, state="awaiting_user")["commit"]
    heard = model.of("developer")[-1].last
    assert "greeting.txt, line 1:\n> hello, world\n" in heard and "a removed line, once 1:\n> hello\n" in heard
    for commit in (first, "", second[:6]):
        owner(f"POST {project}/merge", commits={task: commit}, expect=409)
    assert repo.git("rev-parse", "HEAD") == before

    assert owner(f"GET {project}/merge")["commits"] == {task: second}
    assert owner(f"POST {project}/merge", commits={task: second})["merged"] == [task]
    assert (repo.path / "greeting.txt").read_text() == "hello again\n"


@pytest.mark.long
def test_previews_share_the_port_that_was_asked_for_and_each_ends_alone(mutirao, model, repo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another for previews" in mutirao("up", "--port", 0, "--preview-port", port, expect=2).err
    server = Server(mutirao, "--preview-port", port)
    owner = server.owner()
    project, hosts = adopt(owner, repo), {}
    owner(f"PATCH {project}/settings", start=APP)
    for word in ("moon", "sun"):
        model.script([write("greeting.txt", f"hello, {word}\n"), done()])
        task = owner(f"POST {project}/tasks", text=f"Greet the {word}")["thread"]
        owner.task_when(project, task, state="awaiting_user")
        hosts[word] = owner(f"POST {project}/tasks/{task}/preview")["url"].removeprefix("http://")

    def greetings():
        door = f"http://127.0.0.1:{port}"
        return [Client(door).get("/greeting.txt", headers={"Host": host}).text for host in hosts.values()]

    assert all(host.endswith(f".localhost:{port}") for host in hosts.values())
    assert greetings() == ["hello, moon\n", "hello, sun\n"]
    previewed = owner.task_when(project, task, state="awaiting_user")["commit"]
    assert "earlier commit" not in owner.get(f"/app{project}/tasks/{task}").text
    model.script([write("greeting.txt", "hello, stars\n"), done()])
    owner(f"POST {project}/tasks/{task}/revise", text="Further")
    wait_until(lambda: owner.task_when(project, task, state="awaiting_user")["commit"] != previewed)
    assert "Open the preview of an earlier commit" in owner.get(f"/app{project}/tasks/{task}").text
    owner(f"DELETE {project}/tasks/{task}/preview")
    assert greetings() == [
        "hello, moon\n",
        "No preview is here. It has ended, or this is not the address that it gave.\n",
    ]
    server.stop()
