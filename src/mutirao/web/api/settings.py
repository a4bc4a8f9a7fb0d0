"""What a project remembers, and its permissions."""

import json

from fastapi import APIRouter
from pydantic import Field

from mutirao.core.errors import UsageError
from mutirao.core.images import Backend
from mutirao.core.permissions import Permissions
from mutirao.core.policy import Profile
from mutirao.core.project import ProjectSettings
from mutirao.core.text import one_line
from mutirao.service import containers, models, projects
from mutirao.web.access import Developer, Member, Owner
from mutirao.web.api.shapes import Body, Line, Text

router = APIRouter(prefix="/projects/{project}")


@router.get("/settings")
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


@router.patch("/settings", status_code=204)
async def change_settings(who: Owner, body: NewSettings) -> None:
    given, settings = body.model_dump(), who.project.settings
    if (body.setup or "").split() == (settings.setup or "").split() != []:  # so Infra's command stays Infra's
        given["setup"] = None
    is_on_runner = settings.on_runner if body.on_runner is None else body.on_runner
    is_new_image = body.image and body.image != settings.image
    if is_new_image and not is_on_runner and (body.sandbox or settings.sandbox) == "bubblewrap":
        raise UsageError("bubblewrap takes no image. Choose docker or podman as the back end, or leave the image out.")
    if body.env is not None:
        if bare := [line for line in body.env if "=" not in line]:
            raise UsageError(f"{one_line(bare[0], 40)!r} has no value. Write each variable as NAME=VALUE.")
        given["env"] = [*(name for name, value in settings.env.items() if "\n" not in value), *body.env]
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


@router.get("/permissions")
async def get_permissions(who: Developer) -> Rules:
    return Rules(**json.loads(_permissions(who).to_json()))


@router.put("/permissions", status_code=204)
async def set_permissions(who: Owner, body: Rules) -> None:
    _save_permissions(who, Permissions.parse(body.model_dump_json().encode(), "That"))


class Hosts(Body):
    hosts: list[Line] = Field(max_length=1000)


@router.put("/hosts", status_code=204)
async def set_hosts(who: Owner, body: Hosts) -> None:
    """Replace the `Network` patterns that the permissions allow."""
    _save_permissions(who, projects.with_hosts(_permissions(who), body.hosts))
