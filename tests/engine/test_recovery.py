import json
import signal
import threading
import time

import pytest
from support import nodes, peek
from support.crashes import let_sandboxes_survive
from support.harness import wait_until
from support.model import Raw, call, done, sh, verdict, write

from mutirao.core import events as ev

PLAN = call("record_plan", goal="Greet properly", steps=[{"text": "Edit the greeting", "state": "in_progress"}])
EDIT = write("greeting.txt", "hello, world\n")


class Sleeper(nodes.Sleeper):
    def interrupt(self, mutirao, *arguments, by=signal.SIGKILL, **options):
        engine = mutirao.start(*arguments, **options)
        wait_until(self.alive)
        engine.signal(by)
        result = engine.wait()
        wait_until(lambda: not self.alive())
        return result


@pytest.fixture
def sleeper():
    return Sleeper()


def rewind(mutirao, column, seconds):
    """Let time pass for the stored runs."""
    mutirao.sql(f"UPDATE runs SET {column} = {column} - {seconds}")


def test_an_interrupted_developer_resumes_by_itself_with_its_history_and_a_passing_note(mutirao, model, sleeper):
    model.script([PLAN, EDIT], sleeper.call, sh("cat greeting.txt"), done())
    sleeper.interrupt(mutirao, *mutirao.run_arguments())

    task = mutirao.work()

    assert task["state"] == "awaiting_user"
    events = mutirao.events("task.work_preserved", "agent.error", "agent.turn_resumed")
    assert [event["type"] for event in events] == ["task.work_preserved", "agent.error", "agent.turn_resumed"]
    assert events[1]["payload"]["origin"] == "infra"
    before, resumed, later = model.of("developer")[1:]
    assert resumed.messages[: len(before.messages)] == before.messages
    assert "outcome is unknown" in resumed.results[-1]
    note = resumed.messages[-1]
    assert note["role"] == "system"
    assert all(text in note["content"] for text in ("Greet properly", "write_file greeting.txt", sleeper.marker))
    assert note not in later.messages
    assert sum(message["role"] == "user" for message in later.messages) == 1


def test_a_second_crash_blocks_the_task_with_its_work_until_a_person_resumes(mutirao, model, sleeper):
    model.script([PLAN, EDIT], sleeper.call, sleeper.call, done())
    sleeper.interrupt(mutirao, *mutirao.run_arguments())
    sleeper.interrupt(mutirao, "work")

    task = mutirao.work(expect=1)

    assert (task["state"], task["failure"]["origin"]) == ("blocked", "infra")
    assert "+hello, world" in mutirao("diff", task["id"]).out
    assert task["branch"] is None
    shown = mutirao("status").out
    for expected in ("Greet properly", "Edit the greeting", f"in terminal sleep {sleeper.marker}", "no outcome"):
        assert expected in shown
    assert f"mutirao resume {task['id']}" in shown
    assert len(task["runs"][0]["without_outcome"]) == 2  # the first crash's call is still among them

    assert "mutirao work" in mutirao("resume", task["id"]).out
    assert mutirao.work()["state"] == "awaiting_user"
    assert [event["automatic"] for event in mutirao.payloads("agent.turn_resumed")] == [True, False]


@pytest.mark.parametrize(
    ("idle", "env", "state"),
    [
        (800, {}, "awaiting_user"),
        (1000, {}, "blocked"),
        (1000, {"MUTIRAO_RESUME_WINDOW": 2000}, "awaiting_user"),
        (0, {"MUTIRAO_AUTO_RESUMES": 0}, "blocked"),
    ],
)
@pytest.mark.long
def test_only_a_recent_interruption_resumes_by_itself(mutirao, model, sleeper, idle, env, state):
    model.script(EDIT, sleeper.call, done())
    sleeper.interrupt(mutirao, *mutirao.run_arguments())
    rewind(mutirao, "active_at", idle)

    assert mutirao.work(env=env, expect=None)["state"] == state


