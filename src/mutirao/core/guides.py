"""A repository's instructions for agents: which files they are, what they import, and how they are shown."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from mutirao.core.edits import lines_of
from mutirao.core.text import fence_after, storable
from mutirao.core.values import Value

ON_BASE = "base:"  # before a path, it has read_file take the file from the base commit
INDEX_HEADING = "# Instructions for particular folders"
MAX_CHARACTERS = 24_000
_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_PLACE = re.compile(r"(?:(.*?)/)??(AGENTS\.md|CLAUDE\.md|\.claude/CLAUDE\.md)")
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s`])+)")


class Page(Value):
    path: str
    text: str


def is_nameable(path: str) -> bool:
    """Whether it lies in the repository, and can be put on one line of a prompt or of a request to git."""
    return path.isprintable() and len(path) <= 1000 and path.partition("/")[0] not in ("", ".", "..")


def text_of(content: bytes) -> str:
    """The same text whichever editor saved it, and none for a binary file."""
    return storable("\n".join(lines_of(content) or ())).replace("\r", "\n").rstrip()


def by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    """The guides of each folder that has any, shallowest first. The root is the empty name."""
    places = [
        (found[1] or "", _NAMES.index(found[2]), path)
        for path in paths
        if path.endswith(_NAMES) and is_nameable(path) and (found := _PLACE.fullmatch(path))
    ]
    folders: dict[str, list[str]] = {}
    for folder, _, path in sorted(places, key=lambda place: (place[0].count("/"), place)):
        folders.setdefault(folder, []).append(path)
    return folders


def folders_above(path: str) -> list[str]:
    """From the root down to the one that holds `path`."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def imports(page: Page) -> list[str]:
    """The paths that its `@` mentions outside code would name. Many are no files, but people or packages."""
    mentions = [page.text] if _is_flattened_link(page.text) else _IMPORT.findall(_prose(page.text))
    names = (mention.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*") for mention in mentions)
    paths = (posixpath.normpath(posixpath.join(posixpath.dirname(page.path), name)) for name in names if name)
    return list(dict.fromkeys(filter(is_nameable, paths)))


def only_points(page: Page) -> bool:
    return _is_flattened_link(page.text) or all(word.startswith("@") for word in page.text.split())


def _is_flattened_link(text: str) -> bool:
    """Where there are no symlinks, git writes one as a file that holds its target, and people commit that."""
    return bool(re.fullmatch(r"[\w./-]+\.md", text))


def _prose(text: str) -> str:
    lines, fence = [], ""
    for line in text[:MAX_CHARACTERS].split("\n"):
        in_code, fence = fence, fence_after(line, fence)
        if not (in_code or fence):
            lines.append(re.sub(r"`+[^`]*`+", "", line))
    return "\n".join(lines)


def is_cut(pages: Sequence[Page]) -> bool:
    return sum(len(page.text) for page in pages) > MAX_CHARACTERS


def render(pages: Sequence[Page], room: int = MAX_CHARACTERS) -> str:
    """The caller's heading names the first page."""
    sections: list[str] = []
    for page in pages:
        text = page.text
        if len(text) > room:
            text = text[:room].rpartition("\n")[0] or text[:room]
            line = page.text.count("\n", 0, len(text) + 1) + 1
            text += f"\n[Cut here: read {page.path} for the rest, as `{ON_BASE}{page.path}` with offset={line}.]"
        room = max(room - len(page.text), 0)
        sections.append(f"## From {page.path}\n\n{text.strip()}" if sections else text.strip())
    return "\n\n".join(sections)
