"""Where each task stands, and the one command that moves it on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.journal import Journal
from mutirao.core.names import COURIER, DEVELOPER, MERGE
from mutirao.core.states import FINISHED, WORKING
from mutirao.core.text import listing, one_line
from mutirao.service.app import App, find_project, find_task
from mutirao.store import containers, dependencies, log, messages, runs
from mutirao.store.budgets import Limit, pausing
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Approval, Base, Budget, Container, Message, Project, RunRow, Task
from mutirao.store.tables import approvals, budgets, tasks
from mutirao.store.tables import projects as project_table
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import claims

_CURSORS = sa.select(project_table.c.id, project_table.c.last_seq)
_AHEAD = run_table.alias()
_BEHIND = Prepared(
    sa.select(run_table.c.id).where(
        run_table.c.state == "ready",
        run_table.c.role == DEVELOPER,
        sa.exists().where(
            _AHEAD.c.state == "running",
            _AHEAD.c.project_id == run_table.c.project_id,
            _AHEAD.c.lane == run_table.c.lane,
        ),
    )
)
MAX_JOURNALS = 20  # each takes several queries, and a screenful is enough


@dataclass(frozen=True)
class RunView:
    agent: str
    plan: ev.PlanRecorded | None
    stopped_at: str
    without_outcome: tuple[str, ...]
    last_activity: float
    interrupted: bool  # marked as running, with no engine to run it


@dataclass(frozen=True, kw_only=True)
class TaskView:
    task: Task
    project: Project
    spent: Budget
    waiting_for: str | None
    note: str
    next_command: str | None
    engine_is_live: bool
    approval: Approval | None = None
    needs: tuple[str, ...] = ()  # the tasks that it builds on and that are not yet merged
    is_behind: bool = False  # it could go on, but its developer is on another task
    runs: tuple[RunView, ...] = ()
    messages: tuple[Message, ...] = ()


def status(app: App, *, names: Collection[str] = (), repo: str | None = None, journals: bool = True) -> list[TaskView]:
    with app.db.read() as tx:
        where: list[sa.ColumnElement[bool]] = (
            [tasks.c.id.in_(names if len(names) > 1 else [find_task(tx, name).id for name in names])] if names else []
        )
        if repo:
            where.append(tasks.c.project_id == find_project(tx, repo).id)
        chosen = tx.select(Task, *where, order="created_at")
        projects = {project.id: project for project in tx.select(Project)}
        scopes = budgets.c.scope.in_(sa.select("task:" + tasks.c.id).where(*where))
        spent = {budget.scope: budget for budget in tx.select(Budget, scopes)}
        theirs = approvals.c.task_id.in_(sa.select(tasks.c.id).where(*where))
        asked = {approval.task_id: approval for approval in tx.select(Approval, runs.IS_PENDING, theirs)}
        unfinished = [task.id for task in chosen if task.run_id and task.state in (*WORKING, "blocked")]
        detailed = set(unfinished[-MAX_JOURNALS:] if journals else [])
        needs, live = dependencies.unmerged(tx, *where), app.db.has_engine()
        behind = {row.id for row in tx.query(_BEHIND, {})}
        holdups: dict[str, tuple[str | None, str, Approval | None]] = {}

        views = []
        for task in chosen:
            project = projects[task.project_id]
            waiting_for: str | None = task.waiting_for
            note, approval = task.waiting_note, asked.get(task.id)
            if task.state == "todo" and task.unmet and not waiting_for:
                waiting_for = "dependency"
                note = f"It builds on {listing(needs[task.id])}."
            elif task.state in WORKING and not waiting_for:
                key = f"{task.base_id} {task.state == 'todo'}"
                waiting_for, note, approval = holdups.get(key) or holdups.setdefault(key, _holdup(tx, project, task))
            view = TaskView(
                task=task,
                project=project,
                spent=spent[f"task:{task.id}"],
                waiting_for=waiting_for,
                note="" if approval else note,
                approval=approval,
                engine_is_live=live,
                needs=tuple(needs.get(task.id, ())),
                is_behind=task.run_id in behind,
                next_command=_next_command(tx, task, waiting_for, approval),
                runs=tuple(run_view(tx, row, live) for row in _shown_runs(tx, task)) if task.id in detailed else (),
                messages=tuple(messages.queued(tx, task.id)) if task.id in detailed else (),
            )
            views.append(view)
    return views


def _holdup(tx: Transaction, project: Project, task: Task) -> tuple[str | None, str, Approval | None]:
    """What a task that waits for nothing of its own is held up by."""
    if not containers.is_running(tx, project.id):
        if project.settings.on_runner and not ((container := tx.find(Container, project.id)) and container.reachable):
            return "runner", "The project's runner is not connected.", None
        return "container", "The project's container is not running.", None
    setup = None if tx.get(Base, task.base_id).ready else runs.preparation(tx, task.base_id)
    if setup and (approval := runs.pending_approval(tx, setup.id)):
        return "approval", "", approval
    if task.state == "todo" and not claims.available(tx, project):
        return "developer", "Every developer has been stopped after three blocked tasks in a row.", None
    return None, "", None


def _next_command(tx: Transaction, task: Task, waiting_for: str | None, approval: Approval | None) -> str | None:
    if task.state == "awaiting_user":
        return f"mutirao merge {task.id}"
    if task.state in FINISHED or waiting_for in ("dependency", "plan"):
        return None
    if task.kind != "code" and task.state == "in_progress" and not waiting_for:
        return f"mutirao chat {task.developer}@{task.session_id}"
    limit = pausing(tx, tx.get(RunRow, task.run_id)) if waiting_for == "budget" and task.run_id else None
    return command_for(task.id, "resume" if task.state == "blocked" else waiting_for, limit, approval)


def command_for(handle: str, waiting_for: str | None, limit: Limit | None, approval: Approval | None) -> str:
    if waiting_for in ("stop", "resume", "provider"):
        return f"mutirao resume {handle}"
    if approval:
        return f"mutirao approve {approval.id}" if approval.action else f"mutirao answer {approval.id} TEXT"
    if waiting_for == "budget":
        return limit.command if limit else f"mutirao resume {handle}"
    commands = {
        "container": "mutirao container start",
        "developer": "mutirao resume dev-1",
        "runner": "mutirao runner --server URL",
    }
    return commands.get(waiting_for or "", "mutirao work")


def _shown_runs(tx: Transaction, task: Task) -> list[RunRow]:
    return [] if task.waiting_for == "plan" else [row for row in runs.unfinished(tx, task.id) if row.role != COURIER]


def run_view(tx: Transaction, row: RunRow, engine_is_live: bool) -> RunView:
    journal, running = Journal(log.unsettled_exchanges(tx, row.id)), row.state == "running"
    plan = log.last_of_run(tx, row.id, ev.PlanRecorded)
    in_flight = () if running and engine_is_live else tuple(call.gist for call in journal.started.values())
    unknown = (*journal.unknown_outcomes, *in_flight)
    interrupted = running and not engine_is_live and row.role != MERGE
    return RunView(row.agent, plan, _stopped_at(tx, row, journal), unknown, row.active_at, interrupted)


def _stopped_at(tx: Transaction, row: RunRow, journal: Journal) -> str:
    for call in journal.open_calls.values():
        return f"{'in' if call.id in journal.started else 'before'} {one_line(call.gist)}"
    match log.last_of_run(tx, row.id, ev.ToolCalled, ev.ActionCreated, ev.DelegationStarted):
        case ev.ToolCalled(gist=gist):
            return f"after {one_line(gist)}"
        case ev.ActionCreated(action=action):
            return f"at {action.type} {one_line(action.subject)}"
        case ev.DelegationStarted(reviewer=reviewer):
            return f"at the review by {reviewer}"
    return "at the start"


def events(app: App, *, repo: str | None, task: str | None, after: int) -> Iterator[tuple[Project, ev.Record]]:
    """In order within each project. Read a page at a time, so a long log needs no memory."""
    with app.db.read() as tx:
        found = find_task(tx, task) if task else None
        projects = tx.select(Project, order="name")
        if found or repo:
            projects = [tx.get(Project, found.project_id) if found else find_project(tx, repo)]
    for project in projects:
        seq = after
        while True:
            with app.db.read() as tx:
                page = log.after(tx, project.id, seq, task_id=found.id if found else None)
            if not page:
                break
            yield from ((project, record) for record in page)
            seq = page[-1].seq


def page_of_events(app: App, project_id: str, after: int, limit: int) -> list[ev.Record]:
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        return log.after(tx, project_id, after, limit=limit)


def cursors(app: App) -> dict[str, int]:
    """The end of each project's log."""
    with app.db.read() as tx:
        return {row.id: row.last_seq for row in tx.execute(_CURSORS)}


def news(app: App, seen: dict[str, int], kinds: Collection[type[ev.Event]], only: str | None) -> list[ev.Record]:
    """The events of those kinds since `seen`, which is moved to the end of the log. `only` names a project."""
    records = []
    with app.db.read() as tx:
        for project_id, end in tx.execute(_CURSORS).all():
            if only in (None, project_id) and end > (start := seen.get(project_id, 0)):
                records += log.after(tx, project_id, start, kinds=kinds, limit=end - start)
                seen[project_id] = end
    return records


def spent_on(app: App, task_ids: Collection[str]) -> dict[str, Budget]:
    with app.db.read() as tx:
        return {name: tx.get(Budget, tx.get(Task, name).project_id, f"task:{name}") for name in task_ids}


def is_pending(app: App, approval_id: str) -> bool:
    with app.db.read() as tx:
        return tx.get(Approval, approval_id).state == "pending"