@pytest.mark.long
def test_a_running_command_counts_as_activity_and_is_not_started_again(mutirao, model, sleeper):
    model.script(sleeper.call)
    mutirao.start(*mutirao.run_arguments(), env={"MUTIRAO_RESUME_WINDOW": 1})
    running = wait_until(sleeper.alive)
    first = mutirao.task()["runs"][0]["last_activity"]

    wait_until(lambda: mutirao.task()["runs"][0]["last_activity"] > first)

    assert sleeper.alive() == running
    assert len(mutirao.events("tool.call")) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_orderly_stop_ends_its_processes_and_is_no_interruption(mutirao, model, sleeper, number):
    model.script(EDIT, sleeper.call, sleeper.call, done())

    stopped = sleeper.interrupt(mutirao, *mutirao.run_arguments(), by=number)
    sleeper.interrupt(mutirao, "work", by=number)
    rewind(mutirao, "active_at", 100_000)

    assert stopped.code == 128 + number
    assert "mutirao work" in stopped.err
    assert mutirao.work(env={"MUTIRAO_AUTO_RESUMES": 0})["state"] == "awaiting_user"
    assert mutirao.events("agent.error", "agent.turn_resumed") == []


def test_a_sandbox_that_outlived_its_engine_is_killed_before_the_work_goes_on(mutirao, model, sleeper):
    alive_at_resume = []
    model.script(EDIT, sleeper.call, lambda _: alive_at_resume.append(sleeper.alive()) or done())
    engine = mutirao.start(*mutirao.run_arguments(), prepare=let_sandboxes_survive)
    wait_until(sleeper.alive)
    engine.signal(signal.SIGKILL)
    engine.wait()
    assert sleeper.alive()

    assert mutirao.work()["state"] == "awaiting_user"

    assert alive_at_resume == [[]]


@pytest.mark.long
def test_a_gate_cycle_is_rescued_once_and_then_parks_until_resumed(mutirao, model, sleeper):
    model.script(EDIT, done(), qa=[sleeper.call, sleeper.call, sleeper.call, verdict()])
    sleeper.interrupt(mutirao, *mutirao.run_arguments())
    sleeper.interrupt(mutirao, "work")

    task = mutirao.work(expect=3)

    assert (task["state"], task["waiting_for"], task["rounds"]) == ("awaiting_qa", "resume", 0)
    assert "automatic resume" in mutirao.payloads("gate.rescue_parked")[0]["reason"]

    mutirao("resume", task["id"])
    sleeper.interrupt(mutirao, "work")
    assert mutirao.work()["state"] == "awaiting_user", "resuming zeroes the count"
    assert len(mutirao.events("gate.checked")) == 1


@pytest.mark.parametrize(("idle", "state"), [(7000, "awaiting_user"), (7400, "awaiting_qa")])
@pytest.mark.long
def test_a_gate_cycle_parks_after_two_idle_hours(mutirao, model, sleeper, idle, state):
    model.script(EDIT, done(), qa=[sleeper.call, verdict()])
    sleeper.interrupt(mutirao, *mutirao.run_arguments())
    rewind(mutirao, "active_at", idle)

    assert mutirao.work(expect=None)["state"] == state


def test_a_new_gate_cycle_inherits_no_plan_note_or_rescue(mutirao, model, sleeper):
    def first(request):
        return sleeper.call if "Your last review" in request.brief else [PLAN, sleeper.call]

    def second(request):
        return verdict() if "Your last review" in request.brief else verdict("changes_requested")

    model.script(EDIT, done(), write("more.txt", "more"), done(), qa=[first, second])
    sleeper.interrupt(mutirao, *mutirao.run_arguments())
    sleeper.interrupt(mutirao, "work")

    assert mutirao.work()["state"] == "awaiting_user"
    opening, resumed = model.of("qa")[2:]
    assert [message["role"] for message in opening.messages] == ["system", "user"]
    assert "Greet properly" not in json.dumps(resumed.messages)


@pytest.mark.long
def test_a_live_engine_sweeps_up_a_gate_cycle_that_nobody_runs(mutirao, model, sleeper):
    model.script(EDIT, done(), qa=[sh("tee"), verdict()])
    task = mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    mutirao("stop", task["id"])
    mutirao("approve", mutirao.approvals()[0]["id"])
    model.script(sleeper.call)
    mutirao.start(*mutirao.run_arguments(task="Keep the engine busy"))
    wait_until(sleeper.alive)

    mutirao.sql("UPDATE runs SET state = 'running', waiting_for = NULL, lane = 'dev-9' WHERE role = 'qa-automation'")

    wait_until(lambda: peek.events(mutirao, ev.DelegationCompleted))
    assert len(mutirao.events("agent.turn_resumed")) == 1


