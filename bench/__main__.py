import os
import platform
import sys

from bench import backlog, containers, nodes, steps, stopping, waiting, web

BENCHMARKS = {
    "steps": steps.measure,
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
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, a scripted model over loopback HTTP")
for name in chosen:
    print()
    BENCHMARKS[name]()
