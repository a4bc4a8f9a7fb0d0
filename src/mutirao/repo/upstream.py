"""The repository that the user gave: a folder of theirs, or a URL. Only `land` changes their files."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mutirao.core.errors import Failed, UsageError
from mutirao.repo.forges.accounts import account_for
from mutirao.repo.git import Git
from mutirao.repo.mirror import Mirror, known_objects
from mutirao.store.home import absolute

_URL = re.compile(r"(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:")
_FETCH = ("fetch", "--quiet", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow")


class Upstream(Protocol):
    @property
    def source(self) -> str: ...

    async def default_branch(self) -> str: ...

    async def tip(self, branch: str) -> str | None: ...

    async def publish(
        self, mirror: Mirror, branch: str, commit: str, replacing: str | None, built_on: Sequence[str]
    ) -> None:
        """Point one of our branches at `commit`, provided that it is still at `replacing`."""

    async def land(self, mirror: Mirror, branch: str, commit: str, parent: str) -> None:
        """Move the base branch forward from `parent` to `commit`."""


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


def upstream_of(source: str) -> Upstream:
    return Remote(source) if is_url(source) else Local(source)


def _with_access(source: str, folder: Path, env: Mapping[str, str] | None = None) -> Git:
    account = account_for(source)
    return Git(folder, {**(env or {}), **(account.for_git() if account else {})}, as_user=True)


async def locate(given: str) -> Upstream:
    """Check what a person typed, and name the repository the same way from wherever it was typed."""
    if is_url(given):
        if re.match(r"https?://[^/]*@", given):
            raise UsageError("The repository URL holds a credential. Remove it, and set your forge's token.")
        return Remote(given.rstrip("/"))
    folder = absolute(given, "The repository")
    if not folder.is_dir():
        raise UsageError(f"There is no repository at {given}: no such folder.")
    git = Git(folder, as_user=True)
    found = await git("rev-parse", "--show-toplevel", check=False)
    if found.code and "work tree" in found.stderr:
        found = await git("rev-parse", "--absolute-git-dir", check=False)
    if found.code:
        cause = "run `git init` and commit first" if "not a git repository" in found.stderr else found.complaint
        raise UsageError(f"{folder} is not a usable git repository: {cause}.")
    return Local(found.text)


async def refresh(upstream: Upstream, mirror: Mirror, branch: str, tip: str) -> None:
    """Bring the branch's tip, with its history and tags, into the mirror."""
    await mirror.create()
    if await mirror.git.resolve(ref := f"refs/mutirao/bases/{tip}") != tip:
        git = _with_access(upstream.source, mirror.path, mirror.git.env)
        fetch = (*_FETCH, "--end-of-options", upstream.source, f"+refs/heads/{branch}:{ref}")
        if (first := await git(*fetch, check=False)).code:
            _refuse_unusable(upstream.source, first.stderr)
            await git(*fetch)  # another command's fetch may have held a lock
        await mirror.keep(f"bases/{tip}", tip)


def _refuse_unusable(source: str, complaint: str) -> None:
    """Git's own words for the first of these speak of corruption."""
    if "promisor remote" in complaint:
        raise Failed(
            "infra",
            f"{source} is a partial clone, which lacks part of its history.",
            "Complete it with `git fetch --refetch --no-filter`, or give --repo its URL.",
        )
    if "mismatched algorithms" in complaint:
        raise Failed("infra", f"{source} names its objects by SHA-256.", "Mutirão needs a repository that uses SHA-1.")


async def follow(upstream: Upstream, mirror: Mirror, branch: str) -> str:
    """The branch's tip as it is now, in the mirror."""
    tip = await upstream.tip(branch)
    if tip is None:
        raise Failed("infra", f"The base branch {branch} is gone.", "Make it again, then try again.")
    await refresh(upstream, mirror, branch, tip)
    return tip


async def publish(
    upstream: Upstream, mirror: Mirror, branch: str, commit: str, built_on: Sequence[str], ours: set[str]
) -> None:
    """Safe to repeat. `ours` holds the commits that we may have put there before."""
    current = await upstream.tip(branch)
    if current == commit:
        return
    if current and current not in ours:
        raise Failed(
            "policy",
            f"{branch} has commits that Mutirão did not make, so it was left as it is.",
            "Keep those commits under another name and reset the branch to ours, then resume the task.",
        )
    await upstream.publish(mirror, branch, commit, current, built_on)


