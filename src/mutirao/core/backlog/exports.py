"""Tickets from a table or from JSON."""

import csv
import io
import json
import json.scanner
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mutirao.core.backlog.tickets import BacklogError, Ticket, columns, field_named, ticket

Row = tuple[int, list[str]]  # with its line
_HEADER_WITHIN = 30  # rows
_NO_TITLE = "there is no column named title, summary or name"


def from_csv(text: str) -> Iterator[Ticket]:
    csv.field_size_limit(len(text) + 1)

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
    filled = [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]
    scores = [_header_score(cells) for _, cells in filled[:_HEADER_WITHIN]]
    if not any(scores):
        raise BacklogError(filled[0][0] if filled else None, _NO_TITLE)
    top = scores.index(max(scores))  # a report's own title may stand above the header
    header_line, header = filled[top]
    places = columns(header, header_line)
    for line, cells in filled[top + 1 :]:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise BacklogError(
                line, "this row has more fields than the header. Quote any field that holds the separator"
            )
        if cells != header:  # pasted pages repeat it
            cells = [*cells, *[""] * (len(header) - len(cells))]
            yield ticket(line, {field: [cells[index] for index in indexes] for field, indexes in places.items()})


class _Placed(dict[str, Any]):
    offset = 0


def from_json(text: str) -> Iterator[Ticket]:
    line_ends = [found.start() for found in re.finditer("\n", text)]
    for item in _items(_json_values(text)):
        if isinstance(item, str):
            yield ticket(0, {"title": [item]})
            continue
        if not isinstance(item, _Placed):
            raise BacklogError(None, "each task must be an object with a title")
        line = bisect(line_ends, item.offset) + 1
        nested = item.get("fields")  # Jira keeps all but the key there
        fields = {**item, **nested} if isinstance(nested, dict) else item
        values = list(fields.values())
        places = columns(list(fields), line)
        yield ticket(line, {field: [_text(values[index]) for index in indexes] for field, indexes in places.items()})


def _json_values(text: str) -> list[Any]:
    """Every value in the text, which may hold one on each line. Objects remember where they were."""
    decoder: Any = json.JSONDecoder(object_pairs_hook=list, strict=False)
    parse_pairs = decoder.parse_object

    def parse_object(position: tuple[str, int], *rest: Any) -> tuple[_Placed, int]:
        pairs, end = parse_pairs(position, *rest)
        placed = _Placed(pairs)
        placed.offset = position[1] - 1
        if len(placed) < len(pairs):
            raise json.JSONDecodeError("A key appears twice in this object", text, placed.offset)
        return placed, end

    decoder.parse_object = parse_object
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    values, end, content = [], 0, re.compile(r"\S")
    try:
        while start := content.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise BacklogError(error.lineno, f"this is not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise BacklogError(None, "its JSON is nested too deeply, or holds too long a number") from None
    return values


def _items(values: list[Any]) -> list[Any]:
    """The tasks, wherever an export has wrapped them."""
    if len(values) != 1:
        return [item for value in values for item in _items([value])]
    value = values[0]
    while isinstance(value, dict):
        inner = {key: part for key, part in value.items() if not field_named(key) and _holds_objects(part)}
        named = [key for key in inner if key.lower() in ("tasks", "issues", "tickets", "items", "stories", "data")]
        if not named and (not inner or "fields" in inner or "title" in map(field_named, value)):
            return [value]
        if len(named or inner) > 1:
            raise BacklogError(None, f"the tasks could be under any of: {', '.join(named or inner)}. Keep one")
        value = inner[next(iter(named or inner))]
    return value if isinstance(value, list) else [value]


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and bool(value))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):  # a link to another record, or a node of Jira's rich text
        if value.get("type") == "paragraph":
            return "".join(map(_text, value.get("content", [])))
        keys = ("content", "text", "key", "identifier", "number", "name", "title", "id", "nodes")
        return next((_text(value[key]) for key in keys if key in value), "")
    return "" if value is None else str(value)
