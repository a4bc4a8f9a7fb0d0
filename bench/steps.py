"""The time between two model requests, with a shell command that prints 1 KB in between."""

import os
import subprocess
from pathlib import Path
from statistics import median

from support.model import call, sh

from bench.rig import SCRATCH, rig, table

PEER = "mini-swe-agent==2.4.6"
STEPS, ROUNDS = 260, 5


def _command(request):
    return f"printf '%01024d' {request.step}"


def _install_peer():
    venv, uv = SCRATCH / PEER.replace("==", "-"), os.environ.get("UV", "uv")
    if not venv.exists():
        subprocess.run([uv, "venv", "-q", venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", venv, PEER], check=True)
    return venv / "bin" / "python"


def _figures(bench, process, start):
    process.wait(600)
    requests = bench.model.requests
    assert len(requests) == STEPS, (bench.folder / "output").read_text()[-2000:]
    assert f"{STEPS - 2:01024}" in requests[-1].last, "the commands did not run"
    at = [request.at for request in requests]
    # The first gap holds the making of a tree and a sandbox, which is reported by itself.
    return at[0] - start, (at[1] - at[0]) * 1000, (at[51] - at[1]) / 50 * 1000, (at[255] - at[245]) / 10 * 1000


def _ours(bench):
    bench.model.respond = lambda request: sh(_command(request))
    with bench.cold(*bench.mutirao.run_arguments("--max-steps", STEPS)) as (process, start):
        return _figures(bench, process, start)


def _peer(bench, python):
    def respond(request):
        last = request.step == STEPS - 1
        return call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if last else _command(request))

    bench.model.respond = respond
    env = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_GLOBAL_CONFIG_DIR": str(bench.folder / "peer"),
        "MSWEA_SILENT_STARTUP": "1",
    }
    command = [python, Path(__file__).with_name("mini_agent.py"), bench.folder / "trajectory.json"]
    with bench.started(command, env) as (process, start):
        return _figures(bench, process, start)


def measure():
    with rig() as bench:
        bench.mutirao.env["MUTIRAO_CONTEXT_WINDOW"] = "1000000"  # the peer does not compact either
        python = _install_peer()
        _, *rounds = [(_ours(bench), _peer(bench, python)) for _ in range(1 + ROUNDS)]  # the first adopts
    ours, peer = ([median(figure) for figure in zip(*side, strict=True)] for side in zip(*rounds, strict=True))
    names = ("start to first request, s", "first step, ms", "a step over the next 50, ms", "a step at 250, ms")
    table(
        (f"Medians of {ROUNDS} alternating runs", "Mutirão", PEER, "ratio"),
        *((name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}") for name, a, b in zip(names, ours, peer, strict=True)),
    )
