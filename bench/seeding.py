"""A home of any size: one real task and one real idea, and copies of the task."""

from contextlib import closing
from dataclasses import replace

import sqlalchemy as sa
from support.backlogs import arguments
from support.model import call, done, sh, verdict, write

from mutirao.core.errors import Failure
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Budget, Project, RunRow, Task
from mutirao.store.tables import budgets, events, runs

SIZES, EVENTS_A_TASK = (20, 1000), 1000  # tasks; the usual project has about 100
_STEPS = 165  # six events each
_STATES = ["merged"] * 10 + ["awaiting_user"] * 8 + ["blocked", "todo"]


def seed(bench, tasks):
    """Return the project's id, and its real task."""
    bench.model.respond = _respond
    bench.finish(*arguments(bench.mutirao, "- real\n"))
    bench.finish("demo", "idea")
    return _multiply(bench.mutirao.home, tasks)


def _respond(request):
    if request.role != "developer":
        return verdict()
    source = "".join(f"def part_{number}(value):\n    return value + {number}  # {number}\n" for number in range(150))
    plan = call("record_plan", goal="Grow", steps=[{"text": "Add the parts", "state": "in_progress"}])
    steps = [sh(f"seq {number} {number + 250}") for number in range(_STEPS)]
    return [plan, *steps, write("parts.py", source), done()][request.step]


def _multiply(home, tasks):
    """Copy the one real task, with its runs and its log, until there are that many. Return its project and id."""
    with closing(Database(Home(root=home))) as db, db.write() as tx:
        (task,) = tx.select(Task, Task.table.c.title == "real")
        project = tx.get(Project, task.project_id)
        its_runs = tx.select(RunRow, runs.c.task_id == task.id, order="created_at")
        spent = tx.select(Budget, budgets.c.scope.contains(task.id))
        theirs = events.c.task_id == task.id
        first, last = tx.execute(sa.select(sa.func.min(events.c.seq), sa.func.max(events.c.seq)).where(theirs)).one()
        seq = project.last_seq
        for number in range(1, tasks):
            name, state = f"copy-{number}", _STATES[number % len(_STATES)]
            wait = {"blocked": {"failure": Failure("code", "It fails.", "Mend it.")}, "todo": {"waiting_for": "stop"}}
            copy = {"id": name, "key": name, "state": state, "run_id": f"{task.run_id}-{number}"}
            tx.insert(replace(task, **copy, **wait.get(state, {}), created_at=task.created_at + number))
            for run in its_runs:
                tx.insert(replace(run, id=f"{run.id}-{number}", task_id=name, parent_id=None))
            for budget in spent:
                tx.insert(replace(budget, scope=budget.scope.replace(task.id, name)))
            moved = {"seq": events.c.seq + (seq + 1 - first), "task_id": sa.literal(name)}
            moved["run_id"] = events.c.run_id + f"-{number}"
            rows = sa.select(*(moved.get(column.name, column) for column in events.c)).where(theirs)
            tx.execute(sa.insert(events).from_select(events.c.keys(), rows))
            seq += last - first + 1
        tx.update(project, last_seq=seq)
        assert tx.count(events.c.seq > 0) >= tasks * EVENTS_A_TASK
    return project.id, task
