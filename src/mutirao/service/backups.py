"""Saving a home to one file, and bringing it back."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.states import FINISHED
from mutirao.repo.git import execute
from mutirao.sandbox.backends import kill_leftovers
from mutirao.service.app import App
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Project, Task
from mutirao.store.tables import tasks
from mutirao.team.team import tree_name

_A_DAY = 24 * 3600


async def back_up(app: App, file: Path) -> None:
    """No engine may run meanwhile, or a tree could hold edits that its history knows nothing of."""
    if file.exists():
        raise UsageError(f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent}.")
    home = app.require_projects()
    with home.lock("engine", wait=False) as held, TemporaryDirectory(dir=file.parent, prefix=".mutirao-") as scratch:
        if not held:
            raise MutiraoError("An engine is at work. Stop it first with Ctrl-C or SIGTERM, which loses nothing.")
        copy = Home(root=Path(scratch).resolve())
        app.db.copy_to(copy.database)
        members = b"".join(os.fsencode(path.relative_to(home.root)) + b"\0" for path in await _contents(home, copy))
        archive = copy.root / "archive"
        sources: list[str | Path] = ["-C", copy.root, copy.database.name, "-C", home.root, "--null", "-T", "-"]
        if (result := await execute(["tar", "-czf", archive, *sources], stdin=members, timeout=_A_DAY)).code:
            raise MutiraoError(f"The backup failed: {result.complaint}.")
        archive.chmod(0o600)
        with archive.open("rb") as written:
            os.fsync(written.fileno())
        archive.rename(file)


async def _contents(home: Home, copy: Home) -> list[Path]:
    """Prepared dependencies and the gates' copies are left out, since they can be made again."""
    with closing(Database(copy)) as db, db.read() as tx:
        folders = {project.id: home.folder(project.id) for project in tx.select(Project)}
        unfinished = tx.select(Task, tasks.c.state.not_in(FINISHED))
    trees = [folders[task.project_id].trees / tree_name(task.id, task.start) for task in unfinished]
    for tree in trees:
        await kill_leftovers(tree)
    stores = [path for folder in folders.values() for path in (folder.permissions_file, folder.mirror)]
    return [path for path in (*stores, *trees) if path.exists()]


async def restore(app: App, file: Path) -> None:
    """Unpack beside the home and then rename, so that a home is restored whole or not at all."""
    root = app.home.root
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    if app.home.database_url:
        raise UsageError("A backup is restored into the home's own database. Unset MUTIRAO_DATABASE_URL.")
    if root.exists() and not _is_unused(app):
        raise UsageError(f"{root} is not empty. Move it away, or set MUTIRAO_HOME to a new folder.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root.parent, prefix=".mutirao-") as scratch:
        draft = replace(app.home, root=Path(scratch, "home"))
        draft.root.mkdir(mode=0o700)
        result = await execute(["tar", "-xzpf", file.resolve(), "--no-same-owner", "-C", draft.root], timeout=_A_DAY)
        if result.code or not draft.database.is_file():
            raise UsageError(f"{file} is not a whole Mutirão backup: {result.complaint or 'it holds no database'}.")
        Database(draft).close()
        if root.exists():
            root.rename(Path(scratch, "unused"))
        draft.root.rename(root)


def _is_unused(app: App) -> bool:
    """Merely looking at a new home gives it an empty database."""
    if any(not path.name.startswith(("mutirao.db", "schema.lock", "engine.")) for path in app.home.root.iterdir()):
        return False
    with closing(Database(app.home)) as db, db.read() as tx:
        return not tx.select(Project)
