"""The JSON that scripts read. Fields may be added; none is ever removed or renamed."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from mutirao.core.events import Record
from mutirao.service.progress import IdeaView
from mutirao.service.status import RunView, TaskView
from mutirao.store.budgets import COUNTERS
from mutirao.store.rows import Approval, Budget, Project


def show(document: object) -> None:
    print(json.dumps(document, default=to_jsonable_python))


def _timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def status(views: list[TaskView], ideas: Sequence[IdeaView] = ()) -> dict[str, Any]:
    return {"tasks": list(map(_task, views)), "ideas": list(map(idea, ideas))}


def idea(view: IdeaView) -> dict[str, Any]:
    return {
        "id": view.idea.id,
        "text": view.idea.said[0],
        "project": view.project.source,
        "state": view.idea.state,
        "with": view.idea.holder,
        "leads": [
            {
                **_run(lead.run),
                "waiting_for": lead.row.waiting_for,
                "approval": lead.approval.id if lead.approval else None,
                "failure": lead.row.failure,
            }
            for lead in view.leads
        ],
        "offers": [{"id": offer.id, "from": offer.sender, "to": offer.target} for offer in view.offers],
        "next": view.next_command,
        "cost": cost(view.spent),
    }


def _run(run: RunView) -> dict[str, Any]:
    return vars(run) | {"last_activity": _timestamp(run.last_activity)}


def _task(view: TaskView) -> dict[str, Any]:
    task, evidence, spent = view.task, view.task.evidence, view.spent
    return {
        "id": task.id,
        "title": task.title,
        "state": task.state,
        "branch": task.branch if task.published else None,
        "commit": task.commit,
        "project": view.project.source,
        "base_branch": task.base_branch,
        "agent": task.developer,
        "waiting_for": view.waiting_for,
        "approval": view.approval.id if view.approval else None,
        "note": view.note,
        "next": view.next_command,
        "rounds": task.rounds,
        "unchecked": bool(evidence and evidence.unchecked),
        "flags": (*evidence.flags, *evidence.notices) if evidence else [],
        "evidence": evidence,
        "failure": task.failure,
        "cost": cost(spent),
        "kind": task.kind,
        "reference": task.reference,
        "needs": view.needs,
        "runs": list(map(_run, view.runs)),
        "messages": [{"id": message.id, "text": message.text} for message in view.messages],
    }


def cost(spent: Budget) -> dict[str, Any]:
    return {name: getattr(spent, name) for name in COUNTERS}


def approval(approval: Approval) -> dict[str, Any]:
    action = approval.action
    return {
        "id": approval.id,
        "type": action.type if action else "question",
        "agent": approval.agent,
        "task": approval.task_id,
        "subject": action.subject if action else approval.reason,
        "details": action.details if action else {},
        "rule": approval.reason if action else None,
        "always": approval.always,
        "form": approval.form,
    }


def event(project: Project, record: Record) -> dict[str, Any]:
    return {
        "seq": record.seq,
        "type": record.event.type,
        "actor": record.actor,
        "payload": record.event,
        "at": _timestamp(record.at),
        "project": project.source,
        "task": record.task_id,
    }
