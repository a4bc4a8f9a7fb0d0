"""A project's ideas."""

from typing import Any

from fastapi import APIRouter

from mutirao.core import names
from mutirao.core.artifacts import name_of
from mutirao.service import leads, progress
from mutirao.store.rows import Idea
from mutirao.views import documents
from mutirao.web.access import Developer, Member, Viewer
from mutirao.web.api import starting
from mutirao.web.api.shapes import Body, Limits, Started, Text

router = APIRouter(prefix="/projects/{project}")


def find(who: Member, idea_id: str) -> Idea:
    idea = who.thread(f"{names.CREATIVE}@{idea_id}").idea
    assert idea
    return idea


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
    return {name_of(kind): artifact for kind, artifact in leads.artifacts(who.app, find(who, idea)).latest.items()}


@router.post("/ideas/{idea}/close", status_code=204)
async def close_idea(who: Developer, idea: str) -> None:
    leads.drop(who.app, find(who, idea).id)


class Handing(Body):
    note: Text | None = None


@router.post("/threads/{thread}/handoff", status_code=204)
async def hand_off(who: Developer, thread: str, body: Handing) -> None:
    """Give the idea to this lead, or accept the offer that waits for it."""
    leads.hand_off(who.app, who.thread(thread).handle, body.note)
