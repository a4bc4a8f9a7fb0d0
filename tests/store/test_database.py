import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql
from support import peek
from support.crashes import leave_little_room
from support.model import done, sh, write

from mutirao.core import events as ev
from mutirao.core.errors import MutiraoError
from mutirao.core.project import ProjectSettings
from mutirao.store import log, runs, tables
from mutirao.store.database import MIGRATIONS, SCHEMA_REVISION, Database
from mutirao.store.home import Home
from mutirao.store.rows import Project, RunRow
from mutirao.store.transaction import Source


@pytest.fixture
def db(tmp_path):
    with closing(Database(Home(root=tmp_path / "home"))) as db:
        with db.write() as tx:
            for name in "ab":
                tx.insert(Project(id=name, name=name, source=name, settings=ProjectSettings()))
        yield db


def test_the_migrations_build_exactly_the_schema(db):
    with db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA_REVISION


def test_the_partial_indexes_keep_their_conditions_on_postgresql():
    indexes = [index for table in tables.metadata.tables.values() for index in table.indexes if index.unique]
    statements = [str(sa.schema.CreateIndex(index).compile(dialect=postgresql.dialect())) for index in indexes]
    assert sorted(statement.partition("WHERE ")[2] for statement in statements) == [
        "state = 'offered'",
        "state = 'pending'",
        "state = 'running'",
    ]


def test_every_commit_is_synced(db):
    with db.read() as tx:
        assert tx.execute(sa.text("PRAGMA journal_mode")).scalar() == "wal"
        assert tx.execute(sa.text("PRAGMA synchronous")).scalar() == 2


def test_a_home_from_a_newer_version_is_refused(db):
    with db.write() as tx:
        tx.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(MutiraoError, match="newer Mutirão"):
        Database(db.home)


def test_a_change_its_event_and_its_wake_commit_together_or_not_at_all(db):
    wakes = []
    db.on_wake = lambda: wakes.append(True)

    def rename(fail):
        with db.write() as tx:
            tx.update(tx.get(Project, "a"), name="renamed")
            tx.emit(Source("a", "test"), ev.ProjectConfigured(("name",)))
            tx.wakes = True
            assert not fail

    def stored():
        with db.read() as tx:
            return tx.get(Project, "a").name, len(log.after(tx, "a", 0)), len(wakes)

    with pytest.raises(AssertionError):
        rename(fail=True)
    assert stored() == ("a", 0, 0)
    rename(fail=False)
    assert stored() == ("renamed", 1, 1)


def append_events(root):
    db = Database(Home(root=root))
    for _ in range(50):
        with db.write() as tx:
            for project in "aba":
                tx.emit(Source(project, "test"), ev.DeveloperIdle())


def test_each_projects_events_are_numbered_without_gaps_by_concurrent_writers(db):
    writers = [threading.Thread(target=append_events, args=(db.home.root,)) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    with db.read() as tx:
        assert [record.seq for record in log.after(tx, "a", 0)] == list(range(1, 301))
        assert [record.seq for record in log.after(tx, "b", 0)] == list(range(1, 151))


def test_a_stale_owner_cannot_write(mutirao, model):
    model.script(sh("tee"))
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    with peek.app_of(mutirao) as app:
        with app.db.read() as tx:
            (row,) = tx.select(RunRow, tables.runs.c.role == "developer")
        owner = runs.Run(app.db, row)
        owner.record(ev.Told("Still mine.", "server"))

        mutirao("stop", "greet")

        with pytest.raises(runs.Fenced):
            owner.record(ev.Told("No longer mine.", "server"))
    assert [event.text for event in peek.events(mutirao, ev.Told)] == ["Still mine."]


def test_a_full_disk_stops_the_engine_with_the_cause_and_the_work_goes_on_afterwards(mutirao, model):
    model.script(write("greeting.txt", "hello, world\n" * 100_000))

    stopped = mutirao(*mutirao.run_arguments(), prepare=leave_little_room, expect=1)

    assert "database or disk is full" in stopped.err
    assert stopped.err.count("\n") == 1
    mutirao("doctor", "--verify")
    model.script(write("greeting.txt", "hello, world\n"), done())
    assert mutirao.work()["state"] == "awaiting_user"