@dataclass(frozen=True)
class Local:
    source: str

    @property
    def _git(self) -> Git:
        return Git(Path(self.source), as_user=True)

    async def default_branch(self) -> str:
        head = await self._git("symbolic-ref", "--quiet", "HEAD", check=False)
        if head.code:
            raise UsageError(f"No branch is checked out in {self.source}. Switch to one, or pass --base BRANCH.")
        return head.text.removeprefix("refs/heads/")

    async def tip(self, branch: str) -> str | None:
        if not Path(self.source).is_dir():
            raise Failed("infra", f"The repository {self.source} is gone.", "Put it back, then try again.")
        found = await self._git("show-ref", "--verify", "--hash", f"refs/heads/{branch}", check=False)
        return None if found.code else found.text

    async def has(self, branch: str) -> bool:
        """In a repository of its own: git would otherwise answer for one that holds the folder."""
        return Path(self.source, ".git", "HEAD").exists() and await self.tip(branch) is not None

    async def is_dirty(self) -> bool:
        status = await self._git(
            "status", "--porcelain", "--ignore-submodules", check=False, env={"GIT_OPTIONAL_LOCKS": "0"}
        )
        return bool(status.stdout)

    async def publish(
        self, mirror: Mirror, branch: str, commit: str, replacing: str | None, built_on: Sequence[str]
    ) -> None:
        if folder := await self._checkout_of(branch):
            raise Failed(
                "policy",
                f"{branch} is checked out in {folder}, so it was left as it is.",
                "Switch to another branch there, then resume the task.",
            )
        await self._receive(mirror, commit, built_on)
        await self._git("update-ref", "-m", "mutirao: publish", f"refs/heads/{branch}", commit, replacing or "")

    async def land(self, mirror: Mirror, branch: str, commit: str, parent: str) -> None:
        await self._receive(mirror, commit, [parent])
        folder = await self._checkout_of(branch)
        if folder is None:
            await self._git("update-ref", "-m", "mutirao: merge", f"refs/heads/{branch}", commit, parent)
            return
        if (await self.tip(branch) or "") != parent:
            raise Failed("infra", f"{branch} moved while the merge was being checked.", "Merge again.")
        # The user's settings for this branch could otherwise turn the merge into a squash.
        env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"branch.{branch}.mergeOptions", "GIT_CONFIG_VALUE_0": ""}
        options = ("--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures")
        result = await Git(Path(folder), as_user=True)("merge", *options, commit, check=False, env=env)
        if result.code:
            files = [line.strip() for line in result.stderr.splitlines() if line.startswith("\t")]
            cause = f"it would overwrite your own {', '.join(files)}" if files else result.complaint
            raise Failed(
                "policy", f"Nothing was merged: {cause}.", f"Commit, stash or move that in {folder}, then merge again."
            )

    async def bootstrap(self, mirror: Mirror, branches: Sequence[str], commit: str) -> None:
        """Make the repository, with the first of the branches checked out. It goes on from wherever it stopped."""
        folder = Path(self.source)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / ".git").is_dir():
            raise Failed("policy", f"{folder} is no longer empty, so it was left as it is.", "Empty it, then resume.")
        await self._git("init", "--quiet", f"--initial-branch={branches[0]}")
        await self._receive(mirror, commit, [])
        for branch in reversed(branches):  # the first is last, so its tip shows that the work is whole
            if await self.tip(branch) is None:
                await self.land(mirror, branch, commit, "")

    async def _receive(self, mirror: Mirror, commit: str, built_on: Sequence[str]) -> None:
        """Copy what the commit adds, and move no ref. A fetch would first read every branch that a backlog has made."""
        pack = await mirror.pack([commit], await known_objects(self._git, built_on))
        await self._git("unpack-objects", "-q", stdin=pack)

    async def _checkout_of(self, branch: str) -> str | None:
        folder = None
        for line in (await self._git("worktree", "list", "--porcelain", "-z")).paths:
            if line.startswith("worktree "):
                folder = line.removeprefix("worktree ")
            elif line == f"branch refs/heads/{branch}":
                return folder
            elif line == "detached" and folder and await _is_rebasing(folder, branch):
                # Aborting the rebase would silently undo a move of ours.
                reason = f"{branch} is being rebased in {folder}, so it was left as it is."
                raise Failed("policy", reason, "Finish or abort that rebase, then try again.")
        return None


async def _is_rebasing(folder: str, branch: str) -> bool:
    found = await Git(Path(folder), as_user=True)("rev-parse", "--absolute-git-dir", check=False)
    notes = [] if found.code else Path(found.text).glob("rebase-*/head-name")
    return any(os.fsdecode(note.read_bytes()).strip() == f"refs/heads/{branch}" for note in notes)


@dataclass(frozen=True)
class Remote:
    source: str

    async def _list(self, *arguments: str) -> list[list[str]]:
        found = await _with_access(self.source, Path("/"))(
            "ls-remote", "--symref", self.source, *arguments, check=False
        )
        if found.code:
            raise Failed(
                "infra", f"{self.source} could not be read: {found.complaint}", "Check the URL and your access."
            )
        return [line.split("\t") for line in found.text.splitlines()]

    async def default_branch(self) -> str:
        for target, _ in await self._list("HEAD"):
            if target.startswith("ref: refs/heads/"):
                return target.removeprefix("ref: refs/heads/")
        raise UsageError(f"{self.source} has no default branch with a commit. Push one, or pass --base BRANCH.")

    async def tip(self, branch: str) -> str | None:
        ref = f"refs/heads/{branch}"
        return next((commit for commit, name in await self._list(ref) if name == ref), None)

    async def publish(
        self, mirror: Mirror, branch: str, commit: str, replacing: str | None, built_on: Sequence[str]
    ) -> None:
        await self._push(mirror, branch, commit, replacing or "")

    async def land(self, mirror: Mirror, branch: str, commit: str, parent: str) -> None:
        await self._push(mirror, branch, commit, parent)

    async def _push(self, mirror: Mirror, branch: str, commit: str, expected: str) -> None:
        ref = f"refs/heads/{branch}"
        git = _with_access(self.source, mirror.path, mirror.git.env)
        await git(
            "push",
            "--quiet",
            "--no-follow-tags",
            f"--force-with-lease={ref}:{expected}",
            self.source,
            f"{commit}:{ref}",
        )
