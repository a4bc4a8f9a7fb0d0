import json

import pytest
from support.model import call

from mutirao.agent.tools.tool import ToolError, parse, signature
from mutirao.core.conversation import Call
from mutirao.team.roles import ROLES

TOOLS = {tool.name: tool for role in ROLES.values() for tool in role.tools}


def parsed(name, **arguments):
    return parse(Call("id", name, arguments, "", {}), TOOLS)


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("terminal", {}, "command: Field required"),
        ("terminal", {"cmd": "ls"}, "cmd: Extra inputs"),
        ("terminal", {"command": "ls", "timeout": 0}, "timeout: Input should be greater than 0"),
        ("terminal", {"command": ["ls"]}, "command: Input should be a valid string"),
        ("process", {"action": "kill"}, "'start', 'output', 'stop' or 'list'"),
        ("read_file", {"path": ""}, "path: String should have at least 1"),
        ("submit_verdict", {"verdict": "fine", "summary": "s"}, "'approved', 'changes_requested'"),
        ("record_plan", {"goal": "g", "steps": []}, "at least 1 item"),
        ("record_plan", {"goal": "g", "steps": [{"text": "t", "state": "doing"}]}, "steps.0.state"),
        ("record_plan", {"goal": "g", "steps": "[" * 100_000}, "steps.0"),
    ],
)
def test_bad_arguments_are_answered_with_what_arrived_and_what_is_expected(name, arguments, problem):
    with pytest.raises(ToolError) as raised:
        parsed(name, **arguments)

    complaint, rest = str(raised.value).split("\nIt received: ")
    assert problem in complaint
    assert rest.startswith(json.dumps(arguments)[:80])
    assert json.loads(rest.partition("It expects: ")[2]) == signature(TOOLS[name]).schema
    assert len(rest) < 2000


def test_an_unknown_tool_is_answered_with_the_real_ones():
    with pytest.raises(ToolError, match=r"no tool named 'bash'. Your tools are: .*terminal"):
        parsed("bash")


def test_small_slips_are_forgiven():
    assert parsed("terminal", command="ls", timeout="30").timeout == 30
    assert parsed("write_file", path="answer", content=42).content == "42"
    assert parsed("record_plan", goal="g", steps='[{"text": "a\nb"}]').steps[0].text == "a\nb"


@pytest.mark.parametrize(
    ("sent", "findings"),
    [
        (None, []),
        ("", []),
        ("[1] is off", ["[1] is off"]),
        ('["a", "b"]', ["a", "b"]),
        (r'["\ud800\u0000"]', ["\ufffd\ufffd"]),
    ],
)
def test_a_list_may_arrive_as_text(sent, findings):
    assert parsed("submit_verdict", verdict="approved", summary="s", findings=sent).findings == findings


def test_schemas_are_plain_enough_for_small_models():
    for tool in TOOLS.values():
        assert not any(word in json.dumps(signature(tool).schema) for word in ("$ref", "anyOf", '"title": "'))
    assert list(signature(TOOLS["process"]).schema["properties"]) == ["action", "command", "id", "wait"]


def test_every_role_can_record_a_plan():
    assert all(TOOLS["record_plan"] in role.tools for role in ROLES.values())


def test_a_plan_is_recorded_without_an_action_and_an_oversize_one_is_refused(use, mutirao):
    def plan(goal, length):
        return call("record_plan", goal=goal, steps=[{"text": "Step", "state": "done"}] * length)

    results = use(plan("First", 12), plan("Too long", 13), plan("Second", 1))

    assert (results[0], results[2]) == ("Recorded a plan of 12 steps.", "Recorded a plan of 1 step.")
    assert "at most 12 items" in results[1]
    events = mutirao.events("agent.plan", "proposed_action.created")
    events = [event for event in events if event["actor"] == "dev-1"]
    assert [event["payload"].get("goal") for event in events] == ["First", "Second"]
    assert events[1]["payload"]["steps"] == [{"text": "Step", "state": "done"}]
