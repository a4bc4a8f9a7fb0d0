"""How soon the web app answers on a large home, and how soon an event reaches many open streams."""

import asyncio
import re
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import median, quantiles
from urllib.parse import urlsplit

import sqlalchemy as sa
from support.backlogs import arguments
from support.harness import wait_until
from support.model import call, done, sh, verdict, write
from support.web import Client

from bench.rig import rig, table
from mutirao.core.errors import Failure
from mutirao.store.database import Database
from mutirao.store.home import Home
from mutirao.store.rows import Budget, Project, RunRow, Task
from mutirao.store.tables import budgets, events, runs

TASKS, EVENTS, STREAMS, TRIES = 1000, 1_000_000, 200, 60
_STEPS = 165  # six events each
_STATES = ["merged"] * 10 + ["awaiting_user"] * 8 + ["blocked", "todo"]


def _respond(request):
    if request.role != "developer":
        return verdict()
    source = "".join(f"def part_{number}(value):\n    return value + {number}  # {number}\n" for number in range(150))
    plan = call("record_plan", goal="Grow", steps=[{"text": "Add the parts", "state": "in_progress"}])
    steps = [sh(f"seq {number} {number + 250}") for number in range(_STEPS)]
    return [plan, *steps, write("parts.py", source), done()][request.step]


def _multiply(home):
    """Copy the one real task, with its runs and its log, until the home is large. Return its project and id."""
    with closing(Database(Home(root=home))) as db, db.write() as tx:
        (task,) = tx.select(Task, Task.table.c.title == "real")
        project = tx.get(Project, task.project_id)
        its_runs = tx.select(RunRow, runs.c.task_id == task.id, order="created_at")
        spent = tx.select(Budget, budgets.c.scope.contains(task.id))
        theirs = events.c.task_id == task.id
        first, last = tx.execute(sa.select(sa.func.min(events.c.seq), sa.func.max(events.c.seq)).where(theirs)).one()
        seq = project.last_seq
        for number in range(1, TASKS):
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
        assert tx.count(events.c.seq > 0) >= EVENTS
    return project.id, task


@contextmanager
def _server(bench):
    with bench.cold("up", "--port", 0, "--no-browser"):
        link = wait_until(lambda: re.search(r"(http\S+)/app/login#(\S+)\n", (bench.folder / "output").read_text()))
        with Client(link[1]) as client:
            client("POST /login/link", secret=link[2])
            yield client.read_csrf_token()


def _pages(client, project, task, other):
    thread, idea = f"threads/{task.id}", client(f"GET /projects/{other}/ideas")[0]["id"]
    pages = ["", "/tasks", "/tasks?column=ready&after=copy-500", f"/tasks/{task.id}", f"/{thread}", "/merge"]
    pages += [f"/tasks/{task.id}/diff?commit={task.commit}", "/container", "/spend", "/log", "/settings"]
    lists = [
        "tasks",
        "tasks?state=merged&after=copy-500",
        f"tasks/{task.id}",
        f"{thread}/events",
        "events?after=500000",
    ]
    lists += ["approvals", "agents", "spend", "merge", "members"]
    return [
        *("/app", "/app/new", "/app/account", "/app/installation", "/inbox", "/projects"),
        *(f"/app/projects/{project}{page}" for page in pages),
        *(f"/app/projects/{other}{page}" for page in ("", "/artifacts", f"/threads/architect@{idea}")),
        *(f"/projects/{project}/{name}" for name in lists),
    ]


def _time(client, path):
    start = time.perf_counter()
    assert client.get(path).status_code == 200, path
    return (time.perf_counter() - start) * 1000


async def _fan_out(client, project, cause):
    """Milliseconds from asking for a change until the last stream has its event."""
    address, cookie = urlsplit(str(client.base_url)), "; ".join(map("=".join, client.cookies.items()))
    request = f"GET /projects/{project}/stream HTTP/1.1\r\nHost: localhost\r\nCookie: {cookie}\r\n\r\n".encode()
    streams = [await asyncio.open_connection("127.0.0.1", address.port) for _ in range(STREAMS)]
    for reader, writer in streams:
        writer.write(request)
        await reader.readuntil(b"retry:")
    took = []
    for _ in range(TRIES):
        await asyncio.sleep(0.2)
        start = time.perf_counter()
        asking = asyncio.create_task(asyncio.to_thread(cause))
        for reader, _ in streams:
            await reader.readuntil(b"agent.autonomy_set")
        took.append((time.perf_counter() - start) * 1000)
        await asking
    for _, writer in streams:
        writer.close()
    return took


def _row(name, took):
    return name, f"{took[0]:.0f}", f"{median(took):.1f}", f"{quantiles(took, n=20)[-1]:.1f}"


def web():
    with rig() as bench:
        bench.model.respond = _respond
        for command in (arguments(bench.mutirao, "- real\n"), ["demo", "idea"]):
            with bench.cold(*command) as (process, _):
                assert process.wait() == 0
        project, task = _multiply(bench.mutirao.home)
        with _server(bench) as client:
            other = next(one["id"] for one in client("GET /projects") if one["id"] != project)
            rows = []
            for path in _pages(client, project, task, other):
                name = path.replace(project, "P").replace(other, "IDEA").replace(task.id, "T").replace(task.commit, "C")
                rows.append(_row(name, [_time(client, path) for _ in range(TRIES)]))

            def cause():
                client(f"PUT /projects/{project}/agents/dev-1/autonomy", verdict="default")

            rows.append(_row(f"an event to {STREAMS} streams", asyncio.run(_fan_out(client, project, cause))))
    table((f"{EVENTS:,} events, {TASKS:,} tasks, ms", "first", "median", "p95"), *rows)
