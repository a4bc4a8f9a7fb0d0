"""A project, with its spending, its agents and its container."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from mutirao.core.actions import Role, Verdict
from mutirao.core.events import PlanRecorded
from mutirao.service import containers, overview, projects, resuming, spending
from mutirao.views import documents
from mutirao.web.access import Developer, Maintainer, Owner, SignedIn, Viewer
from mutirao.web.api.shapes import Body, Dollars, Line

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
    verdict = None if body.verdict == "default" else body.verdict
    projects.set_autonomy(who.app, who.project.id, agent, body.action, verdict)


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
    if verb == "start":
        await containers.start_by_hand(who.app, who.project)
    else:
        await containers.end(who.app, who.project, verb)
