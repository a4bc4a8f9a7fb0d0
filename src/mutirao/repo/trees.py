"""The folders that sandboxes work in, and how the host reads them back without trusting them.

Host git uses the mirror's settings and an index of its own. The `.git` in a tree is for the agent's
convenience alone: the host writes it once and never reads it.
"""

import asyncio
import json
import os
import posixpath
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mutirao.core.errors import Failed, Origin
from mutirao.core.text import decode
from mutirao.repo import folders
from mutirao.repo.git import Git, execute
from mutirao.repo.leftovers import kill_leftovers
from mutirao.repo.mirror import EMPTY_TREE, SUBMODULE, Mirror
from mutirao.sandbox.sandbox import GIT_OBJECTS, WORKSPACE
from mutirao.store.home import MACHINE

NEVER_COMMITTED = """node_modules/ .venv/ /venv/ __pycache__/ *.pyc *.egg-info/ .pytest_cache/ .mypy_cache/
    .ruff_cache/ .hypothesis/ .tox/ .nox/ .nyc_output/ .coverage .DS_Store .mutirao-draft""".split()  # noqa: SIM905
_AGENT_CONFIG = """[core]
    repositoryformatversion = 0
    checkStat = minimal
[user]
    name = Mutirão
    email = mutirao@localhost
[gc]
    auto = 0
"""


@dataclass(frozen=True)
class Snapshot:
    tree: str
    nested_repositories: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What is known of the setup that made a tree's dependencies."""

    commit: str = ""
    hosts: Sequence[str] = ()
    products: Sequence[str] = ()  # as patterns for git to exclude
    read: Sequence[str] = ()  # the tracked files that it opened


def draft_name() -> str:
    """It names its process, so that an engine can remove it once that has gone."""
    return f"draft-{os.getpid()}@{MACHINE}-{secrets.token_hex(4)}"


