"""A task's moves. Each changes the task, its runs and the log in the caller's one transaction."""

from dataclasses import replace

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import Failure
from mutirao.core.states import DELIVERED, FINISHED, WORKING, TaskState
from mutirao.store import dependencies, log, messages, runs
from mutirao.store.rows import Developer, Idea, MergeQueue, Project, RunRow, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import briefs

MAX_ROUNDS = 3
MAX_BLOCKED_IN_A_ROW = 3


def move(tx: Transaction, task: Task, state: TaskState, note: str = "", *, by: str | None = None) -> Task:
    """Finished work that stood on this task goes back through its gates if this one is taken back or closed."""
    before = tx.get(Task, task.id)
    if before.state == state:
        return before
    shaken = _move(tx, before, state, note, by)
    while shaken:  # not by recursion: a chain of tasks may be thousands long
        if (dependent := tx.get(Task, shaken.pop().id)).state == "awaiting_user":
            shaken += _move(tx, dependent, "awaiting_qa", "A task that it builds on has changed.", None)
            _new_cycle(tx, dependent, None, dependent.published)
    return tx.get(Task, task.id)


def _move(tx: Transaction, task: Task, state: TaskState, note: str, by: str | None) -> list[Task]:
    """Return the dependents whose footing this takes away."""
    tx.wakes = True
    tx.emit(Source.of(task, by), ev.TaskMoved(task.id, state, note))
    tx.update(task, state=state, failure=None, waiting_for=None, waiting_note=note)
    if state in FINISHED:
        for run in runs.unfinished(tx, task.id):
            runs.finish(tx, run)
        messages.cancel_all(tx, task.id, Source.of(task, by))
        project = tx.get(Project, task.project_id)
        if project.settings.commands_need == task.id:
            tx.update(project, settings=replace(project.settings, commands_need=None))
    developer = _developer(tx, task) if state == "awaiting_user" else None
    if developer and len(developer.blocked_in_a_row) < MAX_BLOCKED_IN_A_ROW:  # only a person re-arms a stopped one
        tx.update(developer, blocked_in_a_row=())
    if task.state == "awaiting_user" and (queue := tx.find(MergeQueue, task.project_id, task.base_branch)):
        tx.delete(queue)  # the next task to join builds it anew
    if state != "closed" and (task.state in DELIVERED) == (state in DELIVERED):
        return []

    dependencies.recount(tx, task.id)
    dependents = dependencies.dependents(tx, task.id)
    inherited = [need.id for need in dependencies.needs(tx, task.id)] if state == "closed" else []
    for dependent in dependents:
        if state == "closed":  # they go on without it, and still need what it needed
            dependencies.remove(tx, dependent.id, task.id)
            tx.update(dependent, notes=(*dependent.notes, briefs.dependency_dropped(task)))
            dependencies.add(tx, dependent.id, inherited)
        if dependent.waiting_for == "dependency" and not tx.get(Task, dependent.id).unmet:
            runs.wake(tx, current_run(tx, dependent))
    return [] if state == "awaiting_user" else dependents


def _developer(tx: Transaction, task: Task) -> Developer | None:
    """A lead's branch has none."""
    return tx.find(Developer, task.project_id, task.developer or "")


def current_run(tx: Transaction, task: Task) -> RunRow:
    assert task.run_id
    return tx.get(RunRow, task.run_id)


def developer_run(tx: Transaction, task: Task) -> RunRow:
    return next(run for run in runs.unfinished(tx, task.id) if run.role in names.AUTHORS)


def tell_developer(tx: Transaction, task: Task, text: str, source: str = "server") -> None:
    tx.emit(Source.of(developer_run(tx, task), source), ev.Told(text, source))


def start_gates(tx: Transaction, task: Task, report: ev.GatesStarted | None = None, commit: str | None = None) -> None:
    """With no `report`, the developer's last one stands. With no `commit`, one is made from its tree."""
    move(tx, task, "awaiting_qa")
    _new_cycle(tx, task, report, commit)


def _new_cycle(tx: Transaction, task: Task, report: ev.GatesStarted | None, commit: str | None) -> None:
    """A new cycle is a new run, so it inherits no verdict, plan or rescue from an earlier one."""
    developer = developer_run(tx, task)
    for run in runs.unfinished(tx, task.id):
        if run.id != developer.id:
            runs.finish(tx, run)
    runs.park(tx, developer, "colleague")
    tx.update(task, evidence=None)
    cycle = create_cycle(tx, developer)
    tx.emit(Source.of(cycle), report or log.of_task(tx, task.id, ev.GatesStarted)[-1])
    if commit := commit or (task.commit if task.kind != "code" else None):  # a lead has no tree to commit
        tx.emit(Source.of(cycle), ev.Committed(commit))


