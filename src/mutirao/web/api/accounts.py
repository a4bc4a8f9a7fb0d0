"""Signing in and out, and a person's own account."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from mutirao.core.actions import Role
from mutirao.service import accounts, members
from mutirao.views.documents import timestamp
from mutirao.web.access import Anyone, InBrowser, SignedIn
from mutirao.web.api.shapes import Body, Line, Started, Text
from mutirao.web.site import Site

router = APIRouter()


def _keep_session(site: Site, response: Response, secret: str) -> None:
    secure = site.url.startswith("https:")
    response.set_cookie(site.cookie, secret, accounts.SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


class Login(Body):
    name: Line
    password: Text


@router.post("/login", status_code=204)
async def sign_in(site: Anyone, body: Login, request: Request, response: Response) -> None:
    with site.throttle.attempt(name := body.name.lower(), _address(request)):
        _keep_session(site, response, await accounts.sign_in(site.app, name, body.password))


class Secret(Body):
    secret: Line


@router.post("/login/link", status_code=204)
async def sign_in_by_link(site: Anyone, body: Secret, response: Response) -> None:
    _keep_session(site, response, accounts.sign_in_by_link(site.app, body.secret))


class Registration(Login):
    secret: Line


@router.post("/login/invitation", status_code=204)
async def register(site: Anyone, body: Registration, request: Request, response: Response) -> None:
    """Make an account with an invitation."""
    with site.throttle.attempt(f"invited by {body.secret[-8:]}", _address(request)):
        _keep_session(site, response, await members.register(site.app, body.secret, body.name.lower(), body.password))


@dataclass(frozen=True)
class Offer:
    project: str
    role: Role | None
    by: str


@router.post("/login/invitation/offer")
async def read_invitation(site: Anyone, body: Secret, request: Request) -> Offer:
    """What an invitation is to, without using it."""
    with site.throttle.attempt(f"offered by {body.secret[-8:]}", _address(request)):
        project, invitation = members.offer(site.app, body.secret)
    return Offer(project.name, invitation.role, invitation.person)


@router.post("/logout", status_code=204)
async def sign_out(who: InBrowser, response: Response) -> None:
    accounts.revoke(who.app, "session", who.credential.id)
    who.site.feed.recheck_access()
    response.delete_cookie(who.site.cookie, secure=who.site.url.startswith("https:"))


@dataclass(frozen=True)
class Me:
    name: str
    is_admin: bool


@router.get("/me")
async def me(who: SignedIn) -> Me:
    return Me(who.app.person, who.is_admin)


@router.post("/me/invitations")
async def accept_invitation(who: InBrowser, body: Secret) -> Started:
    return Started(members.accept(who.app, body.secret), [], None, [])


class NewPassword(Body):
    current: Text = ""
    new: Text


@router.put("/me/password", status_code=204)
async def set_password(who: InBrowser, body: NewPassword, request: Request) -> None:
    # Counted by session, or whoever locks a name by guessing would keep its owner from changing the password.
    with who.site.throttle.attempt(who.credential.id, _address(request)):
        await accounts.set_password(who.app, who.credential, body.current, body.new)
    who.site.feed.recheck_access()


@dataclass(frozen=True)
class Token:
    id: str
    label: str
    created_at: str


@router.get("/me/tokens")
async def list_tokens(who: SignedIn) -> list[Token]:
    return [Token(token.id, token.label, timestamp(token.created_at)) for token in accounts.tokens(who.app)]


class NewToken(Body):
    label: Line


@router.post("/me/tokens", status_code=201)
async def create_token(who: InBrowser, body: NewToken) -> Secret:
    """The secret is given this once."""
    return Secret(secret=accounts.create_token(who.app, body.label))


@router.delete("/me/tokens/{token}", status_code=204)
async def revoke_token(who: SignedIn, token: str) -> None:
    accounts.revoke(who.app, "token", token)
    who.site.feed.recheck_access()
