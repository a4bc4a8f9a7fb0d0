"""The server's side: trees and sandboxes that are really on a runner."""

import asyncio
import secrets
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mutirao.core.errors import Failed, RunnerAway
from mutirao.core.text import storable
from mutirao.repo.trees import Snapshot, Tree
from mutirao.runner import link
from mutirao.runner.bench import Bench, Traffic, TreeMissing, name_of, shallow_commits
from mutirao.sandbox.output import Output
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import OUTPUT_BYTES, Process, Result, Sandbox, Spec, Stream
from mutirao.store.runs import Fenced


def _link(folder: Path) -> link.Link:
    return link.of(folder.parent.parent.name)


class RemoteTree(Tree):
    """The server keeps an empty folder in its place, with the notes on its setup."""

    async def create(self, commit: str, *, head: str, branch: str, dependencies: Tree | None) -> None:
        runner, wanted = _link(self.folder), list({commit, head})
        if (tips := await runner.call(Bench.tips, wanted)) is not None:
            pack = await self.mirror.pack(wanted, await self.mirror.known([tip for tip in tips if tip.isalnum()]))
            await runner.call(Bench.receive, pack, wanted, shallow_commits(self.mirror))
        beneath = name_of(dependencies.folder) if dependencies else None
        if not await runner.call(Bench.create_tree, name_of(self.folder), commit, head, branch, beneath):
            assert dependencies
            await dependencies.remove()
            raise TreeMissing
        self.folder.mkdir(parents=True, exist_ok=True)
        if dependencies:
            self.note_setup(dependencies.setup)
        self.workspace.mkdir(exist_ok=True)

    async def become(self, other: Tree) -> None:
        await _link(self.folder).call(Bench.rename_tree, name_of(self.folder), name_of(other.folder))
        await super().become(other)

    async def reduce_to_dependencies(self, commit: str, hosts: list[str]) -> None:
        setup = await _link(self.folder).call(Bench.reduce, name_of(self.folder), commit, hosts)
        self.note_setup(setup)

    async def ignored_among(self, written: Sequence[str]) -> tuple[str, ...]:
        return await _link(self.folder).call(Bench.ignored_among, name_of(self.folder), list(written))

    async def snapshot(self) -> Snapshot:
        with _forgetting(self.folder):
            snapshot, pack = await _link(self.folder).call(Bench.snapshot, name_of(self.folder))
        await self.mirror.git("unpack-objects", "-q", "--strict", stdin=pack)
        if not snapshot.tree.isalnum() or await self.mirror.tree_of(snapshot.tree) != snapshot.tree:
            raise Failed("infra", "The runner sent no whole tree.", "Give it the server's version, then resume.")
        return snapshot

    async def remove(self) -> None:
        """A runner that is away drops it as it next connects."""
        if self.folder.exists():
            await super().remove()
            with suppress(RunnerAway):
                await _link(self.folder).call(Bench.remove_tree, name_of(self.folder))


@contextmanager
def _forgetting(folder: Path) -> Iterator[None]:
    """So that a resumed run finds its tree gone, and makes another."""
    try:
        yield
    except TreeMissing:
        shutil.rmtree(folder, ignore_errors=True)
        raise


class RemoteSandbox(Sandbox):
    """The runner's proxy judges by the rules that go with each command, and its decisions come back with the result."""

    def __init__(self, spec: Spec, proxy: Proxy) -> None:
        super().__init__(spec)
        self._proxy, self._key, self._link = proxy, secrets.token_hex(8), _link(spec.folder)
        self._link.sandboxes.add(self)
        self._collectors: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        spec = self.spec
        try:
            with _forgetting(spec.folder):
                opened = await self._link.call(
                    Bench.open, self._key, name_of(spec.folder), dict(spec.env), spec.resources
                )
        except BaseException:
            await self.close()
            raise
        (self.limits, self.lacks), self.alive = opened, True

    async def close(self) -> None:
        self.alive = False
        for collector in self._collectors:
            collector.cancel()
        with suppress(RunnerAway):  # it closes them all itself as the connection drops
            await self._link.call(Bench.close, self._key)

    async def run(self, command: str, timeout: float, *, keep: int = OUTPUT_BYTES) -> Result:
        if not self.alive:
            return Result(None, "")
        self.alive = False
        result, self.alive, traffic = await self._link.call(
            Bench.run, self._key, command, timeout, keep, self._proxy.egress()
        )
        self._note(traffic)
        return replace(result, output=storable(result.output))

    async def start_process(self, command: str) -> Process | None:
        if (number := await self._link.call(Bench.start_process, self._key, command, self._proxy.egress())) is None:
            self.alive = False
            return None
        process = self.processes[number] = Process(number, command, Output(OUTPUT_BYTES * 2))
        self._collectors.append(asyncio.create_task(self._collect(process)))
        return process

    async def _collect(self, process: Process) -> None:
        with closing(process.output), suppress(Failed, Fenced):
            ended = False
            while not ended:
                text, ended, traffic = await self._link.call(Bench.output, self._key, process.id)
                process.output.feed(text.encode())
                self._note(traffic)

    async def stop_process(self, process: Process) -> None:
        await self._link.call(Bench.stop_process, self._key, process.id)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.output.ended.wait(), 2)

    async def offer(self, content: bytes) -> None:
        await self._link.call(Bench.offer, self._key, content)

    async def connect(self, port: int, family: socket.AddressFamily) -> Stream:
        raise ConnectionRefusedError

    def _note(self, traffic: Traffic) -> None:
        with suppress(OverflowError):
            for target, decision in traffic.decisions.items():
                self._proxy.log(storable(target), decision)
        for target in traffic.unreachable:
            self._proxy.unreachable(storable(target))
