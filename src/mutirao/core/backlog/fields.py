"""The names that people and trackers give a ticket's fields, as columns or as labels in its text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from mutirao.core.text import fence_after

Values = dict[str, list[str]]

# Where a file has several names for a field of one value, the first of them here is the one meant.
NAMES = {
    "reference": "issuekey key identifier iid number ticketid taskid ticket issueid id ref no",
    "title": "title tasktitle summary taskname task name subject",
    "description": "description body details summary notes",
    "criteria": "acceptancecriteria acceptancecriterion criteria acceptance ac definitionofdone donewhen",
    "needs": "dependencies dependency dependson depends deps blockedby isblockedby blockers inwardissuelinkblocks "
    "needs requires prerequisites after predecessors",
    "blocks": "blocks blocking outwardissuelinkblocks",
    "module": "module modules component components area",
    "status": "statuscategory status state",
    "done": "done completed completedat",
}
_FIELD_NAMED = {name: field for field, names in reversed(NAMES.items()) for name in names.split()}

TRACKER_ID = r"(?<![\w/-])(?:#|[A-Z][A-Z0-9]{0,11}-)\d++\b"
ID = rf"{TRACKER_ID}|[A-Za-z]{{1,12}}-\d++|[A-Z]{{1,4}}\d++"
LIST_MARK = re.compile(
    r"\s*+(?:(?:[-*+\u2022\u2013]|(?P<number>\d{1,9})[.)])(?:\s+|$)|(?:-|(?P<tight>\d{1,9})[.)])(?=[A-Z\[])"
    r"|(?=\[[ xX]\] ))(?:\[(?P<box>[ xX/~-]?)\](?!\()\s*)?"
)
_HEADING = re.compile(r"(?:#{1,6}|h[1-6]\.) +")
_LABEL = re.compile(r"[*_]{0,3}([A-Za-z][A-Za-z _-]{1,24}?)[*_]{0,3}(?::[*_]{0,3}|$)")
_PHRASE = re.compile(rf"(?i:[*_]{{0,3}}(depends on|blocked by)[*_]{{0,3}} +)|(?i:(after|needs|requires) +)(?={ID}|\d)")
_ONLY_IDS = re.compile(rf"(?:{ID}|\d++|and|[\s,;&.])++")


@lru_cache(maxsize=1024)
def squashed(name: str) -> str:
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKC", name).lower())
    return "id" if name.strip() == "#" else letters.removeprefix("customfield")


def field_named(name: str) -> str | None:
    return _FIELD_NAMED.get(squashed(name)) if len(name) < 60 else None


def heading(line: str) -> str | None:
    found = _HEADING.match(line := line.strip())
    return line[found.end() :] if found else None


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def labelled(line: str) -> tuple[str | None, str]:
    """The field and value of a line such as `Module: auth`, or else no field and the line."""
    text = heading(line) or line.strip()
    for found in filter(None, (_LABEL.match(text), _PHRASE.match(text))):
        label, value = found[found.lastindex or 0], text[found.end() :].strip()
        field = field_named(label)
        # Many of these words also begin ordinary sentences.
        if field in ("reference", "status", "done"):
            meant = 0 < len(value.split()) <= (2 if field == "status" else 1)
        elif label.lower() == "after" or found.lastindex == 2:
            meant = bool(_ONLY_IDS.fullmatch(value))
        else:
            meant = field != "title"
        if field and meant:
            return field, value
    return None, line


def in_text(lines: Iterable[str], bullets: str) -> Values:
    """Sort the text under a title into fields. A list with no label above it goes to the field `bullets`."""
    values: Values = defaultdict(list)
    section: str | None = None  # a label with no value of its own, which the lines below it fill
    last, last_indent, section_indent, fence = "description", 0, 0, ""
    for line in lines:
        in_code, fence = fence, fence_after(line, fence)
        if in_code or fence or not line.strip():
            values[last := "description"].append(line)
            continue
        bullet, depth = LIST_MARK.match(line), indent(line)
        field, value = labelled(line[bullet.end() :] if bullet else line)
        after_gap = not bullet and last == "description" and section and values[section][-1]
        if field or heading(line) or depth < section_indent or after_gap:
            section = None
        if field and not value:
            section, section_indent = field, depth + bool(bullet)
        if field or bullet or last == "description" or not _continues(values[last][-1], depth > last_indent):
            last, last_indent = field or section or (bullets if bullet else "description"), depth
            values[last].append(line if last == "description" and not field else value.strip())
        else:
            values[last].append("\0" + value.strip())
    # Joined once at the end, since joining line by line would take quadratic time.
    return {field: "\n".join(rows).replace("\n\0", " ").split("\n") for field, rows in values.items()}


def _continues(previous: str, indented: bool) -> bool:
    return bool(previous) and (indented or previous.endswith((",", " and")))
