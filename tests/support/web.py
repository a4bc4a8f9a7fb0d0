"""A real `mutirao up`, and people who use its API."""

import json
import re
import signal
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx

from support.backlogs import title_of
from support.harness import CHECK, FILES, Mutirao, Repo, wait_until
from support.ideas import script_team
from support.model import ScriptedServer, done, sh, write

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

    def with_token(self, label="a script"):
        secret = self("POST /me/tokens", label=label)["secret"]
        return Client(self.base_url, headers={"Authorization": f"Bearer {secret}"})

    def task_when(self, project, task, **wanted):
        def ready():
            found = self(f"GET {project}/tasks/{task}")
            return found if wanted.items() <= found.items() else None

        return wait_until(ready)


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


@contextmanager
def listening(client, path, last_id=None):
    with client.stream("GET", path, headers={"Last-Event-ID": last_id} if last_id else {}) as response:
        assert response.status_code == 200
        yield events_of(response)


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


@contextmanager
def shared_server(folder, database_url):
    """What the `server` fixture gives, for a fixture that several tests share."""
    with (
        closing(ScriptedServer()) as model,
        closing(Mutirao(folder, Repo(folder / "repo"), model, database_url)) as mutirao,
    ):
        server = Server(mutirao)
        yield server
        server.stop()
    assert model.faults == []
    assert not (log := mutirao.home / "engine.log").exists(), log.read_text()


@dataclass(frozen=True)
class Populated:
    path: str
    ids: dict  # by the name that routes give each


def populate(server, owner, *words):
    """For each word, a project named by it, with a finished task, a task that asks, a message and an idea."""

    def develop(request):
        word, kind = title_of(request).split()[:2]
        return sh(f"echo {word}") if kind == "asks" else [write(f"{word}.txt", f"{word}\n"), done()]

    def begin(word):
        project = adopt(owner, Repo(server.mutirao.folder / word, FILES))
        for agent in ("dev-1", "dev-2"):
            owner(f"PUT {project}/agents/{agent}/autonomy", action="terminal", verdict="ask")
        owner(f"PUT {project}/permissions", deny=[f"Terminal({word})"])
        owner(f"POST {project}/invitations", role="viewer")
        tasks = (owner(f"POST {project}/tasks", text=f"{word} {kind}")["thread"] for kind in ("writes", "asks"))
        return project, *tasks, owner(f"POST {project}/ideas", text=f"{word} polite greeter")["thread"]

    def settle(word, project, writes, asks, lead):
        ready = owner.task_when(project, writes, state="awaiting_user")
        asking = owner.task_when(project, asks, waiting_for="approval")
        wait_until(lambda: len(owner(f"GET {project}/approvals")["items"]) == 2)
        ids = {
            "project": project.rpartition("/")[2],
            "task": writes,
            "commit": ready["commit"],
            "thread": asks,
            "lead": lead,
            "idea": lead.partition("@")[2],
            "approval": asking["approval"],
            "session": asking["session"],
            "agent": asking["agent"],
            "message": owner(f"POST {project}/threads/{asks}/messages", text=f"Mind the {word}")["id"],
            "invitation": owner(f"GET {project}/invitations")[0]["id"],
        }
        return Populated(project, ids)

    script_team(server.mutirao.model, developer=[develop])
    begun = {word: begin(word) for word in words}
    return [settle(word, *started) for word, started in begun.items()]
