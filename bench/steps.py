"""A whole agent: the time to its first model request, and between two, with a shell command that prints 1 KB."""

import threading
from statistics import median

from support.model import call, sh

from bench.peers import MINI, OPENHANDS, PROGRAMS, quiet
from bench.rig import rig, table

STEPS, ROUNDS = 260, 3


def _command(request):
    return f"printf '%01024d' {request.step}"


def _figures(bench, start):
    requests = bench.model.requests
    assert len(requests) >= STEPS, bench.output[-2000:]
    assert f"{STEPS - 2:01024}" in str(requests[STEPS - 1].last), "the commands did not run"
    at = [request.at for request in requests]
    # The first gap holds the making of a tree and a sandbox, which is reported by itself.
    return at[0] - start, (at[1] - at[0]) * 1000, (at[51] - at[1]) / 50 * 1000, (at[255] - at[245]) / 10 * 1000


def _ours(bench):
    """It is killed as it waits for its last reply, and the last figure is its restart."""
    waiting, killed = threading.Event(), threading.Event()

    def respond(request):
        if request.step == STEPS - 1:
            waiting.set()
            killed.wait()
        return sh(_command(request))

    bench.model.respond = respond
    with bench.cold(*bench.mutirao.run_arguments("--max-steps", STEPS)) as (_, start):
        assert waiting.wait(300), bench.output[-2000:]
        figures = _figures(bench, start)
    killed.set()
    with bench.cold("work") as (process, start):
        restart = bench.first_request(start)
        assert bench.model.requests[0].step == STEPS - 1
        process.wait()
    return (*figures, restart)


def _peer(bench, peer, tool, ending, *arguments):
    bench.model.respond = lambda request: call(tool, command=_command(request)) if request.step < STEPS - 1 else ending
    with bench.started([peer.python, *arguments], quiet(bench.folder)) as (process, start):
        process.wait(600)
        figures = _figures(bench, start)
    return (*figures, figures[0])


def _mini(bench):
    ending = call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    return _peer(bench, MINI, "bash", ending, PROGRAMS / "mini_whole.py", bench.folder / "trajectory.json")


def _openhands(bench):
    return _peer(bench, OPENHANDS, "terminal", "Done.", PROGRAMS / "openhands_whole.py", bench.folder / "openhands")


def measure():
    with rig() as bench:
        bench.mutirao.env["MUTIRAO_CONTEXT_WINDOW"] = "1000000"  # the peers do not compact either
        _ours(bench)  # adopts the repository
        rounds = [(_ours(bench), _mini(bench)) for _ in range(ROUNDS)]
        openhands = _openhands(bench)
        library = median(bench.importing("pydantic_ai.models.openai") for _ in range(ROUNDS))
    ours, mini = ([median(figure) for figure in zip(*side, strict=True)] for side in zip(*rounds, strict=True))
    rows = {
        "start to first request, s": ("0.33", ""),
        "first step, ms": ("", ""),
        "a step over the next 50, ms": ("0.5", "0.1"),
        "a step at 250, ms": ("0.5", "0.1"),
        f"restart at step {STEPS}, s (peers: their start)": ("0.33", ""),
    }
    table(
        ("A whole agent, over HTTP", "Mutirão", MINI.name, "ratio", "target", OPENHANDS.name, "ratio", "target"),
        *(
            (name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}", targets[0], f"{c:.2f}", f"{a / c:.2f}", targets[1])
            for (name, targets), a, b, c in zip(rows.items(), ours, mini, openhands, strict=True)
        ),
    )
    print(f"Medians of {ROUNDS} alternating runs; OpenHands ran once.")
    print(f"The provider library alone loads in {library:.2f} s, or {library / mini[0]:.2f} of {MINI.name}'s start.")
