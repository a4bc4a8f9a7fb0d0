"""A ticket, the names that trackers give its fields, and the order that its dependencies impose."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from mutirao.core.text import fingerprint, listing, one_line

MAX_TICKETS = 10_000

# Where a file has several of a field's names, the first of them here is the one meant.
_NAMES = {
    "reference": "issuekey key identifier iid number ticketid taskid ticket issueid id ref no",
    "title": "title tasktitle summary taskname task name subject",
    "description": "description body details summary notes",
    "criteria": "acceptancecriteria customfieldacceptancecriteria criteria acceptance ac",
    "needs": "dependencies dependency dependson depends deps blockedby isblockedby inwardissuelinkblocks needs "
    "requires after predecessors",
    "module": "module component components area",
    "status": "statuscategory status state done completed",
}
_LISTS = ("criteria", "needs", "module")  # some exports repeat a column for each value
_DONE = frozenset(("done", "closed", "resolved", "complete", "completed", "cancelled", "canceled", "true", "yes", "x"))
_NOTHING = frozenset(("", "-", "none", "n/a", "na", "null", "nan", "[]"))
LIST_MARK = re.compile(r"\s*(?:[-*+\u2022]|(\d{1,9})[.)])\s+(?:\[([ xX]?)\]\s*)?")


class BacklogError(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)


@dataclass(frozen=True, kw_only=True)
class Ticket:
    title: str
    line: int = 0
    reference: str = ""
    description: str = ""
    criteria: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # as written, until `in_order` turns them into keys
    module: str = ""
    done: bool = False

    @property
    def key(self) -> str:
        """Ids such as 1 recur from one backlog to the next, so the title counts too."""
        return fingerprint(normal(self.title), normal(self.reference) or normal(self.description))


def normal(name: str) -> str:
    """The same for each way in which people and spreadsheets write one id or title."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    name = re.sub("[\u2010-\u2015\u2212]", "-", name).strip("#`*[]'\" ")
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name)


def _squashed(name: str) -> str:
    return "id" if name.strip() == "#" else re.sub("[^a-z]", "", unicodedata.normalize("NFKC", name).lower())


def field_named(name: str) -> str | None:
    return next((field for field, names in _NAMES.items() if _squashed(name) in names.split()), None)


def columns(header: Sequence[str], line: int) -> dict[str, list[int]]:
    """The positions that hold each field."""
    squashed, found = list(map(_squashed, header)), {}
    for field, names in _NAMES.items():
        for name in names.split():
            if places := [index for index, column in enumerate(squashed) if column == name]:
                if len(places) > 1 and field not in _LISTS:
                    raise BacklogError(line, f"two columns are named {header[places[0]].strip()!r}. Remove one")
                found[field] = places
                squashed = ["" if column == name else column for column in squashed]
                break
    return found


def ticket(line: int, values: dict[str, list[str]]) -> Ticket:
    def text(field: str, separator: str = "\n") -> str:
        return separator.join(value.strip() for value in values.get(field, ()) if normal(value) not in _NOTHING)

    if not (title := " ".join(text("title").split())):
        raise BacklogError(line, "this task has no title")
    criteria = (
        LIST_MARK.sub("", row, count=1) if LIST_MARK.match(row) else row for row in text("criteria").splitlines()
    )
    return Ticket(
        title=title,
        line=line,
        reference=text("reference").lstrip("#"),
        description=text("description"),
        criteria=tuple(filter(None, map(str.strip, criteria))),
        needs=tuple(filter(None, map(str.strip, text("needs").splitlines()))),
        module=text("module", ", "),
        done=normal(text("status")) in _DONE,
    )


def in_order(tickets: Sequence[Ticket], earlier: Iterable[tuple[str, str]] = ()) -> list[Ticket]:
    """The open tickets, each after those that it needs. `earlier` gives the id and key of tasks already imported."""
    by_key: dict[str, Ticket] = {}
    references: dict[str, set[str]] = {}
    for item in tickets:
        twin = by_key.get(item.key) or next((by_key[key] for key in references.get(normal(item.reference), ())), None)
        if twin:
            what = f"the id {item.reference}" if item.reference else f"the task {one_line(item.title)!r}"
            raise BacklogError(item.line, f"{what} is on line {twin.line} too. Keep one")
        by_key[item.key] = item
        if item.reference:
            references[normal(item.reference)] = {item.key}
    names: dict[str, set[str]] = {}
    for reference, key in earlier:
        names.setdefault(normal(reference), set()).add(key)
    titles: dict[str, set[str]] = {}
    for item in tickets:
        titles.setdefault(normal(item.title), set()).add(item.key)
    names |= titles | references

    finished = {item.key for item in tickets if item.done}
    graph = {
        item.key: [key for key in _resolve(item, names) if key not in finished] for item in tickets if not item.done
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = [by_key[key] for key in reversed(error.args[1])]
        steps = listing((item.reference or one_line(item.title, 40) for item in cycle), 12).replace(", ", " -> ")
        raise BacklogError(cycle[0].line, f"these tasks need each other in a cycle: {steps}") from None
    return [replace(by_key[key], needs=tuple(graph[key])) for key in _needs_first(graph)]


def _resolve(item: Ticket, names: dict[str, set[str]]) -> list[str]:
    keys: list[str] = []
    for written in item.needs:
        # A title may itself hold a comma or a space, so the text is split only as far as it must be.
        pieces = [written]
        for separator in (r"[,;|]", r"\band\b|&", r"\s+"):
            splits = ((piece, [part for part in re.split(separator, piece) if normal(part)]) for piece in pieces)
            pieces = [
                part
                for piece, parts in splits
                for part in ([piece] if normal(piece) in names or not _helps(parts, names, separator) else parts)
            ]
        for piece in pieces:
            found = names.get(normal(piece), set())
            if len(found) != 1:
                problem = "could mean several tasks; use an id" if found else "is no task's id or title"
                raise BacklogError(item.line, f"the dependency {one_line(piece)!r} {problem}")
            keys += found
    return list(dict.fromkeys(keys))


def _helps(parts: list[str], names: Collection[str], separator: str) -> bool:
    return bool(parts) and (separator == r"[,;|]" or any(normal(part) in names for part in parts))


def _needs_first(graph: dict[str, list[str]]) -> list[str]:
    """The file's own order, except that a task is pulled ahead of the first that needs it."""
    placed: dict[str, None] = {}
    stack = list(reversed(graph))
    while stack:
        if missing := [key for key in graph[stack[-1]] if key in graph and key not in placed]:
            stack += reversed(missing)
        else:
            placed[stack.pop()] = None
    return list(placed)
