"""Stopping, resuming, messaging and closing a task."""

from contextlib import suppress

from mutirao.agent.model import Models
from mutirao.core import events as ev
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.states import FINISHED, WORKING
from mutirao.core.text import listing, storable
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.service.app import App, checked_text, find_task, starts_with
from mutirao.store import budgets, dependencies, log, messages, runs
from mutirao.store.rows import Base, Developer, Message, Project, RunRow, Session, Task
from mutirao.store.runs import Fenced, Run
from mutirao.store.tables import developers, tasks
from mutirao.store.tables import messages as message_table
from mutirao.store.transaction import Source, Transaction
from mutirao.team import bases, briefs, lifecycle, merging, names, stacking
from mutirao.team.developing import preserve
from mutirao.team.driving import keep_work

_RESUMABLE = (tasks.c.state == "blocked") | (
    tasks.c.state.in_(WORKING) & tasks.c.waiting_for.in_(("stop", "resume", "provider", "budget"))
)


class StillPaused(UsageError):
    """Resuming would change nothing until a budget is raised."""


async def stop(app: App, name: str) -> Task:
    """The run is fenced at once. Its processes are then killed, and its files kept as a commit."""
    with app.changing(name) as (tx, task):
        if task.state not in WORKING or task.waiting_for == "stop":
            raise UsageError(f"{task.id} is not at work: it is {'stopped' if task.waiting_for else task.state}.")
        _halt(tx, app, task)
    if developer := _developer(app, task):
        with suppress(Fenced):  # resumed already
            await keep_work(developer)
    return task


async def close(app: App, name: str) -> Task:
    """A closed task's tree is removed, so it is closed only once its files are in a commit."""
    with app.changing(name) as (tx, task):
        if task.state in FINISHED:
            raise UsageError(f"{task.id} is already {task.state}.")
        _refuse_during_merge(tx, app, task)
        if task.state in WORKING and task.waiting_for != "stop":
            _halt(tx, app, task)
    if developer := _developer(app, task):
        try:
            await preserve(developer)
        except Fenced:
            raise MutiraoError(f"{task.id} was resumed meanwhile, so it was not closed.") from None
    with app.changing(task.id) as (tx, task):
        if task.state in FINISHED:
            return task
        _refuse_during_merge(tx, app, task)
        return lifecycle.move(tx, task, "closed", f"Closed by {app.person}.", by=app.person)


def dependents(app: App, name: str) -> list[str]:
    with app.db.read() as tx:
        return [task.id for task in dependencies.dependents(tx, find_task(tx, name).id) if task.state not in FINISHED]


def _halt(tx: Transaction, app: App, task: Task) -> None:
    if task.run_id:
        runs.park(tx, tx.get(RunRow, task.run_id), "stop", by=app.person)
    else:
        tx.update(task, waiting_for="stop")
        tx.emit(Source.of(task, app.person), ev.RunWaiting("stop"))
    wanting_base = tasks.c.base_id == task.base_id, tasks.c.state.in_(WORKING), tasks.c.waiting_for.is_(None)
    if (setup := runs.preparation(tx, task.base_id)) and not tx.select(Task, *wanting_base, limit=1):
        runs.finish(tx, setup)  # resuming the task starts it again


def _refuse_during_merge(tx: Transaction, app: App, task: Task) -> None:
    if any(run.task_id == task.id for run in merging.in_progress(tx, task.project_id)):
        with app.home.lock(f"merge-{task.project_id}", wait=False) as abandoned:
            if not abandoned:
                raise MutiraoError(f"{task.id} is being merged. Interrupt that command first, or let it end.")


def _developer(app: App, task: Task) -> Run | None:
    with app.db.read() as tx:
        rows = [run for run in runs.unfinished(tx, task.id) if run.role == names.DEVELOPER and run.state == "waiting"]
    return Run(app.db, rows[0]) if rows else None


async def resume(app: App, name: str | None, model: str | None = None) -> list[str]:
    """Resume a task, or an agent's tasks, or with no name everything. Return what was resumed."""
    if model:
        Models(app.home).get(model)
    with app.db.write() as tx:
        agents = tx.select(Developer, *([developers.c.name == storable(name)] if name is not None else []))
        resumed = [agent.name for agent in agents if _rearm(tx, app, agent)]
        if name is None or agents or name in (names.GATES, *names.REVIEWERS):
            chosen = [
                task
                for task in tx.select(Task, _RESUMABLE, order="created_at")
                if name is None or name in _agents(tx, task)
            ]
        else:
            chosen = [find_task(tx, name)]
    for task in chosen:
        with suppress(*(() if name else (StillPaused,))):
            await _resume_task(app, task, model)
            resumed.append(task.id)
    if not resumed and name is not None:
        raise UsageError(f"{name} has nothing to resume.")
    return resumed


def _agents(tx: Transaction, task: Task) -> set[str | None]:
    return {task.developer, *(run.agent for run in runs.unfinished(tx, task.id))}


def _rearm(tx: Transaction, app: App, developer: Developer) -> bool:
    if len(developer.blocked_in_a_row) < lifecycle.MAX_BLOCKED_IN_A_ROW:
        return False
    tx.emit(app.require(tx, developer.project_id, "developer"), ev.DeveloperRearmed(developer.name))
    tx.update(developer, blocked_in_a_row=())
    tx.wakes = True
    return True


