"""Removing the trees and dependencies that no unfinished work needs."""

from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from mutirao.core.errors import Failed
from mutirao.core.states import FINISHED
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.store.database import Database
from mutirao.store.rows import RunRow
from mutirao.store.tables import bases, runs, tasks
from mutirao.team.team import tree_name


async def tidy(db: Database) -> None:
    # Listed before the database is read, so a folder made meanwhile is not among them.
    folders = [*db.home.root.glob("projects/*/trees/*"), *db.home.root.glob("projects/*/prepared/*")]
    if not folders:
        return
    with db.read() as tx:
        live = tx.execute(sa.select(runs).where(runs.c.state != "done"))
        needed = {tree_name(RunRow(**row._asdict())) for row in live}
        in_use = bases.c.id.in_(sa.select(tasks.c.base_id).where(tasks.c.state.not_in(FINISHED)))
        latest = bases.c.used_at.in_(sa.select(sa.func.max(bases.c.used_at)).group_by(bases.c.project_id))
        needed.update(tx.execute(sa.select(bases.c.dependencies).where(in_use | latest)).scalars())
    for folder in folders:
        if folder.name.startswith("draft-"):
            wanted = Path("/proc", folder.name.split("-")[1]).exists()
        else:
            wanted = folder.name in needed or folder.name.rpartition("-")[0] in needed
        if not wanted:
            with suppress(Failed, OSError):  # the next start tries again
                await Tree(folder, Mirror(folder.parent.parent / "mirror.git")).remove()
