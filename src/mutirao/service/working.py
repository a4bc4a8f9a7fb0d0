"""Being the engine, or following the one that is live, until nothing can move."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from mutirao.engine import readiness
from mutirao.engine.embedded import Embedded
from mutirao.engine.engine import POLL_SECONDS, Engine
from mutirao.engine.readiness import Focus as Focus
from mutirao.service.app import App
from mutirao.store.storage import Outage
from mutirao.team.team import Team
lazy from mutirao.engine.node import Node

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
    settled, is_cut_off = partial(is_settled, app, focus), False
    while True:
        try:
            async with _turn_as_engine(app, team, companion, only_if_alone=True) as engine:
                if engine and await _lead(engine, watch, settled):
                    return
            done, is_cut_off = settled(), False
            if not await watch() and done:
                return
        except Outage as outage:
            if not is_cut_off:
                app.tell(f"{outage} Waiting for it.")
            is_cut_off = True
        await asyncio.sleep(_REFRESH_SECONDS)


async def serve(app: App, team: Team, companion: Companion) -> None:
    """Be an engine until cancelled: on SQLite, as soon as no other command is."""
    while True:
        with suppress(Outage):
            async with _turn_as_engine(app, team, companion, only_if_alone=False) as engine:
                if engine:
                    await _serve_and_drain(engine)
        await asyncio.sleep(_REFRESH_SECONDS)


async def _serve_and_drain(engine: Engine) -> None:
    serving = asyncio.create_task(engine.serve())
    try:
        await asyncio.shield(serving)
    except asyncio.CancelledError:
        await engine.drain()
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
        raise


@asynccontextmanager
async def _turn_as_engine(
    app: App, team: Team, companion: Companion, *, only_if_alone: bool
) -> AsyncIterator[Engine | None]:
    team.tell = app.tell
    async with AsyncExitStack() as after_the_lock:
        with app.db.storage.attend(lambda news: engine.hear(news), only_if_alone) as attends:
            if not attends:
                yield None
                return
            engine = _engine_for(team)
            app.db.check_revision()  # it may have been upgraded while this process waited
            await after_the_lock.enter_async_context(companion(app))
            yield engine


def _engine_for(team: Team) -> Engine:
    if not team.db.storage.is_shared:
        return Embedded(team)
    return Node(team)


async def _lead(engine: Engine, watch: Watcher, settled: Callable[[], bool]) -> bool:
    """Return whether the work has settled, as against passed to another engine."""

    async def follow() -> bool:
        await engine.ticked.wait()
        while True:
            engine.ticked.clear()
            with suppress(Outage):  # the engine meets it too
                done = engine.is_idle and settled()
                if not await watch() and done:
                    return True
                if engine.gives_way():
                    return False
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS if engine.live else POLL_SECONDS * 2):
                    await engine.ticked.wait()

    tasks = serving, following = asyncio.create_task(engine.serve()), asyncio.create_task(follow())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not serving.cancelled():
        serving.result()
    return following.result()
