"""Hundreds of live agents in one engine, each with its sandbox, on a model that takes its time."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from statistics import mean

from support.backlogs import arguments, title_of
from support.harness import wait_until
from support.model import sh

from bench.rig import cpu_seconds, peak_mib, rig, table

AGENTS, LATENCY, STEPS = 500, 2.0, 8


def _whole(agents):
    """Each agent runs one command, and waits for the others. Then they set off, spread over one reply's time."""
    everyone, ended, asked = threading.Barrier(agents + 1), threading.Event(), defaultdict(list)

    def respond(request):
        if request.step == 1:
            time.sleep(everyone.wait() / agents * LATENCY)
        elif request.step > 1:
            assert f"{request.step - 1:01024}" in request.last, "the command did not run"
            asked[title_of(request)].append(request.at)
            ended.wait(LATENCY)
        return sh(f"printf '%01024d' {request.step}")

    with rig() as bench:
        bench.model.respond = respond
        backlog = "".join(f"- part{number}\n" for number in range(agents))
        with bench.cold(*arguments(bench.mutirao, backlog, "--parallel", agents)) as (engine, _):
            wait_until(lambda: everyone.n_waiting == agents or engine.poll() is not None, 600)
            before = cpu_seconds(engine.pid), len(bench.model.requests)
            everyone.wait(0)
            wait_until(lambda: len(asked) == agents and min(map(len, list(asked.values()))) > STEPS, 300)
            cpu = (cpu_seconds(engine.pid) - before[0]) / (len(bench.model.requests) - before[1])
            memory = peak_mib(engine.pid)
            step = mean((times[STEPS] - times[0]) / STEPS for times in asked.values())
            assert "Retrying" not in bench.output, "a request failed"
            assert not bench.model.faults, bench.model.faults[0]
            engine.send_signal(signal.SIGTERM)
            engine.wait()
            ended.set()
    return memory, step, f"{cpu * 1000:.1f}"


def _engine_alone():
    """The engine workload, with a policy decision on each call. All set off at once."""
    command = [sys.executable, "-m", "bench.agents.mutirao_engine", "sqlite", f"{AGENTS}x{STEPS}"]
    env = os.environ | {"DECIDED": "1", "LATENCY": str(LATENCY)}
    memory, (seconds,) = map(json.loads, subprocess.check_output(command, env=env).splitlines()[-2:])
    return memory, seconds / STEPS, ""


def measure():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ways = {
        "model and tool in process": _engine_alone(),
        "model over HTTP, a sandboxed command a step": _whole(AGENTS),
        "the same, with half the agents": _whole(AGENTS // 2),
    }
    table(
        (f"{AGENTS} agents, {STEPS} steps, {LATENCY:g} s a reply", "peak MiB", "time added, %", "CPU ms a step"),
        *((way, f"{mib:.0f}", f"{(step / LATENCY - 1) * 100:.1f}", cpu) for way, (mib, step, cpu) in ways.items()),
        ("target", 1024, 10, ""),
    )
