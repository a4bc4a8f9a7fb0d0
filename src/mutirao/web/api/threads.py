"""Following and steering one task or lead. A thread's name is a task's id, or LEAD@IDEA."""

from dataclasses import dataclass

from fastapi import APIRouter

from mutirao.core.errors import NotFound
from mutirao.service import messaging, resuming, spending, threads
from mutirao.views import documents
from mutirao.web.access import Developer, Owner, Viewer
from mutirao.web.api.shapes import Body, Count, Dollars, Limit, Line, Page, Seq, Text, page

router = APIRouter(prefix="/projects/{project}")


@router.get("/threads/{thread}/events")
async def list_thread_events(who: Viewer, thread: str, before: Seq = None, limit: Limit = 50) -> Page[documents.Event]:
    """Newest first."""
    records = threads.history(who.app, who.thread(thread), before, limit)
    return page([documents.event(who.project, record) for record in reversed(records)], limit, lambda event: event.seq)


class NewMessage(Body):
    text: Text


@router.post("/threads/{thread}/messages", status_code=201)
async def say(who: Developer, thread: str, body: NewMessage) -> documents.Message:
    _, message = threads.say(who.app, who.thread(thread).handle, body.text)
    return documents.Message(message.id, message.text)


@router.delete("/threads/{thread}/messages/{message}", status_code=204)
async def unsay(who: Developer, thread: str, message: str) -> None:
    if all(waiting.id != message for waiting in threads.standing(who.app, who.thread(thread)).queue):
        raise NotFound("No such message is waiting. It may have been delivered already.")
    messaging.unsay(who.app, message)


@router.post("/threads/{thread}/stop", status_code=204)
async def stop(who: Developer, thread: str) -> None:
    await threads.stop(who.app, who.thread(thread).handle)


class Resumption(Body):
    model: Line | None = None


@router.post("/threads/{thread}/resume", status_code=204)
async def resume(who: Developer, thread: str, body: Resumption) -> None:
    """Go on with work that was stopped, interrupted or blocked."""
    await resuming.resume(who.app, who.thread(thread).handle, body.model)


class NewBudget(Body):
    max_usd: Dollars | None = None
    max_steps: Count | None = None
    max_tokens: Count | None = None
    run_usd: Dollars | None = None


@router.put("/threads/{thread}/budget", status_code=204)
async def set_budget(who: Owner, thread: str, body: NewBudget) -> None:
    limits = body.model_dump(exclude={"run_usd"}, exclude_none=True)
    spending.set_limits(
        who.app, who.thread(thread).handle, None, task_limits=limits, run_usd=body.run_usd, day_usd=None
    )


@dataclass(frozen=True)
class Resumed:
    threads: list[str]


@router.post("/sessions/{session}/agents/{agent}/resume")
async def resume_agent(who: Developer, session: str, agent: str) -> Resumed:
    """409 when the agent's latest outcome is not an interruption."""
    return Resumed(await threads.resume_interrupted(who.app, who.project.id, session, agent))
