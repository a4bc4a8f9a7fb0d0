"""Giving each of a model's calls exactly one result."""

from contextlib import suppress

from mutirao.actions.proposals import Denied, allow_at_once, authorize
from mutirao.actions.sandboxes import NoContainer
from mutirao.agent.agent import Agent
from mutirao.agent.asking import is_clear_to_ask
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.conversation import Call
from mutirao.core.errors import UsageError
from mutirao.core.loops import Attempt, find_loop
from mutirao.core.text import one_line, storable
from mutirao.store import budgets
from mutirao.store.transaction import Transaction

_INTERRUPTED = (
    "This call was interrupted, and its outcome is unknown: it may have run fully, partly or not at all. "
    "It was not run again. Check the current state before you repeat it."
)
_RESTARTED = "[Your sandbox was restarted. That ended any background process of yours, and changed no file.]\n"


async def take_reply(agent: Agent, reply: ev.Replied) -> None:
    """Commit it. Where nothing stands before its first call, that call starts in the same commit, and is run."""
    run, calls = agent.run, reply.calls

    def write(tx: Transaction) -> Tool | None:
        tx.emit(run.source, reply)
        budgets.charge(tx, run.row, reply.model, reply.usage)
        return _start_at_once(tx, agent, calls[0]) if calls else None

    if tool := await agent.batch.commit(run, write):
        await _finish(agent, calls[0], tool)


def _start_at_once(tx: Transaction, agent: Agent, call: Call) -> Tool | None:
    workspace = agent.workspace
    with suppress(ToolError, UsageError, OSError):  # the reply must be kept, and `execute` meets the fault again
        tool = agent.parse(call)
        if tool.prepares or (tool.uses_sandbox and not workspace.is_ready(tx)):
            return None
        if (action := tool.action(workspace)) is None or allow_at_once(tx, agent.run, call.id, action):
            tx.emit(agent.run.source, _start_of(call))
            return tool
    return None


async def execute(agent: Agent, call: Call) -> None:
    try:
        tool = agent.parse(call)
        await _start(agent, call, tool)
    except ToolError as error:
        await _record(agent, call, Answer(str(error), ok=False))
    else:
        await _finish(agent, call, tool)


async def _start(agent: Agent, call: Call, tool: Tool) -> None:
    workspace = agent.workspace
    action = tool.action(workspace)
    if action and not (tool.uses_sandbox and workspace.is_open):
        _authorize(agent, call, action)  # nothing is started for a call that must wait or may not run
    if tool.uses_sandbox:
        await _open(agent)
    started = _start_of(call, await tool.prepare(workspace))
    if action:
        _authorize(agent, call, action, started)
    elif call.id not in agent.journal.started:
        agent.run.record(started)


def _start_of(call: Call, intent: str = "") -> ev.ToolCalled:
    return ev.ToolCalled(call.id, call.name, storable(one_line(call.gist, 300)), intent)


async def _finish(agent: Agent, call: Call, tool: Tool) -> None:
    try:
        answer = await tool.run(agent.workspace)
    except ToolError as error:
        answer = Answer(str(error), ok=False)
    await _record(agent, call, answer, tool)


async def reconcile(agent: Agent, call: Call) -> None:
    try:
        tool = agent.parse(call)
        answer = None
        if tool.recovery == "unknown":
            answer = Answer(_INTERRUPTED, ok=False, outcome_unknown=True)
        elif tool.recovery == "reconcile":
            await _open(agent)
            answer = await tool.happened(agent.workspace, agent.journal.started[call.id].intent)
    except ToolError as error:
        answer = Answer(str(error), ok=False)
    if answer:
        await _record(agent, call, answer)
    else:
        await execute(agent, call)


def ask_for_hosts(agent: Agent, result: ev.ToolResult) -> None:
    hosts = " ".join(result.refused_hosts)
    try:
        action_id = authorize(agent.run, f"network:{result.call}", Action("network", hosts))
    except Denied as denial:
        agent.run.record(ev.Told(f"[server] Access to {hosts} was denied: {denial.reason}. Do without it.", "network"))
    else:
        told = ev.Told(f"[server] Access to {hosts} was approved. You may run the command again.", "network")
        agent.run.record(ev.ActionExecuted(action_id, ok=True), told)


def _authorize(agent: Agent, call: Call, action: Action, *starting: ev.Event) -> None:
    try:
        authorize(agent.run, call.id, action, *starting)
    except Denied as denial:
        raise ToolError(
            f"`{one_line(action.subject, 60)}` was denied and did not run: {denial.reason}. Do not get round that."
        ) from None


async def _open(agent: Agent) -> None:
    try:
        await agent.workspace.open()
    except NoContainer as refusal:
        raise ToolError(f"{refusal.failure.reason} Nothing was run.") from None


async def _record(agent: Agent, call: Call, answer: Answer, tool: Tool | None = None) -> None:
    journal, text = agent.journal, storable(answer.text)
    # Hints ride on results, so the history stays append-only and its prefix stays cached.
    if loop := find_loop([*journal.attempts[-24:], Attempt.of(call, text, answer.ok)]):
        text += loop.hint
    if journal.sandbox_restarted and "process" in agent.tools:
        text = _RESTARTED + text
    events = list(answer.events)
    if call.id in journal.started and call.id in journal.proposals and not answer.outcome_unknown:
        events.append(ev.ActionExecuted(journal.proposals[call.id].id, answer.ok))
    finish = tool.model_dump() if tool and tool.finishes and answer.ok else None
    result = ev.ToolResult(call.id, call.name, text, answer.ok, finish, answer.refused_hosts, answer.outcome_unknown)

    def write(tx: Transaction) -> bool:
        tx.emit(agent.run.source, *events, result)
        return len(journal.open_calls) == 1 and is_clear_to_ask(tx, agent)

    agent.cleared_to_ask = await agent.batch.commit(agent.run, write)
