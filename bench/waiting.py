"""What runs that wait for approval cost an engine that is otherwise idle."""

import re
import signal
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from support import peek
from support.harness import wait_until
from support.model import Raw, sh

from bench.rig import cpu_seconds, rig, table
from mutirao.core import events as ev
from mutirao.service import decisions
from mutirao.store import budgets
from mutirao.store.transaction import Source

WAITING, ROUNDS, IDLE_SECONDS = 10_000, 5, 20


def _fill(bench, count):
    """Queue that many tasks, and let a real engine take each to its approval."""
    bench.model.respond = lambda request: sh("tee")
    with bench.cold(*bench.mutirao.run_arguments("--parallel", 16, permissions={"ask": ["Terminal(tee)"]})) as (run, _):
        run.wait()
    first = peek.views(bench.mutirao)[0].task
    with peek.app_of(bench.mutirao) as app:
        with app.db.write() as tx:
            for number in range(count - 1):
                unclaimed = {
                    "state": "todo",
                    "waiting_for": None,
                    "waiting_note": "",
                    "developer": None,
                    "run_id": None,
                }
                task = tx.insert(replace(first, id=f"waiting-{number}", **unclaimed))
                tx.insert(budgets.for_work(task))
                tx.emit(Source.of(task), ev.TaskCreated(task.id, task.title))
        with bench.cold("work") as (work, _):
            work.wait()
        assert len(decisions.pending(app)) == count


def _start(bench, idle_seconds=0):
    """One more task, whose provider says to wait an hour. That keeps the engine alive with nothing to do."""
    bench.model.respond = lambda request: Raw(429, headers={"Retry-After": "3600"})
    with bench.cold(*bench.mutirao.run_arguments(task="Linger")) as (engine, start):
        figures = [bench.first_request(start)]
        output = bench.folder / "output"
        wait_until(lambda: "Retrying" in output.read_text())
        if idle_seconds:
            before = cpu_seconds(engine.pid)
            time.sleep(idle_seconds)
            status = Path(f"/proc/{engine.pid}/status").read_text()
            memory, threads = (int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
            figures += [memory / 1024, threads, (cpu_seconds(engine.pid) - before) / idle_seconds * 100]
        engine.send_signal(signal.SIGTERM)
        engine.wait()
    with bench.cold("close", output.read_text().split()[0]) as (closing, _):
        assert closing.wait() == 0
    return figures


def measure():
    with rig() as few, rig() as many:
        _fill(few, 1)
        _fill(many, WAITING)
        starts = zip(*[(_start(few)[0], _start(many)[0]) for _ in range(ROUNDS)], strict=True)
        one, all_of_them = (
            [median(times), *_start(bench, IDLE_SECONDS)[1:]] for bench, times in zip((few, many), starts, strict=True)
        )
    names = (f"start to first request, s (median of {ROUNDS})", "resident memory, MiB", "threads", "idle CPU, %")
    table(
        ("Runs waiting for approval", 1, f"{WAITING:,}"),
        *((name, f"{a:.3g}", f"{b:.3g}") for name, a, b in zip(names, one, all_of_them, strict=True)),
    )
