"""Being the engine, or following the one that is live, until nothing can move."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from mutirao.engine import readiness
from mutirao.engine.engine import POLL_SECONDS, Engine
from mutirao.engine.readiness import Focus as Focus
from mutirao.service.app import App
from mutirao.team.team import Team

_REFRESH_SECONDS = 0.1

# Shows what is new and may ask the person. It returns whether it asked.
Watcher = Callable[[], Awaitable[bool]]
# Runs beside the engine. It is left only after the lock is freed, so that its end never delays the next engine.
Companion = Callable[[App], AbstractAsyncContextManager[None]]


def is_settled(app: App, focus: Focus) -> bool:
    with app.db.read() as tx:
        return not readiness.can_move(tx, focus)


async def work(app: App, team: Team, watch: Watcher, focus: Focus, companion: Companion) -> None:
    """Return once the work in focus has settled. An engine first finishes what it is doing for others."""
    settled = partial(is_settled, app, focus)
    while True:
        async with _turn_as_engine(app, companion) as held:
            if held:
                await _lead(Engine(team), watch, settled)
                return
        done = settled()
        if not await watch() and done:
            return
        await asyncio.sleep(_REFRESH_SECONDS)


async def serve(app: App, team: Team, companion: Companion) -> None:
    """Be the engine until cancelled, as soon as no other command is."""
    while True:
        async with _turn_as_engine(app, companion) as held:
            if held:
                await Engine(team).serve()
        await asyncio.sleep(_REFRESH_SECONDS)


@asynccontextmanager
async def _turn_as_engine(app: App, companion: Companion) -> AsyncIterator[bool]:
    async with AsyncExitStack() as after_the_lock:
        with app.home.lock("engine", wait=False) as held:
            if held:
                await after_the_lock.enter_async_context(companion(app))
            yield held


async def _lead(engine: Engine, watch: Watcher, settled: Callable[[], bool]) -> None:
    async def follow() -> None:
        await engine.ticked.wait()
        while True:
            engine.ticked.clear()
            done = engine.is_idle and settled()
            if not await watch() and done:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS if engine.live else POLL_SECONDS * 2):
                    await engine.ticked.wait()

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
