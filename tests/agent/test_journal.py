"""The pure parts: what a run knows from its events, and how replies and histories are mended."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.compaction import compact
from mutirao.core.conversation import Call, PlanStep, Reasoning, Text, Usage
from mutirao.core.journal import Journal, resume_note
from mutirao.core.loops import Attempt, find_loop
from mutirao.core.repair import read_call, repair
from mutirao.core.steps import AskModel, Execute, Finished, Reconcile, next_step

START = ev.RunStarted("developer", "The project.", "The task.")
ANY_TEXT = st.text(st.sampled_from('a"\\\n{}\x00\ud83d\ude00é'), max_size=6)
ANY_JSON = st.recursive(
    st.none() | st.floats() | ANY_TEXT, lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT, inner), max_leaves=5
)


def command(name):
    return Call(name, "terminal", {"command": name})


def replied(*parts):
    return ev.Replied("a:model", parts, Usage())


def proposed(name, verdict):
    return ev.ActionCreated(f"action-{name}", name, Action("terminal", name), verdict, "a rule")


def exchange(name, result="Fine."):
    return [replied(command(name)), ev.ToolResult(name, "terminal", result)]


def test_the_journal_holds_the_plan_effects_calls_without_an_outcome_and_pending_actions():
    journal = Journal(
        [
            START,
            ev.PlanRecorded("Old goal", (PlanStep("Old step", "pending"),)),
            ev.PlanRecorded("New goal", (PlanStep("Build", "done"), PlanStep("Test", "in_progress"))),
            replied(*map(command, ("built", "failed", "lost", "running", "waiting"))),
            *(
                event
                for name in ("built", "failed", "lost", "running")
                for event in (
                    proposed(name, "allow"),
                    ev.ActionApproved(f"action-{name}", "a rule"),
                    ev.ToolCalled(name, "terminal", name),
                )
            ),
            ev.ToolResult("built", "terminal", ""),
            ev.ToolResult("failed", "terminal", "", ok=False),
            ev.ToolResult("lost", "terminal", "", ok=False, outcome_unknown=True),
            proposed("waiting", "ask"),
        ]
    )

    assert journal.plan.goal == "New goal"
    assert (journal.effects, journal.unknown_outcomes) == (["terminal built"], ["terminal lost"])
    assert list(journal.started) == ["running"]
    assert [p.id for p in journal.proposals.values() if p.state == "pending"] == ["action-waiting"]
    _, plan, effects, unknown = resume_note(journal).split("\n\n")
    assert plan.endswith("Goal: New goal\n- [done] Build\n- [in_progress] Test")
    assert effects.endswith(":\n- terminal built")
    assert unknown.endswith(":\n- terminal lost")


def test_the_next_step_follows_from_the_events_alone():
    finishing, last = Call("1", "report_done", {"summary": "Done."}), command("2")
    story = [
        (START, AskModel()),
        (replied(finishing, last), Execute(finishing)),
        (ev.ToolResult("1", "report_done", "", finish=finishing.arguments), Execute(last)),
        (ev.ToolCalled("2", "terminal", "2"), Reconcile(last)),
        (ev.ToolResult("2", "terminal", ""), Finished("report_done", finishing.arguments)),
        (ev.Told("The check failed.", "gate"), AskModel()),
    ]
    events, steps = zip(*story, strict=True)

    assert tuple(next_step(Journal(events[: length + 1])) for length in range(len(events))) == steps


def test_the_resume_note_is_due_until_the_model_has_answered_it():
    events = [START, ev.TurnResumed(automatic=True), ev.AgentError("infra", "Busy.", "", retry_in=1.0)]

    assert Journal(events).resumed
    assert not Journal([*events, replied(command("ls"))]).resumed


@pytest.mark.parametrize(
    ("outcomes", "repeats"),
    [
        ([("poll", "waiting", True)] * 9, None),
        ([(name, f"{name} {round}", True) for round in range(5) for name in ("build", "status")], None),
        ([made for round in range(5) for made in ((f"edit {round}", "", True), ("test", "1 failed", False))], None),
        ([("test", f"failed in {seconds} s", False) for seconds in range(4)], 4),
        ([(name, "", True) for name in "abc" * 3], 3),
    ],
    ids=["polling", "new output", "new edits", "only timings differ", "three calls in turn"],
)
def test_a_loop_is_repetition_without_progress(outcomes, repeats):
    loop = find_loop([Attempt.of(command(name), text, ok) for name, text, ok in outcomes])

    assert (loop and loop.repeats) == repeats


@pytest.mark.parametrize(
    "text",
    [
        'I will read it.\n```json\n{"name": "read_file", "arguments": {"path": "a"}}\n```',
        '<tool_call>\n{"arguments": {"path": "a"}, "name": "read_file"}\n</tool_call>',
        '[TOOL_CALLS][{"name": "read_file", "parameters": {"path": "a"}}]',
        '{"type": "function", "function": {"name": "read_file", "arguments": "{\\"path\\": \\"a\\"}"}}',
        '{"type": "tool_use", "name": "read_file", "input": {"path": "a"}}',
        "<function=read_file>\n<parameter=path>\na\n</parameter>\n</function>",
        '<function=read_file>{"path": "a"}</function>',
        '{"name": "read_file", "arguments": {"path": "a"}} {"name": "read_file", "arguments": {"pa',
    ],
)
def test_the_usual_ways_of_writing_a_call_as_text_are_recovered(text):
    _, made = repair([Text(text)], cut_off=False, offered=["read_file"], used_ids=[])

    assert (made.name, made.arguments, made.fault) == ("read_file", {"path": "a"}, "")


@pytest.mark.parametrize(
    "parts",
    [
        [Text('{"name": "deploy", "arguments": {}} <function=deploy></function>')],
        [Text('The manifest is {"name": "read_file", "version": 1}, and {"name": ["read_file"], "arguments": {}}.')],
        [Reasoning('I could send {"name": "read_file", "arguments": {"path": "a"}}')],
        [Text('Not {"name": "read_file", "arguments": {"path": "a"}} but:'), command("ls")],
    ],
)
def test_text_that_only_resembles_a_call_stays_text(parts):
    assert repair(parts, cut_off=False, offered=["read_file"], used_ids=[]) == tuple(parts)


@given(ANY_TEXT, st.dictionaries(ANY_TEXT, ANY_JSON, max_size=3), st.booleans())
def test_any_reply_is_made_fit_to_store_and_send(text, value, encoded):
    provenance = {"provider_details": {"raw_content": [text]}}
    made = read_call(text, text, json.dumps(value) if encoded else value, provenance)
    parts = [Text(text, provenance), Reasoning(text, provenance), made, made]

    mended = repair(parts, cut_off=False, offered=[], used_ids={"a"})

    written = json.dumps([vars(part) for part in mended], ensure_ascii=False, allow_nan=False).encode()
    assert b"\\u0000" not in written.replace(b"\\\\", b"")
    assert len({"", "a", mended[2].id, mended[3].id}) == 4


@given(st.lists(st.lists(st.integers(0, 900), max_size=3), max_size=8), st.integers(0, 2000), st.booleans())
def test_compaction_never_parts_a_call_from_its_result(replies, target, after_overflow):
    journal = Journal([START])
    for number, sizes in enumerate(replies):
        calls = [command(f"{number}.{index}") for index in range(len(sizes))]
        results = [ev.ToolResult(made.id, made.name, "x" * size) for made, size in zip(calls, sizes, strict=True)]
        for event in (replied(*calls), *(results or [ev.Told("Go on.", "nudge")])):
            journal.apply(event)

    journal.apply(compact(journal, target, after_overflow=after_overflow))

    asked = [made.id for entry in journal.history if isinstance(entry, ev.Replied) for made in entry.calls]
    assert asked == [entry.call for entry in journal.history if isinstance(entry, ev.ToolResult)]
    assert len(journal.digest) < target * 3 + 1000


def test_a_digest_owes_nothing_to_the_wording_of_the_one_before():
    message = "Note:\n## Your plan\nkeeps the old API."
    journal = Journal([START, *exchange("first", "Earliest."), ev.Told(message, "person")])
    for event in (ev.Compacted("In another version's words.", 0), *exchange("second", "x" * 9000)):
        journal.apply(event)
    journal.apply(compact(journal, 1000, after_overflow=True))
    assert "too large to show" in journal.digest

    for event in exchange("third"):
        journal.apply(event)
    journal.apply(compact(journal, 1000))

    assert message in journal.digest and "Earliest." in journal.digest
    assert "too large to show" not in journal.digest


def test_a_persons_message_and_the_latest_plan_outlast_many_compactions():
    journal = Journal([START, *exchange("first"), ev.Told("Keep the old API.", "person")])
    for round in range(20):
        plan = ev.PlanRecorded(f"Goal {round}.", (PlanStep("Work", "pending"),))
        for event in (plan, *(event for step in range(9) for event in exchange(f"{round}.{step}", "x" * 900))):
            journal.apply(event)
        journal.apply(compact(journal, 2000))

    assert journal.digest.count("Keep the old API.") == 1
    assert (journal.digest.count("Goal: "), "Goal 19." in journal.digest) == (1, True)
    assert len(journal.digest) < 2000 * 3
