"""Mutirão's real engine, loop and store in this process, with a scripted model and a tool of the benchmark's."""

import asyncio
import uuid
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from support.harness import CHECK, Repo

from bench.rig import SCRATCH
from mutirao.agent.model import SCRIPTED, Models, Response
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.conversation import Call, Usage
from mutirao.core.project import ModelChoice
from mutirao.service import intake, working
from mutirao.service.app import App
from mutirao.service.projects import Changes
from mutirao.store.home import Home
from mutirao.store.tables import events
from mutirao.team.roles import ROLES
from mutirao.team.team import Team

_DEVELOPER = ROLES[names.DEVELOPER]


class Scripted(Models):
    """Calls one tool at every step. `before_reply` is awaited with the step's number, and may never return."""

    name, window = SCRIPTED + "bench", 1_000_000

    def __init__(self, tool, before_reply):
        self.tool, self.before_reply, self.go = tool, before_reply, asyncio.Event()

    def get(self, name):
        return self

    def open(self, system, tools):
        return self

    async def ask(self, journal, note):
        await self.go.wait()
        await self.before_reply(step := len(journal.call_ids))
        return Response([Call(f"call{step}", self.tool.name, {"step": step})], Usage(100, 10, usd=0))


def _sandboxes(app):
    with app.db.read() as tx:
        return tx.count(events.c.type == ev.SandboxStarted.type, events.c.task_id.is_not(None))


@asynccontextmanager
async def team_of(agents, model, database_url=None):
    """Yield the app once that many developers are at work, each with its tree and sandbox."""
    ROLES[names.DEVELOPER] = replace(_DEVELOPER, tools=(*_DEVELOPER.tools, model.tool))
    with TemporaryDirectory(dir=SCRATCH) as name:
        folder = Path(name)
        app = App(
            Home(
                root=folder / "home",
                database_url=database_url,
                sandbox="bubblewrap",
                concurrency=agents,
                drain_timeout=0,
            )
        )
        (folder / "backlog.md").write_text("".join(f"- part {uuid.uuid4().hex}\n" for _ in range(agents)))
        request = intake.Request(
            backlog=folder / "backlog.md",
            repo=str(Repo(folder / "repo").path),
            models=ModelChoice(default=model.name),
            changes=Changes.read(check=CHECK, parallel=agents),
            max_steps=10_000,
        )
        with closing(app.db):
            await intake.submit(app, model, request)
            team = Team(app.db, model)
            serving = asyncio.create_task(working.serve(app, team, lambda app: nullcontext()))
            try:
                async with asyncio.timeout(600):
                    while _sandboxes(app) < agents:
                        assert not serving.done(), serving.exception()
                        await asyncio.sleep(0.05)
                    model.go.set()
                    yield app
            finally:
                serving.cancel()
                await asyncio.wait([serving])
