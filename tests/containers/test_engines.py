"""The command line on real Docker and Podman."""

import gzip
import hashlib
import json
import re
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from support.engines import BUSYBOX, DEAF, FULL, archive_of
from support.harness import processes_with, wait_until
from support.ideas import FIRST_REPLIES, images, script_team
from support.model import call, done, sh, write
from support.site import serving

HOLD = "touch held; until [ -e free ]; do sleep 0.05; done"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture
def registry():
    """It has BusyBox under every name, and sends it only while `is_open` is set."""
    layer = gzip.compress(archive := archive_of(BUSYBOX))
    settings = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest(archive)]}}
    config = json.dumps(settings | {"config": {"Env": ["PATH=/bin"]}}).encode()
    kind = "application/vnd.docker."
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{kind}distribution.manifest.v2+json",
        "config": {"mediaType": f"{kind}container.image.v1+json", "size": len(config), "digest": digest(config)},
        "layers": [{"mediaType": f"{kind}image.rootfs.diff.tar.gzip", "size": len(layer), "digest": digest(layer)}],
    }

    class Registry(BaseHTTPRequestHandler):
        def handle_one_request(self):
            if self.rfile.peek(1)[:1].isalpha():  # a client tries TLS first
                super().handle_one_request()
            self.close_connection = True

        def do_GET(self):
            server.requests.append(self.path)
            server.is_open.wait()
            body = {digest(layer): layer, digest(config): config}.get(self.path.rpartition("/")[2])
            body = body or json.dumps(manifest).encode()
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with serving(Registry) as server:
        server.is_open, server.image = threading.Event(), f"{server.address}/tools:1"
        server.is_open.set()
        yield server
        server.is_open.set()


def held(mutirao):
    return wait_until(lambda: next(mutirao.home.glob("projects/*/trees/greet*/workspace/held"), None))


def test_the_demo_runs_to_a_merge(mutirao, engine):
    assert "✓ Merged" in mutirao("demo", "--image", engine.image()).out
    assert [(one["backend"], one["image"]) for one in mutirao.payloads("container.running")] == [(engine.name, FULL)]


def test_an_image_asks_for_an_engine_and_a_merge_updates_the_persons_folder(mutirao, model, repo, engine):
    model.script([sh("test ! -e /etc/debian_version && git log --format=%s"), write("new.txt", "new\n")], done())
    other_is_absent = {"DOCKER_HOST": f"unix://{mutirao.folder}/none.sock"} if engine.name == "podman" else {}

    task = mutirao.run("--image", engine.image(), env={"MUTIRAO_SANDBOX": None} | other_is_absent)
    assert not (repo.path / "new.txt").exists()
    mutirao("merge", task["id"])

    assert model.results[0] == "A change\n[exit status 0]"
    assert (repo.path / "new.txt").read_text() == "new\n"
    assert f"mounted registered running ({engine.name}, {FULL})" in " ".join(mutirao("container").out.split())


def test_an_image_with_only_busybox_does_the_work_and_reaches_the_proxy(mutirao, model, engine, site):
    tools = [
        write("a/new.txt", "new\n"),
        call("edit_file", path="a/new.txt", old="new", new="newer"),
        call("search", pattern="newer"),
        sh(f"no_proxy= wget -qO- http://{site.address}/"),
    ]
    model.script(tools, done())

    arguments = mutirao.run_arguments(
        "--image", engine.image(BUSYBOX), permissions={"allow": [f"Network({site.address})"]}
    )
    shown = mutirao(*arguments)

    assert "has no git" in shown.out + shown.err and mutirao.task()["state"] == "awaiting_user"
    assert "a/new.txt" in model.results[2] and model.results[3] == "from the site\n[exit status 0]"


def test_an_image_that_cannot_be_given_the_proxy_says_that_it_has_no_network(mutirao, model, engine):
    model.script(write("new.txt", "new\n"), done())

    shown = mutirao(*mutirao.run_arguments("--image", engine.image(DEAF)))

    assert "has no network" in shown.out + shown.err and "has no network" in mutirao("container").out


def test_an_image_is_pulled_with_progress_and_within_a_time_limit(mutirao, model, engine, registry):
    model.script(write("new.txt", "new\n"), done())
    arguments = mutirao.run_arguments("--image", registry.image)
    registry.is_open.clear()

    assert "was not pulled within 1 s" in mutirao(*arguments, env={"MUTIRAO_PULL_TIMEOUT": 1}, expect=1).err
    assert [failed["origin"] for failed in mutirao.payloads("container.failed")] == ["infra"]

    registry.is_open.set()
    assert f"Pulling {registry.image}" in mutirao(*arguments).err


def test_a_container_killed_from_outside_fails_one_command_and_the_next_gets_another(mutirao, model, engine):
    model.script([write("kept.txt", "kept\n"), sh(HOLD)], sh("rm held; cat kept.txt"), done())
    run = mutirao.start(*mutirao.run_arguments("--image", engine.image()))
    held(mutirao)

    engine.kill_all()

    assert run.wait().code == 0
    assert "sandbox stopped" in model.results[1] and model.results[2].endswith("kept\n[exit status 0]")
    assert [error["origin"] for error in mutirao.payloads("agent.error")] == ["infra"]


