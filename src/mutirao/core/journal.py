"""A run's memory: everything it knows, folded from its events."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.conversation import Call, Text
from mutirao.core.loops import Attempt
from mutirao.core.text import bullets, clip, one_line
from mutirao.core.values import Value

Entry = ev.Told | ev.Replied | ev.ToolResult

STEP = "step:"  # starts the key of an action that the workflow proposes, not a model
CHARACTERS_PER_TOKEN = 3  # on the careful side for code


class Proposal(Value):
    id: str
    action: Action
    asked: bool  # it was a person's to decide
    state: Literal["pending", "approved", "denied", "executed"] = "pending"
    reason: str = ""


class Folded(Value):
    """What is kept of the entries that compactions took out of the history. Each digest is cut from it."""

    messages: str = ""
    steps: str = ""  # a line each

    def with_entries(self, entries: Iterable[Entry]) -> Folded:
        messages, steps, calls = [self.messages], [self.steps], {}
        for entry in entries:
            if isinstance(entry, ev.Replied):
                calls = {call.id: call for call in entry.calls}
                steps += [f"You said: {one_line(part.text, 600)}\n" for part in entry.parts if isinstance(part, Text)]
            elif isinstance(entry, ev.ToolResult):
                outcome = "ok" if entry.ok else "failed"
                ending = "" if entry.tool == "read_file" and entry.ok else f": {one_line(entry.text[-160:], 160)}"
                steps.append(f"{one_line(calls[entry.call].gist, 200)} -> {outcome}{ending}\n")
            elif entry.source != "nudge":
                messages.append(clip(entry.text, 4000) + "\n")
        return Folded("".join(messages), "".join(steps))


class Journal:
    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.start: ev.RunStarted | None = None
        self.history: list[Entry] = []  # what follows the brief and the digest
        self.has_replied = False
        self.folded = Folded()
        self.digest = ""
        self.compactions = 0
        self.stale_entries = 0  # those written before the last compaction changed their prefix
        self.context_tokens = 0
        self.overflowed = False  # compacted after an overflow, with no reply since
        self.plan: ev.PlanRecorded | None = None

        self.open_calls: dict[str, Call] = {}
        self.started: dict[str, ev.ToolCalled] = {}  # the calls without an outcome
        self.call_ids: set[str] = set()
        self.held: list[ev.Told] = []  # no message may come between a call and its result
        self.finish: ev.ToolResult | None = None
        self.setbacks: list[str] = []  # calls of the latest reply that did not do what the model took for granted

        self.attempts: list[Attempt] = []
        self.idle_replies = 0
        self.provider_errors = 0
        self.effects: list[str] = []
        self.unknown_outcomes: list[str] = []
        self.resumed = False
        self.tree = ""  # the name of the run's tree, once it has one
        self.written: dict[str, None] = {}  # paths, in order
        self.sandboxes = 0
        self.sandbox_restarted = False

        self.proposals: dict[str, Proposal] = {}  # by the key that proposed them
        self.refused_hosts: ev.ToolResult | None = None  # the result whose hosts a person must decide on
        self.open_hosts: set[str] = set()
        self.closed_hosts: set[str] = set()

        self._keys: dict[str, str] = {}
        self._facts: list[ev.Event] = []
        for event in events:
            self.apply(event)

    def all[E: ev.Event](self, kind: type[E]) -> list[E]:
        """The workflow's events: those that are no part of the conversation."""
        return [fact for fact in self._facts if isinstance(fact, kind)]

    def last[E: ev.Event](self, kind: type[E]) -> E | None:
        return next((fact for fact in reversed(self._facts) if isinstance(fact, kind)), None)

    def since(self, marker: type[ev.Event]) -> list[ev.Event]:
        """The workflow's events after the last of that kind."""
        return list(takewhile(lambda fact: not isinstance(fact, marker), reversed(self._facts)))[::-1]

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Replied():
                self._replied(event)
            case ev.ToolCalled(origin="model"):
                self.started[event.call] = event
            case ev.ToolResult(origin="model"):
                self._answered(event)
            case ev.ActionCreated():
                self._keys[event.id] = event.key
                self.proposals[event.key] = Proposal(event.id, event.action, event.verdict == "ask")
            case ev.ActionApproved():
                self._settle(event.id, "approved")
            case ev.ActionDenied():
                self._settle(event.id, "denied", event.reason or event.rule)
            case ev.ActionExecuted():
                self._settle(event.id, "executed")
            case ev.RequestWithdrawn() if event.id in self._keys:
                del self.proposals[self._keys[event.id]]
            case ev.Told():
                self._told(event)
            case ev.RunStarted():
                self.start = event
                self.context_tokens = (len(event.context) + len(event.brief)) // CHARACTERS_PER_TOKEN
            case ev.PlanRecorded():
                self.plan = event
            case ev.Compacted():
                self._compacted(event)
            case ev.AgentError(retry_in=float()):
                self.provider_errors += 1
            case ev.TurnResumed():
                self.resumed = True
            case ev.RunWoken(after="resume" | "provider"):  # a person gave it a fresh start
                self.provider_errors, self.overflowed = 0, False
                for key, proposal in list(self.proposals.items()):
                    if key.startswith(STEP) and proposal.state == "denied":
                        del self.proposals[key]
            case ev.TreeCreated():
                self.tree = event.tree
            case ev.TreeLost():
                self.tree = ""
            case ev.SandboxStarted():
                self.sandbox_restarted = self.sandboxes > 0
                self.sandboxes += 1
            case _:
                self._facts.append(event)

    def _replied(self, reply: ev.Replied) -> None:
        self.history.append(reply)
        self.has_replied = True
        self.open_calls = {call.id: call for call in reply.calls}
        self.setbacks = []
        self.call_ids.update(self.open_calls)
        self.idle_replies = 0 if self.open_calls else self.idle_replies + 1
        # Some servers report no usage, or only the part of the prompt that they had not cached.
        self.context_tokens = max(reply.usage.tokens, self.context_tokens + size(reply) // 4)
        self.provider_errors, self.resumed, self.overflowed = 0, False, False

    def _answered(self, result: ev.ToolResult) -> None:
        call = self.open_calls.pop(result.call)
        started = self.started.pop(result.call, None)
        self.history.append(result)
        self.context_tokens += size(result) // 4
        self.attempts.append(Attempt.of(call, result.text, result.ok))
        self.sandbox_restarted = False
        if result.outcome_unknown:
            self.unknown_outcomes.append(one_line(call.gist))
        elif started and result.ok and (started.intent or result.call in self.proposals):
            self.effects.append(one_line(call.gist))
        if started and started.intent and result.ok:
            self.written[str(call.arguments["path"])] = None
        if result.outcome_unknown or result.refused_hosts or not (started or result.ok or call.name == "record_plan"):
            self.setbacks.append(one_line(call.gist))
        if result.finish is not None:
            self.finish = result
        if result.refused_hosts:
            self.refused_hosts = result
        if not self.open_calls:
            held, self.held = self.held, []
            for message in held:
                self._told(message)

    def _told(self, message: ev.Told) -> None:
        if message.source == "network":
            self.refused_hosts = None
        if self.open_calls:
            self.held.append(message)
            return
        self.history.append(message)
        self.context_tokens += size(message) // 4
        if message.source != "network":
            self.finish = None
        if message.source not in ("nudge", "network"):  # new instructions are a fresh start
            self.attempts, self.idle_replies = [], 0

    def _settle(self, action_id: str, state: Literal["approved", "denied", "executed"], reason: str = "") -> None:
        key = self._keys[action_id]
        proposal = self.proposals[key]
        self.proposals[key] = Proposal(proposal.id, proposal.action, proposal.asked, state, reason)
        if proposal.action.type == "network" and not key.startswith(STEP):  # a step's hosts are for setup alone
            (self.closed_hosts if state == "denied" else self.open_hosts).update(proposal.action.subject.split())

    def _compacted(self, event: ev.Compacted) -> None:
        assert self.start
        cut = len(self.history) - event.kept
        self.folded, self.history = self.folded.with_entries(self.history[:cut]), self.history[cut:]
        self.digest, self.stale_entries, self.overflowed = event.digest, event.kept, event.after_overflow
        self.compactions += 1
        characters = len(self.start.context + self.start.brief + self.digest) + sum(map(size, self.history))
        self.context_tokens = characters // CHARACTERS_PER_TOKEN


def size(entry: Entry) -> int:
    if isinstance(entry, ev.Replied):
        return sum(len(str(part.arguments) if isinstance(part, Call) else part.text) for part in entry.parts)
    return len(entry.text)


def describe_plan(plan: ev.PlanRecorded) -> str:
    return f"Goal: {plan.goal}\n" + bullets(f"[{step.state}] {step.text}" for step in plan.steps)


def resume_note(journal: Journal) -> str:
    """Shown to the model once, on its first request after an interruption."""
    sections = ["You were interrupted and have been resumed. Your files are intact; background processes ended."]
    if journal.plan:
        sections.append("Your plan:\n" + describe_plan(journal.plan))
    if journal.effects:
        sections.append("Latest confirmed effects, which need no repeating:\n" + bullets(journal.effects[-10:]))
    if journal.unknown_outcomes:
        sections.append(
            "These calls started, but their outcome is unknown. Check the state before repeating one:\n"
            + bullets(journal.unknown_outcomes[-5:])
        )
    return "\n\n".join(sections)
