"""What an engine itself spends on a durable step, with an instant model and tool in its own process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.peers import DBOS, LANGGRAPH, OPENHANDS, PROGRAMS, quiet
from bench.rig import SCRATCH, postgres, table

ROUNDS, AGENTS, STEPS_EACH = 3, 50, 20
_MANY = f"{AGENTS}x{STEPS_EACH}"
_OURS = {"Mutirão": {}, "Mutirão, with a policy decision on each call": {"DECIDED": "1"}}
_PROGRAM = {LANGGRAPH: "langgraph_engine.py", DBOS: "dbos_engine.py", OPENHANDS: "openhands_engine.py"}


def _play(command, env, cases, database):
    """The median seconds of each case."""
    SCRATCH.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=SCRATCH) as folder:
        arguments = [*command, database() if database else folder, *cases * ROUNDS]
        played = subprocess.run(arguments, env=os.environ | quiet(Path(folder)) | env, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr[-3000:]
    seconds = json.loads(played.stdout.splitlines()[-1])
    return [median(seconds[index :: len(cases)]) for index in range(len(cases))]


def _compare(peers, cases, database=None):
    """Each system's seconds, and the least among the peers."""
    us = [sys.executable, "-m", "bench.agents.mutirao_engine"]
    ours = {name: _play(us, env, cases, database) for name, env in _OURS.items()}
    theirs = {peer.name: _play([peer.python, PROGRAMS / _PROGRAM[peer]], {}, cases, database) for peer in peers}
    return ours | theirs, list(map(min, zip(*theirs.values(), strict=True)))


def _step(seconds, best, steps):
    return f"{seconds / steps * 1000:.2f}", f"{seconds / best:.2f}"


def _rate(seconds, best):
    return f"{AGENTS * STEPS_EACH / seconds:,.0f}", f"{best / seconds:.2f}"


def on_sqlite():
    times, best = _compare(_PROGRAM, ["1x50", "1x500", _MANY])
    columns = "ms a step, 50 steps", "ratio", "500 steps", "ratio", f"steps/s, {AGENTS} agents", "ratio"
    table(
        (f"On SQLite (OpenHands: files), medians of {ROUNDS}", *columns),
        *(
            (name, *_step(short, best[0], 50), *_step(long, best[1], 500), *_rate(many, best[2]))
            for name, (short, long, many) in times.items()
        ),
    )
    print("Ratios are to the best peer. Targets: at most 0.5 for a step, at least 2 for steps/s.")


def on_postgres():
    with postgres() as server:
        times, best = _compare([LANGGRAPH, DBOS], ["1x50", _MANY], server.create)
    table(
        (f"On PostgreSQL, medians of {ROUNDS}", "ms a step, 50 steps", "ratio", f"steps/s, {AGENTS} agents", "ratio"),
        *((name, *_step(short, best[0], 50), *_rate(many, best[1])) for name, (short, many) in times.items()),
    )
    print("Ratios are to the best peer. Target: at least 2 for steps/s.")
