"""Several nodes on PostgreSQL, with default settings: takeover, an approval across nodes, and adding workers."""

import re
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles

from support import peek
from support.backlogs import arguments
from support.harness import wait_until
from support.model import sh
from support.nodes import node_of
from support.web import Client

from bench.rig import cpu_seconds, postgres, rig, table
from mutirao.service import decisions

TAKEOVERS, APPROVALS = 3, 100
CONCURRENCY, LATENCY, WINDOW = 16, 1.0, 20


@contextmanager
def _cluster(server):
    """Yield a rig, and a function that starts a node and returns once it takes jobs."""
    with rig() as bench, ExitStack() as nodes:
        bench.mutirao.env["MUTIRAO_DATABASE_URL"] = server.create()
        workers = "SELECT count(*) FROM procrastinate_workers"

        def join(name, *command):
            before = bench.mutirao.sql(workers)[0][0]
            bench.mutirao.env["OPENAI_API_KEY"] = name
            process, _ = nodes.enter_context(bench.cold(*command))
            wait_until(lambda: bench.mutirao.sql(workers)[0][0] == before + 2)
            return process

        yield bench, join


def _takeover(server, number):
    """From the signal until the model is asked again, by the other node."""
    with _cluster(server) as (bench, join):
        release = threading.Event()
        bench.model.respond = lambda request: sh("true") if request.step == 0 or release.wait(60) else None
        nodes = {name: join(name, "worker") for name in "ab"}
        with bench.cold(*bench.mutirao.run_arguments()):
            wait_until(lambda: len(bench.model.requests) == 2)
            start = time.perf_counter()
            nodes[node_of(bench.model.requests[-1])].send_signal(number)
            wait_until(lambda: len(bench.model.requests) == 3)
            release.set()
        assert node_of(bench.model.requests[2]) != node_of(bench.model.requests[1])
        return bench.model.requests[2].at - start


def _approvals(server):
    """From just before the HTTP request to one node, until the command reads the clock in another's sandbox."""
    with _cluster(server) as (bench, join):
        mutirao, sent = bench.mutirao, []
        bench.model.respond = lambda request: sh(f"printf '%s' $EPOCHREALTIME {request.step:+}")
        join("worker", "worker")
        mutirao.run(permissions={"ask": ["Terminal(printf)"]}, expect=3)
        join("web", "up", "--port", 0, "--no-browser")
        url, _, secret = mutirao("login").out.strip().partition("/app/login#")
        with Client(url) as owner, peek.app_of(mutirao) as app:
            owner("POST /login/link", secret=secret)
            owner.read_csrf_token()
            for _ in range(APPROVALS):
                (approval,) = wait_until(lambda: decisions.pending(app))
                time.sleep(0.05)  # the engine is idle when a person decides
                asked = len(bench.model.requests)
                sent.append(time.time())
                owner(f"POST /projects/{approval.project_id}/approvals/{approval.id}/approve")
                wait_until(lambda asked=asked: len(bench.model.requests) > asked)
        assert {node_of(request) for request in bench.model.requests} == {"worker"}
        started = [float(result.partition("+")[0]) for result in bench.model.results]
    return [(start - at) * 1000 for start, at in zip(started, sent, strict=True)]


def _load(server, workers):
    """There are always more agents than the workers can take. Each runs a shell command between two replies."""

    def respond(request):
        time.sleep(LATENCY)
        return sh(f"echo {request.step}")

    with _cluster(server) as (bench, join):
        bench.model.respond, agents = respond, CONCURRENCY * 4
        first, *_ = [join(str(number), "worker", "--concurrency", CONCURRENCY) for number in range(workers)]
        text = "".join(f"- part{number}\n" for number in range(agents))
        with bench.cold(*arguments(bench.mutirao, text, "--parallel", agents)):
            wait_until(lambda: sum(request.step == 2 for request in bench.model.requests) >= workers * CONCURRENCY, 120)
            start, cpu = time.perf_counter(), cpu_seconds(first.pid)
            time.sleep(WINDOW)
            within = [request for request in bench.model.requests if start <= request.at < start + WINDOW]
            cpu = (cpu_seconds(first.pid) - cpu) / sum(node_of(request) == "0" for request in within)
            memory = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{first.pid}/status").read_text())[1]) / 1024
            own = f"SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%:{first.pid}:%'"
            return {
                "agents": len({request.brief for request in within}),
                "steps a second": len(within) / WINDOW,
                "a worker's CPU a step, ms": cpu * 1000,
                "a worker's memory, MiB": memory,
                "a worker's connections": bench.mutirao.sql(own)[0][0],
            }


def measure():
    with postgres() as server:
        numbers = (signal.SIGKILL, signal.SIGSTOP)
        takeovers = {number.name: [_takeover(server, number) for _ in range(TAKEOVERS)] for number in numbers}
        waits = _approvals(server)
        one, three = (_load(server, workers) for workers in (1, 3))
    table(
        (f"Takeover, of {TAKEOVERS}", "median, s", "slowest, s"),
        *((name, f"{median(took):.1f}", f"{max(took):.1f}") for name, took in takeovers.items()),
    )
    table(
        (f"Of {APPROVALS} approvals", "median, ms", "95th percentile, ms"),
        ("on one node, to the tool on another", f"{median(waits):.1f}", f"{quantiles(waits, n=20)[-1]:.1f}"),
    )
    table(
        (f"Concurrency {CONCURRENCY}, {LATENCY:g} s a reply", "1 worker", "3 workers", "ratio"),
        *((name, f"{one[name]:.1f}", f"{three[name]:.1f}", f"{three[name] / one[name]:.2f}") for name in one),
    )
