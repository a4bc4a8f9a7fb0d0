"""Whatever a model sends, the run goes on or stops with the cause, and the history stays valid."""

import json

import pytest
from support.model import Call, Reply, call, done, sh, verdict, write

CHANGE = write("greeting.txt", "hello, world\n")
MISSING = call("read_file", path="missing.txt")


def shown(repo, task, path):
    return repo.git("show", f"{task['branch']}:{path}")


def test_arguments_that_are_nearly_right_are_accepted(mutirao, model, repo):
    model.script(
        [
            Call("write_file", '{"path": "lines.txt", "content": "one\ntwo"}'),
            Call("write_file", json.dumps(json.dumps({"path": "twice.txt", "content": "encoded twice"}))),
            Call("functions.write_file", {"path": "named.txt", "content": "prefixed"}),
            call("record_plan", goal="Greet", steps='[{"text": "Write", "state": "done"}]'),
        ],
        done(),
    )

    task = mutirao.run()

    contents = [shown(repo, task, name) for name in ("lines.txt", "twice.txt", "named.txt")]
    assert contents == ["one\ntwo", "encoded twice", "prefixed"]
    assert mutirao.payloads("agent.plan") == [{"goal": "Greet", "steps": [{"text": "Write", "state": "done"}]}]


def test_a_wrong_call_is_told_what_arrived_and_what_was_expected(mutirao, model):
    model.script(
        [
            Call("read_file", '{"path": "greeting.txt"'),
            Call("read_file", {}),
            call("open_file", path="greeting.txt"),
            call("read_file", file="greeting.txt"),
            call("record_plan", goal="Greet", steps=[{"text": "Write", "state": "started"}]),
            Call("read_file", '{"path": ' + "[" * 300 + "]" * 300 + "}"),
        ],
        [CHANGE, done()],
    )

    assert mutirao.run()["state"] == "awaiting_user"

    broken, empty, unknown, wrong_key, wrong_value, deep = model.results
    assert "not valid JSON" in broken
    assert 'They were: {"path": "greeting.txt"' in broken
    assert "path: Field required" in empty
    assert "no tool named 'open_file'. Your tools are: terminal, read_file" in unknown
    assert 'It received: {"file": "greeting.txt"}' in wrong_key
    assert "'pending', 'in_progress', 'done' or 'dropped'" in wrong_value
    assert all('"required": ["path"]' in result for result in (broken, empty, wrong_key, deep))


def test_a_call_written_as_text_runs_only_if_it_names_an_offered_tool(mutirao, model, repo):
    model.script(
        '<tool_call>{"name": "write_file", "arguments": {"path": "a.txt", "content": "written"}}</tool_call>',
        '{"name": "submit_verdict", "arguments": {"verdict": "approved", "summary": "Mine."}}',
        done(),
    )

    task = mutirao.run()

    assert shown(repo, task, "a.txt") == "written"
    assert len(model.results) == 1
    assert "had no tool call" in model.of("developer")[2].last


def test_a_cut_call_never_runs_and_the_whole_calls_before_it_do(mutirao, model, repo):
    model.script(
        Reply([write("whole.txt", "x"), Call("write_file", '{"path": "cut.txt", "content": "hal')], finish="length"),
        Reply([sh("touch parsed.txt")], finish="length"),
        Reply(text="Let me explain at len", finish="length"),
        done(),
    )

    task = mutirao.run()

    assert repo.files(task["branch"]) == ["greeting.txt", "test_greeting.sh", "whole.txt"]
    assert ["output limit" in result for result in model.results] == [False, True, True]
    assert "reached the output limit" in model.of("developer")[3].last


def test_replies_without_a_call_are_nudged_then_blocked_and_never_taken_as_done(mutirao, model):
    model.script(CHANGE, Reply(), Reply(delta={"reasoning_content": "Hm."}), "All done, it works!", done())

    task = mutirao.run(expect=1)

    assert (task["state"], task["failure"]["origin"]) == ("blocked", "model")
    assert "3 times without calling a tool" in task["failure"]["reason"]
    assert ["call `report_done` or `report_blocked`" in request.last for request in model.requests[2:]] == [True, True]
    assert model.of("qa") == []

    mutirao("resume", task["id"])

    assert mutirao.work()["state"] == "awaiting_user"


