"""DBOS: an agent is a workflow, whose model calls and tool calls are steps."""

import sqlite3
import sys
from contextlib import closing

from dbos import DBOS
from workload import report

current = None


@DBOS.step()
def model(history):
    step = len(history) // 2
    calls = [{"id": f"call{step}", "name": "fetch", "args": {"step": step}}] if current.ask_in_thread(step) else []
    return {"role": "assistant", "calls": calls}


@DBOS.step()
def tool(call):
    return {"role": "tool", "call": call["id"], "content": current.fetch(**call["args"])}


@DBOS.workflow()
def agent():
    history = [{"role": "user", "content": "Fetch"}]
    while (reply := model(history))["calls"]:
        history += [reply, tool(reply["calls"][0])]


def play(case):
    global current
    current = case
    case.in_threads(agent)


def database(store):
    if store.startswith("postgresql"):
        return store
    with closing(sqlite3.connect(file := f"{store}/dbos.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # faster than its default, and as durable
    return f"sqlite:///{file}"


DBOS(config={"name": "bench", "system_database_url": database(sys.argv[1]), "log_level": "ERROR", "enable_otlp": False})
DBOS.launch()
report(play)
DBOS.destroy()
