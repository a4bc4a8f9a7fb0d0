import shutil
import signal
import threading

import pytest
from support.backlogs import arguments
from support.harness import wait_until
from support.model import call, done, sh, write


@pytest.fixture
def without_bubblewrap(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    return {"PATH": folder}


def lifecycle(mutirao):
    types = (event["type"].partition(".") for event in mutirao.events())
    return [state for subject, _, state in types if subject == "container"]


def test_a_container_follows_its_lifecycle_and_runs_only_on_the_back_ends_word(mutirao, without_bubblewrap):
    mutirao("config", "--sandbox", "bubblewrap")
    assert "bubblewrap" in mutirao("container", "start", env=without_bubblewrap, expect=1).err
    assert "cannot become stopped" in mutirao("container", "stop", expect=2).err

    for action in ("start", "start", "stop", "start", "remove", "start"):
        mutirao("container", action)

    expected = "provisioning failed provisioning running stopped running removed provisioning running"
    assert lifecycle(mutirao) == expected.split()


def test_registered_and_observed_state_are_shown_side_by_side(mutirao, without_bubblewrap):
    mutirao("config")
    mutirao("container", "start")

    _, registered, observed = mutirao("container", env=without_bubblewrap).out.splitlines()

    assert registered.split() == ["registered", "running", "(bubblewrap)"]
    assert observed.startswith("observed") and "not installed" in observed
    assert lifecycle(mutirao) == ["provisioning", "running"]


def test_work_is_refused_with_the_reason_when_the_container_may_not_start(mutirao):
    refusal = mutirao(*mutirao.run_arguments(permissions={"deny": ["ContainerStart()"]}), expect=1)

    assert "deny ContainerStart()" in refusal.err
    assert (mutirao.tasks(), lifecycle(mutirao)) == ([], [])


def test_without_a_container_the_terminal_fails_and_runs_nowhere(mutirao, model, repo):
    def stop_the_container(request):
        mutirao("container", "stop")
        return sh("touch ran")

    model.script(sh("true"), stop_the_container, done())

    assert mutirao.run(check="", expect=3)["waiting_for"] == "container"

    assert model.results[1] == "The project's container is not running. Nothing was run."
    assert list(mutirao.folder.rglob("ran")) == []


def test_no_task_is_claimed_without_a_container_and_its_start_wakes_the_developer(mutirao, model):
    asked, released = threading.Event(), threading.Event()

    def first_reply(request):
        if "First" in request.brief:
            asked.set()
            released.wait(60)
            return done("Nothing to change.")
        return write("greeting.txt", "hello, world\n")

    model.script(first_reply, done())
    engine = mutirao.start("run", "First", "--parallel", "1")
    assert asked.wait(60)
    follower = mutirao.start("run", "Second")
    wait_until(lambda: len(mutirao.tasks()) == 2)

    mutirao("container", "stop")
    released.set()

    assert (engine.wait().code, follower.wait().code) == (3, 3)
    task = mutirao.work(expect=3)
    assert (task["state"], task["agent"], task["waiting_for"]) == ("todo", None, "container")
    assert task["next"] == "mutirao container start"

    assert "mutirao work" in mutirao("container", "start").out

    assert mutirao.work()["state"] == "awaiting_user"
    idling = mutirao.events("dev.idle", "dev.blocked_by_container")
    assert [(event["actor"], event["type"]) for event in idling] == [
        ("dev-1", "dev.blocked_by_container"),
        ("dev-1", "dev.idle"),
    ]


@pytest.mark.long
def test_recovery_claims_nothing_and_runs_nothing_once_the_container_has_stopped(mutirao, model):
    released = threading.Event()
    model.script(lambda _: released.wait(60) and sh("touch ran"), call("report_blocked", reason="No terminal."))
    engine = mutirao.start(*arguments(mutirao, "- First\n- Second\n", "--parallel", 1))
    wait_until(lambda: model.requests)
    engine.signal(signal.SIGKILL)
    engine.wait()
    mutirao("container", "stop")
    released.set()

    second = mutirao.work(expect=None)

    assert (second["state"], second["agent"], second["waiting_for"]) == ("todo", None, "container")
    assert mutirao.events("dev.blocked_by_container") and list(mutirao.folder.rglob("ran")) == []
