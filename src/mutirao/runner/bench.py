"""The runner's side: what the server may ask of this machine. It names trees, and never paths."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mutirao.core.actions import Decision
from mutirao.core.egress import Egress
from mutirao.core.errors import Failed
from mutirao.core.images import Backend
from mutirao.core.states import Resources
from mutirao.repo.git import Git
from mutirao.repo.mirror import Mirror, known_objects
from mutirao.repo.trees import Setup, Snapshot, Tree, draft_name
from mutirao.sandbox import backends
from mutirao.sandbox.broker import Environment, LocalBroker
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Result, Sandbox, Spec
from mutirao.store.home import Home

_TREE = re.compile(r"(trees|prepared)/[a-z0-9][a-z0-9@-]{0,200}")
_OBJECT = re.compile(r"[0-9a-f]{40}")
_BRANCH = re.compile(r"[a-z0-9][a-z0-9/-]*")
_OUTPUT_SECONDS = 0.2


class TreeMissing(Failed):
    def __init__(self) -> None:
        super().__init__(
            "infra", "The runner no longer has that working tree.", "Resume to go on from the last commit."
        )


@dataclass(frozen=True)
class Greeting:
    backend: Backend
    image: str
    limits: dict[str, str]
    notes: tuple[str, ...]


@dataclass
class Traffic:
    """What a sandbox's proxy has decided since the server last heard."""

    decisions: dict[str, Decision] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)


@dataclass
class _Open:
    tree: str
    sandbox: Sandbox
    egress: Egress
    traffic: Traffic = field(default_factory=Traffic)

    def news(self) -> Traffic:
        told, self.traffic = self.traffic, Traffic()
        return told


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The runner's own user makes these, and the server cannot."""

    clone: Path
    backend: Backend | None
    image: str
    local_targets: frozenset[str]


