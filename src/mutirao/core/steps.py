"""What a model's run does next. This reads only the journal, so it is the same after a wait or a crash."""

from typing import Any

from mutirao.core import events as ev
from mutirao.core.conversation import Call
from mutirao.core.errors import Failure
from mutirao.core.journal import Journal
from mutirao.core.loops import BLOCK_AFTER, find_loop
from mutirao.core.text import listing
from mutirao.core.values import Value

MAX_NUDGES = 2


class AskModel(Value):
    pass


class Execute(Value):
    call: Call


class Reconcile(Value):
    call: Call


class AskForHosts(Value):
    result: ev.ToolResult


class Nudge(Value):
    problem: str


class Finished(Value):
    tool: str
    arguments: dict[str, Any]


Outcome = Finished | Failure
Step = AskModel | Execute | Reconcile | AskForHosts | Nudge | Outcome


def next_step(journal: Journal) -> Step:
    if journal.refused_hosts:
        return AskForHosts(journal.refused_hosts)
    for call in journal.open_calls.values():
        return Reconcile(call) if call.id in journal.started else Execute(call)
    if journal.finish and journal.setbacks:
        return Nudge(
            f"was not taken as final, because you wrote it before you saw the result of: {listing(journal.setbacks)}"
        )
    if journal.finish:
        return Finished(journal.finish.tool, journal.finish.finish or {})

    advice = "Resume it with guidance, or with a more capable model."
    if (loop := find_loop(journal.attempts)) and loop.repeats >= BLOCK_AFTER and _saw_hint(journal):
        return Failure("model", f"The model is stuck in a loop: {loop}.", advice)
    if journal.idle_replies > MAX_NUDGES:
        return Failure("model", f"The model replied {journal.idle_replies} times without calling a tool.", advice)
    if journal.history and isinstance(reply := journal.history[-1], ev.Replied):
        return Nudge(
            "reached the output limit, so be briefer" if reply.cut_off else "had no tool call, and nobody reads it"
        )
    return AskModel()


def _saw_hint(journal: Journal) -> bool:
    """One reply can hold a whole loop, and then the model has not yet read its hint."""
    latest = next((len(entry.calls) for entry in reversed(journal.history) if isinstance(entry, ev.Replied)), 0)
    return latest > 0 and find_loop(journal.attempts[:-latest]) is not None
