"""Noticing that an agent goes round in circles."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from mutirao.core.conversation import Call
from mutirao.core.text import one_line
from mutirao.core.values import Value

HINT_AFTER = 3
BLOCK_AFTER = 5
_LONGEST_CYCLE = 4
HINT_MARK = "\n\n[You are repeating yourself"


@dataclass(frozen=True)
class Attempt:
    call: Call = field(compare=False)
    ok: bool
    fingerprint: int

    @classmethod
    def of(cls, call: Call, result: str, ok: bool) -> Self:
        # A failure's text often varies in timings alone. A success that says something new is progress.
        seen = result.partition(HINT_MARK)[0] if ok else ""
        return cls(call, ok, hash((call.name, repr(call.arguments), seen)))


class Loop(Value):
    calls: tuple[str, ...]
    repeats: int

    def __str__(self) -> str:
        return f"{', then '.join(f'`{call}`' for call in self.calls)}, {self.repeats} times in a row"

    @property
    def hint(self) -> str:
        return (
            f"{HINT_MARK}: {self}, with the same outcome. Doing it again will not help and will end this "
            "run. Re-read the error, question your assumption and try something different.]"
        )


def find_loop(attempts: Sequence[Attempt]) -> Loop | None:
    """The cycle that the latest calls repeat. One call that succeeds again and again is only polling."""
    if not attempts or attempts[-1] not in attempts[-_LONGEST_CYCLE - 1 : -1]:
        return None
    for length in range(1, _LONGEST_CYCLE + 1):
        cycle = attempts[-length:]
        if len(set(cycle)) == 1 and cycle[0].ok:
            continue
        repeats = 1
        while repeats < BLOCK_AFTER and attempts[-length * (repeats + 1) : -length * repeats] == cycle:
            repeats += 1
        if repeats >= HINT_AFTER:
            return Loop(tuple(one_line(attempt.call.gist, 80) for attempt in cycle), repeats)
    return None