class Bench:
    def __init__(self, home: Home, project_id: str, choices: Choices) -> None:
        self._home, self._project_id, self._choices = home, project_id, choices
        self._folder = home.folder(project_id)
        self._mirror = Mirror(self._folder.mirror)
        self._environment = Environment("bubblewrap")
        self._broker = LocalBroker(home, lambda _: self._environment)
        self._open: dict[str, _Open] = {}

    async def greet(self, commits: list[str], image: str, fallback_image: str, trees: list[str]) -> Greeting:
        """Verify the folder, drop the trees that the server has forgotten, and prove that a sandbox starts."""
        choices = self._choices
        if not (shared := await known_objects(Git(choices.clone, as_user=True), _objects(*commits))):
            reason = f"{choices.clone} has none of the project's commits, so it is not a clone of it."
            raise Failed("policy", reason, "Pull there, or give the right --folder.")
        await self._mirror.create()
        if not await self._mirror.known(shared[:1]):  # its own clone spares most of the transfer
            fetch = ("fetch", "--quiet", "--update-shallow", "--no-write-fetch-head", choices.clone)
            await Git(self._mirror.path, self._mirror.git.env, as_user=True)(*fetch, "+HEAD:refs/mutirao/clone")
        image = choices.image or image
        backend = await backends.choose(choices.backend, self._broker, wants_image=bool(image))
        self._environment = Environment(backend, "" if backend == "bubblewrap" else image or fallback_image)
        if backend != "bubblewrap":
            await self._broker.remove(self._project_id, orphans_only=False)
            await self._broker.pull(self._project_id, print)
        for folder in (*self._folder.trees.glob("*"), *self._folder.prepared.glob("*")):
            if (name := name_of(folder)) not in trees:
                await self.remove_tree(name)
        spec = Spec(folder=self._folder.trees / draft_name(), private=(self._home.root,))
        trial = await backends.try_out(backends.make(backend, spec, backends.closed_proxy(), self._broker))
        return Greeting(backend, self._environment.image, trial.limits, trial.notes)

    async def tips(self, wanted: list[str]) -> list[str] | None:
        """None if it has those commits, or else some that it does have."""
        if len(await self._mirror.known(_objects(*wanted))) == len(wanted):
            return None
        listed = await self._mirror.git(
            "for-each-ref", "--sort=-committerdate", "--count=100", "--format=%(objectname)"
        )
        return listed.text.split()

    async def receive(self, pack: bytes, commits: list[str], shallow: list[str]) -> None:
        if shallow:
            names = {*_objects(*shallow), *shallow_commits(self._mirror)}
            (self._mirror.path / "shallow").write_text("".join(f"{name}\n" for name in names))
        command = ("unpack-objects", "-q") if len(pack) < 1 << 20 else ("index-pack", "--stdin")
        await self._mirror.git(*command, stdin=pack)
        for commit in _objects(*commits):
            await self._mirror.keep(f"bases/{commit}", commit)

    async def create_tree(self, tree: str, commit: str, head: str, branch: str, dependencies: str | None) -> bool:
        """False if the dependencies are missing."""
        if not _BRANCH.fullmatch(branch):
            raise ValueError(branch)
        if dependencies and not self._tree(dependencies).exists():
            return False
        commit, head = _objects(commit, head)
        await self._close_on(tree)
        await self._tree(tree).create(
            commit, head=head, branch=branch, dependencies=self._tree(dependencies) if dependencies else None
        )
        return True

    async def reduce(self, tree: str, commit: str, hosts: list[str]) -> Setup:
        await self._existing(tree).reduce_to_dependencies(_objects(commit)[0], hosts)
        return self._tree(tree).setup

    async def rename_tree(self, tree: str, other: str) -> None:
        await self._existing(tree).become(self._tree(other))

    async def ignored_among(self, tree: str, written: list[str]) -> tuple[str, ...]:
        return await self._existing(tree).ignored_among(written)

    async def snapshot(self, tree: str) -> tuple[Snapshot, bytes]:
        """With the objects that it adds."""
        await self._close_on(tree)
        snapshot = await (found := self._existing(tree)).snapshot()
        head = (found.folder / "head").read_text()
        return snapshot, await self._mirror.pack([snapshot.tree], [f"{head}^{{tree}}"])

    async def remove_tree(self, tree: str) -> None:
        await self._close_on(tree)
        await self._tree(tree).remove()

    async def open(
        self, key: str, tree: str, env: dict[str, str], resources: Resources
    ) -> tuple[dict[str, str], tuple[str, ...]]:
        """Return the sandbox's limits, and what it lacks."""
        if not all(name.isidentifier() and name.isascii() for name in env):
            raise ValueError("a variable's name")
        spec = Spec(
            folder=self._existing(tree).folder,
            git_objects=self._mirror.path / "objects",
            private=(self._home.root, self._choices.clone),
            env=env,
            resources=resources,
        )

        def note(target: str, decision: Decision) -> None:
            if len(opened.traffic.decisions) > 100:
                raise OverflowError("too many hosts")
            opened.traffic.decisions[target] = decision

        proxy = Proxy(
            lambda: replace(opened.egress, local_targets=self._choices.local_targets),
            note,
            lambda target: opened.traffic.unreachable.append(target),
        )
        self._environment = replace(self._environment, resources=resources)
        opened = self._open[key] = _Open(
            tree, backends.make(self._environment.backend, spec, proxy, self._broker), Egress()
        )
        await opened.sandbox.start()
        if key not in self._open:  # its close overtook this
            await opened.sandbox.close()
        return opened.sandbox.limits, opened.sandbox.lacks

    async def run(
        self, key: str, command: str, timeout: float, keep: int, egress: Egress
    ) -> tuple[Result, bool, Traffic]:
        """With whether the sandbox still lives."""
        if not (opened := self._open.get(key)):
            return Result(None, ""), False, Traffic()
        opened.egress = egress
        return await opened.sandbox.run(command, timeout, keep=keep), opened.sandbox.alive, opened.news()

    async def offer(self, key: str, content: bytes) -> None:
        if (opened := self._open.get(key)) and opened.sandbox.alive:
            await opened.sandbox.offer(content)

    async def start_process(self, key: str, command: str, egress: Egress) -> int | None:
        if not (opened := self._open.get(key)):
            return None
        opened.egress = egress
        return process.id if (process := await opened.sandbox.start_process(command)) else None

    async def output(self, key: str, process: int) -> tuple[str, bool, Traffic]:
        """What it has printed, and whether it has ended."""
        if not (opened := self._open.get(key)):
            return "", True, Traffic()
        output = opened.sandbox.processes[process].output
        with suppress(TimeoutError):
            await asyncio.wait_for(output.ended.wait(), _OUTPUT_SECONDS)
        return output.take(), output.ended.is_set(), opened.news()

    async def stop_process(self, key: str, process: int) -> None:
        if opened := self._open.get(key):
            await opened.sandbox.stop_process(opened.sandbox.processes[process])

    async def close(self, key: str | None) -> None:
        """With no key, all of them."""
        closing = [self._open.pop(other) for other in list(self._open) if key in (None, other)]
        await asyncio.gather(*(opened.sandbox.close() for opened in closing))

    async def _close_on(self, tree: str) -> None:
        for key in [key for key, opened in self._open.items() if opened.tree == tree]:
            await self.close(key)

    def _tree(self, name: str) -> Tree:
        if not _TREE.fullmatch(name):
            raise ValueError(name)
        return Tree(self._folder.root / name, self._mirror)

    def _existing(self, name: str) -> Tree:
        if not (tree := self._tree(name)).exists():
            raise TreeMissing
        return tree


def name_of(folder: Path) -> str:
    """A tree's name, which is the same on both machines."""
    return f"{folder.parent.name}/{folder.name}"


def shallow_commits(mirror: Mirror) -> list[str]:
    return file.read_text().split() if (file := mirror.path / "shallow").exists() else []


def _objects(*names: str) -> list[str]:
    """Checked, so that none can be read as an option."""
    if not all(map(_OBJECT.fullmatch, names)):
        raise ValueError("an object's id")
    return list(names)
