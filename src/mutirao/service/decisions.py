"""The decisions that agents wait for."""

from collections.abc import Collection
from dataclasses import replace
from shlex import quote

from mutirao.core import events as ev
from mutirao.core import flow, forms
from mutirao.core.actions import MINIMUM_ROLE
from mutirao.core.errors import MutiraoError, NotFound, UsageError
from mutirao.core.permissions import Pattern
from mutirao.core.text import listing, one_line, storable
from mutirao.service.app import App, checked_text, starts_with
from mutirao.store import containers, ideas, runs
from mutirao.store.rows import Approval, Project, RunRow, Task
from mutirao.store.tables import approvals
from mutirao.store.transaction import Source, Transaction


def pending(
    app: App, projects: Collection[str] | None = None, *, after: str | None = None, limit: int | None = None
) -> list[Approval]:
    with app.db.read() as tx:
        theirs = [] if projects is None else [approvals.c.project_id.in_(projects)]
        return tx.select(Approval, runs.IS_PENDING, *theirs, order="created_at", after=after, limit=limit)


def find(app: App, project_id: str, approval_id: str) -> Approval:
    """By its whole id, and within that project alone."""
    with app.db.read() as tx:
        found = tx.find(Approval, approval_id)
    if found is None or found.project_id != project_id:
        raise NotFound("This project has no such approval.")
    return found


def approve(app: App, name: str, *, always: bool = False) -> Approval:
    with app.db.write() as tx:
        approval = _undecided(tx, app, name, question=False)
        if approval.action and approval.action.type == "approve_plan":
            _require_container(tx, approval)
        if always:
            if not approval.always:
                raise UsageError(
                    f"{approval.id} cannot be allowed always ({approval.reason}). Approve it just this once."
                )
            app.require(tx, approval.project_id, "maintainer")
            folder = app.home.folder(approval.project_id)
            permissions = folder.permissions()
            allow = dict.fromkeys((*permissions.allow, *map(Pattern.parse, approval.always)))
            folder.save_permissions(replace(permissions, allow=tuple(allow)))
        tx.update(approval, state="approved", decided_by=app.person)
        rule = f"approved by {app.person}" + (f", always: {', '.join(approval.always)}" if always else "")
        _resume(tx, app, approval, ev.ActionApproved(approval.id, rule))
    return approval


def deny(app: App, name: str, given: str | None) -> Approval:
    reason = "no reason given" if given is None else checked_text(given, "reason")
    with app.db.write() as tx:
        approval = tx.update(_undecided(tx, app, name, question=False), state="denied", decided_by=app.person)
        if given is None and approval.action and approval.action.type in flow.DECISIONS:
            raise UsageError("Give a reason, so that the lead knows what to change.")
        _resume(tx, app, approval, ev.ActionDenied(approval.id, f"denied by {app.person}", reason))
    return approval


def answer(app: App, name: str, text: str) -> Approval:
    text = checked_text(text, "answer")
    with app.db.write() as tx:
        question = tx.update(_undecided(tx, app, name, question=True), state="answered", decided_by=app.person)
        text = forms.expand(question.form, text)
        told = f"The person answered:\n\n{text}"
        if question.task_id:
            task = tx.get(Task, question.task_id)
            tx.update(task, notes=(*task.notes, f'Asked "{one_line(question.reason, 500)}", they answered: {text}'))
            told = f"The person answered: {text}\n\nNow decide, and call `submit_verdict` again."
        else:
            ideas.note_words(tx, tx.get(RunRow, question.run_id).session_id, [text])
        _resume(tx, app, question, ev.QuestionAnswered(question.id, text), ev.Told(told, "person"))
    return question


def _require_container(tx: Transaction, approval: Approval) -> None:
    if not containers.is_running(tx, approval.project_id):
        raise MutiraoError(
            "The plan cannot start: the project's container is not running. "
            f"Start it with `mutirao container start --repo {quote(tx.get(Project, approval.project_id).source)}`."
        )


def _undecided(tx: Transaction, app: App, name: str, *, question: bool) -> Approval:
    name = storable(name)
    exact = tx.find(Approval, name)
    found = [exact] if exact else tx.select(Approval, starts_with(approvals.c.id, name), limit=6) if name else []
    if not found:
        raise UsageError(f"There is no approval {one_line(name)!r}. See `mutirao approvals`.")
    if len(found) > 1:
        raise UsageError(f"{name!r} could mean {listing(approval.id for approval in found)}.")
    approval = found[0]
    if approval.state != "pending":
        raise UsageError(f"{approval.id} was already {approval.state}.")
    if question != (approval.action is None):
        verbs = "`approve` or `deny`" if question else "`answer`"
        raise UsageError(f"{approval.id} is {'an action' if question else 'a question'}: use {verbs}.")
    app.require(tx, approval.project_id, MINIMUM_ROLE[approval.action.type] if approval.action else "developer")
    return approval


def _resume(tx: Transaction, app: App, approval: Approval, *events: ev.Event) -> None:
    run = tx.get(RunRow, approval.run_id)
    tx.emit(Source.of(run, app.person), *events)
    if run.waiting_for in ("approval", "question"):  # a run that was stopped meanwhile stays stopped
        runs.wake(tx, run, app.person)
