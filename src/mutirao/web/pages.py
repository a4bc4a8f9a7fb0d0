"""The pages. They change nothing but the note of which diff was shown: every button and form calls the API."""

import asyncio
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic_core import to_json

from mutirao.core import artifacts as art
from mutirao.core import documents
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import decode, printable
from mutirao.repo.forges.accounts import TITLES
from mutirao.service import (
    accounts,
    containers,
    delivery,
    forges,
    groundwork,
    keys,
    leads,
    members,
    models,
    overview,
    progress,
    projects,
    reading,
    spending,
    threads,
)
from mutirao.store.budgets import TASK_UNPRICED_TOKENS, total
from mutirao.web import diffs, drawings, transcript
from mutirao.web.access import Admin, Anyone, Developer, SignedIn, Viewer, identify
from mutirao.web.api import installation
from mutirao.web.api.shapes import Seq
from mutirao.web.guard import host_name
from mutirao.web.templates import render, render_prose

router = APIRouter()
PROJECT = "/app/projects/{project}"
_CARDS, _ROWS, _EVENTS = 10, 50, 150


@router.get("/")
async def front_door() -> Response:
    return RedirectResponse("/app", 303)


@router.get("/app/login")
@router.get("/app/join")
async def door(request: Request, site: Anyone) -> Response:
    """Cookies are set under one name alone, which no preview answers to."""
    host = request.headers.get("host", "")
    if (name := host_name(host)) != site.host:
        tunnelled = (site.host, name) == ("localhost", "127.0.0.1")  # keep the port that the browser used
        there = f"http://{host.replace('127.0.0.1', 'localhost')}" if tunnelled else site.url
        return RedirectResponse(f"{there}{request.url.path}?{request.url.query}".removesuffix("?"), 303)
    return render(request.url.path.rpartition("/")[2], request, identify(request))


@router.get("/app")
async def inbox(request: Request, who: SignedIn) -> Response:
    if who.is_admin and not who.projects:
        return RedirectResponse("/app/new", 303)
    return await render_prose("inbox", request, who, inbox=overview.inbox(who.app, list(who.projects), _CARDS * 2))


@router.get("/app/new")
async def new_project(request: Request, who: Admin) -> Response:
    return render("new", request, who, folder=str(Path.cwd()), **_model_settings(who))


@router.get("/app/installation")
async def installation_page(request: Request, who: Admin) -> Response:
    return render("installation", request, who, forges=forges.known(who.app), kinds=TITLES, **_model_settings(who))


def _model_settings(who: Admin) -> dict[str, Any]:
    return {
        "model": models.default_model(who.app),
        "variables": keys.variables(who.app),
        "providers": keys.PROVIDERS,
    }


@router.get("/app/installation/doctor")
async def doctor_part(request: Request, who: Admin, verify: bool = False) -> Response:
    return render("parts/doctor", request, who, found=await installation.examine(who, verify))


@router.get("/app/account")
async def account(request: Request, who: SignedIn) -> Response:
    needs_current = accounts.needs_current_password(who.app, who.credential)
    return render("account", request, who, tokens=accounts.tokens(who.app), needs_current=needs_current)


@router.get(PROJECT)
async def project_page(request: Request, who: Viewer) -> Response:
    app, project = who.app, who.project
    return render(
        "project",
        request,
        who,
        idea=progress.latest(app, project),
        board=overview.board(app, project.id, _CARDS),
        agents=overview.agents(app, project),
        container=containers.registered(app, project),
    )


@router.get(f"{PROJECT}/merge")
async def merge_part(request: Request, who: Viewer) -> Response:
    taken, left_out = delivery.mergeable(who.app, who.project.id)
    return render("parts/merge", request, who, taken=taken, left_out=left_out)


@router.get(f"{PROJECT}/tasks")
async def task_list(request: Request, who: Viewer, column: str = "", after: str | None = None) -> Response:
    after = after and who.task(after).id
    views = overview.task_page(who.app, who.project.id, overview.COLUMNS.get(column, ()), after, _ROWS)
    more = views[-1].task.id if len(views) == _ROWS else None
    views = overview.noting_setup(who.app, views)
    return render("tasks", request, who, views=views, more=more, column=column, columns=overview.COLUMNS)


@router.get(f"{PROJECT}/tasks/{{task}}")
async def review(request: Request, who: Viewer, task: str, new: bool = False) -> Response:
    (view,) = overview.shown(who.app, [who.task(task)])
    read, preview = reading.last_read(who.app, view.task), who.site.previews.of(view.task)
    return render("review", request, who, view=view, preview=preview, read=read, new=new and read)


@router.get(f"{PROJECT}/tasks/{{task}}/diff")
async def diff_part(request: Request, who: Viewer, task: str, commit: str = "", new: bool = False) -> Response:
    """Of the commit that the page around it names, or not at all: a merge from that page takes that commit."""
    found = who.task(task)
    if commit != found.commit:
        return render("parts/diff", request, who, task=found, files=None, hidden=0)
    old = await reading.old_side(who.app, found, only_new=new)
    patches = await reading.patches(who.app, found, old)
    files = await asyncio.to_thread(diffs.read, patches)
    hidden = len(patches) - len(files)
    reading.note_shown(who.app, found, in_full=not hidden and not any(file.is_cut for file in files))
    return render("parts/diff", request, who, task=found, files=files, hidden=hidden, remark=old.remark)


