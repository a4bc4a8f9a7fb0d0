"""Going on with work that was stopped, interrupted or blocked."""

from contextlib import suppress

from mutirao.agent.model import Models
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import StillPaused, UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.states import RESUMABLE, WORKING
from mutirao.core.text import storable
from mutirao.service import leads, members, projects
from mutirao.service.app import App, find_task
from mutirao.store import budgets, log, messages, runs
from mutirao.store.rows import Base, Developer, Project, RunRow, Session, Task
from mutirao.store.tables import developers, tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import bases, briefs, lifecycle, stacking

_RESUMABLE = (tasks.c.state == "blocked") | (tasks.c.state.in_(WORKING) & tasks.c.waiting_for.in_(RESUMABLE))

_ENDS_OTHERWISE = ("approval", "question", "dependency", "plan", "runner")


async def resume(app: App, name: str | None, model: str | None = None, project_id: str | None = None) -> list[str]:
    """Resume a task, a lead or an agent's tasks, or with no name everything in reach. Return what was resumed."""
    if model:
        Models(app.home).get(model)
    if name and leads.is_lead(name):
        return [leads.resume(app, name, model)]
    with app.db.write() as tx:
        agents = tx.select(Developer, *([developers.c.name == storable(name)] if name is not None else []))
        resumed = [agent.name for agent in agents if project_id in (None, agent.project_id) and _rearm(tx, app, agent)]
        if name is None or agents or name in (names.GATES, *names.REVIEWERS):
            chosen = [
                task
                for task in tx.select(Task, _RESUMABLE, order="created_at")
                if project_id in (None, task.project_id) and (name is None or name in _agents(tx, task))
            ]
        else:
            chosen = [find_task(tx, name)]
    for task in chosen:
        with suppress(*(() if name else (StillPaused,))):
            await resume_task(app, task, model)
            resumed.append(task.id)
    for lead in [] if name is not None else leads.resumable(app, project_id):
        with suppress(StillPaused):
            resumed.append(leads.resume(app, lead, model))
    if not resumed and name is not None:
        raise UsageError(f"{name} has nothing to resume.")
    return resumed


def rearm(app: App, project_id: str, name: str) -> None:
    with app.db.write() as tx:
        if not ((developer := tx.find(Developer, project_id, name)) and _rearm(tx, app, developer)):
            raise UsageError("No developer of that name has been stopped.")


def _agents(tx: Transaction, task: Task) -> set[str | None]:
    return {task.developer, *(run.agent for run in runs.unfinished(tx, task.id))}


def _rearm(tx: Transaction, app: App, developer: Developer) -> bool:
    if len(developer.blocked_in_a_row) < lifecycle.MAX_BLOCKED_IN_A_ROW:
        return False
    tx.emit(app.require(tx, developer.project_id, "developer"), ev.DeveloperRearmed(developer.name))
    tx.update(developer, blocked_in_a_row=())
    tx.wakes = True
    return True


async def resume_task(app: App, task: Task, model: str | None) -> None:
    with app.db.read() as tx:
        project, before = tx.get(Project, task.project_id), tx.get(Base, task.base_id)
        outgrown = before.bare and not project.settings.commands_need  # only a later commit can run the commands
        unsettled = task.run_id is None or not before.ready or outgrown or not stacking.is_current(tx, task)
    base = before
    if task.state == "blocked":  # the person may have mended the commands or, where the base is at fault, the branch
        commit = await projects.follow(app, project, task.base_branch) if unsettled else base.commit
        base = (await bases.survey(projects.mirror_of(app, project.id), project, commit)).base
    with app.changing(task.id) as (tx, task):
        if task.state != "blocked" and task.waiting_for in (None, *_ENDS_OTHERWISE):
            raise UsageError(f"{task.id} has nothing to resume: {_standing(task)}")
        run = tx.find(RunRow, task.run_id or "")
        if limit := budgets.pausing(tx, run):
            raise StillPaused(limit.note)
        if model:
            tx.update(tx.get(Session, task.session_id), models=ModelChoice(default=model))
        if run and task.failure:
            members.lend_role(tx, app, run)
        stacking.move_to_base(tx, task, base)
        for unfinished in runs.unfinished(tx, task.id):
            tx.update(unfinished, auto_resumes=0)
        if run is None:
            tx.update(lifecycle.move(tx, task, "todo", by=app.person), waiting_for=None)
            tx.wakes = True
        else:
            _continue(tx, app, task, run, base if base.recipe != before.recipe else None)


def _continue(tx: Transaction, app: App, task: Task, run: RunRow, new_base: Base | None) -> None:
    source = Source.of(run, app.person)
    if new_base:
        lifecycle.tell_developer(tx, task, briefs.after_new_commands(new_base.recipe))
    if task.failure and run.role == names.GATES and messages.queued(tx, task.id):
        lifecycle.tell_developer(tx, task, briefs.after_block(task.failure.reason))
        lifecycle.reopen(tx, task, by=app.person)
        return
    if new_base and run.role == names.GATES:  # what it found was found with the old commands
        committed = [event.commit for event in log.of_run(tx, run.id) if isinstance(event, ev.Committed)]
        lifecycle.start_gates(tx, task, commit=committed[0] if committed else None)
        return
    if task.failure and task.failure.origin != "infra" and run.role in names.AUTHORS:
        tx.emit(source, ev.Told(briefs.after_block(task.failure.reason), "server"))
        tx.update(task, rounds=0)
    elif run.waiting_for == "resume":
        tx.emit(source, ev.TurnResumed(automatic=False))
    if task.state == "blocked":
        lifecycle.move(tx, task, "in_progress" if run.role in names.AUTHORS else "awaiting_qa", by=app.person)
    runs.wake(tx, run, app.person)


def _standing(task: Task) -> str:
    if task.waiting_for in ("dependency", "plan", "runner"):
        return task.waiting_note
    if task.waiting_for:
        return f"it waits for your decision on {task.waiting_note}. See `mutirao approvals`."
    return f"it is {task.state}." + (" Run `mutirao work` to move it on." if task.state in WORKING else "")
