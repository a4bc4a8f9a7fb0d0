"""Overruling the team on a task: stopping it, closing it, or waiving a finding."""

from contextlib import suppress

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.states import FINISHED, WORKING, TaskState
from mutirao.core.text import listing
from mutirao.service.app import App, find_task
from mutirao.store import dependencies, log, runs
from mutirao.store.rows import Task
from mutirao.store.runs import Fenced, Run
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import lifecycle, merging
from mutirao.team.developing import preserve
from mutirao.team.driving import keep_work
from mutirao.team.leads import branches


async def stop(app: App, name: str) -> Task:
    """The run is fenced at once. Its processes are then killed, and its files kept as a commit."""
    with app.changing(name) as (tx, task):
        if task.state not in WORKING or task.waiting_for == "stop":
            raise UsageError(f"{task.id} is not at work: it is {'stopped' if task.waiting_for else task.state}.")
        if lead := branches.lead_mending(tx, task):
            raise UsageError(f"{task.id} is with {lead.role}. Use `mutirao stop {lead.handle}`, or close it.")
        _halt(tx, app, task)
    if developer := _developer(app, task):
        with suppress(Fenced):  # resumed already
            await keep_work(developer)
    return task


async def close(app: App, name: str, state: TaskState = "closed", note: str = "") -> Task:
    """A closed task's tree is removed, so it is closed only once its files are in a commit."""
    with app.changing(name) as (tx, task):
        if task.state in FINISHED:
            raise UsageError(f"{task.id} is already {task.state}.")
        refuse_during_merge(tx, app, task)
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
        refuse_during_merge(tx, app, task)
        if state == "closed":
            branches.tell_of_closing(tx, task)
        return lifecycle.move(tx, task, state, note or f"Closed by {app.person}.", by=app.person)


def dependents(app: App, name: str) -> list[str]:
    with app.db.read() as tx:
        return [task.id for task in dependencies.dependents(tx, find_task(tx, name).id) if task.state not in FINISHED]


def _halt(tx: Transaction, app: App, task: Task) -> None:
    if task.run_id:
        runs.park(tx, lifecycle.current_run(tx, task), "stop", by=app.person)
    else:
        tx.update(task, waiting_for="stop")
        tx.emit(Source.of(task, app.person), ev.RunWaiting("stop"))
    wanting_base = tasks.c.base_id == task.base_id, tasks.c.state.in_(WORKING), tasks.c.waiting_for.is_(None)
    if (setup := runs.preparation(tx, task.base_id)) and not tx.select(Task, *wanting_base, limit=1):
        runs.finish(tx, setup)  # resuming the task starts it again


def refuse_during_merge(tx: Transaction, app: App, task: Task) -> None:
    if any(run.task_id == task.id for run in merging.in_progress(tx, task.project_id)):
        with app.db.lock(f"merge-{task.project_id}", wait=False) as abandoned:
            if not abandoned:
                raise MutiraoError(f"{task.id} is being merged. Interrupt that command first, or let it end.")


def _developer(app: App, task: Task) -> Run | None:
    with app.db.read() as tx:
        rows = [run for run in runs.unfinished(tx, task.id) if run.role == names.DEVELOPER and run.state == "waiting"]
    return Run(app.db, rows[0]) if rows else None


def waive(app: App, name: str, finding_id: str) -> tuple[Task, list[str]]:
    """Return the task, and the findings that still block it."""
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
        if finding_id not in task.waived:
            task = tx.update(task, waived=(*task.waived, finding_id))
            tx.emit(Source.of(task, app.person), ev.FindingWaived(finding_id))
        left = [known for known in findings if known not in task.waived]
        if task.state == "blocked" and not left:
            lifecycle.start_gates(tx, task)
        return tx.get(Task, task.id), left
