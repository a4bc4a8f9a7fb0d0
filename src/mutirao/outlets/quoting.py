"""Making a model's or a ticket's words fit for a chat service: short, inert, and without secrets."""

import os
import re
from itertools import takewhile

from mutirao.core.text import one_line, printable

_HIDDEN = "(hidden)"
_SECRET_NAME = r"(?:key|token|secret|passw(?:or)?d|passphrase|credential)"
_LABELLED = re.compile(
    rf"""({_SECRET_NAME}s?["']?\s*[=:]\s*|--[\w-]*{_SECRET_NAME}\s+|password\s+is\s+|\bbearer\s+|authorization:\s*\w+\s+)"""
    r"""("[^"]*"|'[^']*'|\S+)""",
    re.IGNORECASE,
)
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://(?:\S*@)?([^\s/?#]*)\S*", re.IGNORECASE)
_PRIVATE_KEY = re.compile(r"-----BEGIN.*", re.DOTALL)
_LONG_WORD = re.compile(r"[\w+/=-]{16,}", re.ASCII)
_RANDOM_PART = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}|[A-Z]{16}|[\da-f]{8}-[\da-f]{4}-[\da-f]{4}")
# Look-alikes, since no one way of escaping is understood by every service.
_INERT = str.maketrans(
    {"@": "(at)", "`": "'", "[": "(", "]": ")"} | {mark: chr(ord(mark) + 0xFEE0) for mark in "<>*_~|#&\\"}
)


def quoted(text: str, limit: int = 160) -> str:
    """Secrets go before the text is cut, since half of one would not be recognised."""
    for variable, value in dict(os.environ).items():
        if len(value) >= 8 and re.search(_SECRET_NAME, variable, re.IGNORECASE):
            text = text.replace(value, _HIDDEN)
    text = _PRIVATE_KEY.sub(_HIDDEN, one_line(text, limit + 1000))
    text = _LABELLED.sub(rf"\1{_HIDDEN}", _URL.sub(r"\1", text))
    text = _LONG_WORD.sub(lambda word: _HIDDEN if _looks_random(word[0]) else word[0], text)
    return printable(one_line(text, limit)).translate(_INERT)


def opening_words(command: str) -> str:
    """Enough to tell commands apart. An argument can be a password, in more forms than can be recognised."""
    words = command.split(maxsplit=2)
    plain = list(takewhile(re.compile(r"[a-z][a-z.-]*\d?").fullmatch, words[:2]))
    return quoted(" ".join(plain if plain == words else [*plain, "…"]))


def _looks_random(word: str) -> bool:
    return bool(_RANDOM_PART.search(word)) or all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", r"\d"))
