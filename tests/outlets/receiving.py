"""A receiver on the loopback, for Apprise's JSON messages and for OTLP."""

import json
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from support.site import serving

SECRET_PATH = "/hook/t0ps3cret"


class Receiver:
    def __init__(self, server):
        self.url, self.origin = f"json://{server.address}{SECRET_PATH}", f"http://{server.address}"
        self.status, self.asked, self.taken = 200, 0, []
        self.answering = threading.Event()
        self.answering.set()

    def bodies(self, path):
        return [body for asked, body in self.taken if asked == path]

    @property
    def messages(self):
        return list(map(json.loads, self.bodies(SECRET_PATH)))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server.receiver, self.rfile.read(int(self.headers["Content-Length"]))
        receiver.asked += 1
        if not receiver.answering.is_set():
            receiver.answering.wait()
            return
        if receiver.status == 200:
            receiver.taken.append((self.path, body))
        with suppress(ConnectionError):
            self.send_response(receiver.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with serving(_Handler) as server:
        server.receiver = Receiver(server)
        try:
            yield server.receiver
        finally:
            server.receiver.answering.set()


def without_the_extras():
    """Make importing either library fail, in a command that the fork server has already loaded them into."""
    for name in list(sys.modules):
        if name.startswith(("apprise", "opentelemetry.sdk", "opentelemetry.exporter")):
            sys.modules[name] = None
        elif name.startswith(("mutirao.outlets.", "mutirao.cli.session")):
            del sys.modules[name]
            package, _, module = name.rpartition(".")
            delattr(sys.modules[package], module)


def take_log(mutirao):
    """The fixture fails a test that leaves one."""
    text = (file := mutirao.home / "engine.log").read_text()
    file.unlink()
    return text
