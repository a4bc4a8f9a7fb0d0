"""Removing the trees and dependencies that no unfinished work needs."""

import time
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from mutirao.core import names
from mutirao.core.errors import Failed
from mutirao.core.states import FINISHED
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.store.database import Database
from mutirao.store.tables import bases, runs, tasks
from mutirao.team.team import tree_name

_UNUSED_SECONDS = 3600


async def tidy(db: Database) -> None:
    # Listed before the database is read, so a folder made meanwhile is not among them.
    folders = [*db.home.root.glob("projects/*/trees/*"), *db.home.root.glob("projects/*/prepared/*")]
    if not folders:
        return
    with db.read() as tx:
        unfinished = tasks.c.state.not_in(FINISHED)
        needed = {tree_name(*row) for row in tx.execute(sa.select(tasks.c.id, tasks.c.start).where(unfinished))}
        in_use = bases.c.id.in_(sa.select(tasks.c.base_id).where(unfinished))
        latest = bases.c.used_at.in_(sa.select(sa.func.max(bases.c.used_at)).group_by(bases.c.project_id))
        needed.update(tx.execute(sa.select(bases.c.dependencies).where(in_use | latest)).scalars())
        copying = sa.select(runs.c.id).where(runs.c.state != "done", runs.c.role != names.DEVELOPER)
        with_copies = set(tx.execute(copying).scalars())
    for folder in folders:
        with suppress(Failed, OSError):  # the next time tries again
            kind, _, owner = folder.name.rpartition("-")[0].partition("-")
            if kind == "draft":
                wanted = Path("/proc", owner).exists()
            elif folder.parent.name == "prepared":
                wanted = folder.name in needed or time.time() - folder.stat().st_mtime < _UNUSED_SECONDS
            else:
                wanted = folder.name in needed or owner in with_copies
            if not wanted:
                await Tree(folder, Mirror(folder.parent.parent / "mirror.git")).remove()
