"""A real sandbox on each back end, driven from ordinary test code."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from mutirao.core.states import Resources
from mutirao.runner import link
from mutirao.runner.bench import Bench, Choices
from mutirao.runner.client import answer_calls
from mutirao.runner.remote import RemoteSandbox
from mutirao.sandbox import backends
from mutirao.sandbox.broker import Environment, LocalBroker
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Spec
from mutirao.store.home import Home
from support.engines import ENGINES, needs_engines
from support.harness import Repo, processes_with, wait_until

PROJECT = "abc123"
BACKENDS = ("bubblewrap", *ENGINES, "runner")


def on(*names):
    """Run a test on those back ends. A plain run leaves out all but bubblewrap."""
    return pytest.mark.parametrize(
        "backend", [name if name == "bubblewrap" else pytest.param(name, marks=needs_engines) for name in names]
    )


class Box:
    def __init__(self, wait, root, egress):
        self.wait, self.home, self.egress, self.decisions = wait, Home(root=root / "home"), egress, []
        self.folder = self.home.folder(PROJECT).trees / "tree"
        self.workspace = self.folder / "workspace"
        self.proxy = Proxy(lambda: egress, lambda target, decision: self.decisions.append((target, decision.verdict)))

    def make_tree(self):
        for name in ("workspace", "home", "tmp"):
            (self.folder / name).mkdir(parents=True)

    def start(self, backend, image, private=(), **options):
        self.make_tree()
        (objects := self.home.folder(PROJECT).mirror / "objects").mkdir(parents=True)
        # Toolchains are remembered for each set of private folders, so a new home makes them be found afresh.
        spec = Spec(folder=self.folder, git_objects=objects, private=(self.home.root, *private), **options)
        self.broker = LocalBroker(self.home, lambda _: Environment(backend, image, spec.resources))
        self.sandbox = backends.make(backend, spec, self.proxy, self.broker)
        self.wait(self.sandbox.start())

    def run(self, command, timeout=60):
        return self.wait(self.sandbox.run(command, timeout))

    def out(self, command):
        result = self.run(command)
        assert result.ok, result
        return result.output

    def until(self, condition):
        """With the sandbox's own streams being served meanwhile."""
        return self.wait(asyncio.to_thread(wait_until, condition))

    def first_process(self):
        """Its id on the host. The sandbox ends with it."""
        self.out(f"sleep {(mark := f'100.{os.getpid()}')} &")
        pid = self.until(lambda: processes_with(f"sleep\0{mark}"))[0]
        while not re.search(r"NSpid:.*\s1\n", status := Path(f"/proc/{pid}/status").read_text()):
            pid = int(re.search(r"PPid:\s(\d+)", status)[1])
        assert pid != 1
        return pid

    def close(self):
        self.wait(self.sandbox.close())


class RemoteBox(Box):
    """Both ends of a runner's connection, over a real WebSocket."""

    def start(self, backend, image, env=None, resources=None):
        self.wait(self._connect())
        self.make_tree()
        on_server = Path("projects", PROJECT, "trees", "tree")
        spec = Spec(folder=on_server, env=env or {}, resources=resources or Resources())
        self.sandbox = RemoteSandbox(spec, self.proxy)
        self.wait(self.sandbox.start())

    async def _connect(self):
        clone, arrived = Repo(self.home.root.with_name("clone")), asyncio.Future()

        async def as_server(socket):
            arrived.set_result(connection := link.Link(socket.send))
            await socket.send(f'{{"project": "{PROJECT}"}}')
            async for message in socket:
                connection.receive(message)

        self._server = await serve(as_server, "127.0.0.1", 0, max_size=None)
        port = self._server.sockets[0].getsockname()[1]
        self._socket = await connect(f"ws://127.0.0.1:{port}", max_size=None, proxy=None)
        listed = frozenset(rule.tokens[0] for rule in self.egress.permissions.allow)
        choices = Choices(clone=clone.path, backend="bubblewrap", image="", local_targets=listed)
        self._runner = asyncio.create_task(answer_calls(self._socket, self.home, choices, print))
        link.connected[PROJECT] = await arrived
        await link.of(PROJECT).call(Bench.greet, [clone.git("rev-parse", "HEAD")], "", "", [])

    def close(self):
        super().close()
        self.wait(self._disconnect())

    async def _disconnect(self):
        self.sandbox._link.close()
        await self._socket.close()
        await self._runner
        self._server.close()
        await self._server.wait_closed()
        link.connected.pop(PROJECT, None)
