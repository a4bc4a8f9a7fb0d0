"""A ticket, and the order that its dependencies impose."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from mutirao.core.backlog.fields import LIST_MARK, TRACKER_ID, Values
from mutirao.core.text import fingerprint, one_line, storable
from mutirao.core.values import Value

MAX_TICKETS = 10_000
TOO_MANY = f"it has more than the limit of {MAX_TICKETS:,} tasks"

Names = dict[str, set[str]]  # the keys that an id or a title could mean
_DONE = re.compile(r"done|closed|resolved|fixed|completed?|cancell?ed|duplicate|won'?t (do|fix)|true|yes|x")
_TICKED = re.compile(r"1|y|100%|[\u2713\u2714\u2705]\ufe0f?|\d+[-/.]\d+[-/.]\d+.*")
_NOTHING = frozenset(("", "-", "none", "nothing", "n/a", "na", "null", "nan", "no response"))
_MENTION = re.compile(rf"(?i:depends on|blocked by)[*_: ]++((?:{TRACKER_ID}(?:[ ,&]|and\b)*+)++)")
_LINK = re.compile(r"\]\([^\s()]*+\)")
_TYPOGRAPHY = {
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"), "-"),
    **dict.fromkeys(map(ord, '\u2018\u2019\u201c\u201d"'), "'"),
    **dict.fromkeys(map(ord, "`\u200b\ufeff"), ""),
}


class BacklogError(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)


class Ticket(Value, kw_only=True):
    title: str
    line: int = 0
    reference: str = ""
    description: str = ""
    criteria: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # as written, until `in_order` turns them into keys
    blocks: tuple[str, ...] = ()  # the tasks that need this one, as written
    module: str = ""
    done: bool = False
    numbered: bool = False  # the reference is only a place in a list, which moves when the list is edited
    identity: str = ""  # where its source has one that lasts

    @property
    def key(self) -> str:
        """Ids such as 1 recur from one backlog to the next, so the title counts too."""
        reference = "" if self.numbered else normal(self.reference)
        return self.identity or fingerprint(normal(self.title), reference or normal(self.description))


def normal(name: str) -> str:
    """The same for each way in which people and spreadsheets write one id or title."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().translate(_TYPOGRAPHY).split())
    name = name.strip("*_[]'. ").lstrip("#")
    number = re.fullmatch(r"(\d++)(?:\.0+)?", name)
    return number[1].lstrip("0") or "0" if number else name


def is_done(status: str) -> bool:
    return bool(_DONE.fullmatch(normal(status)))


def unwrapped(text: str, mark: str) -> str:
    before, *inside = text.strip().split(mark)
    return inside[0] if not before and inside[1:] == [""] else text.strip()


def ticket(line: int, values: Values) -> Ticket:
    def text(field: str) -> str:
        whole = storable("\n".join(values.get(field, ())).replace("\r\n", "\n")).strip()
        return "" if normal(whole) in _NOTHING else unicodedata.normalize("NFC", whole)

    def rows(field: str) -> tuple[str, ...]:
        bare = (row[mark.end() :] if (mark := LIST_MARK.match(row)) else row for row in text(field).splitlines())
        return tuple(dict.fromkeys(row.strip() for row in bare if normal(row) not in _NOTHING))

    if not (title := " ".join(unwrapped(text("title"), "**").split())):
        raise BacklogError(line, "this task has no title")
    if "\n" in (reference := text("reference").lstrip("#")):
        raise BacklogError(line, "this task has more than one id")
    description, criteria = text("description"), rows("criteria")
    mentioned = (found.strip(" ,&") for found in _MENTION.findall("\n".join((title, description, *criteria))))
    return Ticket(
        title=title,
        line=line,
        reference=re.sub(r"^(\d+)\.0$", r"\1", reference),
        description=description,
        criteria=criteria,
        needs=tuple(dict.fromkeys((*rows("needs"), *mentioned))),
        blocks=rows("blocks"),
        module=", ".join(rows("module")),
        done=is_done(text("status")) or is_done(text("done")) or bool(_TICKED.fullmatch(normal(text("done")))),
    )


def in_order(tickets: Sequence[Ticket], earlier: Iterable[tuple[str, str]] = ()) -> list[Ticket]:
    """The open tickets, each after those that it needs. `earlier` gives the id and key of tasks already imported."""
    by_key: dict[str, Ticket] = {}
    references: dict[str, str] = {}
    titles: Names = {}
    for item in tickets:
        key, reference = item.key, normal(item.reference)
        if twin := by_key.get(references.get(reference, key)):
            what = f"the id {one_line(item.reference)}" if reference in references else repr(one_line(item.title))
            raise BacklogError(item.line, f"{what} is on line {twin.line} too. Keep one")
        by_key[key] = item
        titles.setdefault(normal(item.title), set()).add(key)
        if reference:
            references[reference] = key
    names: Names = {}
    numbered = any(item.numbered for item in tickets)
    for reference, key in earlier:
        if not (numbered and reference.isdigit()):  # in a numbered list, a number means one of its own items
            names.setdefault(normal(reference), set()).add(key)
    names |= titles | {reference: {key} for reference, key in references.items()}

    graph: dict[str, dict[str, None]] = {key: {} for key, item in by_key.items() if not item.done}
    for key, needs in graph.items():
        item = by_key[key]
        for name in _split(item.needs, names):
            if (needed := _key_of(name, names, item.line)) in graph or needed not in by_key:
                needs[needed] = None
        for name in _split(item.blocks, names):
            # An export may leave out the task that this one blocks.
            if normal(name) in names or not re.fullmatch(TRACKER_ID, name):
                graph.get(_key_of(name, names, item.line), {})[key] = None
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = [by_key[key] for key in reversed(error.args[1])]
        steps = [one_line(item.reference or item.title, 40) for item in cycle[:12]] + ["..."] * (len(cycle) > 12)
        raise BacklogError(cycle[0].line, f"these tasks need each other in a cycle: {' -> '.join(steps)}") from None
    return [replace(by_key[key], needs=tuple(graph[key])) for key in _needs_first(graph)]


def _split(written: Iterable[str], names: Names) -> list[str]:
    """A title may itself hold a comma or an "and", so the text is split only as far as it must be."""
    pieces = [piece if normal(piece) in names else _LINK.sub("]", piece) for piece in written]
    for separator in (r"[,;|]", r"\band\b|&"):
        pieces = [
            part.strip()
            for piece in pieces
            for part in ([piece] if normal(piece) in names else re.split(separator, piece))
            if normal(part)
        ]
    return [*_ids(piece, names) for piece in pieces]


def _ids(piece: str, names: Names) -> list[str]:
    if normal(piece) in names:
        return [piece]
    words = piece.split()
    return words if all(normal(word) in names for word in words) else re.findall(TRACKER_ID, piece) or [piece]


def _key_of(name: str, names: Names, line: int) -> str:
    found = names.get(normal(name), set())
    if len(found) != 1:
        problem = "could mean several tasks; give them distinct ids" if found else "is no task's id or title"
        raise BacklogError(line, f"the dependency {one_line(name)!r} {problem}")
    return next(iter(found))


def _needs_first(graph: dict[str, dict[str, None]]) -> Iterator[str]:
    """The file's own order, except that a task is pulled ahead of the first that needs it."""
    seen: set[str] = set()
    stack = [("", iter(graph))]
    while stack:
        if key := next((key for key in stack[-1][1] if key in graph and key not in seen), None):
            seen.add(key)
            stack.append((key, iter(graph[key])))
        elif key := stack.pop()[0]:
            yield key
