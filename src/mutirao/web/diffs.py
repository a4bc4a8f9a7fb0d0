"""A patch as numbered, highlighted lines."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from posixpath import basename
from typing import NamedTuple

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Literal, Name, String, is_token_subtype
from pygments.util import ClassNotFound

from mutirao.core.text import decode, printable

MAX_LINES = 5000  # of all files together; the rest is in the patch
MAX_FILES = 300
_MAX_LINE_CHARACTERS = 2000
_MAX_HIGHLIGHTED = 100_000
_HEAD = re.compile(r"(?m)^diff --git .*\n(?:(?!@@ ).*\n)*")  # a file that changed its type has two
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_STYLES = {Comment: "c", Keyword: "k", String: "s", Literal: "n", Name.Function: "f", Name.Class: "f", Name.Tag: "k"}


class Line(NamedTuple):
    kind: str  # hunk, added, removed or same
    old: int | None
    new: int | None
    html: Markup


@dataclass(frozen=True)
class File:
    path: str
    notes: list[str]
    added: int
    removed: int
    lines: list[Line]
    is_cut: bool


def read(patches: Sequence[tuple[str, str, bytes]]) -> list[File]:
    files, room, colours = [], MAX_LINES, _MAX_HIGHLIGHTED
    for before, path, patch in patches[:MAX_FILES]:
        text = decode(patch)
        rows = _HEAD.sub("", text).split("\n")[:-1]
        notes = _notes(before, path, "".join(_HEAD.findall(text)), rows)
        if len(rows) > room:
            notes.append(f"{len(rows) - room:,} more lines are only in the patch")
        shown = [_shortened(row.removesuffix("\r")) for row in rows[:room]]
        is_cut = len(rows) > room or any(len(row) > _MAX_LINE_CHARACTERS for row in rows)
        room, colours = room - len(shown), colours - sum(map(len, shown))
        added, removed = (sum(row.startswith(sign) for row in rows) for sign in "+-")
        lines = _lines(shown, _lexer(basename(path)) if colours > 0 else None)
        files.append(File(path, notes, added, removed, lines, is_cut))
    return files


def _shortened(row: str) -> str:
    extra = len(row) - _MAX_LINE_CHARACTERS
    return printable(row if extra <= 0 else f"{row[:_MAX_LINE_CHARACTERS]} [{extra:,} more characters]")


def _notes(before: str, path: str, head: str, rows: list[str]) -> list[str]:
    new, deleted = "\nnew file mode" in head, "\ndeleted file mode" in head
    crlf = {row[0] for row in rows if row.endswith("\r")}  # the lines themselves do not show it
    marks = {
        "new": new and not deleted,
        "deleted": deleted and not new,
        "type changed": new and deleted,
        f"was {before}": before != path,
        "binary": "\nBinary files" in head,
        "symbolic link": bool(re.search(r"(?m)^(new|index|deleted).* 120000$", head)),
        "submodule": bool(re.search(r"(?m)^(new|index|deleted).* 160000$", head)),
        "executable": bool(re.search(r"(?m)^new (file )?mode 100755", head)),
        "no longer executable": "\nold mode 100755" in head,
        "adds CRLF": crlf == {"+"},
        "removes CRLF": crlf == {"-"} and not deleted,
    }
    return [note for note, applies in marks.items() if applies]


@lru_cache(maxsize=1024)
def _lexer(name: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_for_filename(name, stripnl=False)
    return None


def _lines(rows: list[str], lexer: Lexer | None) -> list[Line]:
    sides = {sign: iter(_highlight([row[1:] for row in rows if row[:1] in (sign, " ")], lexer)) for sign in "+-"}
    lines, old, new = [], 0, 0
    for row in rows:
        if row[:1] == "+":
            lines.append(Line("added", None, new := new + 1, next(sides["+"])))
        elif row[:1] == "-":
            lines.append(Line("removed", old := old + 1, None, next(sides["-"])))
        elif row[:1] == " ":
            next(sides["-"])
            lines.append(Line("same", old := old + 1, new := new + 1, next(sides["+"])))
        else:
            if found := _HUNK.match(row):
                old, new = int(found[1]) - 1, int(found[2]) - 1
            lines.append(Line("hunk", None, None, Markup.escape(row)))
    return lines


def _highlight(rows: list[str], lexer: Lexer | None) -> list[Markup]:
    """A lexer may drop or add characters, so its work is used only where it gives back the very same text."""
    source = "".join(f"{row}\n" for row in rows)
    tokens = list(lexer.get_tokens(source)) if lexer else []
    if "".join(value for _, value in tokens) != source:
        return list(map(Markup.escape, rows))
    html = []
    for token, value in tokens:
        style = next((name for kind, name in _STYLES.items() if is_token_subtype(token, kind)), None)
        parts = (
            f'<span class="{style}">{part}</span>' if style and part else part for part in escape(value).split("\n")
        )
        html.append("\n".join(parts))
    return list(map(Markup, "".join(html).split("\n")))
