"""Which processes may use a shared database, and moving a home into one."""

import shutil
import signal
from contextlib import closing

import pytest
import sqlalchemy as sa
from support import peek
from support.harness import wait_until
from support.model import done, sh, write
from support.postgres import needs_postgres

from mutirao.core.errors import MutiraoError
from mutirao.store import database, tables

on_postgresql = pytest.mark.database("postgresql")


@on_postgresql
def test_nodes_that_start_together_on_an_empty_database_migrate_it_once(cluster, mutirao):
    nodes = [cluster.start(name) for name in "abc"]

    wait_until(lambda: all("Working on" in node.out or not node.process.is_alive() for node in nodes))

    assert [node.err for node in nodes] == [""] * 3
    wait_until(lambda: mutirao.sql("SELECT count(*) FROM procrastinate_workers") == [(6,)])
    assert mutirao.sql("SELECT * FROM alembic_version") == [(database.SCHEMA_REVISION,)]


@on_postgresql
def test_a_node_refuses_a_newer_schema(mutirao):
    mutirao.sql("UPDATE alembic_version SET version_num = '9999'")

    assert "newer Mutirão" in mutirao("worker", expect=1).err


@on_postgresql
def test_no_schema_is_upgraded_under_an_older_node(cluster, mutirao, monkeypatch):
    cluster.join("old")
    monkeypatch.setattr(database, "SCHEMA_REVISION", "9999")

    with pytest.raises(MutiraoError, match="An older Mutirão is at work"):
        database.Database(mutirao.settings)


@on_postgresql
def test_a_node_refuses_to_join_without_the_shared_home_and_with_a_copy_of_it(cluster, mutirao, tmp_path):
    cluster.join("first")
    copy = shutil.copytree(mutirao.home, tmp_path / "copy", ignore=shutil.ignore_patterns("*.draft"))
    copied = (copy / "database.mark").read_text()
    stored = "SELECT split_part(value, ' ', 2)::int FROM preferences WHERE name = 'home'"
    wait_until(lambda: mutirao.sql(stored)[0][0] > int(copied.split()[1]))

    assert "same shared folder" in mutirao("worker", env={"MUTIRAO_HOME": tmp_path / "own"}, expect=2).err
    assert "an old copy" in mutirao("worker", env={"MUTIRAO_HOME": copy}, expect=2).err


@on_postgresql
def test_a_home_opens_with_no_database_but_its_own(mutirao, postgres):
    mutirao("config")

    assert "Set MUTIRAO_DATABASE_URL" in mutirao("status", env={"MUTIRAO_DATABASE_URL": None}, expect=2).err
    assert "not in this database" in mutirao("status", env={"MUTIRAO_DATABASE_URL": postgres.create()}, expect=2).err


@pytest.mark.parametrize(
    ("url", "code", "complaint"),
    [
        ("mysql://me:hunter2@db/app", 2, "must start with postgresql://"),
        ("postgresql://me:hunter2%zz@/app", 2, "is not of the form"),
        ("postgresql://me:a/hunter2@nowhere/app?host={folder}", 2, "write a password's @ as %40"),
        ("postgres://me:hunter2@/app?host={folder}", 1, "The PostgreSQL database app cannot be used"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(mutirao, tmp_path, url, code, complaint):
    refusal = mutirao("worker", env={"MUTIRAO_DATABASE_URL": url.format(folder=tmp_path)}, expect=code)

    assert complaint in refusal.err and "hunter2" not in refusal.err


@needs_postgres
def test_a_database_that_cannot_hold_every_character_is_refused(mutirao, postgres):
    url = postgres.create("TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")

    assert "ENCODING 'UTF8'" in mutirao("worker", env={"MUTIRAO_DATABASE_URL": url}, expect=2).err


def every_row(mutirao):
    with closing(database.Database(mutirao.settings)) as db, db.read() as tx:
        rows = {table.name: tx.execute(sa.select(table)).all() for table in tables.metadata.sorted_tables}
    return {name: sorted(repr(tuple(row)) for row in found if row[0] != "home") for name, found in rows.items()}


@needs_postgres
def test_a_sqlite_home_moves_whole_and_its_work_goes_on(mutirao, model, postgres, repo):
    model.script(write("greeting.txt", "hello, \\ wörld\t\n"), done())
    mutirao.run(task="Be ready")
    model.script(write("other.txt", "text"), sh("echo approved | tee"), done())
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    url = postgres.create()
    assert "mutirao db move" in mutirao("status", env={"MUTIRAO_DATABASE_URL": url}, expect=2).err

    worker = mutirao.start("worker")
    with peek.app_of(mutirao) as app:
        wait_until(app.db.has_engine)
    assert "engine is at work" in mutirao("db", "move", url, expect=1).err
    worker.signal(signal.SIGTERM)
    worker.wait()
    before = every_row(mutirao)
    mutirao("db", "move", url)

    assert "Set MUTIRAO_DATABASE_URL" in mutirao("status", expect=2).err
    mutirao.env["MUTIRAO_DATABASE_URL"] = url
    assert every_row(mutirao) == before
    mutirao("doctor", "--verify")
    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao("work")
    mutirao("merge", "--all")
    assert (repo.path / "other.txt").exists() and "wörld" in (repo.path / "greeting.txt").read_text()


@on_postgresql
def test_nothing_is_moved_or_restored_into_a_database_that_is_in_use(mutirao, tmp_path):
    mutirao("config")
    before, other = every_row(mutirao), {"MUTIRAO_HOME": tmp_path / "other"}
    on_sqlite = other | {"MUTIRAO_DATABASE_URL": None}
    mutirao("config", env=on_sqlite)
    mutirao("backup", saved := tmp_path / "saved.tar.gz", env=on_sqlite)

    assert "is not empty" in mutirao("db", "move", env=other, expect=2).err
    assert "is not empty" in mutirao("restore", saved, env={"MUTIRAO_HOME": tmp_path / "new"}, expect=2).err

    assert every_row(mutirao) == before
    mutirao("doctor", "--verify", env=on_sqlite)
