"""Who belongs to a project, and its invitations."""

from dataclasses import dataclass

from fastapi import APIRouter

from mutirao.core.actions import Role
from mutirao.service import members
from mutirao.views import documents
from mutirao.web.access import Owner, Viewer
from mutirao.web.api.shapes import Body, Link

router = APIRouter(prefix="/projects/{project}")


class Membership(Body):
    role: Role


@router.get("/members")
async def list_members(who: Viewer) -> dict[str, Role]:
    return {member.person: member.role for member in members.of_project(who.app, who.project.id)}


@router.put("/members/{person}", status_code=204)
async def set_role(who: Owner, person: str, body: Membership) -> None:
    members.set_role(who.app, who.project.id, person, body.role)


@router.delete("/members/{person}", status_code=204)
async def remove_member(who: Owner, person: str) -> None:
    members.set_role(who.app, who.project.id, person, None)


@dataclass(frozen=True)
class Invitation:
    id: str
    role: Role | None
    by: str
    expires_at: str


@router.get("/invitations")
async def list_invitations(who: Owner) -> list[Invitation]:
    found = members.invitations(who.app, who.project.id)
    return [Invitation(one.id, one.role, one.person, documents.timestamp(one.expires_at or 0)) for one in found]


@router.post("/invitations", status_code=201)
async def invite(who: Owner, body: Membership) -> Link:
    """The link works once, for seven days, and is given this once."""
    return Link(f"{who.site.url}/app/join#{members.invite(who.app, who.project.id, body.role)}")


@router.delete("/invitations/{invitation}", status_code=204)
async def withdraw_invitation(who: Owner, invitation: str) -> None:
    members.withdraw(who.app, who.project.id, invitation)
