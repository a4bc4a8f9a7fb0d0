"""Putting the routes together, and turning the product's errors into responses."""

from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mutirao.actions.proposals import Denied
from mutirao.core.errors import Forbidden, MutiraoError, NotFound, UsageError
from mutirao.core.text import storable
from mutirao.service.accounts import NotSignedIn
from mutirao.store.storage import Outage, StorageError
from mutirao.web import pages, runners, templates
from mutirao.web.api import (
    accounts,
    decisions,
    events,
    ideas,
    installation,
    members,
    projects,
    settings,
    tasks,
    threads,
)
from mutirao.web.api.shapes import Problem
from mutirao.web.guard import Guard
from mutirao.web.site import Site

_STATUS: dict[type[Exception], int] = {
    NotSignedIn: 401,
    Forbidden: 403,
    Denied: 403,
    NotFound: 404,
    UsageError: 400,
    StorageError: 503,
}


def build(site: Site) -> Guard:
    api = FastAPI(
        title="Mutirão",
        version=version("mutirao"),
        openapi_url=None,  # it is served behind the login
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        responses={"4XX": {"model": Problem, "description": "Refused, with the reason."}},
    )
    api.state.site = site
    for part in (installation, accounts, projects, settings, members, tasks, threads, decisions, ideas, events):
        api.include_router(part.router, tags=[part.__name__.rpartition(".")[2]])
    api.include_router(pages.router, include_in_schema=False)
    api.include_router(runners.router)
    api.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (MutiraoError, OSError, ClientDisconnect, HTTPException, RequestValidationError):
        api.add_exception_handler(kind, _refuse)
    return Guard(api, site.url)


async def _refuse(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):  # without the input, which may be a password or a key
        problems = (f"{'.'.join(map(str, item['loc'][1:])) or 'body'}: {item['msg']}" for item in error.errors()[:5])
        status, detail = 422, "; ".join(problems)
    elif isinstance(error, Outage):  # whose message names the server
        status, detail = 503, "The database cannot be reached. Try again in a moment."
    else:
        status, detail = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 409), str(error)
    if not request.scope["path"].startswith("/app"):
        return JSONResponse({"detail": storable(detail)}, status, headers)
    if status == 401:
        return RedirectResponse(f"/app/login?{urlencode({'next': request.scope['path']})}", 303)
    return templates.render("error", request, None, status=status, status_code=status, detail=detail)
