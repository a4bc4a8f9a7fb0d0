"""Tickets from a Markdown list, checklist or table.

Nesting is judged by indentation alone. CommonMark would make two tasks of a numbered item and the bullet
that someone indented two spaces beneath it.
"""

import re
from collections.abc import Iterator

from mutirao.core.backlog.exports import from_rows
from mutirao.core.backlog.tickets import LIST_MARK, BacklogError, Ticket, field_named, ticket

Line = tuple[int, str]
_ID = r"#\d+|[A-Za-z]{1,12}-\d+|[A-Z]{1,4}\d+"
_LEADING_ID = re.compile(
    rf"[*`]*(?:\[({_ID}|\d+)\](?:\(\S+\))?|\(({_ID})\)|({_ID})(?=[*`]*(?::|\s+[-\u2013\u2014]\s)))[*`:]*\s*[-\u2013\u2014]?\s*"
)
_NEEDS = r"depends on|after|needs|blocked by|requires"
_TRAILING_FIELD = re.compile(
    rf"\s*[(\[](?:([A-Za-z ]{{2,20}}):|({_NEEDS})(?= +(?:{_ID}|\d+)\b)|(depends on|blocked by)) *([^()\[\]]*)[)\]]\s*$",
    re.IGNORECASE,
)
_FIELD = re.compile(r"[*_]*([A-Za-z][A-Za-z _-]{1,24}?)[*_]*:[*_]*\s*(.*)|(depends on|blocked by) +(.+)", re.IGNORECASE)
_FENCE = re.compile(r"\s*(```|~~~)")
_RULE = re.compile(r"\s*([-*_]\s*){3,}")


def from_markdown(text: str) -> Iterator[Ticket]:
    text = re.sub(r"(?ms)^<!--.*?(-->|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
    lines = list(enumerate(text.replace("\xa0", " ").expandtabs(4).split("\n"), 1))
    items = _items(lines)
    table = [(number, line.strip()) for number, line in lines if line.startswith("|")]
    if table and items:
        raise BacklogError(table[0][0], "the file has both a table and a list, and either could be the tasks")
    if table:
        rows = ((number, re.split(r"(?<!\\)\|", line)) for number, line in table if line.strip("|:- "))
        yield from from_rows((number, [cell.replace(r"\|", "|") for cell in cells]) for number, cells in rows)
        return
    ticked = [(found := LIST_MARK.match(item[0][1])) is not None and found[2] is not None for item in items]
    if any(ticked) and not all(ticked):
        raise BacklogError(
            items[ticked.index(False)][0][0],
            "this item has no checkbox, so it may be a note. Give it one, indent it, or remove it",
        )
    numbers = [found[1] for item in items if (found := LIST_MARK.match(item[0][1]))]
    for item in items:
        yield _ticket(item, numbered=len(set(numbers)) == len(items))


def _items(lines: list[Line]) -> list[list[Line]]:
    items: list[list[Line]] = []
    depth, in_item, in_fence, after_blank = None, False, False, False
    for number, line in lines:
        indent = len(line) - len(line.lstrip())
        if in_fence or not line.strip():
            pass
        elif LIST_MARK.match(line + " ") and not _RULE.fullmatch(line) and (depth is None or indent <= depth + 1):
            items.append([])
            depth, in_item = indent, True
        elif indent <= (depth or 0) and (after_blank or _RULE.fullmatch(line) or line.lstrip().startswith("#")):
            if in_item and _field(line)[0]:
                raise BacklogError(number, "this line seems to belong to the task above. Indent it")
            in_item = False
        in_fence ^= bool(_FENCE.match(line))
        after_blank = not line.strip()
        if in_item:
            items[-1].append((number, line))
    return items


def _field(line: str) -> tuple[str | None, str]:
    found = _FIELD.fullmatch(line.strip())
    name = found and field_named(found[1] or found[3])
    return (name, found[2] or found[4] or "") if found and name and name != "title" else (None, line)


def _ticket(item: list[Line], *, numbered: bool) -> Ticket:
    (number, first), *rest = item
    mark = LIST_MARK.match(first + " ")
    assert mark
    title = first[mark.end() :].strip()
    values: dict[str, list[str]] = {"status": ["done"] * (mark[2] in ("x", "X"))}
    while (found := _TRAILING_FIELD.search(title, max(0, len(title) - 2000))) and (
        name := field_named(found[1] or found[2] or found[3])
    ):
        values.setdefault(name, []).append(found[4])
        title = title[: found.start()]
    if found := _LEADING_ID.match(title):
        values["reference"], title = [found[1] or found[2] or found[3]], title[found.end() :]
    values["title"] = [re.sub(r"^\*\*([^*]+)\*\*$|^([^*]+)\*\*$", r"\1\2", title)]

    margin = min((len(line) - len(line.lstrip()) for _, line in rest if line.strip()), default=0)
    prose: list[str] = []
    heading: tuple[str, int] | None = None  # a field with no value of its own, which the bullets below it fill
    in_fence = False
    for _, line in rest:
        bullet, indent = None if in_fence else LIST_MARK.match(line), len(line) - len(line.lstrip())
        name, value = (None, line) if in_fence else _field(line[bullet.end() :] if bullet else line)
        in_fence ^= bool(_FENCE.match(line))
        if name:
            heading = None if value else (name, indent + bool(bullet))
            (prose if name == "description" else values.setdefault(name, [])).append(value)
        elif bullet:
            name = heading[0] if heading and indent >= heading[1] else "criteria"
            (prose if name == "description" else values.setdefault(name, [])).append(value)
        else:
            prose.append(line[margin:].rstrip())
    values["description"] = ["\n".join(prose)]
    if numbered and mark[1]:
        values.setdefault("reference", [mark[1]])
    return ticket(number, values)
