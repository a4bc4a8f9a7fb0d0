"""Keeping each turn of the event loop short, however many agents are live.

Hundreds that all did their next piece of work in one turn would hold it for seconds. Connections would then time out
through no fault of the provider, and the retries would add to the load.
"""

import asyncio
from functools import lru_cache

_OPENINGS_AT_ONCE = 16


@lru_cache(maxsize=1)
def _gates(loop: asyncio.AbstractEventLoop) -> tuple[asyncio.Lock, asyncio.Semaphore]:
    return asyncio.Lock(), asyncio.Semaphore(_OPENINGS_AT_ONCE)


async def take_turn() -> None:
    """Callers pass in order, and at most one in each turn of the loop."""
    async with _gates(asyncio.get_running_loop())[0]:
        await asyncio.sleep(0)


def opening() -> asyncio.Semaphore:
    """To be held while a tree or a sandbox is made."""
    return _gates(asyncio.get_running_loop())[1]
