"""Reading, searching and changing files. All of it happens inside the sandbox."""

import hashlib
import shlex

from pydantic import Field

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import edits
from mutirao.core.text import count
from mutirao.sandbox.sandbox import FileError

MAX_FILE_BYTES = 8 << 20
_PAGE_LINES = 1000
_PAGE_CHARACTERS = 40_000
_MAX_MATCHES = 200


async def _read(workspace: Workspace, path: str) -> bytes:
    try:
        content = await workspace.sandbox.read(path, MAX_FILE_BYTES)
    except FileError as error:
        raise ToolError(f"Cannot read {path}: {error}. Look at it with `search` or `terminal`.") from None
    if content is None:
        raise ToolError(f"There is no file {path}. Call `search` with only a `glob` to find files by name.")
    return content


async def _write(workspace: Workspace, path: str, content: bytes) -> None:
    try:
        await workspace.sandbox.write(path, content)
    except FileError as error:
        raise ToolError(f"Cannot write {path}: {error}. Only /workspace, /tmp and your home are writable.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReadFile(Tool):
    """Read a text file. Each line comes after its number and a tab, which are not part of the file."""

    name = "read_file"
    path: str = Field(min_length=1, description="Relative to /workspace, or absolute.")
    offset: int | None = Field(None, ge=0, description="The first line to show, counting from 1.")
    limit: int | None = Field(None, ge=1, description=f"How many lines; default {_PAGE_LINES}.")

    async def run(self, workspace: Workspace) -> Answer:
        content = await _read(workspace, self.path)
        lines = edits.lines_of(content)
        if lines is None:
            raise ToolError(f"{self.path} is a binary file of {len(content):,} bytes.")
        if not lines:
            return Answer(f"{self.path} is empty.")
        first = self.offset or 1
        if first > len(lines):
            raise ToolError(f"{self.path} has only {count(len(lines), 'line')}.")
        shown, room = [], _PAGE_CHARACTERS
        for line in edits.numbered(lines[first - 1 : first - 1 + (self.limit or _PAGE_LINES)], first):
            if (room := room - len(line)) < 0:
                break
            shown.append(line)
        if (last := first + len(shown) - 1) < len(lines):
            shown.append(f"[Lines {first}-{last} of {len(lines)}. Continue with offset={last + 1}.]")
        return Answer("\n".join(shown))


class Search(Tool):
    """Search file contents for a regular expression or, with no `pattern`, list files.

    Files that git ignores are left out. Matches come as path:line:text.
    """

    name = "search"
    pattern: str | None = Field(None, description="Perl syntax. Start with (?i) to ignore case.")
    path: str | None = Field(None, description="A folder or file; default the whole repository.")
    glob: str | None = Field(None, description="Only files named like this, such as *.py.")
    context: int | None = Field(None, ge=0, le=20, description="Lines to show around each match.")

    async def run(self, workspace: Workspace) -> Answer:
        folder = (self.path or ".").rstrip("/") or "/"
        scope = shlex.quote(f":(glob){folder}/**/{self.glob}" if self.glob else folder)
        files = f"git -c core.quotePath=false ls-files --cached --others --exclude-standard -- {scope}"
        command = files
        if self.pattern:
            options = f"--untracked -nIP -C {self.context or 0} -e {shlex.quote(self.pattern)}"
            command = f"git -c core.quotePath=false grep {options} -- {scope}"
        result = await workspace.sandbox.run(f"{command} 2>&1 | head -n 5000 | cut -b -300", 60, keep=2 << 20)
        lines = [line for line in result.output.splitlines() if self.context or line != "--"]
        if not result.ok or (lines and lines[0].startswith("fatal: ")):
            raise ToolError(f"The search failed: {lines[0] if lines else 'it timed out'}")
        if len(lines) > _MAX_MATCHES:
            more = f"{len(lines) - _MAX_MATCHES:,}{' or' if len(lines) == 5000 else ''} more"
            lines[_MAX_MATCHES:] = [f"[{more} lines. Narrow the pattern, path or glob.]"]
        if lines:
            return Answer("\n".join(lines))
        searched = (await workspace.sandbox.run(f"{files} | wc -l", 60)).output.strip()
        if searched != "0":
            return Answer(f"No matches in {searched} files.")
        if self.glob or folder not in (".", "/workspace"):
            return Answer("No files have that path or name, other than any that git ignores.")
        return Answer("The repository is empty: it has no files yet.")


class WriteFile(Tool):
    """Create a file, with its folders, or replace all of one. To change part of a file, use edit_file."""

    name = "write_file"
    path: str = Field(min_length=1)
    content: str

    async def prepare(self, workspace: Workspace) -> str:
        return _digest(self.content.encode())

    async def run(self, workspace: Workspace) -> Answer:
        await _write(workspace, self.path, self.content.encode())
        return Answer(f"Wrote {count(len(self.content.splitlines()), 'line')} to {self.path}.")


class EditFile(Tool):
    """Replace one exact piece of a file.

    `old` must occur exactly once, so quote enough to be unique, with its indentation and without line
    numbers. The file keeps its own line endings. Several edits in one reply apply in order.
    """

    name = "edit_file"
    recovery = "reconcile"
    path: str = Field(min_length=1)
    old: str
    new: str
    replace_all: bool | None = Field(None, description="Replace every occurrence.")
    _edit: edits.Edit

    async def prepare(self, workspace: Workspace) -> str:
        try:
            self._edit = edits.replace(
                await _read(workspace, self.path), self.old, self.new, everywhere=bool(self.replace_all)
            )
        except edits.EditRefused as refusal:
            raise ToolError(f"{self.path} was not changed. {refusal}") from None
        return _digest(self._edit.content)

    async def run(self, workspace: Workspace) -> Answer:
        await _write(workspace, self.path, self._edit.content)
        places = f" in {self._edit.replaced} places, the first" if self._edit.replaced > 1 else ""
        return Answer(f"Edited {self.path}{places} at line {self._edit.line}.")

    async def happened(self, workspace: Workspace, intent: str) -> Answer | None:
        return Answer(f"Edited {self.path}.") if _digest(await _read(workspace, self.path)) == intent else None
