"""Checking that the log is whole, and that the tables and mirrors agree with it."""

from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.errors import UsageError
from mutirao.core.journal import Journal
from mutirao.core.states import FINISHED
from mutirao.core.text import count, listing, one_line
from mutirao.repo.mirror import Mirror
from mutirao.repo.upstream import is_url
from mutirao.service.app import App
from mutirao.service.doctor import Diagnosis
from mutirao.store import log, runs
from mutirao.store.rows import Approval, Base, Budget, Container, Idea, Message, Project, RunRow, Task
from mutirao.store.tables import approvals, bases, budgets, events, ideas, messages, tasks
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction


async def verify(app: App) -> list[Diagnosis]:
    app.require_projects()
    with app.db.read() as tx:  # one snapshot, so a live engine cannot cause a false alarm
        damage = app.db.storage.damage(tx)
        checked = "its indexes are valid" if app.db.storage.is_shared else "its pages and indexes are intact"
        found = [_diagnosis("database", damage, checked)]
        projects = [] if damage else tx.select(Project, order="name")
        problems = {project.id: list(_disagreements(tx, project)) for project in projects}
        commits = {project.id: _commits(tx, project) for project in projects}
    for project in projects:
        problems[project.id] += await _missing(Mirror(app.home.folder(project.id).mirror), commits[project.id])
        healthy = f"{count(project.last_seq, 'event')} with no gap; the tables and the mirror agree with them"
        found.append(_diagnosis(project.name, problems[project.id], healthy))
        found += _surroundings(app, project)
    return found


def _surroundings(app: App, project: Project) -> Iterator[Diagnosis]:
    with app.db.read() as tx:
        unborn = any(
            idea.new_branches and idea.state != "building" for idea in tx.select(Idea, ideas.c.project_id == project.id)
        )
        unborn = unborn and not tx.select(Task, tasks.c.project_id == project.id, limit=1)
    if not unborn and not is_url(project.source) and not Path(project.source).is_dir():
        yield Diagnosis(project.name, "note", f"Its repository is no longer at {project.source}. Put it back there.")
    try:
        app.home.folder(project.id).permissions()
    except UsageError as error:
        yield Diagnosis(project.name, "fault", str(error))


def _diagnosis(subject: str, problems: list[str], healthy: str) -> Diagnosis:
    if problems:
        return Diagnosis(subject, "fault", f"{listing(problems)}. Restore a backup into a new home.")
    return Diagnosis(subject, "ok", healthy)


def _disagreements(tx: Transaction, project: Project) -> Iterator[str]:
    extent = sa.select(sa.func.count(), sa.func.min(events.c.seq), sa.func.max(events.c.seq))
    if tuple(tx.execute(extent.where(events.c.project_id == project.id)).one()) != (
        project.last_seq,
        1,
        project.last_seq,
    ):
        yield f"the log is not events 1 to {project.last_seq} without a gap"
    try:
        logged = _replay(tx, project)
    except (ValueError, KeyError) as error:
        yield f"an event cannot be read ({one_line(str(error))})"
        return
    stored = _current(tx, project)
    for fact in sorted(logged.keys() | stored.keys()):
        if logged.get(fact) != stored.get(fact):
            yield f"{fact} is {stored.get(fact, 'missing')} in the tables and {logged.get(fact, 'missing')} in the log"

    for run in tx.select(RunRow, run_table.c.project_id == project.id, run_table.c.state != "done"):
        try:
            Journal(log.of_run(tx, run.id))
        except KeyError, AssertionError:
            yield f"the history of {run.agent} on {run.handle} does not replay"
        if run.waiting_for in ("approval", "question") and not runs.pending_approval(tx, run.id):
            yield f"{run.agent} on {run.handle} waits for a decision that is not pending"
    for task in tx.select(Task, tasks.c.project_id == project.id, tasks.c.state.not_in(FINISHED)):
        if task.run_id and not runs.unfinished(tx, task.id):
            yield f"{task.id} is {task.state}, but no run has it"


def _replay(tx: Transaction, project: Project) -> dict[str, object]:
    """What the log alone says of the current state."""
    facts: dict[str, object] = {}
    steps: dict[str | None, int] = {}
    seq = 0
    while page := log.after(tx, project.id, seq):
        seq = page[-1].seq
        for record in page:
            match event := record.event:
                case ev.TaskCreated():
                    facts[f"task {event.task}"], steps[event.task] = "todo", 0
                case ev.TaskMoved():
                    facts[f"task {event.task}"] = event.state
                case ev.Published():
                    facts[f"the branch of {record.task_id}"] = event.commit
                case ev.Replied() if record.task_id:
                    steps[record.task_id] += 1
                case ev.ActionCreated(verdict="ask") | ev.QuestionAsked() | ev.MessageQueued():
                    facts[f"request {event.id}"] = "pending"
                case (
                    ev.ActionApproved()
                    | ev.ActionDenied()
                    | ev.QuestionAnswered()
                    | ev.MessageCancelled()
                    | ev.RequestWithdrawn()
                ):
                    facts.pop(f"request {event.id}", None)
                case ev.MessagesDelivered():
                    for message_id in event.ids:
                        del facts[f"request {message_id}"]
                case _ if event.type.startswith("container.") and not isinstance(event, ev.ContainerPulling):
                    facts["the container"] = event.type.removeprefix("container.")
    return facts | {f"the step count of {task_id}": number for task_id, number in steps.items()}


def _current(tx: Transaction, project: Project) -> dict[str, object]:
    facts: dict[str, object] = {}
    for task in tx.select(Task, tasks.c.project_id == project.id):
        facts[f"task {task.id}"] = task.state
        if task.published:
            facts[f"the branch of {task.id}"] = task.published
    for budget in tx.select(Budget, budgets.c.project_id == project.id, budgets.c.scope.startswith("task:")):
        facts[f"the step count of {budget.scope.removeprefix('task:')}"] = budget.steps
    requests: list[Approval | Message] = [
        *tx.select(Approval, approvals.c.project_id == project.id, runs.IS_PENDING),
        *tx.select(Message, messages.c.project_id == project.id),
    ]
    facts |= {f"request {request.id}": "pending" for request in requests}
    if container := tx.find(Container, project.id):
        facts["the container"] = container.state
    return facts


def _commits(tx: Transaction, project: Project) -> set[str]:
    known = {base.commit for base in tx.select(Base, bases.c.project_id == project.id)}
    return known | {task.commit for task in tx.select(Task, tasks.c.project_id == project.id) if task.commit}


async def _missing(mirror: Mirror, commits: set[str]) -> list[str]:
    if not commits:
        return []
    names = "".join(f"{commit}\n" for commit in commits).encode()
    walk = await mirror.git("rev-list", "--objects", "--no-walk", "--quiet", "--stdin", stdin=names, check=False)
    return [f"the mirror is incomplete ({walk.complaint})"] if walk.code else []
