import asyncio
import signal
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from support import peek
from support.backlogs import arguments
from support.crashes import Patient
from support.harness import wait_until
from support.model import done

from mutirao.core import events as ev
from mutirao.core.project import ModelChoice, ProjectSettings, Recipe
from mutirao.store import log, runs
from mutirao.store.batch import LARGEST, Batch
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Base, Project, RunRow, Session
from mutirao.store.storage import StorageError


class Crew:
    """Live runs of one project, each of which writes its own number."""

    def __init__(self, db, row):
        self.db, self.batch, self.commits = db, Batch(), 0
        with db.write() as tx:
            rows = [tx.insert(replace(row, id=f"run{number}", lane=f"lane{number}")) for number in range(LARGEST + 2)]
        self.runs = [runs.Run(db, row) for row in rows]
        commit = db._commit

        def count(tx):
            commit(tx)
            self.commits += 1
            self.after_commit()

        db._commit, self.after_commit = count, lambda: None

    def write(self, number, fault=None):
        def write(tx):
            tx.emit(self.runs[number].source, ev.ForgeNoted(str(number)))
            if fault:
                raise fault
            return number

        return self.batch.commit(self.runs[number], write)

    def together(self, *writes, idle=0):
        async def play():
            with ExitStack() as members:
                for _ in range(len(writes) + idle):
                    members.enter_context(self.batch.joined())
                return await asyncio.gather(*writes, return_exceptions=True)

        return asyncio.run(play())

    def stored(self):
        """The numbers in the log, which the journals must hold too."""
        with self.db.read() as tx:
            notes = [log.of_run(tx, run.id) for run in self.runs]
        assert notes == [run.journal.all(ev.ForgeNoted) for run in self.runs]
        return [int(event.note) for events in notes for event in events]


@pytest.fixture
def crew(tmp_path, database_url):
    with closing(Database(Home(root=tmp_path / "home", database_url=database_url))) as db:
        with db.write() as tx:
            tx.insert(Project(id="p", name="p", source="p", settings=ProjectSettings()))
            tx.insert(Session(id="s", project_id="p", opened_by="owner", models=ModelChoice(default="scripted:")))
            tx.insert(Base(id="b", project_id="p", commit="", recipe=Recipe(), dependencies="", context=""))
        yield Crew(db, RunRow(project_id="p", session_id="s", base_id="b", role="developer", agent="dev-1", lane=""))


def test_runs_share_a_commit_of_bounded_size_and_wait_for_none_that_is_busy(crew):
    numbers = list(range(LARGEST + 2))

    assert crew.together(*map(crew.write, numbers), idle=3) == numbers
    assert (crew.stored(), crew.commits) == (numbers, 2)


def test_a_run_that_is_fenced_cancelled_or_at_fault_writes_nothing_and_costs_the_others_nothing(crew):
    with crew.db.write() as tx:
        runs.move(tx, crew.runs[1].row, "ready")

    async def cancelled():
        asyncio.current_task().cancel()
        await crew.write(2)

    outcomes = crew.together(crew.write(0), crew.write(1), cancelled(), crew.write(3, KeyError()), crew.write(4))

    assert list(map(type, outcomes)) == [int, runs.Fenced, asyncio.CancelledError, KeyError, int]
    assert crew.stored() == [0, 4]


def test_an_event_that_cannot_be_stored_fails_its_own_run_alone(crew):
    run = crew.runs[1]
    unstorable = crew.batch.commit(run, lambda tx: tx.emit(run.source, ev.ForgeNoted("\ud800")))

    first, second = crew.together(crew.write(0), unstorable)

    assert (first, "surrogate" in str(second), crew.stored()) == (0, True, [0])


@pytest.mark.parametrize("fault", [StorageError("The answer was lost."), KeyError()])
def test_a_commit_that_may_have_happened_is_not_made_again(crew, fault):
    def fail():
        raise fault

    crew.after_commit = fail

    assert crew.together(crew.write(0), crew.write(1)) == [fault, fault]
    assert crew.commits == 1


def test_an_orderly_stop_keeps_a_reply_that_waits_for_its_commit(mutirao, model, tmp_path):
    both, ended = threading.Barrier(2), threading.Event()

    def respond(request):
        if both.wait(60):
            ended.wait()
        return done("Paid for.")

    model.respond = respond
    command = mutirao.start(*arguments(mutirao, "- one\n- two\n"), prepare=Patient(waiting := tmp_path / "waiting"))
    try:
        wait_until(waiting.exists)
        command.signal(signal.SIGTERM)
        command.wait()
    finally:
        ended.set()

    assert ["Paid for." in str(reply) for reply in peek.events(mutirao, ev.Replied)] == [True]
