"""Every command from a cold start, on a small home and on one with a million events."""

import re
import time
from statistics import median

from support import ideas, peek
from support.harness import wait_until
from support.model import done, sh, verdict, write

from bench.rig import rig, table
from bench.seeding import EVENTS_A_TASK, seed
from mutirao.service import decisions

SIZES, ROUNDS = (20, 1000), 3  # tasks; the usual project has about 100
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

    def once(self, *arguments, name=None, expect=0):
        self.seconds[name or arguments[0]] = self.bench.finish(*arguments, expect=expect)

    def often(self, command):
        self.seconds[command] = median(self.bench.finish(command) for _ in range(ROUNDS))

    def until(self, pattern, *arguments):
        """For a command that serves until it is stopped."""
        with self.bench.cold(*arguments) as (process, start):
            wait_until(lambda: re.search(pattern, self.bench.output) or process.poll() is not None)
            assert process.poll() is None, self.bench.output
            self.seconds[f"{arguments[0]}, until it serves"] = time.perf_counter() - start
            process.terminate()
            process.wait()

    def pending(self):
        with peek.app_of(self.bench.mutirao) as app:
            (approval,) = decisions.pending(app)
        return approval


def _look(watch, task):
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


def _times(tasks):
    with rig() as bench:
        watch, (_, real) = Stopwatch(bench), seed(bench, tasks)
        bench.model.respond = _respond
        run = bench.mutirao.run_arguments(permissions={"ask": ["Terminal(tee)"]})
        watch.once(*run, name="run, to its first approval", expect=3)
        _look(watch, real.id)
        _steer(watch, watch.pending().task_id)
        watch.until("/app/login#", "up", "--port", 0, "--no-browser")
        watch.once("login")
        watch.until("http://127", "preview", "--start", 'python3 -m http.server "$PORT"')
        watch.once("revise", real.id, "Once more.")
        watch.once("close", real.id)
        _ideas(watch)
        watch.once("backup", backup := bench.folder / "backup")
        bench.mutirao.env["MUTIRAO_HOME"] = str(bench.folder / "restored")
        watch.once("restore", backup)
    return watch.seconds


def measure():
    small, large = map(_times, SIZES)
    table(
        ("Commands, ms", *(f"{tasks:,} tasks, {tasks * EVENTS_A_TASK:,} events" for tasks in SIZES), "target"),
        *((name, f"{small[name] * 1000:.0f}", f"{large[name] * 1000:.0f}", _TARGETS.get(name, "")) for name in small),
    )
    print(f"Those with a target are medians of {ROUNDS}; the others ran once.")
