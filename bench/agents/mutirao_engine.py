"""The engine workload in Mutirão. With DECIDED set, the policy judges each call as it does a shell command."""

import asyncio
import os
import re
import sys
import uuid

import psycopg

from bench.agents.embedded import Scripted, team_of
from bench.agents.workload import report
from mutirao.agent.tools.tool import Answer, Tool
from mutirao.core.actions import Action

DECIDED = bool(os.environ.get("DECIDED"))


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
        await asyncio.sleep(0)  # the agents take turns, as they do on any real model

    async with team_of(case.agents, Scripted(Fetch, before_reply), new_database(sys.argv[1])):
        await finished.wait()


report(lambda case: asyncio.run(play(case)))
