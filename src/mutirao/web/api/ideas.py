"""A project's ideas."""

from typing import Any

from fastapi import APIRouter

from mutirao.service import leads, progress
from mutirao.views import documents
from mutirao.web.access import Developer, Viewer
from mutirao.web.api import starting
from mutirao.web.api.shapes import Body, Limits, Started, Text

router = APIRouter(prefix="/projects/{project}")


@router.get("/ideas")
async def list_ideas(who: Viewer) -> list[documents.Idea]:
    return list(map(documents.idea, progress.of_ideas(who.app, repo=who.project.id)))


class NewIdea(Limits):
    text: Text


@router.post("/ideas", status_code=201)
async def add_idea(who: Developer, body: NewIdea) -> Started:
    return await starting.idea(who, starting.request(who, who.project.source, body, text=body.text), ())


@router.get("/ideas/{idea}/artifacts")
async def get_artifacts(who: Viewer, idea: str) -> dict[str, Any]:
    """The latest version of each, by name."""
    return leads.artifacts(who.app, who.idea(idea)).by_name


@router.post("/ideas/{idea}/close", status_code=204)
async def close_idea(who: Developer, idea: str) -> None:
    leads.drop(who.app, who.idea(idea).id)


class Handing(Body):
    note: Text | None = None


@router.post("/threads/{thread}/handoff", status_code=204)
async def hand_off(who: Developer, thread: str, body: Handing) -> None:
    """Give the idea to this lead, or accept the offer that waits for it."""
    leads.hand_off(who.app, who.thread(thread).handle, body.note)
