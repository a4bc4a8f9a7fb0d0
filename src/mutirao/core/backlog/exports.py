"""Tickets from a table or from JSON."""

import csv
import io
import json
import json.scanner
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from mutirao.core.backlog.fields import NAMES, Values, field_named, in_text, squashed
from mutirao.core.backlog.tickets import MAX_TICKETS, TOO_MANY, BacklogError, Ticket, ticket
from mutirao.core.text import one_line, storable

Row = tuple[int, list[str]]  # with its line
_HEADER_WITHIN = 30  # rows
_NO_TITLE = "there is no column named title, summary or name"
_LISTS = ("criteria", "needs", "blocks", "module")  # these may fill several columns
_TELLING = re.compile("(?<!in)depend|blockedby|prerequisite|criteri")
_WRAPPERS = ("tasks", "issues", "tickets", "items", "stories", "data", "nodes")


def from_csv(text: str) -> Iterator[Ticket]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def recognised(delimiter: str) -> int:
        best = 0
        with suppress(BacklogError):
            for _, cells in islice(_rows(text, delimiter), _HEADER_WITHIN):
                best = max(best, _header_score(cells))
        return best

    return from_rows(_rows(text, max(",;\t|", key=recognised)))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    # Strict reading finds a quote that never closes, which would swallow every row after it.
    text = re.sub(rf'(?m)" +(?={re.escape(delimiter)}|$)', '"', text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise BacklogError(line, "a quotation mark is not closed, or not doubled inside a quoted field") from None


def _header_score(cells: list[str]) -> int:
    fields = set(map(field_named, cells))
    return len(fields - {None}) if "title" in fields else 0


def from_rows(rows: Iterable[Row]) -> Iterator[Ticket]:
    filled = ((line, cells) for line, cells in rows if any(map(str.strip, cells)))
    first = list(islice(filled, _HEADER_WITHIN))
    scores = [min(_header_score(cells), 2) for _, cells in first]
    if not any(scores):
        raise BacklogError(first[0][0] if first else None, _NO_TITLE)
    top = scores.index(max(scores))  # a report's own title may stand above the header
    header_line, header = first[top]
    places = _columns(header, header_line)
    for line, cells in chain(first[top + 1 :], filled):
        if cells == header:  # pasted pages repeat it
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise BacklogError(line, "this row has more fields than the header. Quote fields that hold the separator")
        if len(cells) == 1 and len(header) > 2:
            raise BacklogError(line, "this line has no separator, so it is not a row of the table. Remove or quote it")
        if _header_score(cells) > 2:
            raise BacklogError(line, "this is a second header, unlike the first. Keep one table in a file")
        yield _ticket(line, header, places, cells)


def _columns(header: list[str], line: int) -> dict[int, str]:
    """The field that each position holds, or "unclear" where ignoring it could lose a dependency or a criterion."""
    free: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        free.setdefault(squashed(name), []).append(index)
    places: dict[int, str] = {}
    for field, names in NAMES.items():
        present = [name for name in names.split() if name in free]
        indexes = [*free.pop(name) for name in (present if field in _LISTS else present[:1])]
        if len(indexes) > 1 and field not in _LISTS:
            raise BacklogError(line, f"two columns are named {one_line(header[indexes[0]])!r}. Remove one")
        places |= dict.fromkeys(indexes, field)
    return places | {index: "unclear" for name, indexes in free.items() if _TELLING.search(name) for index in indexes}


def _ticket(line: int, header: list[str], places: dict[int, str], cells: list[Any]) -> Ticket:
    values: Values = {}
    for index, cell in enumerate(cells):
        if (field := places.get(index)) and (text := _text(cell).strip()):
            if field == "unclear":
                name = one_line(header[index])
                raise BacklogError(line, f"rename {name!r} to 'depends on' or 'acceptance criteria', or remove it")
            values.setdefault(field, []).append(text)
        elif field in ("criteria", "needs") and isinstance(cell, list) and any(cell):
            raise BacklogError(line, f"{one_line(header[index])!r} must be a list of texts or ids")
    # GitHub and GitLab have no field for these, so people write them in the description.
    written = in_text(storable("".join(values.get("description", ()))).splitlines(), bullets="description")
    return ticket(line, values | {name: values.get(name, []) + written.get(name, []) for name in ("criteria", "needs")})


class _Placed(dict[str, Any]):
    offset = 0


def from_json(text: str) -> Iterator[Ticket]:
    # The plain decoder knows no lines, but is many times faster at finding that a file is too big.
    if len(_items(_json_values(text, json.JSONDecoder(strict=False)))) > MAX_TICKETS:
        raise BacklogError(None, TOO_MANY)
    line_ends = [found.start() for found in re.finditer("\n", text)]
    for item in _items(_json_values(text, _placing_decoder())):
        if isinstance(item, str):
            yield ticket(0, {"title": [item]})
            continue
        if not isinstance(item, _Placed):
            raise BacklogError(None, "each task must be an object with a title")
        line = bisect(line_ends, item.offset) + 1
        if any(item.get(name) and isinstance(item[name], list) for name in ("subtasks", "children", "tasks")):
            raise BacklogError(line, "this task holds other tasks. Put them all in one list")
        nested = item.get("fields")  # Jira keeps all but the key there
        fields = {**item, **nested} if isinstance(nested, dict) else item
        pairs = [*fields.items(), *_links(fields)]
        header = [name for name, _ in pairs]
        yield _ticket(line, header, _columns(header, line), [value for _, value in pairs])


def _links(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The dependencies among Jira's links and Linear's relations, as fields."""
    for link in _objects(fields.get("issuelinks")):
        for side in ("inward", "outward"):
            for kind in _objects(link.get("type")):
                if (field := field_named(str(kind.get(side)))) in ("needs", "blocks"):
                    yield str(field), link.get(f"{side}Issue")
    for name, field, other in (("inverseRelations", "needs", "issue"), ("relations", "blocks", "relatedIssue")):
        yield from ((field, link.get(other)) for link in _objects(fields.get(name)) if link.get("type") == "blocks")


def _objects(value: Any) -> list[dict[str, Any]]:
    value = value.get("nodes", [value]) if isinstance(value, dict) else value
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def _placing_decoder() -> Any:
    """A decoder whose objects remember where they were."""
    decoder: Any = json.JSONDecoder(object_pairs_hook=list, strict=False)
    parse_pairs = decoder.parse_object

    def parse_object(position: tuple[str, int], *rest: Any) -> tuple[_Placed, int]:
        pairs, end = parse_pairs(position, *rest)
        placed = _Placed(pairs)
        placed.offset = position[1] - 1
        if len(placed) < len(pairs):
            raise json.JSONDecodeError("A key appears twice in this object", position[0], placed.offset)
        return placed, end

    decoder.parse_object = parse_object
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder


def _json_values(text: str, decoder: json.JSONDecoder) -> list[Any]:
    """Every value in the text, which may hold one on each line."""
    values, end, content = [], 0, re.compile(r"\S")
    try:
        while start := content.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise BacklogError(error.lineno, f"this is not valid JSON ({error.msg})") from None
    except RecursionError, ValueError:
        raise BacklogError(None, "its JSON is nested too deeply, or holds too long a number") from None
    return values


def _items(values: list[Any]) -> list[Any]:
    """The tasks, wherever an export has wrapped them."""
    if len(values) != 1:
        return [*_items([value]) for value in values]
    value = values[0]
    while isinstance(value, dict):
        inner = {key: part for key, part in value.items() if not field_named(key) and isinstance(part, dict | list)}
        named = [key for key in inner if key.lower() in _WRAPPERS]
        if not named and (not inner or "fields" in inner or "title" in map(field_named, value)):
            return [value]
        named += [key for key in inner if key.lower() not in _WRAPPERS and _holds_tasks(inner[key])]
        if len(places := named or list(inner)) > 1:
            raise BacklogError(None, f"the tasks could be under any of: {one_line(', '.join(places))}. Keep one")
        value = inner[places[0]]
    if not isinstance(value, list):
        return [value]
    return [item for part in value for item in (part if isinstance(part, list) else [part])]  # a list of pages


def _holds_tasks(value: Any) -> bool:
    return isinstance(value, list) and any("title" in part or "summary" in part for part in _objects(value))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if not isinstance(value, dict):
        return "" if value is None or value is False else str(value)
    # A node of Jira's rich text, or a link to another record.
    kind, content = value.get("type"), _objects(value.get("content"))
    if kind in ("paragraph", "heading"):
        return ("## " if kind == "heading" else "") + "".join(map(_text, content))
    if kind in ("listItem", "taskItem"):
        return "- " + ("\n" if kind == "listItem" else "").join(map(_text, content))
    if kind == "hardBreak":
        return "\n"
    keys = "content text statusCategory key identifier iid number name title id description value nodes attrs url"
    return next((_text(value[key]) for key in keys.split() if key in value), "")
