"""The JSON that scripts read, from `--json` and from the API. Fields may be added; none is removed or renamed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from mutirao.core.errors import Failure
from mutirao.core.events import PlanRecorded, Record
from mutirao.core.evidence import Evidence
from mutirao.core.forms import Question
from mutirao.core.states import TaskKind, TaskState
from mutirao.service.progress import IdeaView
from mutirao.service.status import RunView, TaskView
from mutirao.store import rows
from mutirao.store.budgets import COUNTERS


def show(document: object) -> None:
    print(json.dumps(document, default=to_jsonable_python))


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Cost:
    usd: float
    unpriced_tokens: int
    steps: int
    input_tokens: int
    cached_tokens: int


def cost(spent: rows.Budget) -> Cost:
    return Cost(*(getattr(spent, name) for name in COUNTERS))


@dataclass(frozen=True)
class Run:
    agent: str
    plan: PlanRecorded | None
    stopped_at: str
    without_outcome: tuple[str, ...]
    last_activity: str
    interrupted: bool


def _run(view: RunView) -> dict[str, Any]:
    return vars(view) | {"last_activity": timestamp(view.last_activity)}


@dataclass(frozen=True)
class Message:
    id: str
    text: str


@dataclass(frozen=True)
class Task:
    id: str
    title: str
    state: TaskState
    branch: str | None
    commit: str | None
    pull_request: str | None
    project: str
    session: str
    base_branch: str
    agent: str | None
    waiting_for: str | None
    approval: str | None
    note: str
    next: str | None
    rounds: int
    unchecked: bool
    flags: tuple[str, ...]
    evidence: Evidence | None
    failure: Failure | None
    cost: Cost
    kind: TaskKind
    reference: str
    needs: tuple[str, ...]
    runs: list[Run]
    messages: list[Message]


def task(view: TaskView) -> Task:
    row, evidence = view.task, view.task.evidence
    return Task(
        id=row.id,
        title=row.title,
        state=row.state,
        branch=row.branch if row.published else None,
        commit=row.commit,
        pull_request=row.pull_request.url if row.pull_request else None,
        project=view.project.source,
        session=row.session_id,
        base_branch=row.base_branch,
        agent=row.developer,
        waiting_for=view.waiting_for,
        approval=view.approval.id if view.approval else None,
        note=view.note,
        next=view.next_command,
        rounds=row.rounds,
        unchecked=bool(evidence and evidence.unchecked),
        flags=(*evidence.flags, *evidence.notices) if evidence else (),
        evidence=evidence,
        failure=row.failure,
        cost=cost(view.spent),
        kind=row.kind,
        reference=row.reference,
        needs=view.needs,
        runs=[Run(**_run(run)) for run in view.runs],
        messages=[Message(message.id, message.text) for message in view.messages],
    )


@dataclass(frozen=True)
class Lead(Run):
    waiting_for: str | None
    approval: str | None
    failure: Failure | None


@dataclass(frozen=True)
class Offer:
    id: str
    idea: str
    sender: str
    target: str


def offer(row: rows.Handoff) -> Offer:
    return Offer(row.id, row.idea_id, row.sender, row.target)


@dataclass(frozen=True)
class Idea:
    id: str
    text: str
    project: str
    state: str
    holder: str | None
    leads: list[Lead]
    offers: list[Offer]
    next: str | None
    cost: Cost


def idea(view: IdeaView) -> Idea:
    leads = [
        Lead(
            **_run(lead.run),
            waiting_for=lead.row.waiting_for,
            approval=lead.approval.id if lead.approval else None,
            failure=lead.row.failure,
        )
        for lead in view.leads
    ]
    row, offers = view.idea, list(map(offer, view.offers))
    return Idea(
        row.id,
        row.said[0],
        view.project.source,
        row.state,
        row.holder,
        leads,
        offers,
        view.next_command,
        cost(view.spent),
    )


def status(tasks: Sequence[TaskView], ideas: Sequence[IdeaView] = ()) -> dict[str, Any]:
    return {"tasks": list(map(task, tasks)), "ideas": list(map(idea, ideas))}


@dataclass(frozen=True)
class Approval:
    id: str
    type: str
    agent: str
    project_id: str
    task: str | None
    subject: str
    details: dict[str, str]
    rule: str | None
    always: tuple[str, ...]
    form: tuple[Question, ...]


def approval(row: rows.Approval) -> Approval:
    action = row.action
    return Approval(
        id=row.id,
        type=action.type if action else "question",
        agent=row.agent,
        project_id=row.project_id,
        task=row.task_id,
        subject=action.subject if action else row.reason,
        details=action.details if action else {},
        rule=row.reason if action else None,
        always=row.always,
        form=row.form,
    )


@dataclass(frozen=True)
class Event:
    seq: int
    type: str
    actor: str
    payload: Any
    at: str
    project: str
    task: str | None


def event(project: rows.Project, record: Record) -> Event:
    return Event(
        record.seq, record.event.type, record.actor, record.event, timestamp(record.at), project.source, record.task_id
    )
