"""LangGraph with its delta channel, and a checkpoint written before each next step."""

import sqlite3
import sys
import uuid
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from workload import report


def extend(messages, writes):
    return messages + [message for write in writes for message in write]


class State(TypedDict):
    # Entries with a "role" would be converted to message objects, which costs it more.
    history: Annotated[list, DeltaChannel(extend)]


def savers(store):
    """A saver does one thing at a time, so on PostgreSQL each agent gets its own."""
    if store.startswith("postgresql"):
        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = ConnectionPool(store, min_size=20, kwargs=options, open=True)
        return lambda: PostgresSaver(pool)
    shared = SqliteSaver(sqlite3.connect(f"{store}/langgraph.db", check_same_thread=False))  # it turns WAL on itself
    return lambda: shared


def play(case):
    def model(state):
        step = len(state["history"]) // 2
        calls = [{"id": f"call{step}", "name": "fetch", "args": {"step": step}}] if case.ask_in_thread(step) else []
        return {"history": [{"by": "assistant", "calls": calls}]}

    def tool(state):
        (call,) = state["history"][-1]["calls"]
        return {"history": [{"by": "tool", "call": call["id"], "content": case.fetch(**call["args"])}]}

    def agent():
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 2 * case.steps + 10}
        graph = builder.compile(checkpointer=saver())
        graph.invoke({"history": [{"by": "user", "content": "Fetch"}]}, config, durability="sync")

    builder = StateGraph(State).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
    builder.add_conditional_edges("model", lambda state: "tool" if state["history"][-1]["calls"] else END)
    case.in_threads(agent)


saver = savers(sys.argv[1])
saver().setup()
report(play)
