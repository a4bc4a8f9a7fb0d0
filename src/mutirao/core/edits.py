"""Exact edits that leave every other byte of a file as it was."""

import codecs
import re
from difflib import SequenceMatcher
from itertools import islice

from mutirao.core.text import listing
from mutirao.core.values import Value

_MAX_LINE = 2000
_MAX_PLACES = 10_000
_MAX_ADDED = 8 << 20


class EditRefused(Exception):
    pass


class Edit(Value):
    content: bytes
    line: int
    replaced: int


def _codec(content: bytes) -> tuple[str, str]:
    """A codec that gives the same bytes back, whatever they are. The byte order mark stays a character."""
    wide = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(content[:2])
    return (wide, "surrogatepass") if wide and len(content) % 2 == 0 else ("utf-8", "surrogateescape")


def lines_of(content: bytes) -> list[str] | None:
    """None for a binary file."""
    text = content.decode(*_codec(content)).removeprefix("\ufeff")
    if "\0" in text[:8000]:
        return None
    return re.split(r"\r?\n", text.removesuffix("\n").removesuffix("\r")) if text else []


def numbered(lines: list[str], first: int) -> list[str]:
    return [
        f"{number}\t{line[:_MAX_LINE]}{' [line cut]' if len(line) > _MAX_LINE else ''}"
        for number, line in enumerate(lines, first)
    ]


def replace(content: bytes, old: str, new: str, *, everywhere: bool = False) -> Edit:
    if not old:
        raise EditRefused("`old` is empty. Quote the text to replace, or use write_file for a new file.")
    if old.replace("\r\n", "\n") == new.replace("\r\n", "\n"):
        raise EditRefused("`old` and `new` are the same, line endings aside, so there is nothing to change.")
    codec = _codec(content)
    text = content.decode(*codec)
    pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old)))
    matches = list(islice(re.finditer(pattern, text), _MAX_PLACES + 1))
    if not matches:
        raise EditRefused(_not_found(lines_of(content) or [], old))
    if len(matches) > _MAX_PLACES or (everywhere and len(matches) * len(new) > _MAX_ADDED):
        raise EditRefused("`old` occurs so often that the edit is too large. Quote more, or use sed in the terminal.")
    overlapping = re.compile(pattern).search(text, matches[0].start() + 1 + matches[0][0].startswith("\r\n"))
    if overlapping and not everywhere:
        places = matches if len(matches) > 1 else [matches[0], overlapping]
        lines = [str(text.count("\n", 0, place.start()) + 1) for place in places[:10]]
        later = " and later" if len(places) > len(lines) else ""
        raise EditRefused(
            f"`old` occurs {len(places)} times, at lines {listing(lines, 10)}{later}. "
            "Include more of the surrounding text to pick one, or set replace_all."
        )

    def with_local_endings(found: re.Match[str]) -> str:
        end = text.find("\n", found.start())
        end = text.rfind("\n") if end < 0 else end
        return ("\r\n" if end > 0 and text[end - 1] == "\r" else "\n").join(re.split(r"\r?\n", new))

    edited = re.sub(pattern, with_local_endings, text).encode(*codec)
    return Edit(edited, text.count("\n", 0, matches[0].start()) + 1, len(matches))


def _not_found(lines: list[str], old: str) -> str:
    wanted = [line.strip() for line in old.strip("\r\n").splitlines()] or [""]
    anchor = max(range(len(wanted)), key=lambda index: len(wanted[index]))
    matcher = SequenceMatcher(b=wanted[anchor][:200], autojunk=False)
    best, best_score = None, 0.5
    for index, line in enumerate(lines[:50_000]):
        matcher.set_seq1(line.strip()[:200])
        if matcher.real_quick_ratio() > best_score and matcher.quick_ratio() > best_score:
            best, best_score = (index, score) if (score := matcher.ratio()) > best_score else (best, best_score)
    if best is None:
        return "`old` is not in the file, and nothing there resembles it. Read the file again."
    start = max(0, best - anchor - 2)
    region = "\n".join(numbered(lines[start : start + min(len(wanted), 40) + 4], start + 1))
    return f"`old` is not in the file. It must match exactly, whitespace included. The nearest region is:\n{region}"
