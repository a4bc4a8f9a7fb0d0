"""Real runners, each a process with a home of its own, connected to a real server."""

import signal

import pytest
from support.engines import FULL
from support.harness import Repo, processes_with, wait_until
from support.model import done, sh, write
from support.runners import Runners

from mutirao.agent.scripted import load_script


def test_nothing_runs_until_a_runner_connects_and_a_dropped_one_leaves_a_call_without_an_outcome(
    runners, mutirao, model, repo
):
    mark = f"500.{id(model)}"
    model.script([write("kept.txt", "kept\n"), sh(f"echo once >> count; sleep {mark}")], sh("cat count"), done())
    runners.owner(
        f"PATCH {runners.project}/settings", setup="mkdir .venv; echo built > .venv/mark", check="cat .venv/mark"
    )
    task = runners.submit()
    runners.task_when(task, waiting_for="runner")
    assert model.requests == [] and "No runner is connected" in runners.owner.get(f"/app{runners.project}").text

    runner = runners.connect()
    wait_until(lambda: processes_with(f"sleep\0{mark}"))
    runners.drop(runner)

    runners.task_when(task, waiting_for="runner")
    assert [error["origin"] for error in mutirao.payloads("agent.error")] == ["infra"]
    wait_until(lambda: not processes_with(f"sleep\0{mark}"))

    runners.connect()
    commit = runners.task_when(task, state="awaiting_user")["commit"]
    runners.owner(f"POST {runners.project}/merge", commits={task: commit})

    assert "outcome" in model.results[1] and model.results[2].endswith("]\nonce\n[exit status 0]")
    assert (repo.path / "kept.txt").read_text() == "kept\n"
    assert list(mutirao.home.glob("projects/*/*/*/workspace/*")) == []


@pytest.mark.long
def test_a_runner_needs_an_owners_token_and_a_clone_and_comes_back_after_the_server_does(runners, server, tmp_path):
    maintainer = server.member(runners.owner, runners.project, "maintainer")
    for options, reason in [
        ({"MUTIRAO_TOKEN": "mut_guessed"}, "refused the connection"),
        ({"MUTIRAO_TOKEN": maintainer("POST /me/tokens", label="mine")["secret"]}, "You own no such project"),
        ({"cwd": Repo(tmp_path / "unrelated", {"other": ""}).path}, "not a clone of it"),
    ]:
        assert reason in runners.launch(**options).wait().err

    runner = runners.connect()
    server.stop(signal.SIGKILL)
    server.start()
    wait_until(lambda: runner.out.count("Connected.") == 2)
    assert "is connected" in runners.owner(f"GET {runners.project}/container")["observed"]

    (token,) = runners.owner("GET /me/tokens")
    runners.owner(f"DELETE /me/tokens/{token['id']}")
    assert "revoked" in runner.wait().err


def test_a_project_that_has_run_on_the_server_waits_for_its_runner_too(mutirao):
    mutirao("config")
    mutirao("container", "start")
    mutirao("config", "--runner")

    assert "runner is not connected" in mutirao("container", "start", expect=1).err
    assert mutirao.run(expect=3)["waiting_for"] == "runner"


def test_a_token_is_never_sent_in_the_clear(mutirao):
    refused = mutirao("runner", "--server", "http://server.invalid", env={"MUTIRAO_TOKEN": "mut_x"}, expect=2)

    assert "https://" in refused.err


def play_the_demo(server, folder, *flags, **env):
    script = load_script("task")
    runners = Runners(server, repo := Repo(folder, script["files"]))
    runners.owner(f"PATCH {runners.project}/settings", check=script["check"], setup="")
    runners.connect(*flags, **env)

    task = runners.submit(script["task"], model="scripted:task")
    commit = runners.task_when(task, state="awaiting_user")["commit"]
    runners.owner(f"POST {runners.project}/merge", commits={task: commit})

    assert "if not text.strip():" in (repo.path / "durations.py").read_text()
    return runners.owner(f"GET {runners.project}/container")


@pytest.mark.long
def test_the_demo_runs_to_a_merge(server, tmp_path):
    assert play_the_demo(server, tmp_path / "demo")["backend"] == "bubblewrap"


def test_the_demo_runs_to_a_merge_on_the_runners_own_engine(server, engine, tmp_path):
    container = play_the_demo(server, tmp_path / "demo", "--image", engine.image())

    assert (container["mode"], container["backend"], container["image"]) == ("runner", engine.name, FULL)
