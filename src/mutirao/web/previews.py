"""The previews that this server keeps up."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass

from mutirao.core.errors import MutiraoError
from mutirao.sandbox.door import Door
from mutirao.service import previews
from mutirao.service.app import App
from mutirao.store.rows import Task

MAX_PREVIEWS = 8
LIFETIME_SECONDS = 3600


@dataclass(frozen=True)
class Running:
    preview: asyncio.Future[previews.Preview]
    keeper: asyncio.Task[None]


class Previews:
    def __init__(self, door: Door) -> None:
        self._door = door
        self._running: dict[str, Running] = {}

    def of(self, task: Task) -> previews.Preview | None:
        running = self._running.get(task.id)
        is_up = running and running.preview.done() and not running.preview.exception()
        return running.preview.result() if running and is_up else None

    async def start(self, app: App, task: Task) -> previews.Preview:
        while task.id in self._running:
            await self.stop(task.id)
        if len(self._running) >= MAX_PREVIEWS:
            raise MutiraoError(f"{MAX_PREVIEWS} previews are running already. Stop one first.")
        started: asyncio.Future[previews.Preview] = asyncio.Future()

        async def keep() -> None:
            # Cookies ignore ports, so the app gets a host name of its own. Being random, that is its key too.
            host = f"preview-{secrets.token_hex(8)}.localhost"
            try:
                async with previews.preview(app, self._door, task.id, None, host=host) as preview:
                    started.set_result(preview)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(preview.process.output.ended.wait(), LIFETIME_SECONDS)
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        def ended(_: object) -> None:
            del self._running[task.id]
            if not started.done():
                started.set_exception(MutiraoError("The preview was stopped as it started."))

        self._running[task.id] = Running(started, keeper := asyncio.create_task(keep()))
        keeper.add_done_callback(ended)
        return await asyncio.shield(started)

    async def stop(self, task_id: str) -> None:
        if running := self._running.get(task_id):
            if not running.keeper.cancelling():
                running.keeper.cancel()
            await asyncio.wait([running.keeper])

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._running)))
