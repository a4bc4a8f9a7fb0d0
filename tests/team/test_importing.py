"""Importing a backlog again, with no engine."""

import asyncio
from contextlib import closing

import pytest
import sqlalchemy as sa

from mutirao.agent.model import SCRIPTED, Models
from mutirao.core.errors import UsageError
from mutirao.core.project import ModelChoice
from mutirao.service import importing, intake, projects
from mutirao.service.app import App
from mutirao.store import dependencies
from mutirao.store.home import Home
from mutirao.store.rows import Base, Task
from mutirao.team import lifecycle

CHAIN = "- T-1: A\n- T-2: B (after T-1)\n- T-3: C (after T-2)\n"


class Importer:
    def __init__(self, app, repo):
        self.app, self.repo = app, repo

    def __call__(self, text):
        request = intake.Request(
            backlog=importing.Upload("backlog.md", text.encode()),
            repo=str(self.repo.path),
            models=ModelChoice(default=SCRIPTED + "task"),
            changes=projects.Changes(),
        )
        return asyncio.run(intake.submit(self.app, Models(self.app.home), request))

    def task(self, title):
        with self.app.db.read() as tx:
            return next(task for task in tx.select(Task) if task.title == title)

    def move(self, title, state):
        task = self.task(title)
        with self.app.db.write() as tx:
            lifecycle.move(tx, task if state == "closed" else tx.update(task, run_id="started"), state)

    def needs(self):
        with self.app.db.read() as tx:
            found = {task.title: dependencies.needs(tx, task.id) for task in tx.select(Task)}
        return {title: "".join(sorted(need.title for need in needs)) for title, needs in found.items() if needs}


@pytest.fixture
def backlog(tmp_path, repo):
    app = App(Home(root=tmp_path / "home", sandbox="bubblewrap"))
    with closing(app.db):
        yield Importer(app, repo)


def test_a_queued_task_follows_its_edited_dependencies(backlog):
    backlog(CHAIN)

    backlog("- T-1: A (after T-3, T-4)\n- T-2: B\n- T-3: C (after T-2)\n- T-4: D\n")

    assert backlog.needs() == {"A": "CD", "C": "B"}
    assert [backlog.task(title).unmet for title in "ABCD"] == [2, 0, 1, 0]


@pytest.mark.parametrize("first", ["", "- [x] T-1: A\n"], ids=["left out", "marked as done"])
def test_a_dependency_stays_where_the_file_no_longer_speaks_of_it(backlog, first):
    backlog(CHAIN)
    backlog.move("A", "awaiting_user")

    backlog(f"{first}- [ ] T-2: B\n")

    assert backlog.needs() == {"B": "A", "C": "B"}


def test_what_a_closed_dependency_needed_is_still_needed(backlog):
    backlog(CHAIN)
    backlog.move("B", "closed")

    backlog(CHAIN)

    assert backlog.needs()["C"] == "A"


def test_a_new_dependency_on_merged_work_moves_the_task_to_a_base_that_has_it(backlog, repo):
    backlog("- T-1: A\n- T-2: B\n")
    backlog.move("A", "merged")
    tip = repo.commit({"a.txt": "A\n"})

    backlog("- T-1: A\n- T-2: B (after T-1)\n")

    with backlog.app.db.read() as tx:
        assert tx.get(Base, backlog.task("B").base_id).commit == tip


def test_a_started_task_keeps_its_dependencies_and_a_new_one_is_pointed_out(backlog):
    backlog("- T-1: A\n- T-2: B\n")
    backlog.move("B", "in_progress")

    accepted = backlog("- T-1: A\n- T-2: B (after T-1)\n")

    assert backlog.needs() == {}
    assert f"mutirao revise {backlog.task('B').id}" in "".join(accepted.notes)


def test_a_cycle_through_an_earlier_import_is_refused(backlog):
    backlog(CHAIN)

    with pytest.raises(UsageError, match="would need each other"):
        backlog("- T-1: A (after T-3)\n- T-4: D\n")

    assert backlog.needs() == {"B": "A", "C": "B"}


def test_a_long_backlog_takes_no_more_statements_than_a_short_one(backlog):
    statements = []
    sa.event.listen(backlog.app.db.engine, "before_cursor_execute", lambda *details: statements.append(details[2]))

    def cost(prefix, size):
        statements.clear()
        text = f"- {prefix}-0: Root\n" + "".join(f"- {prefix}-{n}: Leaf (after {prefix}-0)\n" for n in range(1, size))
        backlog(text)
        backlog(text)
        return len(statements)

    assert cost("X", 3) >= cost("Y", 200)
