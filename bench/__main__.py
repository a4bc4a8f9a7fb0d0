import os
import platform
import sys
import time

from bench import (
    approvals,
    backlog,
    commands,
    containers,
    crowd,
    engines,
    nodes,
    prefixes,
    steps,
    stopping,
    waiting,
    web,
)

BENCHMARKS = {
    "engine": engines.on_sqlite,
    "postgres": engines.on_postgres,
    "steps": steps.measure,
    "approval": approvals.measure,
    "commands": commands.measure,
    "prefix": prefixes.measure,
    "crowd": crowd.measure,
    "waiting": waiting.measure,
    "stopping": stopping.measure,
    "team": backlog.team,
    "growth": backlog.growth,
    "tree": backlog.tree,
    "web": web.web,
    "containers": containers.measure,
    "nodes": nodes.measure,
}

chosen = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(chosen) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark named {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, a scripted model")
for name in chosen:
    print()
    start = time.perf_counter()
    BENCHMARKS[name]()
    print(f"({name} took {time.perf_counter() - start:.0f} s, at a load of {os.getloadavg()[0]:.1f})", flush=True)