@pytest.mark.parametrize("stuck", [["Looks good to me."] * 3, [MISSING] * 5], ids=["talking", "looping"])
@pytest.mark.long
def test_a_stuck_reviewer_approves_nothing_and_can_be_resumed(stuck, mutirao, model):
    replies = iter([*stuck, verdict()])
    model.script([CHANGE, done()], qa=[lambda request: next(replies)])

    task = mutirao.run(expect=1)

    assert (task["state"], task["failure"]["origin"], task["rounds"]) == ("blocked", "model", 0)

    mutirao("resume", task["id"])

    assert mutirao.work()["state"] == "awaiting_user"
    assert len(model.of("developer")) == 1


def test_the_same_failing_call_gets_a_hint_then_a_block_that_names_it(mutirao, model):
    model.script(MISSING)

    failure = mutirao.run(expect=1)["failure"]

    assert ["You are repeating yourself" in result for result in model.results] == [False, False, True, True]
    assert failure["origin"] == "model"
    assert "`read_file missing.txt`, 5 times in a row" in failure["reason"]


def test_two_alternating_calls_get_a_hint_then_a_block_that_names_both(mutirao, model):
    model.script(lambda request: sh(["echo on", "echo off"][request.step % 2]))

    failure = mutirao.run(expect=1)["failure"]

    assert ["You are repeating yourself" in result for result in model.results] == [False] * 5 + [True] * 4
    assert "`terminal echo on`, then `terminal echo off`, 5 times" in failure["reason"]


def test_a_model_is_not_blocked_before_it_has_seen_the_hint(mutirao, model):
    model.script([MISSING] * 6, [CHANGE, done()])

    assert mutirao.run()["state"] == "awaiting_user"
    assert "You are repeating yourself" in model.results[-1]


def test_every_call_has_its_result_before_a_message_sent_during_a_wait(mutirao, model):
    model.script([sh("echo first"), sh("printf second"), sh("echo third")], [CHANGE, done()])
    task = mutirao.run(permissions={"ask": ["Terminal(printf)"]}, expect=3)

    mutirao("say", task["id"], "Use lower case.")
    mutirao("approve", task["approval"])
    mutirao.work()

    messages = model.of("developer")[1].messages[3:]
    assert [message["role"] for message in messages] == ["tool", "tool", "tool", "user"]
    for message, word in zip(messages, ("first", "second", "third", "Use lower case."), strict=True):
        assert word in message["content"]


def test_repeated_call_ids_still_give_each_call_its_own_result(mutirao, model):
    def echo(word):
        return Call("terminal", {"command": f"echo {word}"}, id="call_0")

    model.script([echo("one"), echo("two")], echo("three"), [CHANGE, done()])

    mutirao.run()

    assert [word in result for word, result in zip(("one", "two", "three"), model.results, strict=True)] == [True] * 3


def test_lone_surrogates_and_nul_never_reach_the_log_or_the_next_request(mutirao, model, repo):
    odd = "a\x00b\ud83dc"
    calls = [write("odd.txt", odd), sh(f"echo {odd}"), Call(odd, {odd: [odd]}, id=odd), Call("search", odd)]
    model.script(Reply(calls, text=odd, delta={"reasoning_content": odd}), done(odd))

    task = mutirao.run()

    assert shown(repo, task, "odd.txt") == "a\ufffdb\ufffdc"
    assert "a\ufffdb\ufffdc" in repo.git("log", "-1", "--format=%b", task["branch"])
    for written in (json.dumps(mutirao.events()), json.dumps(model.of("developer")[1].body)):
        assert "\\u0000" not in written
        assert "\\ud83d" not in written
