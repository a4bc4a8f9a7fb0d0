"""The engine workload in Mutirão.

With DECIDED set, the policy judges each call as it does a shell command. LATENCY is the seconds that a reply takes.
"""

import asyncio
import os
import re
import sys
import uuid

import psycopg

from bench.agents.embedded import Scripted, team_of
from bench.agents.workload import WARM_UP, report
from bench.rig import peak_mib
from mutirao.agent.tools.tool import Answer, Tool
from mutirao.core.actions import Action

DECIDED, LATENCY = bool(os.environ.get("DECIDED")), float(os.environ.get("LATENCY", "0"))


def new_database(store):
    """Each case has a home of its own, and so a database."""
    if not store.startswith("postgresql"):
        return None
    with psycopg.connect(store, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'case_{uuid.uuid4().hex}')}")
    return re.sub(r"@/\w+", f"@/{name}", store)


async def play(case):
    finished = asyncio.Barrier(case.agents + 1)

    class Fetch(Tool):
        name = "fetch"
        recovery = "unknown"
        uses_sandbox = False
        step: int

        def action(self, workspace):
            return Action("terminal", f"printf '%01024d' {self.step}") if DECIDED else None

        async def run(self, workspace):
            return Answer(case.fetch(self.step))

    async def before_reply(step):
        if not case.ask(step):
            await finished.wait()
            await asyncio.Future()
        await asyncio.sleep(LATENCY * (case.name != WARM_UP))  # even at 0 the agents take turns

    async with team_of(case.agents, Scripted(Fetch, before_reply), new_database(sys.argv[1])):
        await finished.wait()
    print(peak_mib(os.getpid()))


report(lambda case: asyncio.run(play(case)))
