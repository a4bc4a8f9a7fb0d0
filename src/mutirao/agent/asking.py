"""One model call, with what must be true before it and what to do when it fails."""

import random
import time

from mutirao.agent.agent import Agent
from mutirao.agent.model import ModelFault
from mutirao.core import events as ev
from mutirao.core.compaction import compact, latest_exchange
from mutirao.core.errors import Failed
from mutirao.core.journal import CHARACTERS_PER_TOKEN, Entry, resume_note, size
from mutirao.core.repair import repair
from mutirao.store import budgets, messages, runs
from mutirao.store.runs import Suspended
from mutirao.store.transaction import Transaction

MAX_RETRIES = 10
MAX_RETRIES_UNREACHED = 2  # a server that never answered is most likely a wrong address
_LONGEST_BACKOFF = 120
_LONGEST_WAIT = 7 * 24 * 3600
_LARGEST_CONTEXT = 200_000  # beyond this, prices rise and attention thins


async def ask_model(agent: Agent) -> ev.Replied | None:
    """The reply, which the caller must commit. None where the request is to be made again."""
    journal = agent.journal
    _check_in(agent)
    _make_room(agent)
    agent.workspace.expect_command()
    try:
        response = await agent.conversation.ask(journal, resume_note(journal) if journal.resumed else None)
    except ModelFault as fault:
        _handle(agent, fault)
        return None
    parts = repair(response.parts, cut_off=response.cut_off, offered=agent.tools, used_ids=journal.call_ids)
    return ev.Replied(agent.model.name, parts, response.usage, response.cut_off)


def is_clear_to_ask(tx: Transaction, agent: Agent) -> bool:
    row = agent.run.row
    has_mail = agent.role.takes_messages and row.handle in messages.recipients(tx, row.project_id)
    return not has_mail and not budgets.exhausted(tx, row)


def nudge(agent: Agent, problem: str) -> None:
    finishing = " or ".join(f"`{tool.name}`" for tool in agent.role.tools if tool.finishes)
    text = f"[server] Your reply {problem}. Go on by calling a tool or, if you have finished, call {finishing}."
    agent.run.record(ev.Told(text, "nudge"))


def _check_in(agent: Agent) -> None:
    """Take any messages from a person, and stop here if a budget has run out."""
    run = agent.run
    if agent.cleared_to_ask:
        agent.cleared_to_ask = False
        return
    with run.db.read() as tx:
        if is_clear_to_ask(tx, agent):
            return
    with run.transaction() as tx:
        if reason := budgets.exhausted(tx, run.row):
            runs.park(tx, run.row, "budget", reason.note)
        elif agent.role.takes_messages:
            messages.deliver(tx, run)
    if reason:
        raise Suspended


def _make_room(agent: Agent) -> None:
    journal, window = agent.journal, min(agent.model.window, _LARGEST_CONTEXT)
    if journal.context_tokens <= window * 0.8:
        return
    # Where little can be folded away, compacting would only break the cache on every step.
    if _tokens(journal.history[: latest_exchange(journal.history)]) > window * 0.2:
        agent.run.record(compact(journal, window // 3))


def _tokens(entries: list[Entry]) -> int:
    return sum(map(size, entries)) // CHARACTERS_PER_TOKEN


def _handle(agent: Agent, fault: ModelFault) -> None:
    run, journal = agent.run, agent.journal
    reason = f"{agent.model.name}: {fault.message}" + f" (from {run.db.node})" * run.db.storage.is_shared
    resume = f"`mutirao resume {run.row.handle}`"
    if fault.kind == "overflow":
        if journal.overflowed or not journal.history:
            advice = "Shorten the task or AGENTS.md, or resume with a model that has a larger window."
            raise Failed("model", f"The context does not fit the model, even compacted ({reason}).", advice)
        run.record(compact(journal, min(_tokens(journal.history) // 2, agent.model.window // 3), after_overflow=True))
        return
    if fault.kind == "rejected":
        raise Failed("infra", f"The provider rejected the request ({reason}).", "Resume with another --model.")

    unreached = fault.kind == "unreachable" and not journal.history
    if fault.kind != "account" and journal.provider_errors >= (MAX_RETRIES_UNREACHED if unreached else MAX_RETRIES):
        raise Failed("infra", f"The provider keeps failing ({reason}).", "Check its address and status, then resume.")
    with run.transaction() as tx:
        if fault.kind == "account":
            advice = f"Mend the key, the credit, the quota or the model's name, then run {resume}."
            tx.emit(run.source, ev.AgentError("infra", reason, advice))
            runs.park(tx, run.row, "provider", f"{reason}. {advice}")
        else:
            backoff = min(2**journal.provider_errors, _LONGEST_BACKOFF) * random.uniform(0.75, 1)
            delay = float(backoff if fault.retry_after is None else min(fault.retry_after, _LONGEST_WAIT))
            tx.emit(run.source, ev.AgentError("infra", reason, "It will be retried.", retry_in=delay))
            until = time.time() + delay
            runs.park(
                tx,
                run.row,
                "timer",
                f"Retrying at {time.strftime('%H:%M:%S', time.localtime(until))} after {reason}",
                until=until,
            )
    raise Suspended
