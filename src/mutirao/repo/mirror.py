"""A project's host-only bare repository, where every commit of ours is made and read."""

import asyncio
import os
import re
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mutirao.core.changes import FileChange
from mutirao.core.errors import Failed
from mutirao.core.text import decode, listing
from mutirao.repo.git import Git

MAX_CHANGE_BYTES = 200 << 20
SUBMODULE = "160000"
SYMLINK = "120000"
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_ABSENT = "000000"
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color")


@dataclass(frozen=True)
class TreeEntry:
    mode: str
    blob: str
    is_new: bool = False


@dataclass(frozen=True)
class Located:
    id: str
    is_folder: bool
    size: int


@dataclass(frozen=True)
class Merge:
    tree: str  # with conflict markers in the files that `conflicts` names
    conflicts: list[str]


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.git = Git(path, {"GIT_DIR": str(path)})

    async def create(self) -> None:
        if self.path.exists():
            return
        draft = self.path.with_name(f"mirror-{secrets.token_hex(4)}")
        draft.mkdir(parents=True)
        await Git(draft)("init", "--quiet", "--bare", "--template=")
        try:
            draft.rename(self.path)
        except OSError:  # another command got there first
            shutil.rmtree(draft)

    async def keep(self, name: str, commit: str) -> None:
        await self.git("update-ref", f"refs/mutirao/{name}", commit)

    async def known(self, names: Sequence[str]) -> list[str]:
        return await known_objects(self.git, names)

    async def pack(self, wanted: Sequence[str], known: Sequence[str]) -> bytes:
        """The objects that `wanted` has and `known` lacks."""
        revisions = "".join(f"{name}\n" for name in (*wanted, *(f"^{name}" for name in known)))
        return (await self.git("pack-objects", "--revs", "--stdout", "--quiet", stdin=revisions.encode())).stdout

    async def entries(self, commit: str) -> dict[str, TreeEntry]:
        lines = (await self.git("ls-tree", "-r", "-z", commit)).paths
        rows = (line.split("\t", 1) for line in lines)
        return {path: TreeEntry(info[:6], info.rpartition(" ")[2]) for info, path in rows}

    async def read(self, names: Sequence[str]) -> list[bytes | None]:
        """The contents of blobs, named by id or as COMMIT:PATH. Symlinks are followed within the commit only."""
        if not names:
            return []
        request = os.fsencode("\n".join(names) + "\n")
        data = (await self.git("cat-file", "--batch", "--follow-symlinks", stdin=request)).stdout
        contents: list[bytes | None] = []
        position = 0
        for _ in names:
            end = data.index(b"\n", position)
            header = data[position:end].split()
            size = int(header[-1]) if header[-1].isdigit() else -1
            contents.append(data[end + 1 : end + 1 + size] if header[1] == b"blob" else None)
            position = end + 2 + size
        return contents

    async def locate(self, commit: str, paths: Sequence[str]) -> list[Located | None]:
        """What is at each path, without reading it. Symlinks are followed within the commit only."""
        if not paths:
            return []
        request = os.fsencode("".join(f"{commit}:{path}\n" for path in paths))
        data = (await self.git("cat-file", "--batch-check", "--follow-symlinks", stdin=request)).stdout
        located: list[Located | None] = []
        position = 0
        for _ in paths:
            end = data.index(b"\n", position)
            line, position = decode(data[position:end]), end + 1
            if astray := re.fullmatch(r"(?:symlink|dangling|loop|notdir) (\d+)", line):
                position += int(astray[1]) + 1
            found = re.fullmatch(r"(\w+) (blob|tree) (\d+)", line)
            located.append(Located(found[1], found[2] == "tree", int(found[3])) if found else None)
        return located

    async def tree_of(self, commit: str) -> str:
        return (await self.git("rev-parse", "--verify", f"{commit}^{{tree}}")).text

    async def changed_entries(self, old: str, new: str) -> dict[str, TreeEntry]:
        """Each changed path as it is in `new`, where a deleted one has a mode and a blob of zeros."""
        fields = (await self.git("diff-tree", "-r", "-z", old, new)).paths
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return {path: TreeEntry(mode, blob, is_new=status == "A") for (_, mode, _, blob, status), path in rows}

    async def changed_paths(self, old: str, new: str) -> list[str]:
        return list(await self.changed_entries(old, new))

    async def graft(self, commit: str, donor: str, paths: Sequence[str]) -> str:
        """The tree of `commit`, with those paths as `donor` has them."""
        entries = await self.changed_entries(commit, donor)
        return await self._with_entries(commit, {path: entries[path] for path in paths})

    async def with_files(self, commit: str, files: Mapping[str, str | None]) -> str:
        """The tree of `commit` with those files written or, for None, deleted."""
        entries = {}
        for path, text in files.items():
            blob = (await self.git("hash-object", "-w", "--stdin", stdin=(text or "").encode())).text
            entries[path] = TreeEntry(_ABSENT if text is None else "100755" if text[:2] == "#!" else "100644", blob)
        return await self._with_entries(commit, entries)

    async def _with_entries(self, commit: str, entries: Mapping[str, TreeEntry]) -> str:
        request = "".join(f"{entry.mode} {entry.blob}\t{path}\0" for path, entry in entries.items())
        with TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            await self.git("read-tree", commit, env=env)
            await self.git("update-index", "--replace", "-z", "--index-info", stdin=os.fsencode(request), env=env)
            return (await self.git("write-tree", env=env)).text

    async def first_parents(self, old: str, new: str) -> list[tuple[str, str]]:
        """The commits after `old` up to `new`, oldest first, with their subjects."""
        lines = (await self.git("log", "--first-parent", "--reverse", "--format=%H %s", f"{old}..{new}")).text
        return [(line[:40], line[41:]) for line in lines.splitlines()]

    async def changes(self, old: str, new: str) -> list[FileChange]:
        """Both sides of each changed file. A renamed file is compared with its former self too."""
        fields = iter((await self.git("diff-tree", "-r", "-z", "-M", old, new)).paths)
        files: list[tuple[str, str, str | None, str | None]] = []
        for info in fields:
            old_mode, new_mode, old_blob, new_blob, status = info[1:].split()
            before = next(fields)
            path = next(fields) if status.startswith("R") else before
            sides = ((old_mode, old_blob), (new_mode, new_blob))
            old_id, new_id = (None if mode in (_ABSENT, SUBMODULE) else blob for mode, blob in sides)
            files.append((before, path, old_id, new_id))
        blobs = list({blob for *_, old_id, new_id in files for blob in (old_id, new_id) if blob})
        await self._check_size(blobs, lambda blob: [path for _, path, *ids in files if blob in ids])
        content: dict[str | None, bytes | None] = dict(zip(blobs, await self.read(blobs), strict=True))
        return [
            FileChange(_storable(path), content.get(old_id), content.get(new_id), _storable(before))
            for before, path, old_id, new_id in files
        ]

    async def _check_size(self, blobs: list[str], paths_of: Callable[[str], list[str]]) -> None:
        request = "".join(f"{blob}\n" for blob in blobs).encode()
        sizes = [
            int(size)
            for size in (await self.git("cat-file", "--batch-check=%(objectsize)", stdin=request)).text.split()
        ]
        if sum(sizes) > MAX_CHANGE_BYTES:
            largest = _storable(listing(paths_of(blobs[sizes.index(max(sizes))])))
            raise ChangeTooLarge(
                "code",
                f"The change touches over {MAX_CHANGE_BYTES >> 20} MiB, too much to scan; the largest is {largest}.",
                "Leave generated files out of it.",
            )

    async def diff(self, old: str, new: str) -> bytes:
        return (await self.git(*_DIFF, old, new)).stdout

    async def patches(self, old: str, new: str) -> list[tuple[str, str, bytes]]:
        listed, whole = await asyncio.gather(self.git(*_DIFF, "--name-status", "-z", old, new), self.diff(old, new))
        fields, sections = iter(listed.paths), iter(re.split(rb"(?m)^diff --git ", whole)[1:])
        found = []
        for status in fields:
            before = next(fields)
            after = next(fields) if status[0] in "RC" else before
            # A file that became a link is shown as a deletion and then an addition.
            patch = b"".join(b"diff --git " + next(sections) for _ in range(2 if status == "T" else 1))
            found.append((_storable(before), _storable(after), patch))
        return found

    async def describe(self, old: str, new: str) -> tuple[str, int, int]:
        """A table of the changed files, with the number of lines added and removed."""
        table, numbers = await asyncio.gather(
            self.git(*_DIFF, "--stat=110", "--stat-count=100", old, new), self.git(*_DIFF, "--numstat", old, new)
        )
        counts = [line.split(b"\t")[:2] for line in numbers.stdout.splitlines() if not line.startswith(b"-")]
        return decode(table.stdout), sum(int(row[0]) for row in counts), sum(int(row[1]) for row in counts)

    async def commit(self, tree: str, parents: Sequence[str], message: str, at: float) -> str:
        """The same inputs give the same commit, so making one again after a crash changes nothing."""
        identity = {"NAME": "Mutirão", "EMAIL": "mutirao@localhost", "DATE": f"{int(at)} +0000"}
        env = {f"GIT_{who}_{field}": value for who in ("AUTHOR", "COMMITTER") for field, value in identity.items()}
        options = [word for parent in parents for word in ("-p", parent)]
        return (await self.git("commit-tree", tree, *options, stdin=message.encode(), env=env)).text

    async def holds(self, commit: str, text: str) -> bool:
        return (await self.git("grep", "-qF", "-f", "-", commit, stdin=text.encode(), check=False)).code == 0

    async def contains(self, commit: str, ancestor: str) -> bool:
        return (await self.git("merge-base", "--is-ancestor", ancestor, commit, check=False)).code == 0

    async def merge(self, ours: str, theirs: str, *, since: str | None = None) -> Merge:
        """With `since`, apply just what `theirs` changed after that commit, whatever history the two share."""
        if since:  # older gits take no explicit merge base, so `ours` is restated as its child
            ours = await self.commit(f"{ours}^{{tree}}", [since], "The other side", at=1e9)
        options = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
        result = await self.git("merge-tree", *options, ours, theirs, check=False)
        if result.code not in (0, 1) or not result.paths:
            raise Failed("infra", f"git could not merge: {result.complaint}.", "Mutirão needs git 2.38 or later.")
        tree, *conflicts = result.paths
        return Merge(tree, list(map(_storable, dict.fromkeys(conflicts))))


async def known_objects(git: Git, names: Sequence[str]) -> list[str]:
    found = await git("cat-file", "--batch-check=%(objectname)", stdin="".join(f"{name}\n" for name in names).encode())
    return [line for line in found.text.splitlines() if " " not in line]


class ChangeTooLarge(Failed):
    pass


def _storable(path: str) -> str:
    return decode(os.fsencode(path))
