"""A lead's questions as a form, and the person's answers as text."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

from mutirao.core.values import Value

ARROW, _SKIPPED = " -> ", "(left to you)"
_SHORTHAND = re.compile(r"(\d)[.)]? ?([a-z])[ ,;]*")


class Question(Value):
    """One field of a form. The person may always answer in their own words."""

    text: str
    options: tuple[str, ...] = ()

    @property
    def lettered(self) -> dict[str, str]:
        return dict(zip(ascii_lowercase, self.options, strict=False))


def fill_in(form: Sequence[Question], typed: Sequence[str]) -> str:
    """Each letter becomes its option, so that a rule can quote what was chosen."""
    return "\n".join(
        _answered(question, question.lettered.get(text.lower().rstrip(")"), text))
        for question, text in zip(form, typed, strict=True)
    )


def expand(form: Sequence[Question], text: str) -> str:
    """An answer such as `1a 2c` in full. Any other stays as it is."""
    picks = [(int(number), letter) for number, letter in _SHORTHAND.findall(text.lower())]
    known = all(0 < number <= len(form) and letter in form[number - 1].lettered for number, letter in picks)
    if _SHORTHAND.sub("", text.lower()).strip() or not known:
        return text
    return "\n".join(
        _answered(question, "; ".join(question.lettered[letter] for picked, letter in picks if picked == number))
        for number, question in enumerate(form, 1)
    )


def _answered(question: Question, answer: str) -> str:
    return f"{' '.join(question.text.split())}{ARROW}{answer or _SKIPPED}"


def persons_words(text: str, *, with_questions: bool) -> str:
    lines = [line for line in text.splitlines() if not line.endswith(ARROW + _SKIPPED)]
    return "\n".join(line if with_questions else line.rpartition(ARROW)[2] for line in lines)
