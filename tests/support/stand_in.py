"""What the stand-ins for GitHub and GitLab share: a real repository over HTTP, and what people do around it."""

import base64
import hashlib
import itertools
import json
import os
import re
import secrets
import subprocess
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode

from support.harness import FILES, Repo
from support.site import serving

PEOPLE = ("maintainer", "robot", "reader", "stranger", "some-bot", "ghost")


@dataclass
class Reply:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    content: bytes
    reply: Reply | None = None

    @property
    def body(self):
        return json.loads(self.content)


def route(pattern):
    """Such as "GET /pulls/{number}". A field named `ref` may hold slashes."""

    def mark(method):
        method.route = re.sub(r"\{\w+\}", "([^/]+)", pattern.replace("{ref}", "(.+)").replace("{number}", "([0-9]+)"))
        return method

    return mark


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        reply = self.server.stand_in.answer(
            Request(self.command, path, dict(parse_qsl(query)), self.headers, self._read())
        )
        is_json = not isinstance(reply.body, bytes)
        content = json.dumps(reply.body).encode() if is_json else reply.body
        self.send_response(reply.status)
        for name, value in ({"Content-Type": "application/json"} if is_json else {}).items() | reply.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_GET

    def _read(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""  # as git sends a large push
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def log_message(self, *_):
        pass


class StandIn:
    """A public repository of `maintainer`, where `robot` may write and `reader` may read.

    A subclass gives its `kind`, `path`, routes and errors. Replies hold only some of the real ones' fields.
    """

    page_size = 100

    def __init__(self, folder):
        self._folder, self._stack, self._lock = folder / self.kind, ExitStack(), threading.RLock()
        server = self._stack.enter_context(serving(_Handler))
        server.stand_in = self
        self.url, self.token = f"http://{server.address}", secrets.token_hex(20)
        self.source = f"{self.url}/{self.path}.git"
        self.requests = []
        self.interruptions = []  # replies to the next requests, in place of the proper ones
        self.issues, self.pull_requests, self.statuses = {}, {}, []
        self._ids = itertools.count(1000)
        self._routes = [name for name in dir(type(self)) if hasattr(getattr(type(self), name), "route")]

    def close(self):
        self._stack.close()

    def answer(self, request):
        with self._lock:
            if request.path.startswith(f"/{self.path}.git/"):
                return self._serve_git(request)
            request.reply = self.interruptions.pop(0) if self.interruptions else self._serve_api(request)
            self.requests.append(request)
            return request.reply

    def _serve_api(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return self.unauthorized
        asked = f"{request.method} {self._shorten(request.path)}"
        for method in (getattr(self, name) for name in self._routes):
            if found := re.fullmatch(method.route, asked):
                reply = method(request, *map(unquote, found.groups()))
                break
        else:
            reply = None
        reply = self.not_found if reply is None else reply if isinstance(reply, Reply) else Reply(200, reply)
        if request.method != "GET" or reply.status != 200:
            return reply
        tag = {"ETag": f'W/"{hashlib.sha256(repr(reply.body).encode()).hexdigest()}"'}
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return Reply(304, headers=tag)
        return Reply(200, reply.body, reply.headers | tag)

    def _page(self, request, items, within=None):
        size, page = min(int(request.query.get("per_page", 20)), self.page_size), int(request.query.get("page", 1))
        some, following = items[(page - 1) * size : page * size], urlencode(request.query | {"page": page + 1})
        link = {"Link": f'<{self.url}{request.path}?{following}>; rel="next"'} if page * size < len(items) else {}
        return Reply(200, {"total_count": len(items), within: some} if within else some, link)

    def _serve_git(self, request):
        if "git-receive-pack" in (request.path.rpartition("/")[2], request.query.get("service")):
            credentials = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
            if credentials.partition(b":")[2] != self.token.encode():
                return Reply(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self._bare.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "robot",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path.removeprefix(f"/{self.path}.git"),
            "QUERY_STRING": urlencode(request.query),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=request.content, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), content, headers)

    @cached_property
    def _clone(self):
        return Repo(self._folder / "maintainers-clone", FILES)

    @cached_property
    def _bare(self):
        self._clone.git("clone", "--quiet", "--bare", "--template=", ".", self._folder / "served.git")
        return Repo.existing(self._folder / "served.git")

    def _tip(self, branch):
        """Read from the files, since a process for each would be most of a test's time."""
        if (loose := self._bare.path / "refs/heads" / branch).is_file():
            return loose.read_text().strip()
        packed = re.search(
            rf"(?m)^(\w+) refs/heads/{re.escape(branch)}$", (self._bare.path / "packed-refs").read_text()
        )
        return packed[1] if packed else None

    def _start_from(self, branch):
        self._clone.git("fetch", "--quiet", self._bare.path, "+refs/heads/*:refs/remotes/served/*")
        self._clone.git("checkout", "--quiet", "--force", "--detach", f"served/{branch}")

    def push(self, branch, files):
        """One commit on the current main, in place of whatever the branch had."""
        with self._lock:
            self._start_from("main")
            commit = self._clone.commit(files)
            self._clone.git("push", "--quiet", "--force", self._bare.path, f"HEAD:refs/heads/{branch}")
            return commit

    def read(self, branch, path):
        with self._lock:
            return self._bare.git("show", f"{branch}:{path}")

    def open_issue(self, who, title, body):
        with self._lock:
            number = self._next_number(self.issues)
            fields = {"author": who, "title": title, "body": body, "is_open": True, "updated_at": int(time.time())}
            self.issues[number] = SimpleNamespace(number=number, labels=[], events=[], **fields)
            return number

    def _happen(self, who, number, what, **details):
        """Each in a later second than the one before, so that nobody has to wait for that."""
        with self._lock:
            issue = self.issues[number]
            at = issue.updated_at = max(int(time.time()), issue.updated_at + 1)
            issue.events.append(SimpleNamespace(id=next(self._ids), who=who, what=what, at=at, **details))
            return issue

    def edit_issue(self, who, number, body):
        with self._lock:
            self._happen(who, number, "edited", before=self.issues[number].body, after=body).body = body

    def rename_issue(self, who, number, title):
        with self._lock:
            self._happen(who, number, "renamed", before=self.issues[number].title, after=title).title = title

    def close_issue(self, number):
        with self._lock:
            self._happen("maintainer", number, "closed").is_open = False

    def label(self, who, number, name):
        with self._lock:
            self._happen(who, number, "labeled", name=name).labels.append(name)

    def add_pull(self, branch, base, title="Title", body="", from_fork=False):
        """`unready` counts the looks at it until the forge has checked it, and `behind` until it has seen a push."""
        with self._lock:
            number = self._next_number(self.pull_requests)
            fields = {"branch": branch, "base": base, "title": title, "body": body, "from_fork": from_fork}
            progress = {"state": "open", "commit": self._tip(branch), "unready": 0, "behind": 0, "style": None}
            pull = SimpleNamespace(number=number, labels=[], remarks=[], **fields, **progress)
            self.pull_requests[number] = pull
            return pull

    def _look_at(self, number):
        if pull := self.pull_requests.get(int(number)):
            if pull.behind:
                pull.behind -= 1
            elif pull.unready:
                pull.unready -= 1
        return pull

    def _head(self, pull):
        if pull.state == "open" and not pull.behind:
            pull.commit = self._tip(pull.branch) or pull.commit
        return pull.commit

    def _open_from(self, branch, base):
        ours = (pull for pull in self.pull_requests.values() if pull.state == "open" and not pull.from_fork)
        return next((pull for pull in ours if (pull.branch, pull.base) == (branch, base)), None)

    def pulls(self):
        """In Gitea's form, where a merged one is closed."""
        with self._lock:
            return [
                {"number": pull.number, "title": pull.title, "body": pull.body, "merged": pull.state == "merged"}
                | {"state": "open" if pull.state == "open" else "closed", "base": {"ref": pull.base}}
                | {"head": {"ref": pull.branch, "sha": self._head(pull)}}
                for pull in self.pull_requests.values()
            ]

    def _remark(self, who, number, text, **details):
        with self._lock:
            remark = SimpleNamespace(id=next(self._ids), who=who, text=text, at=time.time(), **details)
            self.pull_requests[number].remarks.append(remark)
            return remark

    def merge(self, number, style="merge"):
        assert self._try_merge(self.pull_requests[number], style), "it has conflicts"

    def _try_merge(self, pull, style):
        with self._lock:
            commit, git = self._head(pull), self._clone.git
            self._start_from(pull.base)
            try:
                if style == "rebase":
                    git("cherry-pick", f"HEAD..{commit}")
                else:
                    git("merge", "--no-commit", "--squash" if style == "squash" else "--no-ff", commit)
                    git("commit", "--quiet", "--allow-empty", "--message", pull.title)
            except AssertionError:
                git("cherry-pick", "--quit")
                return False
            git("push", "--quiet", self._bare.path, f"HEAD:refs/heads/{pull.base}")
            pull.state, pull.style = "merged", style
            for number in map(int, re.findall(r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? #(\d+)", pull.body)):
                if pull.base == "main" and number in self.issues:
                    self.close_issue(number)
            return True
