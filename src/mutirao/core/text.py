"""Making text from models, commands and files fit to store, send and show."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

Span = str | tuple[str, str]  # text, or text and its style

_FILLERS = "a an the to of for with that their its and i want um uma de da do com para que quero".split()  # noqa: SIM905
_FENCE = re.compile(r"\s*+(`{3,}+(?!.*`)|~{3,})")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
SECRET_REMOVED = "[a secret was removed]"


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and no provider accepts a lone surrogate."""
    return _UNSTORABLE.sub("\ufffd", text)


def decode(data: bytes) -> str:
    return storable(data.decode(errors="replace"))


def without_colours(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Spell out the characters that could redraw a terminal, or hide or reorder what a person reads."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def clip(text: str, limit: int) -> str:
    """Keep the start and the end, where commands put their headings and their verdicts."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters left out ...]\n{text[len(text) - limit + head :]}"


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(text.split(maxsplit=limit)[:limit])
    return line if len(line) <= limit else line[: limit - 1] + "…"


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def words(text: str) -> list[str]:
    """Those that can name a branch or a folder."""
    plain = unicodedata.normalize("NFKD", text[:200].lower()).encode("ascii", "ignore").decode()
    return [word[:12] for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listing(names: Iterable[str], limit: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def bullets(lines: Iterable[str]) -> str:
    return "\n".join("- " + line.replace("\n", "\n  ") for line in lines)


def fenced(text: str, language: str = "") -> str:
    """A Markdown block that nothing in `text` can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def fence_after(line: str, fence: str) -> str:
    """The code fence that is open after this line, given the one that was open before it."""
    if not (found := _FENCE.match(line)):
        return fence
    return found[1] if not fence else "" if found[1].startswith(fence) else fence


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """For reading JSON, where a key's second value would silently replace its first."""
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{one_line(key)!r} appears twice")
        found[key] = value
    return found
