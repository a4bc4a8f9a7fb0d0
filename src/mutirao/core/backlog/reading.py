"""From a file's bytes to its tickets."""

from itertools import islice

from charset_normalizer import from_bytes

from mutirao.core.backlog.exports import from_csv, from_json
from mutirao.core.backlog.markdown import from_markdown
from mutirao.core.backlog.tickets import MAX_TICKETS, TOO_MANY, BacklogError, Ticket
from mutirao.core.text import storable, without_colours

MAX_BYTES = 32 << 20
_READERS = {
    **dict.fromkeys(("md", "markdown", "txt"), from_markdown),
    **dict.fromkeys(("csv", "tsv"), from_csv),
    **dict.fromkeys(("json", "jsonl", "ndjson"), from_json),
}


def read(name: str, data: bytes) -> list[Ticket]:
    reader = _READERS.get(name.rpartition(".")[2].lower() if "." in name else "md")
    if reader is None:
        raise BacklogError(None, "a backlog is a .md, .csv or .json file. Export it as one of those")
    if len(data) > MAX_BYTES:
        raise BacklogError(None, f"it is over the limit of {MAX_BYTES >> 20} MiB")
    decoded = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise BacklogError(None, "it is not text that can be read. Save it as UTF-8")
    text = storable(without_colours(str(decoded))).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    tickets = list(islice(reader(text), MAX_TICKETS + 1))
    if len(tickets) > MAX_TICKETS:
        raise BacklogError(tickets[-1].line, TOO_MANY)
    if not tickets:
        raise BacklogError(None, "it holds no tasks. In Markdown, each task is an item of a list")
    return tickets
