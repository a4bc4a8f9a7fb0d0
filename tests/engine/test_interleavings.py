"""Approvals, messages, stops, compactions and crashes in any order, against real engine processes."""

import asyncio
import itertools
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import peek
from support.crashes import EXHAUSTIVE, Tripwire
from support.harness import Mutirao, Repo
from support.model import Call, Raw, ScriptedServer, done, verdict

from mutirao.core import events as ev
from mutirao.service import messaging, steering

OVERFLOW = Raw(400, '{"error": {"message": "too long", "code": "context_length_exceeded"}}')


class Interleavings(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.model, self.repo = ScriptedServer(), Repo(self.folder / "repo")
        self.mutirao = Mutirao(self.folder, self.repo, self.model)
        self.model.respond = self.respond
        self.numbers = itertools.count()
        self.during_next_call = None
        self.finishing = False
        self.said = []  # in order, less those that were cancelled
        self.decided = {}

    def respond(self, request):
        """Each call appends to a file named after its own id. The second call of a reply needs approval."""
        if request.role != "developer":
            return verdict()
        event, self.during_next_call = self.during_next_call, None
        if event == "overflow":
            return OVERFLOW
        if event == "stop":
            self.stop()
        if event == "say" and self.has_room():
            self.say()
        if self.finishing:
            return [Call("write_file", {"path": "done", "content": "yes"}), done()]
        ids = [f"effect{next(self.numbers)}" for _ in range(3)]
        commands = [f"echo ran >> {ids[0]}", f"echo ran | tee -a {ids[1]}", f"echo ran >> {ids[2]}"]
        return [Call("terminal", {"command": command}, id) for command, id in zip(commands, ids, strict=True)]

    @property
    def view(self):
        return peek.views(self.mutirao)[0]

    def queued(self):
        gone = {event.id for event in peek.events(self.mutirao, ev.MessageCancelled)}
        gone.update(id for event in peek.events(self.mutirao, ev.MessagesDelivered) for id in event.ids)
        return [event for event in peek.events(self.mutirao, ev.MessageQueued) if event.id not in gone]

    def asked(self):
        proposed = peek.events(self.mutirao, ev.ActionCreated)
        return [event for event in proposed if event.verdict == "ask" and event.action.type == "terminal"]

    def has_room(self):
        return len(self.queued()) < 10

    @initialize()
    def start(self):
        self.mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)

    @rule(
        allow=st.booleans(),
        crash_after=st.none() | st.integers(1, 30),
        event=st.sampled_from([None, "overflow", "say", "stop"]),
    )
    def go_on(self, allow, crash_after, event):
        """Do what the task waits for, then run an engine, with something happening during its model call."""
        self.unblock(allow)
        self.during_next_call = event
        wire = Tripwire(self.folder / f"trace{next(self.numbers)}", crash_after)
        result = self.mutirao.start("work", prepare=wire).wait()
        assert result.code in (1, 3, -signal.SIGKILL) and not result.err, result

    def unblock(self, allow):
        if self.view.approval:
            self.decide(allow)
        if self.view.next_command.startswith("mutirao resume"):
            self.mutirao("resume", self.view.task.id)

    @precondition(lambda self: self.view.approval)
    @rule(allow=st.booleans())
    def decide(self, allow):
        approval = self.view.approval.id
        self.mutirao(*(("approve", approval) if allow else ("deny", approval, "--reason", "No.")))
        self.decided[approval] = allow

    @precondition(has_room)
    @rule()
    def say(self):
        self.said.append(f"<message {next(self.numbers)}>")
        with peek.app_of(self.mutirao) as app:
            messaging.say(app, self.view.task.id, self.said[-1])

    @precondition(queued)
    @rule()
    def unsay(self):
        message = self.queued()[0]
        self.mutirao("unsay", message.id)
        self.said.remove(message.text)

    @precondition(lambda self: self.view.task.state != "blocked" and self.view.waiting_for != "stop")
    @rule()
    def stop(self):
        with peek.app_of(self.mutirao) as app:
            asyncio.run(steering.stop(app, self.view.task.id))

    @invariant()
    def every_history_is_valid_and_the_log_agrees_with_the_tables(self):
        assert self.model.faults == []
        assert peek.faults(self.mutirao) == []

    @invariant()
    def each_effect_happens_once_and_only_if_allowed(self):
        effects = {file.name: file.read_text() for file in self.mutirao.workspace().glob("effect*")}
        started = Counter(event.call for event in peek.events(self.mutirao, ev.ToolCalled))
        assert all(text == "ran\n" and started[name] == 1 for name, text in effects.items())
        results = peek.events(self.mutirao, ev.ToolResult)
        assert len({result.call for result in results}) == len(results)
        assert all(result.call in effects for result in results if result.ok and result.tool == "terminal")
        for asked in self.asked():
            assert self.decided.get(asked.id) or asked.key not in started

    @invariant()
    def no_approval_is_lost_or_asked_twice(self):
        asked = self.asked()
        assert len({event.key for event in asked}) == len(asked)
        pending = {self.view.approval.id} if self.view.approval else set()
        assert {event.id for event in asked} == self.decided.keys() | pending

    @invariant()
    def messages_arrive_once_and_in_order(self):
        assert [*self.view.task.notes, *(message.text for message in self.queued())] == self.said

    def teardown(self):
        """Wherever it was left, the task can still be finished."""
        try:
            self.finishing, self.during_next_call = True, None
            for _ in range(5):
                if self.view.task.state == "awaiting_user":
                    break
                self.unblock(allow=True)
                self.mutirao("work", expect=None)
            assert self.view.task.state == "awaiting_user"
            self.each_effect_happens_once_and_only_if_allowed()
            self.every_history_is_valid_and_the_log_agrees_with_the_tables()
            assert list(self.view.task.notes) == self.said
            sent = "".join(str(request.messages) for request in self.model.of("developer"))
            assert all(text in sent for text in self.said)
            assert self.repo.git("rev-list", "--count", "main") == "1"
        finally:
            self.mutirao.close()
            self.model.close()
            shutil.rmtree(self.folder)


TestInterleavings = pytest.mark.timeout(1800)(Interleavings.TestCase)
TestInterleavings.settings = settings(
    max_examples=40 if EXHAUSTIVE else 2,
    stateful_step_count=16 if EXHAUSTIVE else 8,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