async def _resume_task(app: App, task: Task, model: str | None) -> None:
    with app.db.read() as tx:
        project, before = tx.get(Project, task.project_id), tx.get(Base, task.base_id)
        unsettled = task.run_id is None or not before.ready or not stacking.is_current(tx, task)
    base = before
    if task.state == "blocked":  # the person may have mended the commands or, where the base is at fault, the branch
        mirror, commit = Mirror(app.home.folder(project.id).mirror), base.commit
        if unsettled:
            commit = await upstream.follow(upstream.upstream_of(project.source), mirror, task.base_branch)
        base = (await bases.survey(mirror, project, commit)).base

    with app.changing(task.id) as (tx, task):
        if task.state != "blocked" and task.waiting_for in (None, "approval", "question", "dependency"):
            raise UsageError(f"{task.id} has nothing to resume: {_standing(task)}")
        if task.waiting_for == "budget" and budgets.exhausted(tx, tx.get(RunRow, task.run_id or "")):
            raise StillPaused(task.waiting_note)
        if model:
            tx.update(tx.get(Session, task.session_id), models=ModelChoice(default=model))
        if base.commit != before.commit:
            stacking.move_to_base(tx, task, base)
        bases.register(tx, base, task.session_id)
        for run in runs.unfinished(tx, task.id):
            tx.update(run, auto_resumes=0, base_id=base.id)
        tx.update(task, base_id=base.id)
        if task.run_id is None:
            tx.update(lifecycle.move(tx, task, "todo", by=app.person), waiting_for=None)
            tx.wakes = True
        else:
            _continue(tx, app, task, tx.get(RunRow, task.run_id), base if base.recipe != before.recipe else None)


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
    if task.failure and task.failure.origin != "infra" and run.role == names.DEVELOPER:
        tx.emit(source, ev.Told(briefs.after_block(task.failure.reason), "server"))
        tx.update(task, rounds=0)
    elif run.waiting_for == "resume":
        tx.emit(source, ev.TurnResumed(automatic=False))
    if task.state == "blocked":
        lifecycle.move(tx, task, "in_progress" if run.role == names.DEVELOPER else "awaiting_qa", by=app.person)
    runs.wake(tx, run, app.person)


def _standing(task: Task) -> str:
    if task.waiting_for == "dependency":
        return task.waiting_note
    if task.waiting_for:
        return f"it waits for your decision on {task.waiting_note}. See `mutirao approvals`."
    return f"it is {task.state}." + (" Run `mutirao work` to move it on." if task.state in WORKING else "")


async def revise(app: App, name: str, text: str) -> Task:
    """A person's review: a message that takes the task from the gates at once, or sets it going again."""
    task, _ = say(app, name, text)
    with app.changing(task.id) as (tx, task):
        if task.state in ("awaiting_qa", "awaiting_secops"):
            lifecycle.reopen(tx, tx.update(task, rounds=0, evidence=None), by=app.person)
            return task
    if task.state == "blocked" or task.waiting_for in ("stop", "resume"):
        await _resume_task(app, task, None)
    return task


def say(app: App, name: str, text: str) -> tuple[Task, Message]:
    """The developer gets the message before its next model call. A finished branch goes back to it."""
    text = checked_text(text, "message")
    with app.changing(name) as (tx, task):
        if task.state in FINISHED:
            raise UsageError(f"{task.id} is {task.state}, so nobody would read that.")
        _refuse_during_merge(tx, app, task)
        message = messages.enqueue(tx, task, app.person, text)
        if task.state == "awaiting_user":
            lifecycle.reopen(tx, tx.update(task, rounds=0, evidence=None), by=app.person)
        return tx.get(Task, task.id), message


def unsay(app: App, name: str) -> Message:
    with app.db.write() as tx:
        found = tx.select(Message, starts_with(message_table.c.id, storable(name)), limit=2) if name else []
        if len(found) != 1:
            raise UsageError(f"No one waiting message is named {name!r}. It may have been delivered already.")
        message = found[0]
        if message.sender != app.person:
            raise UsageError("Only its sender can cancel a message.")
        tx.delete(message)
        tx.emit(Source.of(tx.get(Task, message.task_id), app.person), ev.MessageCancelled(message.id))
    return message


def waive(app: App, name: str, finding_id: str) -> Task:
    with app.changing(name, "maintainer") as (tx, task):
        scans = log.of_task(tx, task.id, ev.Scanned)
        findings = {finding.id: finding for finding in scans[-1].result.blocking} if scans else {}
        if len(matches := [known for known in findings if finding_id and known.startswith(finding_id)]) == 1:
            finding_id = matches[0]
        if finding_id not in findings or task.state in FINISHED:
            raise UsageError(
                f"{task.id} has no blocking finding {finding_id!r}. It has: {listing(findings) or 'none'}."
            )
        if findings[finding_id].secret:
            raise UsageError("A credential cannot be waived, since it would be published. Have it built at run time.")
        task = tx.update(task, waived=(*task.waived, finding_id))
        tx.emit(Source.of(task, app.person), ev.FindingWaived(finding_id))
        if task.state == "blocked" and set(findings) <= set(task.waived):
            lifecycle.start_gates(tx, task)
        return tx.get(Task, task.id)
