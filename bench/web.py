"""How soon the web app answers on a small home and a large one, and how soon an event reaches many open streams."""

import asyncio
import re
import time
from contextlib import contextmanager
from statistics import median, quantiles
from urllib.parse import urlsplit

from support.harness import wait_until
from support.web import Client

from bench.rig import rig, table
from bench.seeding import EVENTS_A_TASK, SIZES, seed

STREAMS, TRIES = 200, 60
_SLOW = ("/app/installation/doctor", "/app/installation/doctor?verify=true")  # they take seconds, so are asked once


@contextmanager
def signed_in(bench):
    with bench.cold("up", "--port", 0, "--no-browser"):
        link = wait_until(lambda: re.search(r"(http\S+)/app/login#(\S+)\n", bench.output))
        with Client(link[1]) as client:
            client("POST /login/link", secret=link[2])
            yield client.read_csrf_token()


def _paths():
    """Every page, and the API's lists. P is the project that grows, and Q the one with an idea."""
    task, halfway = "/tasks/{T}", "after=copy-{HALF}"
    pages = [
        "",
        "/tasks",
        f"/tasks?column=ready&{halfway}",
        task,
        task + "/diff?commit={C}",
        task + "/patch?commit={C}",
    ]
    pages += ["/threads/{T}", "/merge", "/container", "/container/observed", "/spend", "/log", "/log?before={SEQ}"]
    pages += ["/settings", "/settings/detected"]
    lists = ["/tasks", f"/tasks?state=merged&{halfway}", task, "/threads/{T}/events", "/events?after={SEQ}"]
    lists += ["/approvals", "/agents", "/spend", "/merge", "/members"]
    return [
        *("/app" + page for page in ("", "/login", "/join", "/new", "/account", "/installation")),
        *("/app/projects/{P}" + page for page in pages),
        *("/app/projects/{Q}" + page for page in ("", "/artifacts", "/threads/architect@{IDEA}")),
        *("/inbox", "/projects", *("/projects/{P}" + name for name in lists), *_SLOW),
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


def _times(tasks):
    with rig() as bench:
        project, task = seed(bench, tasks)
        with signed_in(bench) as client:
            other = next(one["id"] for one in client("GET /projects") if one["id"] != project)
            ids = {"P": project, "Q": other, "T": task.id, "C": task.commit, "HALF": tasks // 2}
            ids |= {"IDEA": client(f"GET /projects/{other}/ideas")[0]["id"], "SEQ": tasks * EVENTS_A_TASK // 2}
            took = {
                path: [_time(client, path.format(**ids)) for _ in range(1 if path in _SLOW else TRIES)]
                for path in _paths()
            }

            def cause():
                client(f"PUT /projects/{project}/agents/dev-1/autonomy", verdict="default")

            return took | {f"an event to {STREAMS} streams": asyncio.run(_fan_out(client, project, cause))}


def _cells(took):
    spread = (f"{median(took):.1f}", f"{quantiles(took, n=20)[-1]:.1f}") if len(took) > 1 else ("", "")
    return f"{took[0]:.0f}", *spread


def web():
    small, large = map(_times, SIZES)
    table(
        ("Pages, ms", *(cell for tasks in SIZES for cell in (f"{tasks:,} tasks: first", "median", "p95")), "growth"),
        *(
            (path, *_cells(small[path]), *_cells(large[path]), f"{median(large[path]) / median(small[path]):.1f}")
            for path in small
        ),
    )
    print(f"A task has {EVENTS_A_TASK:,} events. Growth is the ratio of the medians.")
