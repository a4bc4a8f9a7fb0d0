"""What a run does when its provider fails."""

import json
import signal
import time

import pytest
from support.harness import wait_until
from support.model import Raw, Reply, done, sh, stream, verdict, write

FINISH = [write("greeting.txt", "hello, world\n"), done()]
AT_ONCE = {"Retry-After": "0"}
both_roles = pytest.mark.parametrize("role", ["developer", "qa"])


def fail_first(model, role, *faults):
    """The role's first requests get the faults, and everything after that goes well."""
    model.script(FINISH, qa=[verdict()])
    remaining, respond = list(faults), model.respond
    model.respond = lambda request: remaining.pop(0) if remaining and request.role == role else respond(request)


@both_roles
def test_a_rate_limit_is_waited_out_and_server_errors_are_retried(role, mutirao, model):
    fail_first(model, role, Raw(429, headers={"Retry-After": "1"}), Raw(500, headers=AT_ONCE))

    task = mutirao.run()

    limited, failed, answered = model.of(role)
    assert failed.at - limited.at >= 1
    assert limited.body == failed.body == answered.body
    errors = [(error["origin"], error["retry_in"]) for error in mutirao.payloads("agent.error")]
    assert errors == [("infra", 1), ("infra", 0)]
    assert (task["state"], task["rounds"], task["cost"]["steps"]) == ("awaiting_user", 0, 2)


@pytest.mark.long
def test_nothing_of_a_broken_reply_runs_and_the_waits_grow(mutirao, model, repo):
    dropped = Reply([sh("touch dropped.txt")], finish=None)
    fail_first(model, "developer", dropped, stream({"error": {"message": "The upstream went away."}}))

    task = mutirao.run()

    assert "dropped.txt" not in repo.files(task["branch"])
    first, second = mutirao.payloads("agent.error")
    assert 0.75 <= first["retry_in"] <= 1
    assert 1.5 <= second["retry_in"] <= 2
    assert "The upstream went away." in second["reason"]


@pytest.mark.long
def test_a_long_wait_is_a_stored_timer_that_outlives_a_crash(mutirao, model):
    fail_first(model, "developer", Raw(429, headers={"Retry-After": "3"}))
    engine = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: "HTTP 429" in engine.out)
    engine.signal(signal.SIGKILL)
    engine.wait()
    crashed_at = time.perf_counter()

    assert mutirao.work()["state"] == "awaiting_user"

    limited, answered = model.of("developer")
    assert answered.at >= max(limited.at + 3, crashed_at)
    assert mutirao.events("agent.turn_resumed") == []


def test_a_provider_that_keeps_failing_blocks_the_task_until_it_is_resumed(mutirao, model):
    fail_first(model, "developer", *[Raw(503, headers=AT_ONCE)] * 12)

    task = mutirao.run(expect=1)

    assert len(model.requests) == 11
    assert task["failure"]["origin"] == "infra"
    assert "HTTP 503: scripted failure" in task["failure"]["reason"]

    mutirao("resume", task["id"])

    assert mutirao.work()["state"] == "awaiting_user"


@pytest.mark.parametrize(("role", "status"), [("developer", 401), ("developer", 404), ("qa", 402)])
@pytest.mark.long
def test_an_account_fault_pauses_at_once_at_no_cost_to_the_task_and_hides_the_key(role, status, mutirao, model):
    key = mutirao.env["OPENAI_API_KEY"]
    fail_first(model, role, Raw(status, json.dumps({"error": {"message": f"Refused {key}."}})))

    task = mutirao.run(expect=3)

    assert len(model.of(role)) == 1
    assert (task["waiting_for"], task["failure"], task["rounds"]) == ("provider", None, 0)
    assert task["state"] == {"developer": "in_progress", "qa": "awaiting_qa"}[role]
    assert f"HTTP {status}: Refused [OPENAI_API_KEY]" in task["note"]
    assert [file for file in mutirao.home.rglob("*") if file.is_file() and key.encode() in file.read_bytes()] == []

    mutirao("resume", task["id"])

    assert mutirao.work()["state"] == "awaiting_user"
    assert model.of(role)[0].body == model.of(role)[1].body


def test_a_rejected_request_is_not_retried(mutirao, model):
    fail_first(model, "developer", Raw(400, json.dumps({"error": {"message": "This model has no tools."}})))

    failure = mutirao.run(expect=1)["failure"]

    assert len(model.requests) == 1
    assert failure["origin"] == "infra"
    assert "This model has no tools." in failure["reason"]
