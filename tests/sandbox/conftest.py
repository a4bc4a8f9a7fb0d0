import asyncio
import itertools
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mutirao.core.egress import Egress
from mutirao.sandbox.bubblewrap import Spec
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Sandbox

_numbers = itertools.count(1)


class Box:
    """A real sandbox, driven from ordinary test code."""

    def __init__(self, runner, folder, egress, **spec):
        for name in ("workspace", "home", "tmp"):
            (folder / name).mkdir(parents=True)
        self.wait, self.folder, self.workspace, self.decisions = runner.run, folder, folder / "workspace", []
        proxy = Proxy(lambda: egress, lambda target, decision: self.decisions.append((target, decision.verdict)))
        self.sandbox = Sandbox(Spec(folder=folder, **spec), proxy)

    def run(self, command, timeout=60):
        return self.wait(self.sandbox.run(command, timeout))

    def out(self, command):
        result = self.run(command)
        assert result.ok, result
        return result.output

    def close(self):
        self.wait(self.sandbox.close())


@pytest.fixture
def start_box(tmp_path):
    boxes = []
    with asyncio.Runner() as runner:

        def start(egress=None, private=(), **spec):
            folder = tmp_path / "boxes" / str(len(boxes))
            # Toolchains are remembered for each set of private folders, so this one makes them be found afresh.
            boxes.append(box := Box(runner, folder, egress or Egress(), private=(folder, *private), **spec))
            box.wait(box.sandbox.start())
            return box

        yield start
        for box in boxes:
            box.close()


@pytest.fixture
def box(start_box):
    return start_box()


@pytest.fixture
def sleeper():
    """Makes long-running commands that can each be told apart in the host's process list."""

    class Sleeper:
        def __init__(self):
            self.mark = f"500.{os.getpid():07}{next(_numbers):04}"

        def __str__(self):
            return f"sleep {self.mark}"

    return Sleeper


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, dict(self.headers)))
        body = sent or b"from the site\n"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    """A web server on the host's loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Site)
    server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
