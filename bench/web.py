"""How soon the web app answers on a large home, and how soon an event reaches many open streams."""

import asyncio
import re
import time
from contextlib import contextmanager
from statistics import median, quantiles
from urllib.parse import urlsplit

from support.harness import wait_until
from support.web import Client

from bench.rig import rig, table
from bench.seeding import EVENTS_A_TASK, seed

TASKS, STREAMS, TRIES = 1000, 200, 60


@contextmanager
def _server(bench):
    with bench.cold("up", "--port", 0, "--no-browser"):
        link = wait_until(lambda: re.search(r"(http\S+)/app/login#(\S+)\n", bench.output))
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
        project, task = seed(bench, TASKS)
        with _server(bench) as client:
            other = next(one["id"] for one in client("GET /projects") if one["id"] != project)
            rows = []
            for path in _pages(client, project, task, other):
                name = path.replace(project, "P").replace(other, "IDEA").replace(task.id, "T").replace(task.commit, "C")
                rows.append(_row(name, [_time(client, path) for _ in range(TRIES)]))

            def cause():
                client(f"PUT /projects/{project}/agents/dev-1/autonomy", verdict="default")

            rows.append(_row(f"an event to {STREAMS} streams", asyncio.run(_fan_out(client, project, cause))))
    table((f"{TASKS * EVENTS_A_TASK:,} events, {TASKS:,} tasks, ms", "first", "median", "p95"), *rows)
