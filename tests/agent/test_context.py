"""What each request holds, which model gets it, and what it costs."""

import itertools
import json

import pytest
from support.model import Raw, Reply, call, done, sh, verdict, write

CHANGE = write("greeting.txt", "hello, world\n")
TOO_LONG = Raw(400, json.dumps({"error": {"code": "context_length_exceeded", "message": "Too long."}}))
PLAN = call("record_plan", goal="Greet everyone", steps=[{"text": "Look around", "state": "in_progress"}])


def noise(label, characters):
    return sh(f"printf '%0{characters}d' 0; echo ' end of' {label}")


def thinking(thought, *calls):
    return Reply(list(calls), delta={"reasoning_content": thought})


def test_each_request_extends_the_last_through_a_nudge_a_restart_and_a_correction(mutirao, model):
    model.script(
        thinking("  Plan first.\n", PLAN, sh("echo 'ação'")),
        "Thinking aloud.",
        thinking("Ask.", call("terminal", timeout=5, command="printf asked")),
        [write("greeting.txt", "goodbye\n"), done()],
        [CHANGE, done()],
    )

    task = mutirao.run(permissions={"ask": ["Terminal(printf)"]}, expect=3)
    mutirao("approve", task["approval"])

    assert mutirao.work()["rounds"] == 1
    requests = model.of("developer")
    assert len(requests) == 5
    for earlier, later in itertools.pairwise(requests):
        assert json.dumps(later.messages).startswith(json.dumps(earlier.messages).removesuffix("]") + ",")
        assert json.dumps(later.body | {"messages": []}) == json.dumps(earlier.body | {"messages": []})
    assert requests[-1].messages[2]["reasoning_content"] == "  Plan first.\n"


def test_a_resume_with_another_model_keeps_the_history_but_not_the_reasoning(mutirao, model):
    model.script(
        thinking("A private thought.", CHANGE),
        lambda request: done() if request.body["model"] == "second" else Raw(402),
    )
    task = mutirao.run(expect=3)

    mutirao("resume", task["id"], "--model", "openai-chat:second")
    mutirao.work()

    _, refused, taken_over = model.of("developer")
    assert "A private thought." in json.dumps(refused.messages)
    assert "A private thought." not in json.dumps(taken_over.messages)
    assert taken_over.results == refused.results


def test_each_role_has_its_model_and_each_call_its_cost_and_cache_hits(mutirao, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}
    model.script(Reply([CHANGE], usage=usage), Reply([done()], usage=usage), qa=[Reply([verdict()], usage=usage)])

    task = mutirao.run("--model", "openai-chat:gpt-4o", "--role-model", "qa=openai-chat:unpriced")

    assert [request.body["model"] for request in model.requests] == ["gpt-4o", "gpt-4o", "unpriced"]
    price = (400 * 2.5 + 600 * 1.25 + 100 * 10) / 1e6
    used = [reply["usage"] for reply in mutirao.payloads("agent.replied")]
    assert [(each["usd"], each["cache_read_tokens"]) for each in used] == [(price, 600), (price, 600), (None, 600)]
    totals = {"usd": 2 * price, "unpriced_tokens": 1100, "steps": 3, "input_tokens": 3000, "cached_tokens": 1800}
    assert task["cost"] == pytest.approx(totals)


def test_a_long_run_is_compacted_before_it_fills_the_window(mutirao, model):
    replies = iter([PLAN, *(noise(step, 4000) for step in range(14)), [CHANGE, done()]])
    model.script(lambda request: next(replies))

    assert mutirao.run(env={"MUTIRAO_CONTEXT_WINDOW": 12_000})["state"] == "awaiting_user"

    requests = model.of("developer")
    assert 1 <= len(mutirao.events("agent.compacted")) <= 3
    assert max(len(json.dumps(request.messages)) for request in requests) < 12_000 * 4
    assert [f"end of {step}" in request.last for step, request in enumerate(requests[2:])] == [True] * 14
    for kept in ("Greet the world", "Goal: Greet everyone", "end of 0"):
        assert kept in requests[-1].brief


def test_compaction_keeps_a_large_result_that_the_model_has_not_seen(mutirao, model):
    replies = iter([noise("first", 13_000), noise("second", 13_000), [CHANGE, done()]])
    model.script(lambda request: next(replies))

    mutirao.run(env={"MUTIRAO_CONTEXT_WINDOW": 8000})

    assert len(mutirao.events("agent.compacted")) == 1
    (result,) = model.results
    assert "0" * 3000 + " end of second" in result


def test_an_overflow_is_compacted_and_retried(mutirao, model):
    replies = iter([*(noise(step, 3000) for step in range(8)), TOO_LONG, [CHANGE, done()]])
    model.script(lambda request: next(replies))

    assert mutirao.run()["state"] == "awaiting_user"

    refused, retried = model.of("developer")[-2:]
    assert len(json.dumps(retried.messages[1:])) < len(json.dumps(refused.messages[1:])) / 2
    assert retried.last == refused.last


def test_a_second_overflow_in_a_row_stops_with_the_cause(mutirao, model):
    replies = iter([noise("only", 3000)])
    model.script(lambda request: next(replies, TOO_LONG))

    failure = mutirao.run(expect=1)["failure"]

    assert len(model.requests) == 3
    assert "too large to show" in model.requests[-1].brief
    assert "does not fit the model, even compacted" in failure["reason"]


def test_a_brief_that_cannot_fit_stops_with_the_cause(mutirao, model):
    model.script(TOO_LONG)

    failure = mutirao.run(expect=1)["failure"]

    assert len(model.requests) == 1
    assert "AGENTS.md" in failure["advice"]


def test_a_guide_larger_than_the_window_is_cut_to_leave_room_for_work(mutirao, model, repo):
    repo.commit({"AGENTS.md": "Always be polite.\n" + "Another rule.\n" * 100_000})
    model.script(CHANGE, done())

    assert mutirao.run(env={"MUTIRAO_CONTEXT_WINDOW": 8000})["state"] == "awaiting_user"

    for request in model.requests:
        system = request.messages[0]["content"]
        assert len(system) < 8000 * 2
        assert "Always be polite." in system
        assert "read AGENTS.md for the rest" in system
    assert mutirao.events("agent.compacted") == []
