"""What waits for a person, and their decisions."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import Field

from mutirao.core import forms
from mutirao.service import decisions, overview
from mutirao.views import documents
from mutirao.web.access import Developer, SignedIn, Viewer
from mutirao.web.api.shapes import Body, Limit, Page, Text, page

router = APIRouter()
_ONE = "/projects/{project}/approvals/{approval}"


@dataclass(frozen=True)
class ParkedLead:
    project_id: str
    thread: str
    waiting_for: str | None


@dataclass(frozen=True)
class Inbox:
    approvals: list[documents.Approval]
    offers: list[documents.Offer]
    leads: list[ParkedLead]
    parked: list[documents.Task]
    ready: list[documents.Task]
    totals: dict[str, int]


@router.get("/inbox")
async def get_inbox(who: SignedIn, limit: Limit = 20) -> Inbox:
    """The oldest decisions of each kind, across your projects."""
    found = overview.inbox(who.app, list(who.projects), limit)
    return Inbox(
        approvals=list(map(documents.approval, found.approvals)),
        offers=list(map(documents.offer, found.offers)),
        leads=[ParkedLead(run.project_id, run.handle, run.waiting_for) for run in found.leads],
        parked=list(map(documents.task, found.parked)),
        ready=list(map(documents.task, found.ready)),
        totals=found.totals,
    )


@router.get("/projects/{project}/approvals")
async def list_approvals(who: Viewer, after: str | None = None, limit: Limit = 50) -> Page[documents.Approval]:
    after = after and decisions.find(who.app, who.project.id, after).id
    found = decisions.pending(who.app, [who.project.id], after=after, limit=limit)
    return page(list(map(documents.approval, found)), limit, lambda approval: approval.id)


class Consent(Body):
    always: bool = False


@router.post(f"{_ONE}/approve", status_code=204)
async def approve(who: Developer, approval: str, body: Consent) -> None:
    """This needs the role that the action itself needs."""
    decisions.approve(who.app, decisions.find(who.app, who.project.id, approval).id, always=body.always)


class Denial(Body):
    reason: Text | None = None


@router.post(f"{_ONE}/deny", status_code=204)
async def deny(who: Developer, approval: str, body: Denial) -> None:
    decisions.deny(who.app, decisions.find(who.app, who.project.id, approval).id, body.reason)


class Answer(Body):
    text: Text = ""
    answers: dict[int, Text] = Field({}, description="For a form, by the question's number, counting from 1.")


@router.post(f"{_ONE}/answer", status_code=204)
async def answer(who: Developer, approval: str, body: Answer) -> None:
    question = decisions.find(who.app, who.project.id, approval)
    typed = [body.answers.get(number, "").strip() for number, _ in enumerate(question.form, 1)]
    filled = forms.fill_in(question.form, typed) if any(typed) else ""
    decisions.answer(who.app, question.id, f"{filled}\n{body.text}")