class Tree:
    def __init__(self, folder: Path, mirror: Mirror) -> None:
        self.folder, self.mirror = folder, mirror
        self.workspace = folder / "workspace"

    def exists(self) -> bool:
        return self.workspace.is_dir()

    def draft(self) -> Self:
        return type(self)(self.folder.with_name(draft_name()), self.mirror)

    async def become(self, other: Tree) -> None:
        """Take its name, unless it exists: another run may have prepared the same meanwhile."""
        with suppress(OSError):
            self.folder.rename(other.folder)

    @property
    def setup(self) -> Setup:
        file = self.folder / "setup.json"
        return Setup(**json.loads(file.read_bytes())) if file.exists() else Setup()

    def note_setup(self, setup: Setup) -> None:
        (self.folder / "setup.json").write_text(json.dumps(vars(setup)))

    @property
    def _excluded(self) -> list[str]:
        return [*NEVER_COMMITTED, *self.setup.products]

    def _git(self, index: str = "index") -> Git:
        env = {"GIT_DIR": self.mirror.path, "GIT_WORK_TREE": self.workspace, "GIT_INDEX_FILE": self.folder / index}
        settings = {"GIT_CONFIG_PARAMETERS": "'checkout.workers=0' 'core.fsyncMethod=batch'"}
        return Git(self.workspace, {name: str(value) for name, value in env.items()} | settings)

    async def create(self, commit: str, *, head: str, branch: str, dependencies: Tree | None) -> None:
        """Check out `commit` over a private copy of the dependencies. The agent's git sees `head` as HEAD.

        It is built under another name, so a tree that exists is whole.
        """
        await self.remove()  # first, so that an owner that was frozen meanwhile cannot remove its successor's
        draft = self.draft()
        try:
            draft.folder.parent.mkdir(parents=True, exist_ok=True)
            if dependencies:
                await folders.copy(dependencies.folder, draft.folder)
            for name in ("workspace", "home", "tmp"):
                (draft.folder / name).mkdir(parents=True, exist_ok=True)
            # Git goes last because it, unlike cp, never writes through a symlink that is in its way.
            await draft._git()("read-tree", "--reset", "-u", commit)
            await draft._add_agent_repository(commit, head, branch)
            (draft.folder / "head").write_text(head)
            draft.folder.rename(self.folder)
        finally:
            await draft.remove()

    async def _add_agent_repository(self, commit: str, head: str, branch: str) -> None:
        tags = await self.mirror.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        files: dict[str, str | bytes] = {
            "HEAD": f"ref: refs/heads/{branch}\n",
            "config": _AGENT_CONFIG,
            f"refs/heads/{branch}": f"{head}\n",
            "packed-refs": tags.stdout,
            "objects/info/alternates": f"{GIT_OBJECTS}\n",
            "info/exclude": "\n".join(self._excluded) + "\n",
        }
        if (shallow := self.mirror.path / "shallow").exists():
            files["shallow"] = shallow.read_bytes()
        repository = self.workspace / ".git"
        repository.mkdir()
        for name, content in files.items():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_bytes(os.fsencode(content))
        if commit == head:
            shutil.copy2(self.folder / "index", repository / "index")
        else:
            await self._git("workspace/.git/index")("read-tree", head)

    async def reduce_to_dependencies(self, commit: str, hosts: list[str]) -> None:
        """After setup, keep only what setup added, and note it so that no task commits it."""
        read = await asyncio.to_thread(_opened, self.workspace, await self.mirror.entries(commit))
        added = await self._git()(
            "ls-files", "-z", "--others", "--directory", "--no-empty-directory", "--exclude-standard"
        )
        products = ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in added.paths if "\n" not in path]
        await self._git()("read-tree", "--reset", "-u", EMPTY_TREE)
        await folders.remove(self.workspace / ".git", self.folder / "tmp", self.folder / "run", self.folder / "index")
        setup = Setup(commit=commit, hosts=sorted({*self.setup.hosts, *hosts}), products=products, read=read)
        self.note_setup(setup)

    async def ignored_among(self, written: Sequence[str]) -> tuple[str, ...]:
        """Those of the files that a snapshot leaves out, other than caches. No sandbox may be running."""
        paths = {posixpath.relpath(posixpath.join(WORKSPACE, path), WORKSPACE) for path in written}
        inside = sorted(path for path in paths if not path.startswith("..") and "\0" not in path)[:500]
        if not inside:
            return ()
        caches = (f"--exclude={name}" for name in NEVER_COMMITTED)
        found = await self._git()("ls-files", "-z", "--others", *caches, "--", *inside)
        return tuple(path for path in found.paths if path in paths)

    async def snapshot(self) -> Snapshot:
        """Store the working files in the mirror. No sandbox may be running on them."""
        await kill_leftovers(self.folder)
        # A private copy of the index leaves no lock behind if this process is killed.
        index = self.folder / f"index-{secrets.token_hex(4)}"
        shutil.copy2(self.folder / "index", index)
        git = self._git(index.name)
        # Git would wait for ever on a named pipe in the place of a file that it reads, such as .gitignore.
        await execute(["find", self.workspace, "-type", "p", "-delete"])
        # `git add` would run git inside any nested repository, under that repository's settings.
        changed, ignored = await asyncio.gather(
            git("diff-files", "-z", "--raw", "--ignore-submodules=all"), self._newly_ignored(git)
        )
        gone, edited = list(ignored), []
        for info, path in zip(changed.paths[::2], changed.paths[1::2], strict=True):
            if SUBMODULE in info.split()[1] or info.endswith("D"):
                gone.append(path)
            elif path not in ignored:
                edited.append(path)
        # Removals go first, or a file's old entry would hide a repository that took its name.
        await self._update_index(git, "--force-remove", gone)
        excluded = (f"--exclude={name}" for name in self._excluded)
        untracked = _without_caches((await git("ls-files", "-z", "--others", "--exclude-standard", *excluded)).paths)
        await self._update_index(git, "--add", edited + [path for path in untracked if not path.endswith("/")])
        tree = (await git("write-tree")).text
        index.replace(self.folder / "index")
        return Snapshot(tree, tuple(decode(os.fsencode(path)) for path in untracked if path.endswith("/")))

    async def _update_index(self, git: Git, option: str, paths: list[str]) -> None:
        if not paths:
            return
        names = b"".join(os.fsencode(path) + b"\0" for path in paths)
        result = await git("update-index", option, "--replace", "-z", "--stdin", stdin=names, check=False)
        if result.code:
            origin: Origin = "infra" if re.search("No space left|quota exceeded", result.stderr) else "code"
            reason = f"The files could not be committed: {result.complaint}."
            raise Failed(origin, reason, f"Mend that in {self.workspace}.")

    async def _newly_ignored(self, git: Git) -> set[str]:
        """Files that an earlier snapshot took, and that the developer has since told git to ignore."""
        ignored = set((await git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")).paths)
        return ignored and ignored - (await self.mirror.entries((self.folder / "head").read_text())).keys()

    async def holds(self, values: list[str]) -> str | None:
        """A file that contains one of `values`, if there is one."""
        command = ["grep", "-rlF", "--devices=skip", "-m1", "-f", "-", "workspace", "home"]
        return (await execute(command, cwd=self.folder, stdin="\n".join(values).encode())).text.partition("\n")[
            0
        ] or None

    async def remove(self) -> None:
        if self.folder.exists():
            await kill_leftovers(self.folder)
            # Out of its name first, so that a tree which exists stays whole.
            doomed = self.folder.rename(self.draft().folder)
            await folders.remove(doomed)


def _opened(workspace: Path, paths: Iterable[str]) -> list[str]:
    """The files that were read since they were checked out. The first read moves a file's access time."""
    opened = []
    for path in paths:
        with suppress(OSError):
            times = os.lstat(f"{workspace}/{path}")
            if stat.S_ISREG(times.st_mode) and times.st_atime_ns > times.st_mtime_ns:
                opened.append(path)
    return opened


def _without_caches(paths: list[str]) -> list[str]:
    """Cargo and other tools mark their output folders with a tag file."""
    caches = tuple(path.removesuffix("CACHEDIR.TAG") for path in paths if path.endswith("/CACHEDIR.TAG"))
    return [path for path in paths if not path.startswith(caches)]
