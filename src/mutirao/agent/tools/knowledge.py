"""What the file tools add from the base commit: a folder's guide when it is first touched, and skills on demand."""

import posixpath
from pathlib import Path

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.tool import Answer, ToolError
from mutirao.core import events as ev
from mutirao.core import guides, skills
from mutirao.core.guides import ON_BASE
from mutirao.core.journal import Journal
from mutirao.core.text import listing, storable
from mutirao.repo.knowledge import MAX_BYTES, Knowledge
from mutirao.repo.mirror import Mirror

_OPENING = "[The project's instructions for "
_CLOSING = "[End of the instructions.]"
_CARRIERS = ("read_file", "write_file", "edit_file")
_AFTER_COMPACTION = 8000  # or a long guide could fill a small window again each time that it was emptied
_MAX_REMEMBERED = 16
_remembered: dict[tuple[Path, str], Knowledge] = {}


async def with_guides(workspace: Workspace, path: str, text: str) -> Answer:
    """`text`, after the guides over `path` that are not in the agent's view. The nearest comes last."""
    if guides.INDEX_HEADING not in workspace.base.context or not (inside := _in_repository(path)):
        return Answer(text)
    knowledge, journal = await _knowledge(workspace), workspace.run.journal
    room = limit = _AFTER_COMPACTION if journal.compactions else guides.MAX_CHARACTERS
    for folder in reversed(guides.folders_above(inside)[1:]):
        if room > 0 and (pages := await knowledge.guide(folder)) and not _in_view(journal, folder):
            guide = _framed(folder, pages, limit)
            text, room = f"{guide}\n\n{text}", room - len(guide)  # any that is left out comes with the next call
    return Answer(text)


async def guide_at(workspace: Workspace, path: str) -> str | None:
    """A nested guide that is asked for by name comes in its usual frame, so that it does not come again."""
    inside = _in_repository(path)
    folder = next(iter(guides.by_folder([inside])), "")
    if not folder or _in_view(workspace.run.journal, folder):
        return None
    knowledge = await _knowledge(workspace)
    pages = await knowledge.guide(folder) if inside in knowledge.guide_files.get(folder, ()) else []
    return _framed(folder, pages, guides.MAX_CHARACTERS) if pages else None


async def read_on_base(workspace: Workspace, path: str) -> bytes:
    """A file's content, or the paths in a folder."""
    mirror, inside = Mirror(workspace.run.folder.mirror), _in_repository(path)
    found = (await mirror.locate(workspace.base.commit, [inside]))[0] if inside else None
    if not found:
        raise ToolError(f"The base commit has no {path}. Give a path from its root; a folder's path lists its files.")
    if found.is_folder:
        return storable("\n".join(await mirror.entries(found.id))).encode()
    if found.size > MAX_BYTES:
        raise ToolError(f"{path} is too large to read: it has {found.size:,} bytes.")
    return (await mirror.read([found.id]))[0] or b""


async def about_skill(workspace: Workspace, path: str) -> str:
    """A line on the files that come with a skill, if `path` is one and has any."""
    folder, _, name = _in_repository(path).rpartition("/")
    if name != skills.FILE or not folder:
        return ""
    others = [file for file in (await read_on_base(workspace, folder)).decode().split("\n") if file != skills.FILE]
    if not others:
        return ""
    return (
        f"\n[This skill's other files: {listing(others, 40)}. "
        f"Read one as `{ON_BASE}{folder}/FILE`, and run scripts from /workspace/{folder}.]"
    )


def _in_repository(path: str) -> str:
    """Relative to its root, or empty for a path outside it."""
    inside = posixpath.normpath(posixpath.join("/workspace", path)).removeprefix("/workspace/")
    return inside if guides.is_nameable(inside) else ""


def _framed(folder: str, pages: list[guides.Page], limit: int) -> str:
    return f"{_OPENING}{folder}/, from {pages[0].path}]\n{guides.render(pages, limit)}\n{_CLOSING}"


def _in_view(journal: Journal, folder: str) -> bool:
    """The history is the only record, so a restart repeats no guide and compaction brings one back.

    A file's lines come numbered, so no file can pass for a guide and keep the real one from a reviewer.
    """
    return any(
        isinstance(entry, ev.ToolResult)
        and entry.tool in _CARRIERS
        and entry.text.startswith(_OPENING)
        and f"\n{_OPENING}{folder}/, from " in f"\n{entry.text}"
        for entry in journal.history
    )


async def _knowledge(workspace: Workspace) -> Knowledge:
    key = path, commit = workspace.run.folder.mirror, workspace.base.commit
    mirror = Mirror(path)
    _remembered[key] = knowledge = _remembered.pop(key, None) or Knowledge(mirror, commit, await mirror.entries(commit))
    if len(_remembered) > _MAX_REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return knowledge
