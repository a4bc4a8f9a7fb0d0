"""A team's throughput, how a backlog's time grows with its size, and how soon a large tree is ready."""

import asyncio
import os
import subprocess
import time
from statistics import median

from support.backlogs import arguments, title_of
from support.model import call, done, sh, verdict, write

from bench.rig import rig, table
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree

DEVELOPERS, TASKS, LATENCY = 8, 40, 1.0
CHECK = "sh test_greeting.sh && for t in test_new*.sh; do [ ! -f $t ] || . ./$t || exit; done && echo 1 passed"
REVIEW = [sh("git diff HEAD~1 --stat"), verdict()]


def _work(name, with_test):
    return [
        call("search", glob="*.sh"),
        call("read_file", path="greeting.txt"),
        write(f"parts/{name}.txt", "part\n"),
        *([write(f"test_new_{name}.sh", f"test -f parts/{name}.txt\n")] if with_test else []),
        sh(CHECK),
        sh("git status --short"),
        done(),
    ]


def _finish(bench, tasks, latency, with_test):
    """Seconds from starting the command to its exit, with every task ready to merge."""

    def respond(request):
        time.sleep(latency)
        return (_work(title_of(request), with_test) if request.role == "developer" else REVIEW)[request.step]

    bench.model.respond = respond
    text = "".join(f"- part{number}\n" for number in range(tasks))
    with bench.cold(*arguments(bench.mutirao, text, "--parallel", DEVELOPERS, check=CHECK)) as (process, start):
        assert process.wait() == 0, bench.output[-3000:]
        took = time.perf_counter() - start
    assert len(bench.repo.git("branch", "--list", "mutirao/*").splitlines()) == tasks
    return took


def team():
    with rig() as bench:
        took = _finish(bench, TASKS, LATENCY, with_test=True)
    developing, reviewing = len(_work("", True)) * LATENCY, len(REVIEW) * LATENCY
    ideals = {
        "each developer does its share, review included": TASKS / DEVELOPERS * (developing + reviewing),
        "reviews overlap the next task": TASKS / DEVELOPERS * developing + reviewing,
    }
    table(
        (f"{DEVELOPERS} developers, {TASKS} tasks, {LATENCY:g} s a reply: {took:.1f} s", "ideal, s", "ratio"),
        *((name, f"{ideal:.0f}", f"{took / ideal:.2f}") for name, ideal in ideals.items()),
    )


def growth():
    rows = []
    for tasks in (100, 1000):
        with rig() as bench:
            took = _finish(bench, tasks, 0, with_test=False)  # more tests would make the check itself grow
            with bench.cold("merge", "--all") as (process, start):
                assert process.wait() == 0
                merging = time.perf_counter() - start
        rows.append((f"{tasks:,}", f"{took:.1f}", f"{took / tasks * 1000:.0f}", f"{merging / tasks * 1000:.0f}"))
    table(("Tasks, with an instant model", "run, s", "ms a task", "merge --all, ms a task"), *rows)


def tree():
    """On the repository in LARGE_REPO, or else on 25,000 generated files."""

    async def times(bench, source):
        found, mirror = await upstream.locate(source), Mirror(bench.folder / "mirror.git")
        commit = await upstream.follow(found, mirror, await found.default_branch())
        took = []
        for number in range(5):
            subprocess.run(["sync"], check=True)
            start = time.perf_counter()
            await Tree(bench.folder / "trees" / str(number), mirror).create(
                commit, head=commit, branch="task", dependencies=None
            )
            took.append(time.perf_counter() - start)
        return len(await mirror.entries(commit)), took

    with rig() as bench:
        if not (source := os.environ.get("LARGE_REPO")):
            bench.repo.git("config", "gc.auto", "0")  # or the commit starts one in the background
            bench.repo.commit({f"folder{n % 500}/file{n}.txt": f"line {n}\n" * 100 for n in range(25_000)})
            bench.repo.git("gc", "--quiet")
        files, took = asyncio.run(times(bench, source or str(bench.repo.path)))
    table(
        (f"A task tree of {files:,} files", "s"),
        ("median of 5", f"{median(took):.2f}"),
        ("slowest", f"{max(took):.2f}"),
    )
