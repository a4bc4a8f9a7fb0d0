"""The lists that people look at. None reads more rows than it shows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from mutirao.agent.model import SCRIPTED
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.states import FINISHED, RESUMABLE, WORKING, TaskState
from mutirao.service import decisions, spending, status
from mutirao.service.app import App
from mutirao.service.status import TaskView
from mutirao.store import budgets, ideas, log, runs
from mutirao.store.rows import Approval, AutonomyRule, Base, Budget, Handoff, Project, RunRow, Session, Task
from mutirao.store.tables import approvals, autonomy, bases, events, handoffs, sessions, tasks
from mutirao.store.tables import runs as run_table
from mutirao.team import claims

COLUMNS: dict[str, tuple[TaskState, ...]] = {
    "queued": ("todo",),
    "in progress": ("in_progress",),
    "in review": ("awaiting_qa", "awaiting_secops"),
    "blocked": ("blocked",),
    "ready": ("awaiting_user",),
    "done": FINISHED,
}
_NEEDS_A_PERSON = (*RESUMABLE, "runner")
_PARKED = (tasks.c.state == "blocked") | (tasks.c.state.in_(WORKING) & tasks.c.waiting_for.in_(_NEEDS_A_PERSON))
_INBOX: dict[str, tuple[sa.Table, sa.ColumnElement[bool]]] = {
    "approvals": (approvals, runs.IS_PENDING),
    "offers": (handoffs, handoffs.c.state == "offered"),
    "leads": (
        run_table,
        (run_table.c.state == "waiting")
        & run_table.c.waiting_for.in_((*_NEEDS_A_PERSON, "container"))
        & run_table.c.task_id.is_(None),
    ),
    "parked": (tasks, _PARKED),
    "ready": (tasks, tasks.c.state == "awaiting_user"),
}
_COUNTS = sa.union_all(
    *(
        sa.select(sa.literal(name), table.c.project_id, sa.func.count()).where(waits).group_by(table.c.project_id)
        for name, (table, waits) in _INBOX.items()
    )
)


@dataclass(frozen=True, kw_only=True)
class Inbox:
    """The oldest of each kind."""

    approvals: list[Approval]
    offers: list[Handoff]
    leads: list[RunRow]
    parked: list[TaskView]
    ready: list[TaskView]
    limits: dict[str, budgets.Limit | None]  # of the leads and parked tasks, by handle
    totals: dict[str, int]


def waiting(app: App, project_ids: Collection[str]) -> list[tuple[str, str, int]]:
    """How many decisions of each kind each project has."""
    with app.db.read() as tx:
        return [(kind, project, number) for kind, project, number in tx.execute(_COUNTS) if project in project_ids]


def inbox(app: App, project_ids: Collection[str], limit: int) -> Inbox:
    def theirs(kind: str) -> tuple[sa.ColumnElement[bool], ...]:
        table, waits = _INBOX[kind]
        return table.c.project_id.in_(project_ids), waits

    with app.db.read() as tx:
        offers = tx.select(Handoff, *theirs("offers"), order="created_at", limit=limit)
        leads = tx.select(RunRow, *theirs("leads"), order="created_at", limit=limit)
        parked = tx.select(Task, *theirs("parked"), order="created_at", limit=limit)
        ready = tx.select(Task, *theirs("ready"), order="ready_at", limit=limit)
        halted = [*leads, *tx.select(RunRow, run_table.c.id.in_([task.run_id for task in parked]))]
        limits = {run.handle: budgets.pausing(tx, run) for run in halted}
    counts, views = waiting(app, project_ids), _views(app, [*parked, *ready])
    return Inbox(
        approvals=decisions.pending(app, project_ids, limit=limit),
        offers=offers,
        leads=leads,
        parked=views[: len(parked)],
        ready=views[len(parked) :],
        limits=limits,
        totals={name: sum(number for kind, _, number in counts if kind == name) for name in _INBOX},
    )


def _views(app: App, chosen: Sequence[Task]) -> list[TaskView]:
    ids = [task.id for task in chosen]
    views = {view.task.id: view for view in status.status(app, names=ids, journals=False)} if ids else {}
    return [views[task_id] for task_id in ids]


def shown(app: App, chosen: Sequence[Task]) -> list[TaskView]:
    return noting_setup(app, _views(app, chosen))


def noting_setup(app: App, views: Sequence[TaskView]) -> list[TaskView]:
    """For pages, which unlike the terminal do not narrate the base's setup."""
    queued = {view.task.id: view.task.base_id for view in views if view.task.state == "todo" and not view.waiting_for}
    with app.db.read() as tx:
        unready = {base.id for base in tx.select(Base, bases.c.id.in_(set(queued.values())), ~bases.c.ready)}
    return [replace(view, waiting_for="setup") if queued.get(view.task.id) in unready else view for view in views]


