"""Being the engine, or following the one that is live, until nothing can move."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack, suppress

import sqlalchemy as sa

from mutirao.engine.engine import POLL_SECONDS, Engine
from mutirao.service.app import App
from mutirao.store import containers
from mutirao.store.rows import Project
from mutirao.store.tables import bases, runs, tasks
from mutirao.store.transaction import Transaction
from mutirao.team import claims, names
from mutirao.team.team import Team

_REFRESH_SECONDS = 0.1

# Shows what is new and may ask the person. It returns whether it made a decision.
Watcher = Callable[[], Awaitable[bool]]


async def work(app: App, team: Team, watch: Watcher, task_ids: Collection[str] | None = None) -> None:
    """The engine serves every task in the home. A follower leaves once `task_ids` have settled."""
    while True:
        with ExitStack() as stack:
            if stack.enter_context(app.home.lock("engine", wait=False)):
                await _lead(app, Engine(team), watch)
                return
        if not await watch() and not _can_move(app, task_ids):
            await watch()
            return
        await asyncio.sleep(_REFRESH_SECONDS)


async def _lead(app: App, engine: Engine, watch: Watcher) -> None:
    async def follow() -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS if engine.live else POLL_SECONDS):
                    await engine.ticked.wait()
            engine.ticked.clear()
            settled = engine.is_idle and not _can_move(app, None)
            if not await watch() and settled:
                return

    tasks = [asyncio.create_task(engine.serve()), asyncio.create_task(follow())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()


def _can_move(app: App, task_ids: Collection[str] | None) -> bool:
    with app.db.read() as tx:
        ours = [] if task_ids is None else [tasks.c.id.in_(task_ids)]
        base_ready = sa.exists().where(bases.c.id == runs.c.base_id, bases.c.ready)
        moving = [claims.ACTIVE, runs.c.role != names.MERGE, base_ready | (runs.c.role == names.SETUP)]
        if ours:
            setting_up = runs.c.task_id.is_(None) & runs.c.base_id.in_(sa.select(tasks.c.base_id).where(*ours))
            moving.append(runs.c.task_id.in_(task_ids or ()) | setting_up)
        if tx.execute(sa.select(runs.c.id).where(*moving).limit(1)).first():
            return True
        queued = tx.execute(sa.select(tasks.c.project_id).where(*claims.CLAIMABLE, *ours).distinct()).scalars().all()
        return any(_can_claim(tx, project_id) for project_id in queued)


def _can_claim(tx: Transaction, project_id: str) -> bool:
    return containers.is_running(tx, project_id) and bool(claims.available(tx, tx.get(Project, project_id)))
