"""A thread: everything that happens on one task, or with one lead."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import MutiraoError, NotFound
from mutirao.engine.recovery import awaits_resume
from mutirao.service import leads, messaging, resuming, status, steering
from mutirao.service.app import App
from mutirao.store import budgets, ideas, log, messages, runs
from mutirao.store.rows import Approval, Budget, Idea, Message, RunRow, Task
from mutirao.store.tables import events
from mutirao.store.tables import runs as run_table


@dataclass(frozen=True, kw_only=True)
class Thread:
    handle: str
    task: Task | None = None
    idea: Idea | None = None

    @property
    def lead(self) -> str:
        return self.handle.partition("@")[0]


@dataclass(frozen=True, kw_only=True)
class Standing:
    run: RunRow | None  # the one that has the work
    plan: ev.PlanRecorded | None
    interruption: status.RunView | None
    approval: Approval | None
    queue: list[Message]
    budget: Budget | None
    limit: budgets.Limit | None


def find(app: App, project_id: str, handle: str) -> Thread:
    """By its whole name, and within that project alone."""
    lead, _, idea_id = handle.partition("@")
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        task, idea = tx.find(Task, handle), tx.find(Idea, idea_id) if lead in names.LEADS else None
    if task and task.project_id == project_id:
        return Thread(handle=handle, task=task)
    if idea and idea.project_id == project_id:
        return Thread(handle=handle, idea=idea)
    raise NotFound("This project has no such task or lead.")


def history(
    app: App, thread: Thread, before: int | None, limit: int, kinds: Collection[type[ev.Event]] = ()
) -> list[ev.Record]:
    with app.db.read() as tx:
        if thread.task:
            return log.before(tx, before, limit, events.c.task_id == thread.handle, kinds=kinds)
        delegates = sa.select(run_table.c.id).where(
            run_table.c.task_id.is_(None), run_table.c.parent_id == thread.handle
        )
        ids = [thread.handle, *tx.execute(delegates).scalars()]
        return log.before(tx, before, limit, events.c.run_id.in_(ids), kinds=kinds)


def standing(app: App, thread: Thread) -> Standing:
    with app.db.read() as tx:
        if thread.idea:
            run = ideas.at_work(tx, thread.idea, thread.lead)
        else:
            run = tx.find(RunRow, thread.task.run_id or "") if thread.task else None
        work = thread.task or run
        interrupted = run and awaits_resume(tx, run)
        return Standing(
            run=run if run and run.state != "done" else None,
            plan=log.last_of_run(tx, run.id, ev.PlanRecorded) if run else None,
            interruption=status.run_view(tx, run, engine_is_live=False) if run and interrupted else None,
            approval=runs.pending_approval(tx, run.id) if run else None,
            queue=messages.queued(tx, thread.handle),
            budget=budgets.of_work(tx, work) if work else None,
            limit=budgets.pausing(tx, run),
        )


def say(app: App, name: str, text: str) -> tuple[Task | None, Message]:
    return (None, leads.say(app, name, text)) if leads.is_lead(name) else messaging.say(app, name, text)


async def stop(app: App, name: str) -> str:
    """Return its whole name."""
    return leads.stop(app, name).handle if leads.is_lead(name) else (await steering.stop(app, name)).id


async def resume_interrupted(app: App, project_id: str, session_id: str, agent: str) -> list[str]:
    """Unlike a task's resume, this goes on only from an interruption."""
    theirs = run_table.c.project_id == project_id, run_table.c.session_id == session_id, run_table.c.agent == agent
    with app.db.read() as tx:
        app.require(tx, project_id, "developer")
        if not tx.select(RunRow, *theirs, limit=1):
            raise NotFound("That session has no such agent.")
        waiting = tx.select(RunRow, *theirs, run_table.c.state == "waiting", run_table.c.waiting_for == "resume")
        handles = [run.handle for run in waiting if awaits_resume(tx, run)]
    if not handles:
        raise MutiraoError(f"The latest outcome of {agent} is not an interruption.")
    return [*await resuming.resume(app, handle) for handle in handles]
