import gzip
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from support.harness import wait_until
from support.model import Raw, done, sh, write
from support.postgres import needs_postgres


@pytest.fixture
def unfinished(mutirao, model):
    """A home with a waiting approval, and files that only the developer's tree holds."""
    model.script([write("greeting.txt", "hello, world\n"), sh("ln -s /etc/passwd .venv")], sh("rm .venv"), done())
    return mutirao.run("--setup", "mkdir deps && touch deps/lib", permissions={"ask": ["Terminal(rm)"]}, expect=3)


@pytest.mark.parametrize("into", ["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def test_a_restored_home_goes_on_from_where_its_backup_was_made(mutirao, unfinished, tmp_path, request, into):
    events = mutirao.events()
    mutirao("backup", tmp_path / "saved.tar.gz")
    shutil.rmtree(mutirao.home)
    mutirao.home = tmp_path / "another home"
    mutirao.env["MUTIRAO_HOME"] = str(mutirao.home)
    mutirao.env["MUTIRAO_DATABASE_URL"] = request.getfixturevalue("postgres").create() if into == "postgresql" else ""

    mutirao("restore", tmp_path / "saved.tar.gz")

    assert mutirao.events() == events
    assert (mutirao.workspace() / ".venv").is_symlink()
    assert (tmp_path / "saved.tar.gz").stat().st_mode & 0o077 == mutirao.home.stat().st_mode & 0o077 == 0
    mutirao("doctor", "--verify")
    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao("merge", mutirao.work()["id"])
    assert mutirao.repo.files() == ["greeting.txt", "test_greeting.sh"]
    assert (mutirao.repo.path / "greeting.txt").read_text() == "hello, world\n"


def test_backup_and_restore_overwrite_nothing(mutirao, unfinished, tmp_path):
    mutirao("backup", tmp_path / "saved.tar.gz")

    assert "exists already" in mutirao("backup", tmp_path / "saved.tar.gz", expect=2).err
    assert "is not empty" in mutirao("restore", tmp_path / "saved.tar.gz", expect=2).err


def test_a_damaged_backup_restores_nothing(mutirao, unfinished, tmp_path):
    mutirao("backup", saved := tmp_path / "saved.tar.gz")
    saved.write_bytes(saved.read_bytes()[:-200])

    refusal = mutirao("restore", saved, env={"MUTIRAO_HOME": tmp_path / "new", "MUTIRAO_DATABASE_URL": None}, expect=2)

    assert "not a whole Mutirão backup" in refusal.err
    assert not (tmp_path / "new").exists()


@pytest.mark.database("sqlite")
def test_a_backup_holds_nothing_that_was_deleted(mutirao, unfinished, tmp_path):
    with closing(sqlite3.connect(database := mutirao.home / "mutirao.db")) as db:
        db.executescript(f"""PRAGMA secure_delete = OFF; INSERT INTO people VALUES ('gone', '{"forgotten" * 9000}');
            DELETE FROM people WHERE name = 'gone'; PRAGMA wal_checkpoint""")
    assert b"forgotten" in database.read_bytes()

    mutirao("backup", saved := tmp_path / "saved.tar.gz")

    assert b"forgotten" not in gzip.decompress(saved.read_bytes())


@pytest.mark.database("sqlite")
def test_a_damaged_log_makes_no_backup(mutirao, unfinished, tmp_path):
    with closing(sqlite3.connect(database := mutirao.home / "mutirao.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        root = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'events'"
        (offset,) = db.execute(root).fetchone()
    with database.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    (folder := tmp_path / "backups").mkdir()

    assert "malformed" in mutirao("backup", folder / "saved.tar.gz", expect=1).err
    assert not any(folder.iterdir())


def test_a_backup_is_refused_while_an_engine_could_change_the_trees(mutirao, model, tmp_path):
    model.script(Raw(429, headers={"Retry-After": "600"}))
    engine = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: model.requests)

    assert "engine is at work" in mutirao("backup", tmp_path / "saved.tar.gz", expect=1).err

    engine.signal(signal.SIGTERM)
    engine.wait()
    mutirao("backup", tmp_path / "saved.tar.gz")


@pytest.mark.database("sqlite")
def test_verify_names_each_way_in_which_the_log_and_the_tables_disagree(mutirao, unfinished, tmp_path):
    damages = {
        "DELETE FROM events WHERE type = 'session.opened'": "without a gap",
        "UPDATE tasks SET state = 'awaiting_user'": "is awaiting_user in the tables and in_progress in the log",
        "UPDATE approvals SET state = 'approved'": "waits for a decision that is not pending",
        "UPDATE budgets SET steps = 0": "step count",
        "UPDATE containers SET state = 'stopped'": "the container is stopped in the tables",
        "UPDATE events SET payload = '{' WHERE type = 'agent.replied'": "cannot be read",
        f"UPDATE tasks SET \"commit\" = '{'1' * 40}'": "the mirror is incomplete",
    }
    for number, (statement, complaint) in enumerate(damages.items()):
        copy = shutil.copytree(
            mutirao.home, tmp_path / f"copy{number}", ignore=shutil.ignore_patterns("*.wake", "trees")
        )
        with closing(sqlite3.connect(copy / "mutirao.db")) as db, db:
            db.execute(statement)

        assert complaint in mutirao("doctor", "--verify", env={"MUTIRAO_HOME": copy}, expect=1).out
