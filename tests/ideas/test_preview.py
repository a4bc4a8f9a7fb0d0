"""`mutirao preview`, with a real app in a real sandbox."""

import hashlib
import http.client
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from support.harness import processes_with, wait_until
from support.model import done, write

APP = """
import os, socket, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])) or open("greeting.txt", "rb").read()
        open("visited.txt", "w").close()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

class Server(ThreadingHTTPServer):
    request_queue_size = 64

if sys.argv[1] == "late":  # another port opens first, and PORT only once that has been knocked on
    socket.create_server(("127.0.0.1", 1500)).accept()
Server(("127.0.0.1", 4321 if sys.argv[1] == "fixed" else int(os.environ["PORT"])), Handler).serve_forever()
"""


def start(mutirao, *arguments):
    command = mutirao.start("preview", *arguments)
    wait_until(lambda: "is running at" in command.out or not command.process.is_alive())
    found = re.search(r"http://127\.0\.0\.1:(\d+)", command.out)
    assert found, command.wait()
    return command, int(found[1])


def post(port, body=b""):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/", body)
        return connection.getresponse().read()


def answers(port):
    try:
        return post(port)
    except OSError:
        return None


def test_a_preview_serves_a_tasks_commit_or_the_base_on_loopback_and_leaves_nothing(mutirao, model, repo, tmp_path):
    repo.commit({"app.py": APP})
    model.script([write("greeting.txt", "hello, world\n"), done()])
    task = mutirao.run()
    assert "no start command" in mutirao("preview", expect=2).err

    mutirao("config", "--start", f"python3 app.py fixed {tmp_path}/marker")
    command, port = start(mutirao, task["id"])
    assert task["commit"][:12] in command.out
    assert post(port) == b"hello, world\n"
    bodies = [hashlib.shake_128(bytes([n])).digest(8 << 20 if n == 0 else 1000) for n in range(10)]
    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(lambda body: post(port, body) == body, bodies))
    wait_until(lambda: "POST / HTTP/1.1" in command.out)
    with socket.create_server(("127.0.0.2", port)):  # which a listener on every address would not leave free
        assert post(port) == b"hello, world\n"
    assert f"port {port}: Address already in use" in mutirao("preview", "--port", port, expect=2).err

    assert processes_with(f"{tmp_path}/marker") and list(mutirao.home.glob("projects/*/trees/draft-*/*/visited.txt"))
    with socket.create_connection(("127.0.0.1", port)):  # as a browser keeps one open
        command.signal(signal.SIGTERM)
        result = command.wait()
    assert (result.code, result.err) == (128 + signal.SIGTERM, "")
    assert not processes_with(f"{tmp_path}/marker") and not list(mutirao.home.glob("projects/*/trees/draft-*"))

    command, same = start(mutirao, "--port", port, "--start", "python3 app.py late")
    assert (same, wait_until(lambda: answers(port), 20)) == (port, b"hello\n")
    command.signal(signal.SIGTERM)
    command.wait()

    failure = mutirao("preview", "--start", "echo no such app; exit 7", expect=1).err
    assert "ended without listening on a port: no such app" in failure and "status 7" in failure
    assert not list(mutirao.home.glob("projects/*/trees/draft-*"))
    assert repo.git("status", "--porcelain") == ""
