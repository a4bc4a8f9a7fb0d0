"""The event log, by the page and as it grows."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse

from mutirao.core.errors import UsageError
from mutirao.service import accounts, members, status
from mutirao.views import documents
from mutirao.web.access import SignedIn, Viewer, Visitor
from mutirao.web.api.shapes import Limit, Page, Seq, page

router = APIRouter()
LastId = Annotated[str | None, Header(alias="Last-Event-ID", description="It beats `after`.")]
Brief = Annotated[bool, Query(description="Only each event's seq, type, project_id and task.")]
Drafts = Annotated[str | None, Query(description="Also send this thread's reply as it is written, as `draft` events.")]
_STREAM: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}


@router.get("/projects/{project}/events")
async def list_events(who: Viewer, after: Seq = None, limit: Limit = 50) -> Page[documents.Event]:
    """Oldest first."""
    records = status.page_of_events(who.app, who.project.id, after or 0, limit)
    return page([documents.event(who.project, record) for record in records], limit, lambda event: event.seq)


@router.get("/projects/{project}/stream", **_STREAM)
async def stream_project(
    who: Viewer, last_id: LastId = None, after: Seq = None, brief: Brief = False, thread: Drafts = None
) -> StreamingResponse:
    """Server-sent events, each with its `seq` as its id. With no cursor, it starts from now."""
    project_id, given = who.project.id, last_id or ("" if after is None else str(after))
    cursors = _cursors(who, f"{project_id}:{given}" if given else None)

    def visible() -> Collection[str] | None:
        return [project_id] if project_id in (_projects_now(who) or ()) else None

    return _stream(who, cursors, visible, lambda cursors: str(cursors[project_id]), brief, thread)


@router.get("/stream", **_STREAM)
async def stream_all(
    who: SignedIn, last_id: LastId = None, after: str | None = None, brief: Brief = False, thread: Drafts = None
) -> StreamingResponse:
    """The same for all your projects. An id is then PROJECT:SEQ for each, joined by commas."""
    return _stream(who, _cursors(who, last_id or after), lambda: _projects_now(who), cursor_text, brief, thread)


def cursor_text(cursors: dict[str, int]) -> str:
    """Never empty, since a reader with no id starts from now."""
    return ",".join(f"{project_id}:{seq}" for project_id, seq in cursors.items()) or "none:0"


def _cursors(who: Visitor, given: str | None) -> dict[str, int]:
    if not given:
        return who.cursors
    if not re.fullmatch(r"\w+:[0-9]{1,16}(,\w+:[0-9]{1,16})*", given):
        raise UsageError("That is not an id that this stream gave.")
    seen = {project_id: int(seq) for project_id, seq in (part.split(":") for part in given.split(","))}
    return {project_id: min(seen.get(project_id, 0), end) for project_id, end in who.cursors.items()}


def _projects_now(who: Visitor) -> Collection[str] | None:
    """A stream outlives its request, so its reader's access is read again."""
    return members.projects_of(who.app) if accounts.is_live(who.app, who.credential) else None


def _stream(
    who: Visitor,
    cursors: dict[str, int],
    visible: Callable[[], Collection[str] | None],
    name: Callable[[dict[str, int]], str],
    brief: bool,
    thread: str | None,
) -> StreamingResponse:
    chunks = who.site.feed.stream(cursors, visible, name, brief=brief, thread=thread)
    return StreamingResponse(chunks, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
