import signal
import threading

import pytest
from support.harness import wait_until
from support.ideas import FIRST_REPLIES, IDEA, brief, rules, script_team, talk
from support.model import Raw, call

READ = call("read_artifact", page="brief")


def in_turn(*replies):
    """For requests that repeat a step. A reply may be a function, which is called."""
    remaining = iter(replies)
    return [lambda request: reply() if callable(reply := next(remaining)) else reply]


def only_lead(status):
    (lead,) = status["ideas"][0]["leads"]
    return lead["agent"], lead["waiting_for"]


@pytest.mark.long
def test_a_lead_is_stopped_paused_and_blocked_like_a_task_and_keeps_its_history(founder, mutirao, model):
    release = threading.Event()
    script_team(
        model,
        creative=in_turn(
            lambda: release.wait(60) and brief("Too late"),
            Raw(503, headers={"Retry-After": "0"}),
            Raw(401),
            brief(),
            rules(),
            *["Just prose."] * 3,
            talk("Well?"),
        ),
    )
    running = mutirao.start("new", IDEA, "--max-steps", 2, "--json", cwd=mutirao.folder)
    wait_until(lambda: model.requests)
    assert "nothing to resume" in founder("resume", "creative", expect=2).err
    assert "not at work" in founder("stop", "architect", expect=2).err
    founder("stop", "creative")
    status = running.wait().json()
    release.set()
    assert only_lead(status) == ("creative", "stop")

    founder(*status["ideas"][0]["next"].split()[1:])
    assert only_lead(founder.work()) == ("creative", "provider")

    founder("resume", "--all")
    status = founder.work()
    assert only_lead(status) == ("creative", "budget")
    assert "The turn has used its 2 steps" in founder("resume", "creative", expect=None).err

    founder(*status["ideas"][0]["next"].split()[1:])
    assert "without calling a tool" in founder.work(expect=1)["ideas"][0]["leads"][0]["failure"]["reason"]

    assert only_lead(founder("chat", "creative", "Use tools", "--json", expect=3).json()) == ("creative", "question")
    assert model.requests[-1].step == 5 and "Use tools" in model.requests[-1].last
    assert [found["title"] for found in mutirao.payloads("artifact.product_brief")] == ["Greeter"]
    assert founder("budget", "creative", "--json").json()[-1]["steps"] == 0

    question = founder.pending("question")
    founder("stop", "creative")
    founder("resume", "creative")
    assert founder.work()["ideas"][0]["leads"][0]["approval"] == question["id"]


@pytest.mark.long
def test_the_workflows_subagent_is_steered_by_its_leads_name(founder, mutirao, model):
    misplaced = call("submit_workflow", path="ci.yml", content="on: push\n")
    script_team(
        model,
        creative=[talk()],
        infra_lead=[FIRST_REPLIES["infra-lead"], talk("Trying again.")],
        infra_workflows=in_turn(Raw(401), READ, misplaced, *["Prose."] * 3, FIRST_REPLIES["infra-workflows"]),
    )
    founder.new("--max-steps", 2)
    founder("handoff", "infra-lead")
    assert only_lead(founder.work()) == ("infra-workflows", "provider")

    founder("stop", "infra-lead")
    founder("say", "infra-lead", "Go on")
    status = founder.work()
    assert only_lead(status) == ("infra-workflows", "budget")

    founder(*status["ideas"][0]["next"].split()[1:])
    (lead,) = founder.work(expect=1)["ideas"][0]["leads"]
    assert "No CI service reads 'ci.yml'" in model.of("infra-workflows")[-1].results[-1]
    assert lead["agent"] == "infra-lead" and "workflows subagent" in lead["failure"]["reason"]

    founder("resume", "infra-lead")
    status = founder.work()
    assert only_lead(status) == ("infra-lead", "container")
    assert "Go on" in model.of("infra-lead")[-1].last
    assert ".github/workflows/ci.yml" in founder("diff", "infra").out
    assert founder("budget", "infra-lead", "--json").json()[-1]["steps"] == 0

    founder("close", status["ideas"][0]["id"])
    assert [task["state"] for task in founder.work(expect=0)["tasks"]] == ["closed"]


@pytest.mark.long
def test_an_interrupted_lead_resumes_by_itself_once_with_its_plan_and_then_waits_for_a_person(founder, mutirao, model):
    release = threading.Event()
    plan = call("record_plan", goal="Hear them out", steps=[{"text": "Ask", "state": "in_progress"}])
    script_team(model, creative=[plan, lambda _: release.wait(60) and talk()])
    for arguments, requests in ((("new", IDEA), 2), (("work",), 3)):
        engine = mutirao.start(*arguments, cwd=mutirao.folder)
        wait_until(lambda requests=requests: len(model.requests) == requests)
        engine.signal(signal.SIGKILL)
        engine.wait()
    release.set()

    note = model.requests[-1].messages[-1]
    assert note["role"] == "system" and "Hear them out" in note["content"]
    (lead,) = founder.work(expect=1)["ideas"][0]["leads"]
    assert "has used its automatic resume" in lead["failure"]["reason"] and len(model.requests) == 3

    founder("resume", "creative")
    assert only_lead(founder.work()) == ("creative", "question")
    assert [event["automatic"] for event in mutirao.payloads("agent.turn_resumed")] == [True, False]
    turn = founder("budget", "creative", "--json").json()[-1]
    assert (turn["max_usd"], turn["max_steps"], turn["max_tokens"]) == (5, 200, 10_000_000)
