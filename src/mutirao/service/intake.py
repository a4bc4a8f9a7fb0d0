"""Giving the team a task."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mutirao.agent.model import Models
from mutirao.core import events as ev
from mutirao.core.backlog.tickets import Ticket
from mutirao.core.project import ModelChoice
from mutirao.core.states import FINISHED
from mutirao.core.text import count
from mutirao.repo.forges.accounts import require_forge
from mutirao.repo.upstream import Local
from mutirao.service import containers, importing, issues, projects
from mutirao.service.app import App, checked_text
from mutirao.store import budgets
from mutirao.store.rows import Budget, Project, Session, Task, new_id
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team import bases, lifecycle
from mutirao.team.queueing import Queueing


@dataclass(frozen=True, kw_only=True)
class Request:
    text: str | None = None
    backlog: Path | importing.Upload | None = None
    issues: tuple[int, ...] = ()
    label: str = ""
    tickets: Sequence[Ticket] = ()  # issues that have been read already
    repo: str
    models: ModelChoice
    changes: projects.Changes
    base: str | None = None
    max_steps: int | None = None
    budget_usd: float | None = None


@dataclass(frozen=True, kw_only=True)
class Accepted:
    project: Project
    branch: str
    survey: bases.Survey
    notes: tuple[str, ...]
    task: Task | None  # where a single one was given
    added: list[str]
    known: list[str]  # made by an earlier import
    done: int  # the backlog's tickets that are marked as done
    limit: str

    @property
    def tally(self) -> str:
        skipped = {"imported before": len(self.known), "marked as done": self.done}
        rest = "".join(f", {number:,} {why}" for why, number in skipped.items() if number)
        return count(len(self.added), "new task") + rest


async def submit(app: App, models: Models, request: Request) -> Accepted:
    """Everything is checked before anything is written."""
    from_forge = bool(request.issues or request.label or request.tickets)
    text = None if request.backlog or from_forge else checked_text(request.text or "", "task")
    head = await projects.read_head(app, request.repo, request.base)
    backlog, left_out = await _read_issues(app, request, head.upstream.source) if from_forge else (None, [])
    if request.backlog:
        backlog = await asyncio.to_thread(importing.read_backlog, app, request.backlog, head.upstream.source)
    changes = await check_means(app, models, head.upstream.source, request)
    project = projects.adopt(app, head.upstream.source, changes)
    survey = await projects.survey(app, project, head)
    notes = [*left_out, *survey.notes, *await containers.start(app, project, survey.kind, proven=True)]
    if isinstance(head.upstream, Local) and await head.upstream.is_dirty():
        notes.append("Your uncommitted changes are left alone, and agents do not see them.")

    with app.db.write() as tx:
        session = open_session(tx, app, project, request, new_id())
        bases.doubt_if_red(tx, survey.base.id)
        base = bases.register(tx, survey.base, session.id)
        queueing = Queueing(session=session, base=base, branch=head.branch, max_steps=request.max_steps)
        task = None
        if backlog:
            notes += [] if from_forge else importing.follow_edits(tx, project.id, backlog, app.person)
            added, known = importing.add_backlog(tx, queueing, backlog)
        else:
            assert text
            notes += _supersede(tx, app, project, text)
            task = queueing.add(tx, text.partition("\n")[0].lstrip("# ") or text, description=text)
            added, known = [task.id], []
        limit = _most_it_can_cost(importing.count_unfinished(tx, session), request.budget_usd, project)
    return Accepted(
        project=project,
        branch=head.branch,
        survey=survey,
        notes=tuple(notes),
        task=task,
        added=added,
        known=known,
        done=len(backlog.done) if backlog else 0,
        limit=limit,
    )


async def _read_issues(app: App, request: Request, source: str) -> tuple[importing.Backlog, list[str]]:
    """With a note on each labelled one that is left out."""
    forge, earlier, notes = require_forge(source), issues.tasks_by_issue(app, source), []
    tickets = [*request.tickets, *await issues.by_number(forge, request.issues, earlier)]
    for issue in (labelled := await forge.labelled(request.label) if request.label else []):
        try:
            if ticket := await issues.by_label(forge, issue, request.label, earlier.get(issue.number)):
                tickets.append(ticket)
        except issues.Unvouched as refusal:
            notes.append(str(refusal))
    if request.label:
        notes.append(
            f"{count(len(labelled), 'open issue')} with the label {request.label}. `mutirao up` watches for more."
        )
    return importing.Backlog(tickets, []), notes


async def check_means(
    app: App, models: Models, source: str, request: Request, *, is_new: bool = False
) -> projects.Changes:
    """That each model can be loaded, and which back end gives the sandboxes."""
    for name in (request.models.default, *request.models.by_role.values()):
        models.get(name)
    return await containers.settle_backend(app, source, request.changes, is_new=is_new)


def open_session(tx: Transaction, app: App, project: Project, request: Request, session_id: str) -> Session:
    raises_limits = (request.max_steps or 0) > budgets.TASK_STEPS or request.budget_usd is not None
    actor = app.require(tx, project.id, "owner" if raises_limits else "developer")
    session = tx.insert(Session(id=session_id, project_id=project.id, opened_by=app.person, models=request.models))
    tx.insert(Budget(project_id=project.id, scope=f"session:{session.id}", max_usd=request.budget_usd))
    tx.emit(actor, ev.SessionOpened(session.id))
    return session


def _supersede(tx: Transaction, app: App, project: Project, text: str) -> list[str]:
    """Running a task again with a mended setup replaces the attempt that never started. Return notes on others."""
    notes = []
    same = tasks.c.state.not_in(FINISHED), tasks.c.project_id == project.id, tasks.c.description == text
    for earlier in tx.select(Task, *same, tasks.c.key.is_(None)):
        if earlier.state == "blocked" and earlier.run_id is None:
            lifecycle.move(tx, earlier, "closed", "Replaced by a new run of the same task.", by=app.person)
        else:
            notes.append(f"{earlier.id} has the same text. If one is enough: mutirao close {earlier.id}")
    return notes


def _most_it_can_cost(task_count: int, run_usd: float | None, project: Project) -> str:
    each = task_count * budgets.TASK_USD
    if run_usd is not None and run_usd < each:
        return f"at most ${run_usd:,.2f}, this run's budget"
    daily = project.settings.daily_usd
    pause = f"; work pauses at ${daily:,.2f} a day unless you pass --budget" if run_usd is None and daily < each else ""
    return f"at most ${each:,.2f}, at ${budgets.TASK_USD:.2f} a task{pause}"