@router.get(f"{PROJECT}/tasks/{{task}}/patch")
async def patch(who: Viewer, task: str, commit: str = "") -> Response:
    if commit != (found := who.task(task)).commit:
        raise UsageError("The task has a newer commit. Go back, and read that.")
    whole = b"".join(part for *_, part in await reading.patches(who.app, found))
    reading.note_shown(who.app, found)
    return Response(printable(decode(whole)), media_type="text/plain")


@router.get(f"{PROJECT}/threads/{{thread}}")
async def thread_page(request: Request, who: Viewer, thread: str, before: Seq = None) -> Response:
    found = who.thread(thread)
    records = threads.history(who.app, found, before, _EVENTS, transcript.KINDS)
    return await render_prose(
        "thread",
        request,
        who,
        thread=found,
        view=overview.shown(who.app, [found.task])[0] if found.task else None,
        standing=threads.standing(who.app, found),
        entries=transcript.entries(records),
        # The stream sends a draft only when it grows, which may have been before the page had a place for it.
        draft=next((draft.text for draft in who.site.team.drafts.of([found.handle])), ""),
        earlier=records[0].seq if len(records) == _EVENTS else None,
        before=before,
    )


@router.get(f"{PROJECT}/artifacts")
async def artifacts(request: Request, who: Viewer, idea: str | None = None) -> Response:
    every = leads.of_project(who.app, who.project.id)
    chosen = who.idea(idea) if idea else next(reversed(every), None)
    known = leads.artifacts(who.app, chosen) if chosen else art.Artifacts()
    context = known.get(art.C4Diagram)
    return await render_prose(
        "artifacts",
        request,
        who,
        ideas=every,
        idea=chosen,
        pages={name: text for name in documents.PAGES if (text := documents.pages(known, [name]))},
        versions={name: artifact.version for name, artifact in known.by_name.items()},
        module_map=drawings.system(known.modules, None) if known.modules else None,
        c4=drawings.system(known.modules, context) if known.modules and context else None,
    )


@router.get(f"{PROJECT}/container")
async def container(request: Request, who: Viewer) -> Response:
    return render("container", request, who, container=containers.registered(who.app, who.project))


@router.get(f"{PROJECT}/container/observed")
async def observed_part(request: Request, who: Viewer) -> Response:
    return render(
        "parts/observed",
        request,
        who,
        observed=await containers.observed(who.app, who.project),
        on_runner=who.project.settings.on_runner,
    )


@router.get(f"{PROJECT}/spend")
async def spend(request: Request, who: Viewer, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Response:
    uses = spending.usage(who.app, who.project.id, days)
    by_day, whole = spending.totals(uses, "day"), total([use.spent for use in uses])
    dates = [str(date.today() - timedelta(back)) for back in reversed(range(days))]
    return render(
        "spend",
        request,
        who,
        days=days,
        whole=whole,
        task_tokens=TASK_UNPRICED_TOKENS,
        measure="usd" if whole.usd else "unpriced_tokens" if whole.unpriced_tokens else "steps",
        by_day={day: by_day.get(day) or total([]) for day in dates},
        by_role=spending.totals(uses, "role"),
        by_model=spending.totals(uses, "model"),
    )


@router.get(f"{PROJECT}/log")
async def log_page(request: Request, who: Viewer, before: Seq = None) -> Response:
    records = overview.log_page(who.app, who.project.id, before, _ROWS)
    rows = [(record, to_json(record.event, indent=2).decode()) for record in reversed(records)]
    return render("log", request, who, rows=rows, earlier=records[0].seq if records and records[0].seq > 1 else None)


@router.get(f"{PROJECT}/settings")
async def settings(request: Request, who: Developer) -> Response:
    app, project = who.app, who.project
    permissions = app.home.folder(project.id).permissions()
    return render(
        "settings",
        request,
        who,
        env=[f"{name}={value}" for name, value in project.settings.env.items() if "\n" not in value],
        settings=project.settings,
        base=groundwork.latest(app, project.id),
        permissions=permissions,
        hosts=projects.open_hosts(permissions),
        default_model=models.default_model(app),
        roles=models.ROLES,
        rules=projects.autonomy_rules(app, project.id),
        members=members.of_project(app, project.id),
        invitations=members.invitations(app, project.id) if who.may(project.id, "owner") else [],
    )


@router.get(f"{PROJECT}/settings/detected")
async def detected_part(request: Request, who: Developer) -> Response:
    try:
        branch, recipe = await groundwork.detected(who.app, who.project)
    except MutiraoError as error:
        return render("parts/detected", request, who, recipe=None, problem=str(error))
    return render("parts/detected", request, who, recipe=recipe, branch=branch)
