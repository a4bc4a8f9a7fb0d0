"""Every command from a cold start, on a small home and on one with a million events."""

import re
import time
from contextlib import contextmanager
from statistics import median

from outlets.receiving import receiving
from support import ideas, peek
from support.harness import Repo, wait_until
from support.model import call, done, sh, verdict, write
from support.web import adopt

from bench.rig import postgres, rig, table
from bench.seeding import EVENTS_A_TASK, SIZES, seed
from bench.web import signed_in
from mutirao.service import decisions

ROUNDS = 3
_BLOCKED = 1  # `work` answers for the whole home, in which some tasks are blocked
_TARGETS = {"--help": 150, "status": 400, "approvals": 400}


def _respond(request):
    """The developer needs two approvals, and the reviewer has a question."""
    if request.role == "developer":
        return [sh("tee one"), sh("tee two"), write("new.txt", "new\n"), done()][min(request.step, 3)]
    return verdict("approved" if request.step else "needs_user_decision")


class Stopwatch:
    def __init__(self, bench):
        self.bench, self.seconds = bench, {}

    def once(self, *arguments, name=None, **options):
        self.seconds[name or arguments[0]] = self.bench.finish(*arguments, **options)

    def often(self, command):
        self.seconds[command] = median(self.bench.finish(command) for _ in range(ROUNDS))

    @contextmanager
    def serving(self, name, is_ready, *arguments, env=None):
        """For a command that serves until it is stopped."""
        with self.bench.cold(*arguments, env=env) as (process, start):
            wait_until(lambda: is_ready() or process.poll() is not None)
            assert process.poll() is None, self.bench.output
            self.seconds[name] = time.perf_counter() - start
            yield
            process.terminate()
            process.wait()

    def until(self, text, *arguments, env=None):
        with self.serving(f"{arguments[0]}, until it serves", lambda: text in self.bench.output, *arguments, env=env):
            pass

    def pending(self):
        with peek.app_of(self.bench.mutirao) as app:
            (approval,) = decisions.pending(app)
        return approval


def _look(watch, task):
    libraries = "typer", "pydantic.plugin._loader", "pydantic.type_adapter", "sqlalchemy.dialects.sqlite"
    watch.seconds["only importing Typer, pydantic and SQLAlchemy"] = median(
        watch.bench.importing(*libraries) for _ in range(ROUNDS)
    )
    for command in ("--help", "status", "approvals"):
        watch.often(command)
    for command in ("report", "budget", "config", "autonomy", "container", "doctor"):
        watch.once(command)
    watch.once("status", "--json", name="status --json")
    for command in ("status", "diff", "events"):
        watch.once(command, task, name=f"{command} TASK")


def _steer(watch, task):
    """One task's way to its merge, through each kind of wait."""
    watch.once("say", task, "Hurry.")
    watch.once("unsay", re.search(r"Queued as (\w+)", watch.bench.output)[1])
    watch.once("stop", task)
    watch.once("resume", task)
    watch.once("deny", watch.pending().id, "--reason", "No.")
    watch.once("work", name="work, for one step", expect=_BLOCKED)
    watch.once("approve", watch.pending().id)
    watch.once("work", name="work, through the gates", expect=_BLOCKED)
    watch.once("answer", watch.pending().id, "Yes.")
    watch.bench.finish("work", expect=_BLOCKED)
    watch.once("merge", task)


def _ideas(watch):
    ideas.script_team(watch.bench.model, creative=[ideas.talk()], architect=[ideas.talk()])
    watch.once("new", ideas.IDEA, "--repo", ".", name="new, to its first question", expect=3)
    watch.once("chat", "creative", "Go on.", name="chat, for one turn", expect=3)
    watch.once("artifacts")
    watch.once("handoff", "architect")


def _waive(watch):
    watch.bench.model.script(
        [write("risky.py", "eval(input())\n"), done()], call("report_blocked", reason="It is safe.")
    )
    task = watch.bench.mutirao.run(task="Be risky", expect=1)
    watch.once("waive", task["id"], task["evidence"]["scan"]["findings"][0]["id"])
    watch.bench.finish("close", task["id"])


def _servers(watch):
    watch.until("/app/login#", "up", "--port", 0, "--no-browser")
    watch.once("login")
    watch.until("http://127", "preview", "--start", 'python3 -m http.server "$PORT"')
    watch.until("is listening", "broker", "--socket", "../broker.sock", env={"MUTIRAO_BROKER_TOKEN": "x" * 32})
    with signed_in(watch.bench) as owner:
        repo = Repo(watch.bench.folder / "other")  # a project with unfinished tasks cannot move to a runner
        owner(f"PATCH {adopt(owner, repo)}/settings", on_runner=True)
        token = owner("POST /me/tokens", label="a runner")["secret"]
        laptop = {"MUTIRAO_HOME": str(watch.bench.folder / "laptop"), "MUTIRAO_TOKEN": token}
        watch.until("Connected.", "runner", "--server", owner.base_url, "--folder", repo.path, env=laptop)


def _on_postgres(watch, url):
    watch.once("db", "move", url, name="db move")
    watch.bench.mutirao.env["MUTIRAO_DATABASE_URL"] = url
    watch.once("backup", watch.bench.folder / "second backup", name="backup, on PostgreSQL")
    with (
        peek.app_of(watch.bench.mutirao) as app,
        watch.serving("worker, until it is a node", app.db.has_engine, "worker"),
    ):
        watch.once("nodes")


def _times(server, tasks):
    with rig() as bench:
        watch, (_, real) = Stopwatch(bench), seed(bench, tasks)
        bench.model.respond = _respond
        run = bench.mutirao.run_arguments(permissions={"ask": ["Terminal(tee)"]})
        watch.once(*run, name="run, to its first approval", expect=3)
        _look(watch, real.id)
        _steer(watch, watch.pending().task_id)
        watch.once("revise", real.id, "Once more.")
        with watch.serving("worker, to its first request", lambda: bench.model.requests, "worker"):
            pass
        watch.once("close", real.id)
        _servers(watch)
        _waive(watch)
        _ideas(watch)
        with receiving() as receiver:
            watch.once("notify", env={"MUTIRAO_NOTIFY": receiver.url})
        watch.once("demo")
        watch.once("backup", backup := bench.folder / "backup")
        bench.mutirao.home = bench.folder / "restored"
        bench.mutirao.env["MUTIRAO_HOME"] = str(bench.mutirao.home)
        watch.once("restore", backup)
        _on_postgres(watch, server.create())
    return watch.seconds


def measure():
    with postgres() as server:
        small, large = (_times(server, tasks) for tasks in SIZES)
    table(
        ("Commands, ms", *(f"{tasks:,} tasks, {tasks * EVENTS_A_TASK:,} events" for tasks in SIZES), "target"),
        *((name, f"{small[name] * 1000:.0f}", f"{large[name] * 1000:.0f}", _TARGETS.get(name, "")) for name in small),
    )
    print(f"Those with a target are medians of {ROUNDS}; the others ran once.")
