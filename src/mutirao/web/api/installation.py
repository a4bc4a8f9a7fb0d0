"""The installation as a whole: its health, its model, and new projects."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request

from mutirao.repo.forges.accounts import Kind
from mutirao.service import demo, doctor, forges, founding, keys, models, projects, status, verification
from mutirao.store.storage import StorageError
from mutirao.web.access import Admin, Anyone, SignedIn
from mutirao.web.api import starting
from mutirao.web.api.shapes import Body, Limits, Line, Started, Text

router = APIRouter()


@dataclass(frozen=True)
class Health:
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def health() -> Health:
    return Health()


@router.get("/readyz")
async def readiness(site: Anyone) -> Health:
    """503 unless the database answers and an engine is running."""
    try:
        status.cursors(site.app)
    except StorageError:  # whose message names a path
        raise HTTPException(503, "The database cannot be read.") from None
    if not site.app.db.has_engine():
        raise HTTPException(503, "No engine is running yet.")
    return Health()


@router.get("/openapi.json")
async def openapi(request: Request, who: SignedIn) -> dict[str, Any]:
    return dict(request.app.openapi())


@router.get("/doctor")
async def examine(who: Admin, verify: bool = False) -> list[doctor.Diagnosis]:
    """Check the machine or, with `verify`, the stored state."""
    if verify:  # it reads the whole log, which must not hold up the engine
        return await asyncio.to_thread(asyncio.run, verification.verify(who.app))
    return await doctor.examine(who.app, models.default_model(who.app))


@dataclass(frozen=True)
class ModelSetting:
    model: str
    variables: dict[str, Literal["environment", "stored"]]


@router.get("/model")
async def get_model(who: Admin) -> ModelSetting:
    return ModelSetting(models.default_model(who.app), keys.variables(who.app))


class NewModel(Body):
    provider: Line
    name: Line
    key: Line = ""
    address: Line = ""


@router.put("/model", status_code=204)
async def set_model(who: Admin, body: NewModel) -> None:
    """Test a model with one small request, then make it the default and store its key."""
    name = f"{body.provider}:{body.name.removeprefix(f'{body.provider}:')}"
    await keys.set_default_model(who.app, who.site.team.models, name, body.key, body.address)


@router.delete("/model/variables/{variable}", status_code=204)
async def remove_variable(who: Admin, variable: str) -> None:
    keys.remove_variable(who.app, who.site.team.models, variable)


@router.get("/forges")
async def list_forges(who: Admin) -> list[forges.Known]:
    return forges.known(who.app)


class NewForge(Body):
    kind: Kind
    address: Line = ""
    token: Line


@router.put("/forges", status_code=204)
async def add_forge(who: Admin, body: NewForge) -> None:
    """Test a token, then store it for that address alone."""
    await forges.add(who.app, body.kind, body.address, body.token)


@router.delete("/forges", status_code=204)
async def remove_forge(who: Admin, address: Line) -> None:
    forges.remove(who.app, address)


class Adoption(Body):
    repo: Line
    base: Line | None = None


@router.post("/projects", status_code=201)
async def adopt(who: Admin, body: Adoption) -> Started:
    """Adopt a folder of the server's, or a URL."""
    head = await projects.read_head(who.app, body.repo, body.base or None)
    project = projects.adopt(who.app, head.upstream.source, projects.Changes())
    survey = await projects.survey(who.app, project, head)
    return Started(project.id, [], None, list(survey.notes))


class Founding(Limits):
    text: Text
    dir: Line | None = None
    gitflow: bool = False


@router.post("/ideas", status_code=201)
async def found(who: Admin, body: Founding) -> Started:
    """Start a new project from an idea."""
    wanted = starting.request(who, founding.folder_for(body.text, body.dir), body, text=body.text)
    return await starting.idea(who, wanted, founding.GITFLOW if body.gitflow else founding.MAIN)


@router.post("/demos/{demo_name}", status_code=201)
async def start_demo(who: Admin, demo_name: Literal["task", "backlog", "idea"]) -> Started:
    """A sample project, with a scripted model."""
    wanted = await demo.stage(who.app, demo_name)
    return await (starting.idea(who, wanted, founding.MAIN) if demo_name == "idea" else starting.tasks(who, wanted))