def create_cycle(tx: Transaction, developer: RunRow) -> RunRow:
    """The gates have a lane of their own, so the developer goes on to its next task meanwhile."""
    return runs.create(tx, colleague(developer, names.GATES, lane=f"gates of {developer.lane}"))


def hold_for_plan(tx: Transaction, task: Task) -> bool:
    """A lead's branch meets its gates only once the plan, with its commands, has been approved."""
    if tx.get(Idea, task.session_id).state == "building":
        return False
    runs.park(tx, current_run(tx, task), "plan", "Its gates run once the plan is approved.")
    return True


def colleague(run: RunRow, role: str, *, lane: str, parent_id: str | None = None) -> RunRow:
    """Another run on the same work and base."""
    return RunRow(
        project_id=run.project_id,
        session_id=run.session_id,
        base_id=run.base_id,
        task_id=run.task_id,
        parent_id=parent_id,
        role=role,
        agent=role,
        lane=lane,
    )


def delegate(tx: Transaction, run: RunRow, start: ev.RunStarted) -> None:
    """Start a model's run in this one's lane, and wait for it."""
    runs.park(tx, run, "colleague")
    tx.emit(Source.of(runs.create(tx, colleague(run, start.role, lane=run.lane, parent_id=run.id))), start)


def report_back(tx: Transaction, run: RunRow) -> RunRow:
    """End a delegate's run, and wake and return the one that waits for it."""
    assert run.parent_id
    runs.finish(tx, run)
    runs.wake(tx, parent := tx.get(RunRow, run.parent_id))
    return parent


def reopen(tx: Transaction, task: Task, note: str = "", *, by: str | None = None) -> None:
    """Give the task back to its developer, and end whatever else had it."""
    move(tx, task, "in_progress", by=by)
    for run in runs.unfinished(tx, task.id):
        if run.role in names.AUTHORS:
            runs.wake(tx, run, by)
        else:
            runs.finish(tx, run)
    if note:
        tx.update(task, waiting_note=note)


def send_back(tx: Transaction, sender: RunRow, reason: str, correction: str) -> None:
    """End the run that found fault, and continue the developer's own history with the correction."""
    assert sender.task_id
    runs.finish(tx, sender)
    task = tx.get(Task, sender.task_id)
    tell_developer(tx, task, correction, "gate")
    if task.rounds >= MAX_ROUNDS:
        advice = "Read it with `mutirao diff`, then resume it for three more rounds, or close it."
        failure = Failure("code", f"Still failing after {MAX_ROUNDS} corrections: {reason}", advice)
        block(tx, developer_run(tx, task), failure)
        return
    tx.update(task, rounds=task.rounds + 1)
    tx.emit(Source.of(task, sender.agent), ev.TaskReturned(task.id, task.rounds + 1, reason))
    reopen(tx, task, reason)


def block(tx: Transaction, run: RunRow, failure: Failure) -> None:
    """Stop whatever depends on a failed run, keeping its place so that a person can resume it."""
    if run.role == names.SETUP:
        runs.finish(tx, run)
        for task in tx.select(Task, tasks.c.state.in_(WORKING), tasks.c.base_id == run.base_id):
            if task.run_id:
                runs.move(tx, current_run(tx, task), "waiting", "resume")
            _block_task(tx, task, failure)
        return
    if run.parent_id:
        runs.finish(tx, run)
        reviewer, run = run.role, tx.get(RunRow, run.parent_id)
        tx.emit(Source.of(run), ev.DelegationFailed(**vars(failure), reviewer=reviewer))
    if run.task_id is None:
        tx.update(runs.move(tx, run, "waiting", "resume"), failure=failure)
        tx.emit(Source.of(run), ev.LeadBlocked(**vars(failure)))
        return
    runs.move(tx, run, "waiting", "resume")
    task = tx.update(tx.get(Task, run.task_id), run_id=run.id)
    _block_task(tx, task, failure)

    developer = _developer(tx, task)
    if developer and failure.origin != "infra" and task.id not in developer.blocked_in_a_row:
        developer = tx.update(developer, blocked_in_a_row=(*developer.blocked_in_a_row, task.id))
        if len(developer.blocked_in_a_row) == MAX_BLOCKED_IN_A_ROW:
            tx.emit(Source(task.project_id, developer.name), ev.DeveloperStopped(developer.blocked_in_a_row))


def _block_task(tx: Transaction, task: Task, failure: Failure) -> None:
    tx.update(move(tx, task, "blocked"), failure=failure)
    tx.emit(Source.of(task), ev.TaskBlocked(**vars(failure), task=task.id))
