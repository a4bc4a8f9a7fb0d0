"""Giving the team tasks, and taking their results."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from mutirao.core.errors import MutiraoError
from mutirao.core.states import TaskState
from mutirao.core.text import count
from mutirao.service import delivery, importing, messaging, overview, reading, status, steering
from mutirao.views import documents
from mutirao.web.access import Developer, Maintainer, Viewer
from mutirao.web.api import starting
from mutirao.web.api.shapes import Body, Count, Limit, Limits, Line, Link, Page, Started, Text, page

router = APIRouter(prefix="/projects/{project}")
_ANY_FILE = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


@router.get("/tasks")
async def list_tasks(
    who: Viewer, state: Annotated[list[TaskState] | None, Query()] = None, after: str | None = None, limit: Limit = 50
) -> Page[documents.Task]:
    """Oldest first, without `runs` and `messages`."""
    views = overview.task_page(who.app, who.project.id, state or (), after and who.task(after).id, limit)
    return page(list(map(documents.task, views)), limit, lambda task: task.id)


class NewTask(Limits):
    text: Text


@router.post("/tasks", status_code=201)
async def add_task(who: Developer, body: NewTask) -> Started:
    return await starting.tasks(who, starting.request(who, who.project.source, body, text=body.text))


class NewIssue(Limits):
    number: Count


@router.post("/issues", status_code=201)
async def take_issue(who: Developer, body: NewIssue) -> Started:
    return await starting.tasks(who, replace(starting.request(who, who.project.source, body), issues=(body.number,)))


class BacklogOptions(Limits):
    name: Line = Field(description="The file's name, whose ending gives its format.")


@router.post("/backlog", status_code=201, openapi_extra=_ANY_FILE)
async def import_backlog(who: Developer, options: Annotated[BacklogOptions, Query()], request: Request) -> Started:
    """The body is the file itself."""
    upload = importing.Upload(options.name, await request.body())
    return await starting.tasks(who, starting.request(who, who.project.source, options, backlog=upload))


@router.get("/tasks/{task}")
async def get_task(who: Viewer, task: str) -> documents.Task:
    return documents.task(status.status(who.app, names=[who.task(task).id])[0])


@router.get("/tasks/{task}/diff", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_diff(who: Viewer, task: str) -> Response:
    patches = await reading.patches(who.app, who.task(task))
    return Response(
        b"".join(patch for *_, patch in patches), headers={"Content-Disposition": "attachment"}, media_type="text/plain"
    )


class LineComment(Body):
    path: Line
    line: Count
    code: Text = ""
    removed: bool = False
    text: Text


class Revision(Body):
    text: Text = ""
    comments: list[LineComment] = Field([], max_length=500)


@router.post("/tasks/{task}/revise", status_code=204)
async def revise(who: Developer, task: str, body: Revision) -> None:
    """Send a review back to the developer."""
    comments = [messaging.Comment(**comment.model_dump()) for comment in body.comments]
    await messaging.revise(who.app, who.task(task).id, messaging.review_text(body.text, comments))


@router.post("/tasks/{task}/close", status_code=204)
async def close_task(who: Developer, task: str) -> None:
    await steering.close(who.app, who.task(task).id)


@router.post("/tasks/{task}/findings/{finding}/waive", status_code=204)
async def waive(who: Maintainer, task: str, finding: str) -> None:
    steering.waive(who.app, who.task(task).id, finding)


@router.post("/tasks/{task}/preview")
async def start_preview(who: Developer, task: str) -> Link:
    """Run the app from the task's commit for an hour. The link is to a port of the server's, as `localhost`."""
    return Link((await who.site.previews.start(who.app, who.task(task))).url)


@router.delete("/tasks/{task}/preview", status_code=204)
async def stop_preview(who: Developer, task: str) -> None:
    await who.site.previews.stop(who.task(task).id)


class Merging(Body):
    commits: dict[Line, Line] = Field(min_length=1, description="For each task in order, the commit that was reviewed.")


@dataclass(frozen=True)
class MergePlan:
    commits: dict[str, str]
    held: dict[str, str]


@router.get("/merge")
async def plan_merge(who: Viewer) -> MergePlan:
    """What is ready and needs no second look, and why the other ready tasks must be named."""
    taken, left_out = delivery.mergeable(who.app, who.project.id)
    commits = {task.id: task.published or "" for task in taken}
    return MergePlan(commits, {held.task.id: held.why for held in left_out})


@dataclass(frozen=True)
class Merged:
    merged: list[str]
    refused: dict[str, str]
    notes: list[str]


@router.post("/merge")
async def merge(who: Maintainer, body: Merging) -> Merged:
    """It answers once each task is merged or refused, which can take as long as the check. 409 if none is merged."""
    result = Merged([], {}, [])

    def tell(task_id: str, outcome: delivery.Outcome | MutiraoError) -> None:
        if isinstance(outcome, MutiraoError):
            result.refused[task_id] = str(outcome)
        elif (task := outcome.task).state == "merged":
            result.merged.append(task_id)
            result.notes.extend(filter(None, [outcome.remark]))
        else:
            result.refused[task_id] = f"It went back: {task.failure.reason if task.failure else task.waiting_note}."

    wanted = [(who.task(task).id, commit) for task, commit in body.commits.items()]
    await delivery.merge(who.app, who.site.team, wanted, tell)
    refusals = [f"{task} was not merged. {why}" for task, why in list(result.refused.items())[:5]]
    if not result.merged:
        raise MutiraoError(" ".join(refusals))
    return replace(result, notes=[f"Merged {count(len(result.merged), 'task')}.", *refusals, *result.notes])
