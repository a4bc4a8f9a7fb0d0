"""A real `mutirao up`, and people who use its API."""

import json
import re
import signal

import httpx

from support.harness import CHECK, wait_until

PASSWORD = "correct horse battery"


class Client(httpx.Client):
    """Call it as `client("POST /path", field=value, expect=201)`."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, trust_env=False, verify=False, timeout=60, **options)

    def __call__(self, request, /, *, expect=None, **body):
        method, path = request.split(" ")
        response = self.request(method, path, json=None if method == "GET" else body)
        assert response.status_code == expect if expect else response.is_success, (response.status_code, response.text)
        return response.json() if response.content else None

    def read_csrf_token(self):
        self.headers["X-CSRF-Token"] = re.search(r'data-csrf="(\w+)"', self.get("/app/account").text)[1]
        return self


def events_of(response):
    """Each server-sent event that has data, as a dict of its fields."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        else:
            if "data" in fields:
                yield fields
            fields = {}


class Server:
    def __init__(self, mutirao, *flags, **options):
        self.mutirao, self._flags, self._options, self.port = mutirao, flags, options, 0
        self.start()

    def start(self):
        arguments = ("up", "--port", self.port, "--no-browser", *self._flags)
        self.command = self.mutirao.start(*arguments, **{"cwd": self.mutirao.folder} | self._options)
        self.url = wait_until(lambda: re.search(r"running at (\S+)\. ", self.command.out))[1]
        self.port = int(self.url.rpartition(":")[2])

    def stop(self, how=signal.SIGTERM):
        self.command.signal(how)
        return self.command.wait()

    def link(self):
        return self.mutirao("login").out.strip()

    def anonymous(self, **options):
        return Client(self.url, **options)

    def owner(self):
        client = self.anonymous()
        client("POST /login/link", secret=self.link().partition("#")[2])
        return client.read_csrf_token()

    def member(self, owner, project, role, name=None):
        """`project` is its path in the API."""
        client, link = self.anonymous(), owner(f"POST {project}/invitations", role=role)["url"]
        client("POST /login/invitation", secret=link.partition("#")[2], name=name or f"a-{role}", password=PASSWORD)
        return client.read_csrf_token()


def adopt(owner, repo):
    """Return the project's path in the API."""
    project = "/projects/" + owner("POST /projects", repo=str(repo.path))["project"]
    owner(f"PATCH {project}/settings", check=CHECK)
    return project