@pytest.mark.parametrize("role", ["developer", "qa"])
@pytest.mark.long
def test_a_wait_for_approval_survives_any_number_of_kills_and_uses_no_resume(mutirao, model, sleeper, role):
    asks = sh("echo approved | tee")
    model.script(*([asks] * (role == "developer")), EDIT, done(), qa=[*([asks] * (role == "qa")), verdict()])
    waiting = mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    approvals, respond = mutirao.approvals(), model.respond
    model.respond = lambda request: sleeper.call if "busy" in request.brief else respond(request)

    sleeper.interrupt(mutirao, *mutirao.run_arguments(task="Keep the engine busy"))
    for _ in range(2):
        sleeper.interrupt(mutirao, "work", env={"MUTIRAO_AUTO_RESUMES": 9})
    mutirao("stop", "keep")
    rewind(mutirao, "active_at", 1_000_000)

    assert mutirao.approvals() == approvals
    mutirao("approve", approvals[0]["id"])
    mutirao("work", env={"MUTIRAO_AUTO_RESUMES": 0}, expect=3)
    assert mutirao.tasks()[0]["state"] == "awaiting_user"
    assert model.of(role)[-1].results[0].startswith("approved")
    assert not [event for event in mutirao.events("agent.turn_resumed") if event["task"] == waiting["id"]]


def test_a_five_hour_limit_is_waited_out_across_restarts(mutirao, model):
    model.script(Raw(429, headers={"Retry-After": str(5 * 3600)}))
    for arguments in (mutirao.run_arguments(), ["work"]):
        engine = mutirao.start(*arguments)
        wait_until(lambda: (views := peek.views(mutirao)) and views[0].waiting_for == "timer")
        with peek.app_of(mutirao) as app:
            wait_until(app.db.has_engine)
        engine.signal(signal.SIGKILL)
        assert engine.wait().code == -signal.SIGKILL
    assert len(model.requests) == 1

    model.script(EDIT, done())
    rewind(mutirao, "wake_at", 5 * 3600 - 0.5)
    restarted = time.perf_counter()

    assert mutirao.work(env={"MUTIRAO_AUTO_RESUMES": 0})["state"] == "awaiting_user"
    assert model.requests[1].at > restarted
    assert mutirao.events("agent.turn_resumed") == []


def test_two_engines_started_together_resume_a_turn_once(mutirao, model, sleeper):
    model.script(EDIT, sleeper.call, done())
    sleeper.interrupt(mutirao, *mutirao.run_arguments())

    engines = [mutirao.start("work"), mutirao.start("work")]

    assert [engine.wait().code for engine in engines] == [0, 0]
    assert len(mutirao.events("agent.turn_resumed")) == 1
    assert len(model.of("developer")) == 3


def test_stop_cancels_a_command_and_its_processes_and_keeps_the_work(mutirao, model, sleeper):
    model.script(EDIT, sleeper.call, done())
    engine = mutirao.start(*mutirao.run_arguments())
    wait_until(sleeper.alive)

    mutirao("stop", "greet")

    assert engine.wait().code == 3
    assert not sleeper.alive()
    task = mutirao.task()
    assert (task["state"], task["waiting_for"]) == ("in_progress", "stop")
    assert task["runs"][0]["without_outcome"] == [f"terminal sleep {sleeper.marker}"]
    assert "+hello, world" in mutirao("diff", "greet").out
    assert mutirao.work(expect=3)["waiting_for"] == "stop"

    mutirao("resume", "dev-1")
    assert mutirao.work()["state"] == "awaiting_user"


def test_stop_cancels_a_model_call_in_flight(mutirao, model):
    release = threading.Event()
    model.script(lambda _: release.wait(60) and EDIT)
    engine = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: model.requests)

    mutirao("stop", "greet")

    assert engine.wait(30).code == 3
    release.set()
    assert mutirao.events("agent.replied") == []


def test_a_stopped_task_stays_stopped_when_its_approval_is_decided(mutirao, model):
    model.script(sh("tee"), EDIT, done())
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    mutirao("stop", "greet")
    mutirao("resume", "--all")
    assert mutirao.task()["waiting_for"] == "approval"

    mutirao("stop", "greet")
    mutirao("approve", mutirao.approvals()[0]["id"])

    assert mutirao.work(expect=3)["waiting_for"] == "stop"
    assert mutirao.events("tool.call") == []


def test_resuming_a_task_that_was_not_interrupted_is_refused(mutirao, model):
    model.script(EDIT, done())
    task = mutirao.run()

    assert "nothing to resume" in mutirao("resume", task["id"], expect=2).err
