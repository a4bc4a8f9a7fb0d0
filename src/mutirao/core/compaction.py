"""Shrinking a history that nears the model's window.

No model writes the digest. It costs nothing, cannot overflow or invent, and still works when the
provider has just refused the history. What it drops is old tool output, which can be read again.
"""

from mutirao.core import events as ev
from mutirao.core.journal import CHARACTERS_PER_TOKEN, Entry, Journal, describe_plan, size
from mutirao.core.text import clip

_HEADING = (
    "Your earlier work was condensed to save space. Files are as you left them, but their contents are no "
    "longer in view: read a file again before you edit it.\n"
)
_LOG = "\n## Earlier steps, oldest first\n"
_MESSAGES = "\n## Messages that you received\n"
_PLAN = "\n## Your plan\n"
_UNSEEN = "The latest results were too large to show. Ask for less at a time.\n"
_SMALLEST_SECTION = 500


def compact(journal: Journal, target_tokens: int, *, after_overflow: bool = False) -> ev.Compacted:
    """Keep the latest exchanges whole, and fold the rest into a line each."""
    room = target_tokens * CHARACTERS_PER_TOKEN
    cut = _cut(journal.history, room // 2)
    if not after_overflow:  # what the model has yet to read goes only when the provider has refused it
        cut = min(cut, latest_exchange(journal.history))
    old, section = journal.history[:cut], max(room // 4, _SMALLEST_SECTION)

    folded = journal.folded.with_entries(old)

    digest = _HEADING
    if folded.messages:
        digest += _MESSAGES + clip(folded.messages, section)
    if journal.plan:
        digest += _PLAN + describe_plan(journal.plan) + "\n"
    digest += _LOG + clip(folded.steps, section)
    if any(isinstance(entry, ev.ToolResult) for entry in old[latest_exchange(journal.history) :]):
        digest += _UNSEEN
    return ev.Compacted(digest, len(journal.history) - cut, after_overflow)


def latest_exchange(history: list[Entry]) -> int:
    """Where the last reply is. The model has not read what follows it."""
    return next((index for index in reversed(range(len(history))) if isinstance(history[index], ev.Replied)), 0)


def _cut(history: list[Entry], room: int) -> int:
    """The earliest reply from which the rest fits, so that no result is parted from its call."""
    cut = len(history)
    for index in reversed(range(len(history))):
        room -= size(history[index])
        if room < 0:
            break
        if isinstance(history[index], ev.Replied):
            cut = index
    return cut
