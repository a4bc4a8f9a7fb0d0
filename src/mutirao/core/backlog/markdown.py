"""Tickets from a Markdown list, checklist or table.

Nesting is judged by indentation alone. CommonMark would make two tasks of a numbered item and the bullet
that someone indented two spaces beneath it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from mutirao.core.backlog.exports import from_rows
from mutirao.core.backlog.fields import (
    ID,
    LIST_MARK,
    TRACKER_ID,
    field_named,
    heading,
    in_text,
    indent,
    labelled,
)
from mutirao.core.backlog.tickets import MAX_TICKETS, BacklogError, Ticket, is_done, ticket, unwrapped
from mutirao.core.text import fence_after
from mutirao.core.values import Value

Line = tuple[int, str]
_DASH = r"[-\u2013\u2014]"
_LEADING_ID = re.compile(
    rf"([*`]*+)(?:\[({ID}|\d+)\]|\(({ID})\)|({ID})(?=[*`]*+(?::|\s++{_DASH}\s))"
    rf"|(#\d+|[A-Z]{{2,12}}-\d+)(?=[*`]*+ [A-Z*]))([*`:]*+)\s*+(?:{_DASH}\s+)?"
)
_ASIDE = re.compile(r" ?[*_]?(?:\(((?:[^()]|\([^()]*+\))*+)\)|\[([^\[\]]*+)\])[*_]?")
_NEXT_LABEL = re.compile(rf"(?:[,;.|]| {_DASH}) (?=[*_]{{0,3}}(?:depends on|blocked by|module:))", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\A---\n\w+:.*?\n---$", re.DOTALL | re.MULTILINE)
_RULE = re.compile(r" *+(?:[-*_] *+){3,}+")


class _Item(Value):
    line: int
    number: str
    box: str | None
    depth: int
    done: bool
    title: str
    body: list[str]


def from_markdown(text: str) -> Iterator[Ticket]:
    items, table = _outline(text)
    if table and items:
        raise BacklogError(table[0][0], "the file has both a table and a list, and either could be the tasks")
    for _, rows in groupby(enumerate(table), lambda row: row[1][0] - row[0]):  # adjacent lines make one table
        yield from from_rows((number, _cells(line)) for _, (number, line) in rows if line.strip("|:- "))
    if 0 < len(plain := [item for item in items if item.box is None]) < len(items):
        raise BacklogError(
            plain[0].line, "this item has no checkbox, so it may be a note. Give it one, indent it, or remove it"
        )
    numbers = [item.number for item in items if item.number]
    distinct = len(set(numbers)) == len(numbers)
    for item in items:
        found = _ticket(item)
        if item.number and not found.reference:
            found = replace(found, reference=item.number if distinct else "", numbered=True)
        yield found


def _cells(line: str) -> list[str]:
    return [re.sub("<br ?/?>", "\n", cell.replace(r"\|", "|")) for cell in re.split(r"(?<!\\)\|", line)]


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line outside the comments, with its number and whether it is code."""
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    fence, in_comment, opened = "", False, 0
    for number, line in enumerate(text.replace("\xa0", " ").expandtabs(4).split("\n"), 1):
        if not fence and not in_comment:
            opened, in_comment = number, line.lstrip().startswith("<!--")
        if in_comment:
            _, closed, line = line.partition("-->")
            in_comment = not closed
            if not line.strip():
                continue
        in_code, fence = fence, fence_after(line, fence)
        yield number, line.rstrip(), bool(in_code or fence)
    if fence or in_comment:
        raise BacklogError(opened, "this code block or comment is never closed, so it hides the rest of the file")


def _outline(text: str) -> tuple[list[_Item], list[Line]]:
    """The list's items, and the rows of the tables outside it."""
    items: list[_Item] = []
    table: list[Line] = []
    item, section, previous = None, "", ""
    for number, line, is_code in _lines(text):
        depth, is_rule, title = indent(line), _RULE.fullmatch(line), heading(line)
        mark = None if is_rule else LIST_MARK.match(line)
        digits = (mark["number"] or mark["tight"] or "") if mark else ""
        # One stray space does not nest an item among others of its kind.
        nested = item is not None and depth > item.depth + (mark is not None and bool(digits) == bool(item.number))
        if is_code or not line or nested:
            pass
        elif mark:
            name, box = line[mark.end() :], mark["box"]
            in_list = item and bool(digits) != bool(item.number)
            if in_list or _is_detail(name) or _announces_details(section) or (item and _announces_details(previous)):
                raise BacklogError(number, "this item may be a task or a detail of one. Indent details under a task")
            if len(items) > MAX_TICKETS:
                break
            item = _Item(number, digits, box, depth, box in ("x", "X") or is_done(section), name, [])
            items.append(item)
            previous = line
            continue
        elif not item or not previous or is_rule or title:
            if _is_detail(line) or (title and re.match(rf"[*\[]*+{TRACKER_ID}", title)):
                raise BacklogError(number, "each task must be an item of a list, with its details indented under it")
            if line.lstrip().startswith("|"):
                table.append((number, line.strip()))
            if title or line.endswith((":", "**")):
                section = (title or line).strip("*: ")
            item = None
        if item:
            item.body.append(line)
        previous = line
    return items, table


def _is_detail(line: str) -> bool:
    return labelled(line)[0] in ("criteria", "needs")


def _announces_details(line: str) -> bool:
    return (
        not line[:1].isspace()
        and not LIST_MARK.match(line)
        and field_named(line) in ("description", "criteria", "needs")
    )


def _ticket(item: _Item) -> Ticket:
    margin = min((indent(line) for line in item.body if line), default=0)
    values = in_text((line[margin:] for line in item.body), bullets="criteria")

    def take(parts: list[str]) -> bool:
        fields = [(field, value) for field, value in map(labelled, parts) if field and value]
        if all_labelled := len(fields) == len(parts):
            for field, value in fields:
                values.setdefault(field, []).append(value)
        return all_labelled

    title = re.sub(rf"\[({ID})\]\([^\s()]*+\)", r"[\1]", item.title)
    title = _ASIDE.sub(lambda found: "" if take(_NEXT_LABEL.split(found[1] or found[2] or "")) else found[0], title)
    first, *rest = _NEXT_LABEL.split(title)
    title = first if take(rest) else title
    struck = unwrapped(title, "~~") != title.strip()
    title = unwrapped(title, "~~")
    if found := _LEADING_ID.match(title):
        opening, *ids, closing = found.groups()
        values["reference"] = [next(filter(None, ids))]
        title = ("" if closing.strip(":") else opening) + title[found.end() :]
    if item.done or struck:
        values["status"] = ["done"]
    return ticket(item.line, values | {"title": [title]})
