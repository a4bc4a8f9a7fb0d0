"""From the start of a person's approval to the start of the tool that waited for it."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import median, quantiles

from bench.agents.embedded import Scripted, team_of
from bench.agents.workload import kilobyte
from bench.rig import table
from mutirao.agent.tools.tool import Answer, Tool
from mutirao.core.actions import Action
from mutirao.service import decisions
from mutirao.service.app import App

APPROVALS = 50
_app_of = cache(App)


def _approve(app, approval_id):
    start = time.monotonic()  # one clock for every process
    decisions.approve(app, approval_id)
    return start


def _approve_elsewhere(home, approval_id):
    return _approve(_app_of(home), approval_id)


async def _times(other_process):
    started, took = asyncio.Queue(), []

    class Push(Tool):
        name = "push"
        recovery = "unknown"
        step: int

        def action(self, workspace):
            return Action("terminal", f"git push origin step-{self.step}")

        async def run(self, workspace):
            started.put_nowait(time.monotonic())
            return Answer(kilobyte(self.step))

    async with team_of(1, Scripted(Push, lambda step: asyncio.sleep(0))) as app:
        while len(took) < APPROVALS:
            await asyncio.sleep(0.03)  # a person finds the run parked and the engine idle
            for approval in decisions.pending(app):
                if other_process:
                    start = await asyncio.wrap_future(other_process.submit(_approve_elsewhere, app.home, approval.id))
                else:
                    start = _approve(app, approval.id)
                took.append((await started.get() - start) * 1000)
    return f"{median(took):.1f}", f"{quantiles(took, n=20)[-1]:.1f}"


def measure():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process:
        table(
            (f"Approval to tool start, {APPROVALS} in one run, ms", "median", "p95", "target"),
            ("in the engine's process", *asyncio.run(_times(None)), 5),
            ("from another process", *asyncio.run(_times(other_process)), 25),
        )
