"""Reading, searching and changing files. All of it happens inside the sandbox."""

import hashlib
import re
import shlex
from fnmatch import fnmatchcase

from pydantic import Field

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.knowledge import about_skill, guide_at, read_on_base, with_guides
from mutirao.agent.tools.shell import STOPPED
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import edits
from mutirao.core.guides import ON_BASE
from mutirao.core.text import count
from mutirao.sandbox.sandbox import FileError

MAX_FILE_BYTES = 8 << 20
_PAGE_LINES = 1000
_PAGE_CHARACTERS = 40_000
_MAX_MATCHES = 200
_MAX_LINES = 5000
_FIND = (
    r"find {} \( -name .git -o -name node_modules -o -name .venv -o -name __pycache__ \) -prune -o -type f {} -print"
    r" 2>/dev/null | sed 's,^\(\./\)*,,' | sort"
)
_GIT = "git -c core.quotePath=false"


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
        if not self.path.startswith(ON_BASE):
            return await with_guides(workspace, self.path, self._page(await _read(workspace, self.path)))
        path = self.path.removeprefix(ON_BASE)
        if not (self.offset or self.limit) and (guide := await guide_at(workspace, path)):
            return Answer(guide)
        return Answer(self._page(await read_on_base(workspace, path)) + await about_skill(workspace, path))

    def _page(self, content: bytes) -> str:
        lines = edits.lines_of(content)
        if lines is None:
            raise ToolError(f"{self.path} is a binary file of {len(content):,} bytes.")
        if not lines:
            return f"{self.path} is empty."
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
        return "\n".join(shown)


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
        scope, has_git = shlex.join(self._pathspecs()), "git" not in workspace.sandbox.lacks
        listing, everything = (
            (_list_files(scope), _list_files(".")) if has_git else (self._find(), _FIND.format(".", ""))
        )
        command = listing
        if self.pattern and not has_git:
            flavour = "$(echo | grep -P '' >/dev/null 2>&1 && echo -P || echo -E)"
            options = f"-snHI {flavour} -C {self.context or 0} -e {shlex.quote(self.pattern)}"
            command = f"{listing} | tr '\\n' '\\0' | xargs -0 -r grep {options} --"
        elif self.pattern:
            options = f"--untracked -nIP -C {self.context or 0} -e {shlex.quote(self.pattern)}"
            command = f"{_GIT} grep {options} -- {scope}"
        lines = [line for line in await _search(workspace, command) if self.context or line != "--"]
        if len(lines) > _MAX_MATCHES:
            more = f"{len(lines) - _MAX_MATCHES:,}{' or' if len(lines) == _MAX_LINES else ''} more"
            lines[_MAX_MATCHES:] = [f"[{more} lines. Narrow the pattern, path or glob.]"]
        if lines:
            return Answer("\n".join(lines))
        totals = await _search(workspace, f"{listing} | wc -l; {everything} | wc -l")
        if totals[-2] != "0":
            return Answer(f"No matches in {count(int(totals[-2]), 'file')}.")
        if totals[-1] != "0" or self.path not in (None, "", ".", "./", "/workspace"):
            return Answer("No files have that path or name, other than any that git ignores.")
        return Answer("The repository is empty: it has no files yet.")

    def _find(self) -> str:
        """For an image without git, which cannot say what is ignored."""
        names = " -o ".join(f"-path {shlex.quote('*/' + glob.replace('**/', ''))}" for glob in self._globs())
        folder = self.path or "."
        return _FIND.format(
            shlex.quote(folder if folder[0] == "/" else f"./{folder}"), f"\\( {names} \\)" if names else ""
        )

    def _globs(self) -> list[str]:
        globs = [self.glob.removeprefix("/workspace/").removeprefix("./")] if self.glob else []
        if globs and (braces := re.fullmatch(r"(.*)\{(.*,.*)\}(.*)", globs[0])):  # git knows no *.{js,ts}
            return [braces[1] + choice + braces[3] for choice in braces[2].split(",")]
        return globs

    def _pathspecs(self) -> list[str]:
        folder = (self.path or ".").rstrip("/") or "/"
        if not (globs := self._globs()):
            return [folder]
        name = folder.rpartition("/")[2]
        if "." in name[1:] and any(fnmatchcase(name, glob) for glob in globs):
            return [folder]  # it is itself a file of that kind
        literal = re.sub(r"([][*?\\])", r"\\\1", folder)
        return [f":(glob){literal}/**/{glob}" for glob in globs]


def _list_files(scope: str) -> str:
    """The index still lists a deleted file, so those are listed twice and dropped."""
    files = f"{_GIT} ls-files --cached --others --exclude-standard -- {scope} && {_GIT} ls-files --deleted -- {scope}"
    return f"{{ {files}; }} | sort | uniq -u"


async def _search(workspace: Workspace, command: str) -> list[str]:
    script = f"{{ {command}; }} 2>&1 | head -n {_MAX_LINES} | cut -b -300"
    result = await workspace.sandbox.run(script, 60, keep=2 << 20)
    lines = result.output.removesuffix("\n").replace("\r\n", "\n").split("\n") if result.output else []
    if result.exit_code is None:
        raise ToolError(f"The search failed: {'it timed out' if result.timed_out else STOPPED}.")
    if not result.ok or (lines and lines[0].startswith(("fatal: ", "grep: "))):
        raise ToolError(f"The search failed: {''.join(lines[:1])}")
    return lines


class WriteFile(Tool):
    """Create a file, with its folders, or replace all of one. To change part of a file, use edit_file."""

    name = "write_file"
    path: str = Field(min_length=1)
    content: str

    async def prepare(self, workspace: Workspace) -> str:
        return _digest(self.content.encode())

    async def run(self, workspace: Workspace) -> Answer:
        await _write(workspace, self.path, self.content.encode())
        lines = count(len(self.content.splitlines()), "line")
        return await with_guides(workspace, self.path, f"Wrote {lines} to {self.path}.")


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
        return await with_guides(workspace, self.path, f"Edited {self.path}{places} at line {self._edit.line}.")

    async def happened(self, workspace: Workspace, intent: str) -> Answer | None:
        if _digest(await _read(workspace, self.path)) != intent:
            return None
        return await with_guides(workspace, self.path, f"Edited {self.path}.")
