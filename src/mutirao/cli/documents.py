"""The JSON that scripts read. Fields may be added; none is ever removed or renamed."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from mutirao.core.events import Record
from mutirao.service.status import TaskView
from mutirao.store.budgets import COUNTERS
from mutirao.store.rows import Approval, Budget, Project


def show(document: object) -> None:
    print(json.dumps(document, default=to_jsonable_python))


def _timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def status(views: list[TaskView]) -> dict[str, Any]:
    return {"tasks": list(map(_task, views))}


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
        "reference": task.reference,
        "needs": view.needs,
        "runs": [vars(run) | {"last_activity": _timestamp(run.last_activity)} for run in view.runs],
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
