"""Removing the trees, dependencies and containers that no unfinished work needs."""

import os
import time
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from mutirao.actions.sandboxes import tree_at
from mutirao.core import names
from mutirao.core.errors import Failed, MutiraoError
from mutirao.core.images import ENGINES
from mutirao.core.states import FINISHED
from mutirao.sandbox.backends import broker_of
from mutirao.store.database import Database
from mutirao.store.home import MACHINE
from mutirao.store.rows import Container, Project
from mutirao.store.storage import Outage
from mutirao.store.tables import bases, containers, runs, tasks
from mutirao.team.team import tree_name

_UNUSED_SECONDS = 3600
_ABANDONED_SECONDS = 2 * 24 * 3600  # longer than any setup may take


async def tidy(db: Database) -> None:
    with suppress(Outage):
        await _tidy(db)


async def _tidy(db: Database) -> None:
    # Listed before the database is read, so a folder made meanwhile is not among them.
    folders = [*db.home.root.glob("projects/*/trees/*"), *db.home.root.glob("projects/*/prepared/*")]
    await _sweep_containers(db)
    if not folders:
        return
    with db.read() as tx:
        projects = {project.id: project for project in tx.select(Project)}
        unfinished = tasks.c.state.not_in(FINISHED)
        needed = {tree_name(*row) for row in tx.execute(sa.select(tasks.c.id, tasks.c.start).where(unfinished))}
        in_use = bases.c.id.in_(sa.select(tasks.c.base_id).where(unfinished))
        latest = bases.c.used_at.in_(sa.select(sa.func.max(bases.c.used_at)).group_by(bases.c.project_id))
        needed.update(tx.execute(sa.select(bases.c.dependencies).where(in_use | latest)).scalars())
        copying = sa.select(runs.c.id).where(runs.c.state != "done", runs.c.role != names.DEVELOPER)
        with_copies = set(tx.execute(copying).scalars())
    for folder in folders:
        with suppress(Failed, OSError, KeyError, ValueError):  # the next time tries again
            kind, _, owner = folder.name.rpartition("-")[0].partition("-")
            if kind == "draft":
                wanted = _is_in_use(folder, *owner.split("@"))
            elif folder.parent.name == "prepared":
                wanted = folder.name in needed or time.time() - folder.stat().st_mtime < _UNUSED_SECONDS
            else:
                wanted = folder.name in needed or owner in with_copies
            if not wanted:
                await tree_at(projects[folder.parent.parent.name], folder).remove()


async def _sweep_containers(db: Database) -> None:
    """A container ends with the process that started it, unless the engine's daemon lost track of that."""
    with db.read() as tx:
        on_engines = tx.select(Container, containers.c.backend.in_(ENGINES), containers.c.runner.is_(None))
    for container in on_engines:
        with suppress(MutiraoError):
            await broker_of(db).remove(container.project_id, orphans_only=True)


def _is_in_use(draft: Path, process_id: str, machine: str = MACHINE) -> bool:
    if machine != MACHINE:
        return time.time() - draft.stat().st_ctime < _ABANDONED_SECONDS
    try:
        os.kill(int(process_id), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
