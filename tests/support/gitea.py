"""A real Gitea, and what its people do on it."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from support.harness import FILES, Repo, wait_until

needs_gitea = pytest.mark.skipif(not os.environ.get("GITEA"), reason="set GITEA to the path of its program")
_SETTINGS = """WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 3
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    def __init__(self):
        folder = self.folder = Path(tempfile.mkdtemp(prefix="gitea"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.names = f"http://127.0.0.1:{port}", itertools.count()
        (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
        options = {"env": {"PATH": "/usr/bin:/bin", "HOME": str(folder)}, "cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            options |= {"user": "nobody"}
            for path in (folder, folder / "app.ini"):
                shutil.chown(path, "nobody")
        program = [os.environ["GITEA"], "--config", folder / "app.ini"]
        subprocess.run([*program, "migrate"], check=True, capture_output=True, **options)
        self.tokens = {}
        for name in ("maintainer", "robot", "reader", "stranger"):
            fields = [f"--username={name}", f"--email={name}@example.org", "--random-password", "--access-token"]
            made = subprocess.check_output(
                [*program, "admin", "user", "create", *fields, "--must-change-password=false"], text=True, **options
            )
            self.tokens[name] = re.search("[0-9a-f]{40}", made)[0]
        with (folder / "log.txt").open("w") as log:
            self._process = subprocess.Popen([*program, "web"], stdout=log, stderr=log, **options)
        self._client = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        wait_until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log.txt").read_text()
        try:
            return self._client.get("/version").is_success
        except httpx.TransportError:
            return False

    def __call__(self, who, request, /, *, check=True, **body):
        method, path = request.split(" ")
        headers = {"Authorization": f"token {self.tokens[who]}"}
        response = self._client.request(method, path, json=body or None, headers=headers)
        if not check:
            return response.is_success
        assert response.is_success, (request, response.text)
        return response.json() if response.content else None

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class GiteaRepo:
    """A public repository of `maintainer`, where `robot` may write and `reader` may read."""

    kind, page_size = "gitea", 3

    def __init__(self, server, folder):
        name = f"project{next(server.names)}"
        self.server, self.url, self.token, self.path = server, server.url, server.tokens["robot"], f"maintainer/{name}"
        self.source, self.env = f"{self.url}/{self.path}.git", {"GITEA_HOST": self.url, "GITEA_TOKEN": self.token}
        server("maintainer", "POST /user/repos", name=name, default_branch="main")
        for who, permission in {"robot": "write", "reader": "read"}.items():
            self("maintainer", f"PUT /collaborators/{who}", permission=permission)
        self._clone, self._labels = Repo(folder / "maintainers-clone", FILES), {}
        self._remote = self.source.replace("://", f"://maintainer:{server.tokens['maintainer']}@")
        self._clone.git("push", "--quiet", self._remote, "main")
        wait_until(lambda: not self("robot", "GET ")["empty"])

    def __call__(self, who, request, /, **body):
        return self.server(who, request.replace(" ", f" /repos/{self.path}", 1), **body)

    def push(self, branch, files):
        """One commit on the current main, in place of whatever the branch had."""
        self._clone.git("fetch", "--quiet", self._remote, "main")
        self._clone.git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        commit = self._clone.commit(files)
        self._clone.git("push", "--quiet", "--force", self._remote, f"HEAD:refs/heads/{branch}")
        return commit

    def pushes(self):
        return (self.server.folder / "log.txt").read_text().count(f"completed POST /{self.path}.git/git-receive-pack")

    def read(self, branch, path):
        self._clone.git("fetch", "--quiet", self._remote, branch)
        return self._clone.git("show", f"FETCH_HEAD:{path}")

    def open_issue(self, who, title, body):
        return self(who, "POST /issues", title=title, body=body)["number"]

    def edit_issue(self, who, number, body):
        began = int(time.time())
        wait_until(lambda: int(time.time()) > began)  # its times are whole seconds
        self(who, f"PATCH /issues/{number}", body=body)

    def close_issue(self, number):
        self("maintainer", f"PATCH /issues/{number}", state="closed")

    def label(self, who, number, name):
        if name not in self._labels:
            self._labels[name] = self("maintainer", "POST /labels", name=name, color="#00aabb")["id"]
        self(who, f"POST /issues/{number}/labels", labels=[self._labels[name]])

    def pulls(self):
        pages = (self("maintainer", f"GET /pulls?state=all&page={page}") for page in itertools.count(1))
        return sorted(itertools.chain(*itertools.takewhile(bool, pages)), key=lambda one: one["number"])

    def comment(self, who, number, text):
        self(who, f"POST /issues/{number}/comments", body=text)

    def review(self, who, number, text, *lines):
        comments = [{"path": path, "new_position": line, "body": body} for path, line, body in lines]
        self(who, f"POST /pulls/{number}/reviews", event="REQUEST_CHANGES", body=text, comments=comments)

    def approve(self, who, number, text):
        self(who, f"POST /pulls/{number}/reviews", event="APPROVED", body=text)

    def report(self, commit, name, state, description):
        self("maintainer", f"POST /statuses/{commit}", context=name, state=state, description=description)

    def merge(self, number, style="merge"):
        wait_until(lambda: self("maintainer", f"POST /pulls/{number}/merge", check=False, Do=style))
