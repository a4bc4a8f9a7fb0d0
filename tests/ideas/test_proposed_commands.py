"""The setup and check that Infra proposes: when they take effect, and what its setup may reach."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.harness import CHECK
from support.ideas import SCAFFOLD, commands, file, hand_in, open_pr, plan, script_team, task
from support.model import call, done, sh, write

# Run by the command's process, where every name then leads to the test's own registry.
MIRROR_DNS = partial(
    exec,
    "import socket; real = socket.getaddrinfo\n"
    "socket.getaddrinfo = lambda host, *arguments, **options: real('127.0.0.1', *arguments, **options)\n"
    "from mutirao.core.egress import Egress; Egress.permits_address = lambda *_: True",
    {},
)
SETUP = 'mkdir -p deps && curl -fsS "$(cat requirements.txt)?token=$TOKEN" > deps/lib'
NEEDS_SETUP = f"grep -q library deps/lib && {{ {CHECK}; }}"
ONE_TASK = [[plan(task("T1")), hand_in()]]


class _Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"a library\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(mutirao):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Registry)
    server.requests, server.host = [], f"registry.invalid:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    mutirao.start = partial(mutirao.start, prepare=MIRROR_DNS)
    mutirao.env["TOKEN"] = "sesame-of-the-test"
    yield server
    server.shutdown()
    server.server_close()


def scaffold(host):
    manifest = file("requirements.txt", f"http://{host}/lib"), file(".gitignore", "deps/\n")
    return [[commands(setup=SETUP, check=NEEDS_SETUP, start="true"), *SCAFFOLD, *manifest, open_pr()]]


def scaffold_without_network():
    files = file("requirements.txt", "library\n"), file(".gitignore", "deps/\n")
    return [
        [
            commands(setup="mkdir -p deps && cp requirements.txt deps/lib", check=NEEDS_SETUP),
            *SCAFFOLD,
            *files,
            open_pr(),
        ]
    ]


def develop(request):
    name = f"note-{len(request.brief)}"
    return [
        sh("cat deps/lib"),
        write(f"{name}.txt", "Hi.\n"),
        write(f"test_{name}.sh", f"test -f {name}.txt\n"),
        done(),
    ]


@pytest.mark.long
def test_a_proposed_setup_starts_with_the_plan_gets_no_secret_and_reaches_only_approved_hosts(
    founder, mutirao, model, registry
):
    script_team(model, infra_lead=scaffold(registry.host), dev_lead=ONE_TASK, developer=[develop])
    founder.new()
    founder.approve("brief")
    founder("config", "--setup-secret", "TOKEN", cwd=founder.folder)
    founder.approve("architecture")
    assert SETUP in founder.pending("approve_plan")["details"]["document"]
    assert "curl" not in founder("config", cwd=founder.folder).out

    founder.approve("plan")
    assert SETUP in founder("config", cwd=founder.folder).out
    request = founder.pending("network")
    assert (request["subject"], registry.requests) == (registry.host, [])
    founder("approve", request["id"])
    founder.work(expect=0)
    for name in ("design", "infra", "t1"):  # so that Infra's has to be checked on a base that has moved
        founder("merge", name)
    assert "t1" in founder.repo.git("log", "--format=%s")

    later = founder("run", "Add a note", "--json", "--repo", founder.folder).json()["tasks"][0]
    assert (later["state"], later["unchecked"]) == ("awaiting_user", False)
    assert sum("a library" in result["text"] for result in mutirao.payloads("tool.result")) == 2
    assert set(registry.requests) == {"/lib?token="}

    # Nobody is shown the hosts that a person's own command would have to ask for.
    founder.repo.commit({"requirements.txt": f"http://other.{registry.host}/other"})
    assert "other.registry.invalid" in founder("merge", later["id"], expect=1).err
    assert "other.registry.invalid" in founder("preview", expect=1).err
    assert set(registry.requests) == {"/lib?token="}
    assert mutirao.approvals() == []


@pytest.mark.long
def test_a_persons_own_setup_keeps_its_secret_and_hosts_when_infra_changes_only_the_check(
    founder, mutirao, model, repo, registry
):
    repo.commit({"requirements.txt": f"http://{registry.host}/lib", ".gitignore": "deps/\n"})
    infra = [commands(setup=SETUP, check=f"sh lint.sh && {NEEDS_SETUP}"), file("lint.sh", "true\n"), open_pr()]
    script_team(model, infra_lead=[infra], dev_lead=ONE_TASK)
    mutirao("config", "--setup", SETUP, "--setup-secret", "TOKEN")
    founder.build("--repo", repo.path)
    assert registry.requests == ["/lib?token=sesame-of-the-test"]


@pytest.mark.long
def test_a_setup_that_a_person_made_their_own_still_finds_its_manifest_on_infras_branch(
    founder, mutirao, model, registry
):
    script_team(model, infra_lead=scaffold(registry.host), dev_lead=ONE_TASK)
    founder.new()
    founder.approve("brief", "architecture", "plan")
    founder("deny", founder.pending("network")["id"], "--reason", "Not yet.")
    founder.work(expect=1)
    assert registry.requests == []

    founder("config", "--setup", f"{SETUP} && true", cwd=founder.folder)
    founder("resume", "infra")
    founder.work()
    founder("approve", founder.pending("network")["id"])
    assert founder.work(expect=0)["tasks"][1]["state"] == "awaiting_user"


@pytest.mark.long
def test_a_task_blocked_before_infras_branch_was_merged_resumes_on_a_base_that_can_be_set_up(founder, mutirao, model):
    script_team(
        model,
        infra_lead=scaffold_without_network(),
        dev_lead=ONE_TASK,
        developer=[call("report_blocked", reason="Wait."), develop],
    )
    founder.new()
    founder.approve("brief", "architecture", "plan", expect=1)
    founder.merge()
    founder("resume", "t1")
    assert founder.work(expect=0)["tasks"][-1]["state"] == "awaiting_user"


@pytest.mark.long
def test_a_task_run_before_infras_branch_is_merged_builds_on_it(founder, mutirao, model):
    script_team(model, infra_lead=scaffold_without_network(), dev_lead=ONE_TASK, developer=[develop])
    groundwork = founder.build()["tasks"][1]

    later = founder("run", "Add a note", "--json", "--repo", founder.folder).json()["tasks"][0]
    assert (later["state"], later["needs"]) == ("awaiting_user", [groundwork["id"]])
