import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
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
def db(tmp_path, database_url):
    with closing(Database(Home(root=tmp_path / "home", database_url=database_url))) as db:
        with db.write() as tx:
            for name in "ab":
                tx.insert(Project(id=name, name=name, source=name, settings=ProjectSettings()))
        yield db


def test_the_migrations_build_exactly_the_schema(db):
    with db.engine.connect() as connection:
        ours = {"include_name": lambda name, kind, _: not (kind == "table" and name.startswith("procrastinate_"))}
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), tables.metadata) == []
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA_REVISION


@pytest.mark.database("postgresql")
def test_the_partial_indexes_keep_their_conditions_on_postgresql(db):
    with db.read() as tx:
        definitions = tx.execute(sa.text("SELECT indexdef FROM pg_indexes WHERE indexname LIKE 'one%'")).scalars()
        conditions = sorted(definition.partition("WHERE ")[2] for definition in definitions)
    assert conditions == [f"(state = '{state}'::text)" for state in ("offered", "pending", "running")]


@pytest.mark.database("sqlite")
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
    rings = []
    db.storage.ring = lambda: rings.append(True)

    def rename(fail):
        with db.write() as tx:
            tx.update(tx.get(Project, "a"), name="renamed")
            tx.emit(Source("a", "test"), ev.ProjectConfigured(("name",)))
            tx.wakes = True
            if fail:
                db._commit = lambda tx: 1 / 0

    def stored():
        with db.read() as tx:
            jobs = tx.execute(sa.text("SELECT id FROM procrastinate_jobs")).all() if db.storage.is_shared else rings
            return tx.get(Project, "a").name, len(log.after(tx, "a", 0)), len(jobs)

    with pytest.raises(ZeroDivisionError):
        rename(fail=True)
    assert stored() == ("a", 0, 0)
    del db._commit
    rename(fail=False)
    assert stored() == ("renamed", 1, 1)


def count_up(home, scope):
    with closing(Database(home)) as db:
        for _ in range(50):
            with db.write(scope) as tx:
                tx.update(project := tx.get(Project, "a"), stalled=project.stalled + ".")
                for project_id in "aa" if scope else "aba":
                    tx.emit(Source(project_id, "test"), ev.DeveloperIdle())


def test_concurrent_writers_lose_no_change_and_number_events_without_gaps(db):
    writers = [threading.Thread(target=count_up, args=(db.home, scope)) for scope in (None, None, "a", "a")]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    with db.read() as tx:
        assert len(tx.get(Project, "a").stalled) == 200
        assert [record.seq for record in log.after(tx, "a", 0)] == list(range(1, 401))
        assert [record.seq for record in log.after(tx, "b", 0)] == list(range(1, 101))


@pytest.mark.database("postgresql")
def test_a_writer_counts_as_idle_while_it_makes_its_events_so_a_frozen_one_loses_its_turn(db):
    states = []

    def rows():
        with db.read() as other:
            query = "SELECT state FROM pg_stat_activity WHERE pid = %s"
            states.extend(other.driver.execute(query, [tx.driver.info.backend_pid]).fetchone())
        yield "a", 1, "developer.idle", "test", None, None, "{}", 0.0

    with db.write("a") as tx:
        db.storage.append(tx, rows())

    assert states == ["idle in transaction"]


def test_a_lock_is_held_by_one_at_a_time(db):
    with closing(Database(db.home)) as other:
        with db.lock("merge") as held, other.lock("merge", wait=False) as twice, other.lock("else", wait=False) as free:
            assert (held, twice, free) == (True, False, True)
        with other.lock("merge", wait=False) as held:
            assert held


def test_text_with_nul_is_stored_in_an_event_and_names_nothing(db):
    with db.write() as tx:
        tx.emit(Source("a", "test"), ev.Told("a\0b", "server"))

    with db.read() as tx:
        assert log.after(tx, "a", 0)[0].event.text == "a\0b"
        assert tx.find(Project, "a\0") is None
        assert tx.select(Project, tables.projects.c.name == "a\0") == []


@pytest.fixture
def row(mutirao, model):
    """Of a developer's run that waits for approval."""
    model.script(sh("tee"))
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    with peek.app_of(mutirao) as app, app.db.read() as tx:
        (found,) = tx.select(RunRow, tables.runs.c.role == "developer")
    return found


def test_a_stale_owner_cannot_write(mutirao, row):
    with peek.app_of(mutirao) as app:
        owner = runs.Run(app.db, row)
        owner.record(ev.Told("Still mine.", "server"))

        mutirao("stop", "greet")

        with pytest.raises(runs.Fenced):
            owner.record(ev.Told("No longer mine.", "server"))
    assert [event.text for event in peek.events(mutirao, ev.Told)] == ["Still mine."]


def test_a_woken_run_keeps_its_journal_only_if_that_has_missed_nothing(mutirao, row):
    with peek.app_of(mutirao) as app:

        def write_elsewhere():
            runs.Run(app.db, row).record(ev.ProjectConfigured(("elsewhere",)))

        first = runs.Run(app.db, row)
        first.record(ev.ProjectConfigured(("own",)))
        write_elsewhere()
        second = runs.Run(app.db, row, before=first)
        assert second.journal is first.journal and len(second.journal.all(ev.ProjectConfigured)) == 2

        write_elsewhere()
        second.record(ev.ProjectConfigured(("own",)))
        assert len(runs.Run(app.db, row, before=second).journal.all(ev.ProjectConfigured)) == 4


@pytest.mark.database("sqlite")
def test_a_full_disk_stops_the_engine_with_the_cause_and_the_work_goes_on_afterwards(mutirao, model):
    model.script(write("greeting.txt", "hello, world\n" * 100_000))

    stopped = mutirao(*mutirao.run_arguments(), prepare=leave_little_room, expect=1)

    assert "database or disk is full" in stopped.err
    assert stopped.err.count("\n") == 1
    mutirao("doctor", "--verify")
    model.script(write("greeting.txt", "hello, world\n"), done())
    assert mutirao.work()["state"] == "awaiting_user"
