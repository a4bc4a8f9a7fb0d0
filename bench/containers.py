"""A command through a sandbox's one channel, beside the engine's own `exec` into the same container."""

import asyncio
import os
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from support.boxes import Box
from support.engines import ENGINES, Engine

from mutirao.core.egress import Egress

COMMAND, ROUNDS, STARTS = "echo hi", 200, 5


def timed(action, *arguments) -> float:
    started = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - started) * 1000


def measure() -> None:
    print(f"`{COMMAND}` in a running container, back to back: medians of {ROUNDS} calls and {STARTS} starts, in ms")
    print(f"{'':8}{'Mutirão':>9}{'exec':>9}{'ratio':>8}{'a start':>10}")
    for name in ENGINES:
        with closing(Engine(name)) as engine, TemporaryDirectory() as folder, asyncio.Runner() as loop:
            os.environ.update(engine.env)
            image, starts = engine.image(), []
            for number in range(STARTS):
                box = Box(loop.run, Path(folder, str(number)), Egress())
                starts.append(timed(box.start, name, image))
                if number < STARTS - 1:
                    box.close()
            with closing(box):
                (container,) = engine.containers()
                by_hand = ("exec", container, "bash", "-c", COMMAND)
                theirs = median(timed(engine, *by_hand) for _ in range(ROUNDS))
                ours = median(timed(box.out, COMMAND) for _ in range(ROUNDS))
            print(f"{name:8}{ours:9.1f}{theirs:9.1f}{ours / theirs:8.2f}{median(starts):10.0f}")
