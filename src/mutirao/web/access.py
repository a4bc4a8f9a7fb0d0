"""Who a request is from, and what of a project they may touch. Every route depends on one of these."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import HTTPConnection

from mutirao.core import names
from mutirao.core.actions import Role, has_role
from mutirao.core.errors import Forbidden, NotFound
from mutirao.service import accounts, members, threads
from mutirao.service.app import LOCAL_OWNER, App
from mutirao.store.rows import Credential, Idea, Project, Task
from mutirao.views import facts
from mutirao.web.guard import SAFE_METHODS
from mutirao.web.site import Site


@dataclass(frozen=True)
class Visitor:
    site: Site
    app: App  # acting as them
    credential: Credential
    projects: dict[str, tuple[Project, Role]]

    @property
    def is_admin(self) -> bool:
        return self.app.person == LOCAL_OWNER

    @property
    def csrf_token(self) -> str:
        """Known to our own pages alone."""
        return hashlib.sha256(f"csrf {self.credential.digest}".encode()).hexdigest()

    @property
    def cursors(self) -> dict[str, int]:
        """Where each of their projects' logs ended as the request came in."""
        return {project_id: project.last_seq for project_id, (project, _) in self.projects.items()}

    @cached_property
    def names(self) -> dict[str, str]:
        return facts.project_names([project for project, _ in self.projects.values()])

    def may(self, project_id: str, minimum: Role) -> bool:
        return project_id in self.projects and has_role(self.projects[project_id][1], minimum)


@dataclass(frozen=True)
class Member(Visitor):
    project: Project

    def thread(self, handle: str) -> threads.Thread:
        return threads.find(self.app, self.project.id, handle)

    def task(self, task_id: str) -> Task:
        if task := self.thread(task_id).task:
            return task
        raise NotFound("This project has no such task.")

    def idea(self, idea_id: str) -> Idea:
        idea = self.thread(f"{names.CREATIVE}@{idea_id}").idea
        assert idea
        return idea


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def identify(request: HTTPConnection, token: str | None = None) -> Visitor | None:
    site: Site = request.app.state.site
    secret = token or request.cookies.get(site.cookie)
    with site.app.db.read() as tx:
        credential = accounts.find(tx, "token" if token else "session", secret) if secret else None
    if credential is None:
        return None
    app = site.app.acting_as(credential.person)
    return Visitor(site, app, credential, members.projects_of(app))


_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _visitor(request: Request, bearer: _Bearer) -> Visitor:
    if not (visitor := identify(request, bearer.credentials if bearer else None)):
        raise accounts.NotSignedIn("Sign in, or send an API token as `Authorization: Bearer TOKEN`.")
    is_ours = hmac.compare_digest(request.headers.get("x-csrf-token", "").encode(), visitor.csrf_token.encode())
    if not (bearer or request.method in SAFE_METHODS or is_ours):
        raise Forbidden("That request did not come from this app's own page. Reload it.")
    return visitor


Anyone = Annotated[Site, Depends(_site)]
SignedIn = Annotated[Visitor, Depends(_visitor)]


async def _in_browser(visitor: SignedIn) -> Visitor:
    if visitor.credential.kind != "session":  # or a stolen token could outlive its revocation
        raise Forbidden("An API token cannot do that. Sign in with a browser.")
    return visitor


async def _admin(visitor: SignedIn) -> Visitor:
    visitor.app.require_owner_of_home()
    return visitor


def _at_least(minimum: Role) -> Callable[..., Awaitable[Member]]:
    async def member(project: str, visitor: SignedIn) -> Member:
        if project not in visitor.projects:
            raise NotFound("You are a member of no such project.")
        if not visitor.may(project, minimum):
            raise Forbidden(f"That needs the {minimum} role in this project. Ask its owner.")
        return Member(visitor.site, visitor.app, visitor.credential, visitor.projects, visitor.projects[project][0])

    return member


InBrowser = Annotated[Visitor, Depends(_in_browser)]
Admin = Annotated[Visitor, Depends(_admin)]
Viewer = Annotated[Member, Depends(_at_least("viewer"))]
Developer = Annotated[Member, Depends(_at_least("developer"))]
Maintainer = Annotated[Member, Depends(_at_least("maintainer"))]
Owner = Annotated[Member, Depends(_at_least("owner"))]