@pytest.mark.parametrize("fault", ["engine", "image"])
def test_work_that_lost_its_engine_or_image_is_blocked_as_infra_and_can_be_resumed(
    mutirao, model, engine, registry, fault
):
    model.script([write("kept.txt", "kept\n"), sh(HOLD)], sh("rm held"), done())
    run = mutirao.start(*mutirao.run_arguments("--image", registry.image))
    held(mutirao)

    if fault == "engine":
        engine.stop()
    else:
        engine("untag" if engine.name == "podman" else "rmi", *["--force"] * (engine.name == "docker"), registry.image)
        engine.kill_all()
    try:
        assert run.wait().code == 1
        task, status = mutirao.task(), mutirao("container").out
    finally:
        engine.start()

    assert (task["state"], task["failure"]["origin"]) == ("blocked", "infra")
    assert ("image is missing" in task["failure"]["reason"]) == (fault == "image")
    assert (
        "running (" in status and ("is missing" if fault == "image" else engine.name) in status.partition("observed")[2]
    )
    mutirao("container", "start")
    mutirao("resume", task["id"])
    assert "kept.txt" in mutirao("diff", mutirao.work()["id"]).out


def test_stop_and_a_crash_each_end_what_runs_inside(mutirao, model, engine):
    model.script(sh(f"setsid sleep 500.{id(model)} & {HOLD}"), sh(f"sleep 500.{id(model)} & {HOLD}"))
    run = mutirao.start(*mutirao.run_arguments("--image", engine.image()))
    held(mutirao).unlink()
    wait_until(lambda: processes_with(f"500.{id(model)}"))

    mutirao("stop", mutirao.task()["id"])
    run.wait()
    assert not processes_with(f"500.{id(model)}")

    mutirao("resume", mutirao.task()["id"])
    work = mutirao.start("work")
    held(mutirao)
    wait_until(lambda: processes_with(f"500.{id(model)}"))
    work.signal(signal.SIGKILL)
    work.wait()
    wait_until(lambda: not processes_with(f"500.{id(model)}"))


def test_our_own_orphans_are_swept_and_no_other_container(mutirao, model, engine):
    model.script(sh(HOLD), sh("rm held"), done())
    run = mutirao.start(*mutirao.run_arguments("--image", engine.image()))
    hold = held(mutirao)
    (ours,) = engine.containers()
    labels = json.loads(engine("inspect", "--format={{json .Config.Labels}}", ours))
    another_home = labels | {"mutirao.home": "another"}
    for name, given in {"mutirao-orphan": labels, "mutirao-of-another-home": another_home, "strangers": {}}.items():
        flags = [f"--label={key}={value}" for key, value in given.items()]
        engine("run", "--detach", "--rm", "--network=none", f"--name={name}", *flags, FULL, "sleep", "500")
    hold.with_name("free").touch()
    assert run.wait().code == 0

    mutirao("work")

    assert sorted(engine.containers()) == ["mutirao-of-another-home", "strangers"]
    engine.kill_all()


def test_a_founders_project_gets_the_elected_image_after_a_question_about_its_registry(
    founder, mutirao, model, engine, registry
):
    modules, _, *rest = FIRST_REPLIES["architect"]
    script_team(model, architect=[[modules, images(registry.image, words=registry.image, door=registry.image), *rest]])
    founder.new()
    founder.approve("brief", "architecture")

    asked = founder.pending("container_start")
    assert registry.address in asked["rule"] and registry.requests == []
    founder("approve", asked["id"])
    founder.work()
    founder.approve("plan", expect=0)
    founder.merge()

    assert {"t1.txt", "t2.txt"} <= set(founder.repo.files())
    assert [one["image"] for one in mutirao.payloads("container.running")] == [registry.image]


def test_an_app_in_a_container_is_previewed(mutirao, model, engine):
    model.script(write("page.txt", "a page\n" * 50_000), done())
    mutirao("config", "--start", "python3 -m http.server -b 127.0.0.1 $PORT")
    task = mutirao.run("--image", engine.image())

    preview = mutirao.start("preview", task["id"])
    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", preview.out))[0]

    assert httpx.get(f"{url}/page.txt", trust_env=False, timeout=60).text == "a page\n" * 50_000


def test_through_a_broker_the_server_needs_no_engine_but_the_token(mutirao, model, engine, tmp_path):
    model.script(write("new.txt", "new\n"), done())
    image, link = engine.image(), {"MUTIRAO_BROKER": engine.folder / "broker.sock", "MUTIRAO_BROKER_TOKEN": "t" * 20}
    broker = mutirao.start("broker", env=link)
    wait_until(lambda: "listening" in broker.out)
    (only_git := tmp_path / "bin").mkdir()
    for name in ("git", "cp", "rm", "find"):
        (only_git / name).symlink_to(shutil.which(name))
    mutirao.env |= link | {"PATH": only_git}

    wrong = mutirao(*mutirao.run_arguments("--image", image), env={"MUTIRAO_BROKER_TOKEN": "x" * 20}, expect=1)

    assert "refused the token" in wrong.err
    assert mutirao.run("--image", image)["state"] == "awaiting_user"


def test_a_tool_that_the_image_lacks_is_nobodys_fault_and_another_image_is_checked_afresh(mutirao, model, engine):
    model.script(write("new.txt", "new\n"), done())
    check = "python3 -c 'print(1, \"passed\")'"
    mutirao.run("--image", engine.image(), task="First", check=check)

    second = mutirao.run("--image", engine.image(BUSYBOX), task="Second", check=check, expect=1)
    assert (second["failure"]["origin"], second["cost"]["steps"]) == ("infra", 0)

    mutirao("config", "--image", FULL)
    mutirao("resume", second["id"])
    assert mutirao.work()["state"] == "awaiting_user"
