"""What a person should hear of. An event only prompts a look: a notice says what is true now."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import flow
from mutirao.core.errors import Failure
from mutirao.core.states import WORKING
from mutirao.core.text import count
from mutirao.outlets.cursors import Memory
from mutirao.outlets.follower import Entry
from mutirao.outlets.quoting import opening_words, quoted
from mutirao.service.status import command_for
from mutirao.store import budgets
from mutirao.store.budgets import pausing
from mutirao.store.rows import Approval, Budget, Handoff, Project, RunRow, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.views.facts import labels

KINDS = (ev.RunWaiting, ev.HandoffOffered, ev.TaskMoved, ev.LeadBlocked, ev.Stalled, ev.Replied)
NEARLY_SPENT = 0.8
INBOX = "/app"
_WARNINGS_RECALLED = 500
_HOLDUPS = {
    "budget": "has run out of budget",
    "provider": "was refused by its model's provider",
    "resume": "was interrupted, and waits to be resumed",
    "runner": "waits for its runner",
}


@dataclass(frozen=True)
class Notice:
    headline: str
    text: str
    page: str  # of the web app
    command: str
    is_trouble: bool = False


def notices(tx: Transaction, entries: list[Entry], memory: Memory) -> list[Notice]:
    found: list[Notice | None] = []
    spenders: dict[str, None] = {}
    sessions: dict[str, Task] = {}
    for entry in entries:
        match event := entry.event:
            case ev.RunWaiting(waiting_for="approval" | "question"):
                found.append(_decision(tx, tx.get(Approval, event.note)))
            case ev.RunWaiting() | ev.LeadBlocked() if entry.run_id:
                found.append(_holdup(tx, tx.get(RunRow, entry.run_id)))
            case ev.HandoffOffered():
                found.append(_offer(tx, tx.get(Handoff, event.id)))
            case ev.TaskMoved(state="awaiting_user" | "blocked" | "closed"):
                task = tx.get(Task, event.task)
                if task.failure:
                    found.append(_blocked(_task_name(tx, task), task.failure, _page(task), f"mutirao resume {task.id}"))
                if task.state == event.state and (task.state != "closed" or entry.actor == "server"):
                    sessions[task.session_id] = task
            case ev.Stalled() if (project := tx.get(Project, entry.project_id)).stalled == event.cause:
                text = f"{quoted(project.name)}: {quoted(event.cause, 300)}"
                found.append(Notice("work has stalled", text, _project_page(project.id), "mutirao status", True))
            case ev.Replied() if entry.run_id:
                spenders[entry.run_id] = None
    for run_id in spenders:
        found += _nearly_spent(tx, tx.get(RunRow, run_id), memory)
    found += [_finished(tx, last) for last in sessions.values()]
    return list(dict.fromkeys(filter(None, found)))


def _decision(tx: Transaction, approval: Approval) -> Notice | None:
    if approval.state != "pending":
        return None
    run, action = tx.get(RunRow, approval.run_id), approval.action
    command = command_for(run.handle, None, None, approval)
    if action is None:
        wish = f"asks: {quoted(approval.reason)}"
    elif action.type in flow.DECISIONS:
        wish = f"asks you to approve the {flow.subject_of(action.type)}"
    else:
        subject = opening_words(action.subject) if action.type == "terminal" else quoted(action.subject, 80)
        wish = f"asks for approval ({action.type.replace('_', ' ')}): {subject}"
    text = f"{_run_name(tx, run)}: {approval.agent} {wish}"
    # The message never shows all that an approval binds to, so it sends the person to read that first.
    return Notice("a decision waits", text, INBOX, f"mutirao approvals, then {command}")


def _offer(tx: Transaction, offer: Handoff) -> Notice | None:
    if offer.state != "offered":
        return None
    text = f"{_project_name(tx, offer.project_id)}, {offer.idea_id}: it is offered to {offer.target}."
    return Notice("a decision waits", text, INBOX, f"mutirao chat {offer.idea_id}")


def _holdup(tx: Transaction, run: RunRow) -> Notice | None:
    if run.waiting_for not in _HOLDUPS or (run.task_id and tx.get(Task, run.task_id).failure):
        return None
    # A lead's handle holds an @, which a chat service would read as a mention.
    command = command_for(run.handle, run.waiting_for, pausing(tx, run), None)
    command = f"mutirao chat {run.session_id}" if "@" in command else command
    if run.failure:
        return _blocked(_run_name(tx, run), run.failure, _page(run), command)
    text = f"{_run_name(tx, run)}: {run.agent} {_HOLDUPS[run.waiting_for]}."
    return Notice("work has stalled", text, _page(run), command, True)


def _blocked(name: str, failure: Failure, page: str, command: str) -> Notice:
    # Later lines quote a command's output.
    reason = quoted(failure.reason.strip().partition("\n")[0])
    return Notice("work has stalled", f"{name}: blocked ({failure.origin}). {reason}", page, command, True)


def _nearly_spent(tx: Transaction, run: RunRow, warned: Memory) -> Iterator[Notice]:
    """Once for each limit. One that has been reached parks its run, which is announced instead."""
    project = _project_name(tx, run.project_id)
    if (session := budgets.of_session(tx, run)).max_usd is not None:  # it takes the place of the day's
        watched = [(f"{project}, this run", session)]
    else:
        watched = [(f"{project}, today", day) for day in [tx.find(Budget, run.project_id, budgets.today())] if day]
    if not run.task_id or tx.get(Task, run.task_id).state in WORKING:
        watched.append((_run_name(tx, run), budgets.of_work(tx, run)))
    for name, budget in watched:
        for used, limit, wording in (
            (budget.usd, budget.max_usd, "${:.2f} of ${:.2f}"),
            (budget.steps, budget.max_steps, "{:,} of {:,} steps"),
            (budget.unpriced_tokens, budget.max_tokens, "{:,} of {:,} tokens of unknown price"),
        ):
            key = f"{run.project_id} {budget.scope} {wording}"
            if not limit or used < limit * NEARLY_SPENT:
                warned.pop(key, None)  # a lead's is renewed for each turn
            elif used < limit and warned.get(key) != limit:
                warned[key] = limit
                text, page = f"{name}: {wording.format(used, limit)} used.", f"{_project_page(run.project_id)}/spend"
                yield Notice("a budget nears its end", text, page, f"mutirao budget {run.task_id or ''}".strip(), True)
    for key in list(warned)[:-_WARNINGS_RECALLED]:
        del warned[key]


def _finished(tx: Transaction, last: Task) -> Notice | None:
    """A backlog's tasks are announced together, once none is left to work on."""
    by_state = sa.select(tasks.c.state, sa.func.count()).where(tasks.c.session_id == last.session_id)
    states = dict(tx.execute(by_state.group_by(tasks.c.state)).tuples().all())
    total = sum(states.values())
    if total == 1 and last.state == "awaiting_user":
        command = f"mutirao diff {last.id}, then mutirao merge {last.id}"
        text = f"{_task_name(tx, last)}: it has passed its gates{labels(last)}."
        return Notice("ready to merge", text, _page(last), command)
    if total == 1 or any(state in states for state in WORKING):
        return None
    names = {"awaiting_user": "ready to merge", "blocked": "blocked", "merged": "merged", "closed": "closed"}
    outcomes = ", ".join(f"{states[state]} {name}" for state, name in names.items() if state in states)
    text = f"{_project_name(tx, last.project_id)}: of {count(total, 'task')}, {outcomes}."
    return Notice("a backlog has finished", text, _project_page(last.project_id), "mutirao report")


def _project_name(tx: Transaction, project_id: str) -> str:
    return quoted(tx.get(Project, project_id).name, 40)


def _task_name(tx: Transaction, task: Task) -> str:
    return f"{_project_name(tx, task.project_id)}, {quoted(task.title, 80)}"


def _run_name(tx: Transaction, run: RunRow) -> str:
    return _task_name(tx, tx.get(Task, run.task_id)) if run.task_id else _project_name(tx, run.project_id)


def _project_page(project_id: str) -> str:
    return f"/app/projects/{quote(project_id)}"


def _page(work: Task | RunRow) -> str:
    if isinstance(work, Task):
        return f"{_project_page(work.project_id)}/tasks/{work.id}"
    has_thread = work.task_id or "@" in work.handle  # setting up a base has none
    return _project_page(work.project_id) + (f"/threads/{quote(work.handle)}" if has_thread else "")
