"""A task's moves. Each changes the task, its runs and the log in the caller's one transaction."""

from mutirao.core import events as ev
from mutirao.core.errors import Failure
from mutirao.core.states import FINISHED, WORKING, TaskState
from mutirao.store import messages, runs
from mutirao.store.rows import Developer, RunRow, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import names

MAX_ROUNDS = 3
MAX_BLOCKED_IN_A_ROW = 3


def move(tx: Transaction, task: Task, state: TaskState, note: str = "", *, by: str | None = None) -> Task:
    task = tx.get(Task, task.id)
    if task.state == state:
        return task
    tx.wakes = True
    tx.emit(Source.of(task, by), ev.TaskMoved(task.id, state, note))
    if state in FINISHED:
        for run in runs.unfinished(tx, task.id):
            runs.finish(tx, run)
        for message in messages.queued(tx, task.id):
            tx.delete(message)
            tx.emit(Source.of(task, by), ev.MessageCancelled(message.id))
    if state == "awaiting_user":
        tx.update(tx.get(Developer, task.project_id, task.developer or ""), blocked_in_a_row=())
    return tx.update(task, state=state, failure=None, waiting_for=None, waiting_note=note)


def developer_run(tx: Transaction, task: Task) -> RunRow:
    return next(run for run in runs.unfinished(tx, task.id) if run.role == names.DEVELOPER)


def start_gates(tx: Transaction, task: Task, report: ev.GatesStarted) -> None:
    """A new cycle is a new run, so it inherits no verdict, plan or rescue from an earlier one."""
    developer = developer_run(tx, task)
    runs.park(tx, developer, "colleague")
    task = tx.update(move(tx, task, "awaiting_qa"), evidence=None)
    cycle = runs.create(tx, colleague(developer, names.GATES))
    tx.emit(Source.of(cycle), report)


def colleague(run: RunRow, role: str, *, parent_id: str | None = None) -> RunRow:
    """Another run on the same task and base, in the same lane."""
    return RunRow(
        project_id=run.project_id,
        session_id=run.session_id,
        base_id=run.base_id,
        task_id=run.task_id,
        parent_id=parent_id,
        role=role,
        agent=role,
        lane=run.lane,
    )


def reopen(tx: Transaction, task: Task) -> None:
    move(tx, task, "in_progress")
    runs.wake(tx, developer_run(tx, task))


def send_back(tx: Transaction, sender: RunRow, reason: str, correction: str) -> None:
    """End the run that found fault, and continue the developer's own history with the correction."""
    assert sender.task_id
    runs.finish(tx, sender)
    task = tx.get(Task, sender.task_id)
    developer = developer_run(tx, task)
    tx.emit(Source.of(developer, sender.agent), ev.Told(correction, "gate"))
    if task.rounds >= MAX_ROUNDS:
        advice = "Read it with `mutirao diff`, then resume it for three more rounds, or close it."
        block(tx, developer, Failure("code", f"Still failing after {MAX_ROUNDS} corrections: {reason}", advice))
        return
    tx.update(task, rounds=task.rounds + 1)
    tx.emit(Source.of(task, sender.agent), ev.TaskReturned(task.id, task.rounds + 1, reason))
    reopen(tx, task)
    tx.update(task, waiting_note=reason)


def block(tx: Transaction, run: RunRow, failure: Failure) -> None:
    """Stop whatever depends on a failed run, keeping its place so that a person can resume it."""
    if run.role == names.SETUP:
        runs.finish(tx, run)
        for task in tx.select(Task, tasks.c.state.in_(WORKING), tasks.c.base_id == run.base_id):
            if task.run_id:
                runs.move(tx, tx.get(RunRow, task.run_id), "waiting", "resume")
            _block_task(tx, task, failure)
        return
    if run.parent_id:
        runs.finish(tx, run)
        reviewer, run = run.role, tx.get(RunRow, run.parent_id)
        tx.emit(Source.of(run), ev.DelegationFailed(**vars(failure), reviewer=reviewer))
    assert run.task_id
    runs.move(tx, run, "waiting", "resume")
    task = tx.update(tx.get(Task, run.task_id), run_id=run.id)
    _block_task(tx, task, failure)

    developer = tx.get(Developer, task.project_id, run.lane)
    if failure.origin != "infra" and task.id not in developer.blocked_in_a_row:
        developer = tx.update(developer, blocked_in_a_row=(*developer.blocked_in_a_row, task.id))
        if len(developer.blocked_in_a_row) == MAX_BLOCKED_IN_A_ROW:
            tx.emit(Source(task.project_id, developer.name), ev.DeveloperStopped(developer.blocked_in_a_row))


def _block_task(tx: Transaction, task: Task, failure: Failure) -> None:
    tx.update(move(tx, task, "blocked"), failure=failure)
    tx.emit(Source.of(task), ev.TaskBlocked(**vars(failure), task=task.id))
