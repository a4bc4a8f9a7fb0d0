"""A project's settings, members, agents, container and spending."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from mutirao.core.actions import Role, Verdict
from mutirao.core.errors import UsageError
from mutirao.core.events import PlanRecorded
from mutirao.core.images import Backend
from mutirao.core.permissions import Permissions
from mutirao.core.policy import Profile
from mutirao.core.project import ProjectSettings
from mutirao.service import containers, keys, members, models, overview, projects, resuming, spending
from mutirao.views import documents
from mutirao.web.access import Developer, Maintainer, Member, Owner, SignedIn, Viewer
from mutirao.web.api.shapes import Body, Dollars, Line, Link, Text

router = APIRouter(prefix="/projects")


@dataclass(frozen=True)
class Project:
    id: str
    name: str
    source: str
    role: Role
    stalled: str


def _project(who: SignedIn, project_id: str) -> Project:
    project, role = who.projects[project_id]
    return Project(project.id, project.name, project.source, role, project.stalled)


@router.get("")
async def list_projects(who: SignedIn) -> list[Project]:
    return [_project(who, project_id) for project_id in who.projects]


@router.get("/{project}")
async def get_project(who: Viewer) -> Project:
    return _project(who, who.project.id)


@router.get("/{project}/settings")
async def get_settings(who: Developer) -> ProjectSettings:
    return who.project.settings


class NewSettings(Body):
    """What is left out stays. For `setup` and `check`, `auto` detects the command and an empty one turns it off."""

    setup: Text | None = None
    check: Text | None = None
    start: Text | None = None
    services: Text | None = None
    env: list[Line] | None = Field(None, description="Each as NAME=VALUE. They replace all whose value is one line.")
    setup_secrets: list[Line] | None = None
    command_timeout: int | None = Field(None, ge=1, le=86_400)
    policy: Profile | None = None
    parallel: int | None = Field(None, ge=1, le=1000)
    sandbox: Backend | None = None
    image: Line | None = Field(None, description="For Docker or Podman, with a fixed tag or a digest.")
    on_runner: bool | None = None
    label: Line | None = Field(None, description="Issues that are given it become tasks.")
    models: dict[Line, Line] | None = Field(None, description="By role, or as `default`.")


@router.patch("/{project}/settings", status_code=204)
async def change_settings(who: Owner, body: NewSettings) -> None:
    given, settings = body.model_dump(), who.project.settings
    if (body.setup or "").split() == (settings.setup or "").split() != []:  # so Infra's command stays Infra's
        given["setup"] = None
    if body.env is not None:
        given["env"] = [*(name for name, value in settings.env.items() if "\n" not in value), *body.env]
    for name in set(body.setup_secrets or ()).intersection(keys.VARIABLES).difference(settings.setup_secrets):
        raise UsageError(f"{name} is for reaching a model, so no sandbox may have it.")
    if body.models is not None:
        given["models"] = {role: name for role, name in body.models.items() if name}
        models.check_roles({role: name for role, name in given["models"].items() if role != "default"})
        for name in given["models"].values():
            who.site.team.models.get(name)
    await containers.configure(who.app, who.project.source, projects.Changes.read(**given))


class Rules(Body):
    allow: list[Text] = Field([])
    ask: list[Text] = Field([])
    deny: list[Text] = Field([])


def _permissions(who: Member) -> Permissions:
    return who.app.home.folder(who.project.id).permissions()


def _save_permissions(who: Member, permissions: Permissions) -> None:
    Permissions.parse(permissions.to_json().encode(), "That")  # as it is saved, it may be too large to read again
    projects.adopt(who.app, who.project.source, projects.Changes(permissions=permissions))


@router.get("/{project}/permissions")
async def get_permissions(who: Developer) -> Rules:
    return Rules(**json.loads(_permissions(who).to_json()))


@router.put("/{project}/permissions", status_code=204)
async def set_permissions(who: Owner, body: Rules) -> None:
    _save_permissions(who, Permissions.parse(body.model_dump_json().encode(), "That"))


class Hosts(Body):
    hosts: list[Line] = Field(max_length=1000)


@router.put("/{project}/hosts", status_code=204)
async def set_hosts(who: Owner, body: Hosts) -> None:
    """Replace the `Network` patterns that the permissions allow."""
    _save_permissions(who, projects.with_hosts(_permissions(who), body.hosts))


class DailyBudget(Body):
    daily_usd: Dollars


@router.put("/{project}/budget", status_code=204)
async def set_daily_budget(who: Owner, body: DailyBudget) -> None:
    spending.set_limits(who.app, None, who.project.id, task_limits={}, run_usd=None, day_usd=body.daily_usd)


@dataclass(frozen=True)
class Spend:
    by_day: dict[str, documents.Cost]
    by_role: dict[str, documents.Cost]
    by_model: dict[str, documents.Cost]


@router.get("/{project}/spend")
async def get_spend(who: Viewer, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Spend:
    uses = spending.usage(who.app, who.project.id, days)
    totals = (spending.totals(uses, by) for by in ("day", "role", "model"))
    return Spend(*({name: documents.cost(spent) for name, spent in group.items()} for group in totals))


@dataclass(frozen=True)
class Agent:
    name: str
    thread: str | None
    session: str | None
    waiting_for: str | None
    plan: PlanRecorded | None
    cost: documents.Cost | None
    manual: bool
    stopped: bool


@router.get("/{project}/agents")
async def list_agents(who: Viewer) -> list[Agent]:
    return [
        Agent(
            name=view.name,
            thread=view.thread,
            session=view.run.session_id if view.run else None,
            waiting_for=view.run.waiting_for if view.run else None,
            plan=view.plan,
            cost=documents.cost(view.spent) if view.spent else None,
            manual=view.manual,
            stopped=view.stopped,
        )
        for view in overview.agents(who.app, who.project, limit=1000)
    ]


class Autonomy(Body):
    verdict: Verdict | Literal["default"]
    action: Line = "*"


@router.put("/{project}/agents/{agent}/autonomy", status_code=204)
async def set_autonomy(who: Maintainer, agent: str, body: Autonomy) -> None:
    """`ask` for every action is manual, and `default` is automatic."""
    projects.set_autonomy(
        who.app, who.project.id, agent, body.action, None if body.verdict == "default" else body.verdict
    )


@router.post("/{project}/resume", status_code=204)
async def resume_all(who: Developer, body: Body) -> None:
    """Everything in it that is stopped, paused or blocked."""
    await resuming.resume(who.app, None, project_id=who.project.id)


@router.post("/{project}/agents/{agent}/rearm", status_code=204)
async def rearm(who: Developer, agent: str) -> None:
    """Let a developer that was stopped after three blocked tasks take work again."""
    resuming.rearm(who.app, who.project.id, agent)


@dataclass(frozen=True)
class Container:
    mode: str
    registered: str | None
    backend: str | None
    image: str | None
    observed: str
    limits: dict[str, str]
    notes: tuple[str, ...]


@router.get("/{project}/container")
async def get_container(who: Viewer) -> Container:
    """Observing it starts a sandbox."""
    known, observed = containers.registered(who.app, who.project), await containers.observed(who.app, who.project)
    state, backend, image = (known.state, known.backend, known.image or None) if known else (None, None, None)
    return Container(who.project.mode, state, backend, image, observed.summary, observed.limits, observed.notes)


@router.post("/{project}/container/{verb}", status_code=204)
async def change_container(who: Maintainer, verb: Literal["start", "stop", "remove"]) -> None:
    await (
        containers.start_by_hand(who.app, who.project)
        if verb == "start"
        else containers.end(who.app, who.project, verb)
    )


class Membership(Body):
    role: Role


@router.get("/{project}/members")
async def list_members(who: Viewer) -> dict[str, Role]:
    return {member.person: member.role for member in members.of_project(who.app, who.project.id)}


@router.put("/{project}/members/{person}", status_code=204)
async def set_role(who: Owner, person: str, body: Membership) -> None:
    members.set_role(who.app, who.project.id, person, body.role)


@router.delete("/{project}/members/{person}", status_code=204)
async def remove_member(who: Owner, person: str) -> None:
    members.set_role(who.app, who.project.id, person, None)


@dataclass(frozen=True)
class Invitation:
    id: str
    role: Role | None
    by: str
    expires_at: str


@router.get("/{project}/invitations")
async def list_invitations(who: Owner) -> list[Invitation]:
    found = members.invitations(who.app, who.project.id)
    return [Invitation(one.id, one.role, one.person, documents.timestamp(one.expires_at or 0)) for one in found]


@router.post("/{project}/invitations", status_code=201)
async def invite(who: Owner, body: Membership) -> Link:
    """The link works once, for seven days, and is given this once."""
    return Link(f"{who.site.url}/app/join#{members.invite(who.app, who.project.id, body.role)}")


@router.delete("/{project}/invitations/{invitation}", status_code=204)
async def withdraw_invitation(who: Owner, invitation: str) -> None:
    members.withdraw(who.app, who.project.id, invitation)
