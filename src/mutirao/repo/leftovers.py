"""Making sure that no sandbox is on a tree, whoever started it."""

import asyncio
import secrets
import shutil
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mutirao.core.errors import Failed
from mutirao.repo import folders
from mutirao.sandbox.backends import broker_of
from mutirao.sandbox.broker import SandboxId
from mutirao.sandbox.jail import kill_sandbox
from mutirao.store.database import Database
from mutirao.store.home import MACHINE, Home

_SECONDS_FOR_ITS_OWNER = 2
_MOUNTED = ("workspace", "home", "tmp")


async def kill_leftovers(folder: Path) -> None:
    foreign = []
    for runtime in folder.glob("run/*"):
        if runtime.name.startswith(MACHINE):
            await _kill(runtime)
            shutil.rmtree(runtime, ignore_errors=True)
        else:
            foreign.append(runtime)
    if any(folder.glob("*.new")) or not await _have_ended(foreign):
        await _cut_off(folder)
        for runtime in foreign:
            shutil.rmtree(runtime, ignore_errors=True)


async def _kill(runtime: Path) -> None:
    home = _home_of(runtime) if (runtime / "claim").exists() else None
    if home and home.exists:  # a runner has no database, and removes its own as it connects
        with closing(Database(home)) as db, suppress(Failed):
            await broker_of(db).stop(SandboxId.of(runtime))
    else:
        await kill_sandbox(runtime)


def _home_of(runtime: Path) -> Home:
    home, root = Home.from_environment(), runtime.parents[5]
    return home if home.root == root else replace(home, root=root, database_url=None)


async def _have_ended(runtimes: list[Path]) -> bool:
    """A node that is alive ends its sandbox as soon as it hears that the run was taken."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_ITS_OWNER):
            while any(runtime.exists() for runtime in runtimes):
                await asyncio.sleep(0.02)
            return True
    return False


async def _cut_off(folder: Path) -> None:
    """A sandbox on another machine cannot be killed from here. So the files move on, and it keeps the old folders."""
    for name in _MOUNTED:
        place, copying, new = (folder / f"{name}{suffix}" for suffix in ("", ".copying", ".new"))
        if place.exists():  # or this was itself interrupted, between the two renames
            await folders.remove(copying, new)
            await folders.copy(place, copying, in_use=True)
            copying.rename(new)
            place.rename(folder / f"{name}.old-{secrets.token_hex(4)}")
        if new.exists():
            new.rename(place)
    with suppress(Failed):  # it may still be writing there. They then go with the tree
        await folders.remove(*folder.glob("*.old-*"))
