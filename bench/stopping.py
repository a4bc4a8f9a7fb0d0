"""How long an engine takes to stop in order, while a command that ignores signals is running."""

import signal
import time
import uuid

from support.harness import processes_with, wait_until
from support.model import sh

from bench.rig import rig, table

ROUNDS = 5


def _stop(number):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    with rig() as bench:
        bench.model.respond = lambda request: sh(f"trap '' INT TERM; sleep {marker}")
        with bench.cold(*bench.mutirao.run_arguments()) as (engine, _):
            wait_until(lambda: processes_with(marker))
            start = time.perf_counter()
            engine.send_signal(number)
            assert engine.wait() == 128 + number
            assert not processes_with(marker)
            return time.perf_counter() - start


def measure():
    slowest = {number.name: max(_stop(number) for _ in range(ROUNDS)) for number in (signal.SIGINT, signal.SIGTERM)}
    table((f"Signal to exit, slowest of {ROUNDS}", "s"), *((name, f"{took:.2f}") for name, took in slowest.items()))
