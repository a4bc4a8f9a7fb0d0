"""The log as the operations of OpenTelemetry's GenAI conventions. Only names, counts and times are taken from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from mutirao.core import events as ev
from mutirao.core.conversation import Usage
from mutirao.core.states import WORKING
from mutirao.outlets.cursors import Memory
from mutirao.outlets.follower import Entry
from mutirao.store import log
from mutirao.store.rows import RunRow, Session, Task
from mutirao.store.tables import events, runs
from mutirao.store.transaction import Transaction
from mutirao.team.roles import ROLES

KINDS = (
    *(ev.RunStarted, ev.Told, ev.RunWoken, ev.TurnResumed, ev.Compacted),  # a request may follow each of these
    *(ev.Replied, ev.ToolCalled, ev.ToolResult, ev.RunWaiting, ev.TaskMoved, ev.LeadBlocked),
)
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "google": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}

Attributes = dict[str, str | int | float]


@dataclass(frozen=True, kw_only=True)
class Operation:
    """Its ids are names that any engine would give it, so a trace goes on across processes."""

    kind: str
    subject: str
    trace: str
    id: str
    parent: str | None
    start: float
    end: float
    error: str = ""
    labels: Attributes = field(default_factory=dict)  # few enough in value to divide a metric by
    details: Attributes = field(default_factory=dict)
    usage: Usage | None = None


class Reading:
    """`memory` holds when each run last moved, when its invocation and call began, and when each lane fell free."""

    def __init__(self, tx: Transaction, memory: Memory, engine_started: float) -> None:
        self._tx, self._memory, self._engine_started = tx, memory, engine_started
        self._run = cache(partial(tx.get, RunRow))
        self._task = cache(partial(tx.get, Task))
        self._session = cache(partial(tx.get, Session))

    def operations(self, entries: list[Entry]) -> Iterator[Operation]:
        for entry in entries:
            if isinstance(entry.event, ev.TaskMoved):
                yield from self._task_moved(entry, entry.event)
            elif entry.run_id and (run := self._run(entry.run_id)).role in ROLES:
                yield from self._step(entry, run)

    def _step(self, entry: Entry, run: RunRow) -> Iterator[Operation]:
        match event := entry.event:
            case ev.Replied():
                yield self._chat(entry, run, event.model, event.usage)
            case ev.RunWaiting(waiting_for="timer" | "provider"):
                yield self._chat(entry, run, self._model(run), None)
            case ev.ToolCalled():
                self._memory[f"call {run.id}"] = entry.at
            case ev.ToolResult():
                yield self._tool(entry, run, event)
        self._memory[f"moved {run.id}"] = entry.at
        if isinstance(event, ev.RunWaiting):
            self._memory[_lane(run)] = entry.at
        elif isinstance(event, ev.LeadBlocked):
            yield from self._end_invocation(entry, run, event.origin)
        elif isinstance(event, ev.ToolResult) and event.finish is not None:
            yield from self._end_invocation(entry, run, "")

    def _chat(self, entry: Entry, run: RunRow, model: str, usage: Usage | None) -> Operation:
        """The log has no event for a request, so it starts with the last thing that could have kept it waiting."""
        engine = self._engine_started if self._engine_started < entry.at else 0
        moved = self._memory.get(f"moved {run.id}", engine or entry.at)
        start = min(entry.at, max(moved, engine, self._memory.get(_lane(run), 0)))
        self._memory.setdefault(f"began {run.id}", start)
        labels = _model_labels(model)
        return Operation(
            kind="chat",
            subject=str(labels["gen_ai.request.model"]),
            trace=self._trace(run),
            id=f"event {entry.seq}",
            parent=self._invocation(run),
            start=start,
            end=entry.at,
            error="" if usage else "provider_error",
            labels=labels,
            details=_whose(run),
            usage=usage,
        )

    def _tool(self, entry: Entry, run: RunRow, result: ev.ToolResult) -> Operation:
        start = self._memory.pop(f"call {run.id}", None)
        is_real = start is not None or any(tool.name == result.tool for tool in ROLES[run.role].tools)
        name = result.tool if is_real else "unknown"  # one that a model made up is that model's text
        return Operation(
            kind="execute_tool",
            subject=name,
            trace=self._trace(run),
            id=f"event {entry.seq}",
            parent=self._invocation(run) or run.task_id,
            start=start or entry.at,
            end=entry.at,
            error="" if result.ok else "outcome_unknown" if result.outcome_unknown else "tool_error",
            labels={"gen_ai.tool.name": name, "gen_ai.tool.type": "function"},
            details=_whose(run) | {"gen_ai.tool.call.id": result.call},
        )

    def _end_invocation(self, entry: Entry, run: RunRow, error: str) -> Iterator[Operation]:
        if invocation := self._invocation(run):
            trace = self._trace(run)
            self._memory[_lane(run)] = entry.at
            self._memory.pop(f"moved {run.id}", None)
            self._memory.pop(f"call {run.id}", None)
            yield Operation(
                kind="invoke_agent",
                subject=run.role,
                trace=trace,
                id=invocation,
                parent=run.task_id,
                start=self._memory.pop(f"began {run.id}"),
                end=entry.at,
                error=error,
                labels=_model_labels(self._model(run)) | {"gen_ai.agent.name": run.role},
                details=_whose(run) | {"gen_ai.agent.id": run.agent},
            )

    def _task_moved(self, entry: Entry, move: ev.TaskMoved) -> Iterator[Operation]:
        error = "blocked" if move.state == "blocked" else ""
        for run in self._tx.select(RunRow, runs.c.task_id == move.task):
            yield from self._end_invocation(entry, run, error)
            if move.state not in WORKING:
                self._memory.pop(f"moved {run.id}", None)
        if move.state in WORKING:
            return
        earlier = log.before(self._tx, entry.seq, 1000, events.c.task_id == move.task, kinds=[ev.TaskMoved])
        if all(record.event.state in WORKING for record in earlier if isinstance(record.event, ev.TaskMoved)):
            task = self._task(move.task)  # a span can end only once, so it ends at the task's first rest
            yield Operation(
                kind="invoke_workflow",
                subject="task",
                trace=_trace_of(task),
                id=task.id,
                parent=None,
                start=task.created_at,
                end=entry.at,
                error=error,
                labels={"gen_ai.workflow.name": "task", "mutirao.task.state": move.state},
                details={"mutirao.project.id": task.project_id, "mutirao.task.id": task.id},
            )

    def _invocation(self, run: RunRow) -> str | None:
        began = self._memory.get(f"began {run.id}")
        return None if began is None else f"{run.id} {began}"

    def _trace(self, run: RunRow) -> str:
        """A lead has no task, so each of its turns is a trace."""
        if run.task_id:
            return _trace_of(self._task(run.task_id))
        return f"{run.project_id} {self._invocation(run) or run.id}"

    def _model(self, run: RunRow) -> str:
        return self._session(run.session_id).models.of(run.role)


def _trace_of(task: Task) -> str:
    return f"{task.id} {task.created_at}"  # another home may have a task of the same name


def _lane(run: RunRow) -> str:
    return f"free {run.project_id} {run.lane}"


def _model_labels(model: str) -> Attributes:
    provider, _, name = model.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}


def _whose(run: RunRow) -> Attributes:
    task: Attributes = {"mutirao.task.id": run.task_id} if run.task_id else {}
    return {"gen_ai.conversation.id": run.id, "mutirao.project.id": run.project_id, **task}
