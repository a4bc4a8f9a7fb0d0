"""Hundreds of live agents in one engine, each with its sandbox, on a model that takes its time."""

import re
import resource
import signal
import threading
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from support.backlogs import arguments, title_of
from support.harness import wait_until
from support.model import sh

from bench.rig import cpu_seconds, rig, table

AGENTS, LATENCY, STEPS = 500, 2.0, 8


def measure():
    """Each agent runs one command, and waits for the others. Then they set off, spread over one reply's time."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    everyone, ended, asked = threading.Barrier(AGENTS + 1), threading.Event(), defaultdict(list)

    def respond(request):
        if request.step == 1:
            time.sleep(everyone.wait() / AGENTS * LATENCY)
        elif request.step > 1:
            assert f"{request.step - 1:01024}" in request.last, "the command did not run"
            asked[title_of(request)].append(request.at)
            ended.wait(LATENCY)
        return sh(f"printf '%01024d' {request.step}")

    with rig() as bench:
        bench.model.respond = respond
        backlog = "".join(f"- part{number}\n" for number in range(AGENTS))
        with bench.cold(*arguments(bench.mutirao, backlog, "--parallel", AGENTS)) as (engine, start):
            wait_until(lambda: everyone.n_waiting == AGENTS or engine.poll() is not None, 600)
            ready, before = time.perf_counter() - start, (cpu_seconds(engine.pid), len(bench.model.requests))
            everyone.wait(0)
            wait_until(lambda: len(asked) == AGENTS and min(map(len, list(asked.values()))) > STEPS, 300)
            cpu = (cpu_seconds(engine.pid) - before[0]) / (len(bench.model.requests) - before[1])
            memory = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{engine.pid}/status").read_text())[1]) / 1024
            step = mean((times[STEPS] - times[0]) / STEPS for times in asked.values())
            assert "Retrying" not in bench.output, "a request failed"
            assert not bench.model.faults, bench.model.faults[0]
            engine.send_signal(signal.SIGTERM)
            engine.wait()
            ended.set()
    table(
        (f"{AGENTS} agents, {LATENCY:g} s a reply over HTTP, a sandboxed command a step", "", "target"),
        ("the engine's peak memory, MiB", f"{memory:.0f}", 1024),
        (f"time added over {STEPS} steps, %", f"{(step / LATENCY - 1) * 100:.1f}", 10),
        ("the engine's CPU, ms a step", f"{cpu * 1000:.1f}", ""),
        ("start until every agent has run a command, s", f"{ready:.0f}", ""),
    )