def task_page(app: App, project_id: str, states: Collection[str], after: str | None, limit: int) -> list[TaskView]:
    where = [tasks.c.project_id == project_id, *([tasks.c.state.in_(states)] if states else [])]
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        chosen = tx.select(Task, *where, order="created_at", after=after, limit=limit)
    return _views(app, chosen)


def board(app: App, project_id: str, limit: int) -> dict[str, tuple[int, list[TaskView]]]:
    """Each column's size and its first tasks."""
    ours = tasks.c.project_id == project_id
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        by_state = sa.select(tasks.c.state, sa.func.count()).where(ours).group_by(tasks.c.state)
        sizes: dict[str, int] = dict(tx.execute(by_state).tuples().all())
        orders = {"ready": "ready_at", "done": "-created_at"}
        chosen = [
            task
            for name, states in COLUMNS.items()
            if any(state in sizes for state in states)
            for task in tx.select(
                Task, ours, tasks.c.state.in_(states), order=orders.get(name, "created_at"), limit=limit
            )
        ]
    views = shown(app, chosen)
    return {
        name: (sum(sizes.get(state, 0) for state in states), [view for view in views if view.task.state in states])
        for name, states in COLUMNS.items()
    }


@dataclass(frozen=True, kw_only=True)
class AgentView:
    name: str
    thread: str | None
    run: RunRow | None
    plan: ev.PlanRecorded | None
    spent: Budget | None
    manual: bool
    stopped: bool  # after three blocked tasks in a row


def agents(app: App, project: Project, limit: int = 16) -> list[AgentView]:
    """The latest idea's leads, the developers and QA, each with the work that it has in hand."""
    spent = spending.totals(spending.usage(app, project.id), "agent")
    developers = [f"dev-{number}" for number in range(1, min(project.settings.parallel, limit) + 1)]
    with app.db.read() as tx:
        idea = next(reversed(ideas.of_project(tx, project.id)), None)
        rules = tx.select(AutonomyRule, autonomy.c.project_id == project.id, autonomy.c.action_type == "*")
        armed = {developer.name for developer in claims.available(tx, project)}
        ours = run_table.c.project_id == project.id, run_table.c.role != names.COURIER
        waits = ("approval", "question", "timer", *_NEEDS_A_PERSON)
        busy = tx.select(RunRow, *ours, run_table.c.state == "waiting", run_table.c.waiting_for.in_(waits), limit=200)
        busy += tx.select(RunRow, *ours, run_table.c.state == "running")
        in_hand = {run.agent: run for run in busy}
        threads = {lead: idea.run_of(lead) for lead in names.LEADS} if idea else {}
        threads |= {name: run.handle for name, run in in_hand.items()}
        return [
            AgentView(
                name=name,
                thread=threads.get(name),
                run=(run := in_hand.get(name)),
                plan=log.last_of_run(tx, run.id, ev.PlanRecorded) if run else None,
                spent=spent.get(name),
                manual=any(rule.agent == name and rule.verdict != "allow" for rule in rules),
                stopped=name in developers and name not in armed,
            )
            for name in (*(names.LEADS if idea else ()), *developers, *names.REVIEWERS)
            if name != names.SPECIALIST or name in spent or name in in_hand
        ]


def log_page(app: App, project_id: str, before: int | None, limit: int) -> list[ev.Record]:
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        return log.before(tx, before, limit, events.c.project_id == project_id)


def is_scripted(app: App, project_id: str) -> bool:
    with app.db.read() as tx:
        found = tx.select(Session, sessions.c.project_id == project_id, limit=1)
    return any(session.models.default.startswith(SCRIPTED) for session in found)
