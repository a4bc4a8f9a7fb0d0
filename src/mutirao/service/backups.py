"""Saving a home to one file, bringing it back, and moving its data. A backup holds SQLite, whatever it is of."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.states import FINISHED
from mutirao.repo.git import execute
from mutirao.repo.leftovers import kill_leftovers
from mutirao.service.app import App
from mutirao.store import transfer
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Project, Task
from mutirao.store.tables import tasks
from mutirao.team.team import tree_name

_A_DAY = 24 * 3600
_PACK = ("tar", "--use-compress-program=gzip -1", "-cf")  # the default level takes nearly twice as long
_AT_WORK = "An engine is at work. Stop it first with Ctrl-C or SIGTERM, which loses nothing."


async def back_up(app: App, file: Path) -> None:
    """No engine may run meanwhile, or a tree could hold edits that its history knows nothing of."""
    if file.exists():
        raise UsageError(f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent}.")
    home = app.require_projects()
    with app.db.lock("engine", wait=False) as held, TemporaryDirectory(dir=file.parent, prefix=".mutirao-") as scratch:
        if not held:
            raise MutiraoError(_AT_WORK)
        copy, archive = Home(root=Path(scratch).resolve()), Path(scratch, "archive")
        transfer.snapshot(app.db, copy)
        members = b"".join(os.fsencode(path.relative_to(home.root)) + b"\0" for path in await _contents(home, copy))
        sources: list[str | Path] = ["-C", copy.root, copy.database.name, "-C", home.root, "--null", "-T", "-"]
        if (result := await execute([*_PACK, archive.resolve(), *sources], stdin=members, timeout=_A_DAY)).code:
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
    """Nothing takes its place until all is unpacked. The home itself stays, since it may be a mounted folder."""
    root = app.home.root
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    if (app.home.database_url or "").startswith("sqlite:"):
        raise UsageError("A backup is restored into the home's own database. Unset MUTIRAO_DATABASE_URL.")
    if app.home.database_url:
        with closing(Database(app.home, moving=True)) as db, db.read() as tx:
            transfer.require_empty(tx, db)
    if root.exists() and not _is_unused(app):
        raise UsageError(f"{root} is not empty. Move it away, or set MUTIRAO_HOME to a new folder.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root if root.exists() else root.parent, prefix=".restoring-") as scratch:
        draft = Home(root=Path(scratch))
        result = await execute(["tar", "-xzpf", file.resolve(), "--no-same-owner", "-C", draft.root], timeout=_A_DAY)
        if result.code or not draft.database.is_file():
            raise UsageError(f"{file} is not a whole Mutirão backup: {result.complaint or 'it holds no database'}.")
        Database(draft).close()
        root.mkdir(mode=0o700, exist_ok=True)
        for unused in (*root.glob("mutirao.db*"), app.home.mark):
            unused.unlink(missing_ok=True)
        for part in (draft.root / "projects", draft.database):
            if part.exists():
                part.rename(root / part.name)
    if app.home.database_url:
        move_to_postgresql(app.home)
        app.home.database.with_suffix(".db.moved").unlink()


def move_to_postgresql(home: Home) -> int:
    """Return how many events moved. The SQLite file stays under another name, so that nothing opens it by mistake."""
    if not home.database_url or home.database_url.startswith("sqlite:"):
        raise UsageError("Say where to: set MUTIRAO_DATABASE_URL to postgresql://USER@HOST/NAME.")
    if home.mark.exists() and not home.database.exists():
        raise UsageError(f"The data of {home.root} is in PostgreSQL already.")
    if not home.database.exists():
        raise UsageError(f"There is no SQLite database in {home.root}. Is MUTIRAO_HOME right?")
    with (
        closing(Database(replace(home, database_url=None), moving=True)) as source,
        source.lock("engine", wait=False) as held,
    ):
        if not held:
            raise MutiraoError(_AT_WORK)
        with closing(Database(home, moving=True)) as target, source.write() as tx:  # so that nothing is added meanwhile
            moved = transfer.copy_all(tx, target)
    home.database.rename(home.database.with_suffix(".db.moved"))
    return moved


def _is_unused(app: App) -> bool:
    """Merely looking at a new home gives it an empty database."""
    own = ("mutirao.db", "schema.lock", "engine.", "database.mark", ".restoring-", "lost+found")
    if any(not path.name.startswith(own) for path in app.home.root.iterdir()):
        return False
    if not app.home.database.exists():
        return True
    with closing(Database(replace(app.home, database_url=None), moving=True)) as db, db.read() as tx:
        return not tx.select(Project)
