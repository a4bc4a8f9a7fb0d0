"""Who belongs to a project, and inviting others."""

import time

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.actions import MINIMUM_ROLE, Role, has_role
from mutirao.core.errors import NotFound, UsageError
from mutirao.service import accounts
from mutirao.service.app import LOCAL_OWNER, App
from mutirao.store import log
from mutirao.store.rows import Credential, Member, Person, Project, RunRow, Session
from mutirao.store.tables import credentials, members, projects
from mutirao.store.transaction import Source, Transaction

_THEIRS = sa.select(projects, members.c.role).join(members).where(members.c.person == sa.bindparam("person"))


def projects_of(app: App) -> dict[str, tuple[Project, Role]]:
    with app.db.read() as tx:
        rows = [row._asdict() for row in tx.execute(_THEIRS, {"person": app.person})]
    found = [(row.pop("role"), Project(**row)) for row in sorted(rows, key=lambda row: row["name"])]
    return {project.id: (project, role) for role, project in found}


def of_project(app: App, project_id: str) -> list[Member]:
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        return tx.select(Member, members.c.project_id == project_id, order="person")


def set_role(app: App, project_id: str, person: str, role: Role | None) -> None:
    """None removes them. Either way, the invitations that they made no longer work."""
    with app.db.write() as tx:
        source = app.require(tx, project_id, "owner")
        if not (member := tx.find(Member, project_id, person)):
            raise NotFound("That person is no member of this project.")
        if person == LOCAL_OWNER:
            raise UsageError("The owner of this installation owns every project in it.")
        if role:
            tx.update(member, role=role)
        else:
            tx.delete(member)
        if role != "owner":
            tx.execute(
                sa.delete(credentials).where(credentials.c.project_id == project_id, credentials.c.person == person)
            )
        tx.emit(source, ev.MemberChanged(person, role))


def lend_role(tx: Transaction, app: App, blocked: RunRow) -> None:
    """A maintainer who resumes work that was denied for want of that role lends it theirs from then on."""

    def is_maintainer(person: str) -> bool:
        member = tx.find(Member, blocked.project_id, person)
        return member is not None and has_role(member.role, "maintainer")

    session, last = tx.get(Session, blocked.session_id), log.last_of_run(tx, blocked.id, ev.ActionCreated)
    denied = last and last.verdict == "deny" and MINIMUM_ROLE[last.action.type] == "maintainer"
    if denied and not is_maintainer(session.opened_by) and is_maintainer(app.person):
        tx.update(session, opened_by=app.person)


def invite(app: App, project_id: str, role: Role) -> str:
    with app.db.write() as tx:
        app.require(tx, project_id, "owner")
        return accounts.issue(tx, "invitation", app.person, project_id=project_id, role=role)


def invitations(app: App, project_id: str) -> list[Credential]:
    with app.db.read() as tx:
        app.require(tx, project_id, "owner")
        live = credentials.c.project_id == project_id, credentials.c.expires_at > time.time()
        return tx.select(Credential, *live, order="created_at")


def withdraw(app: App, project_id: str, invitation_id: str) -> None:
    with app.db.write() as tx:
        app.require(tx, project_id, "owner")
        found = tx.find(Credential, invitation_id)
        if not found or found.project_id != project_id:
            raise NotFound("This project has no such invitation.")
        tx.delete(found)


def offer(app: App, secret: str) -> tuple[Project, Credential]:
    """What an invitation is to. It stays unused."""
    with app.db.read() as tx:
        invitation = _invitation(tx, secret)
        return tx.get(Project, invitation.project_id or ""), invitation


def accept(app: App, secret: str) -> str:
    """For someone who has an account. Return the project's id."""
    with app.db.write() as tx:
        return _join(tx, _invitation(tx, secret), app.person)


async def register(app: App, secret: str, name: str, password: str) -> str:
    """Make an account with an invitation, and return a session for it."""
    with app.db.read() as tx:
        _invitation(tx, secret)  # before the costly hash
    person = await accounts.new_person(name, password)
    with app.db.write() as tx:
        invitation = _invitation(tx, secret)
        if tx.find(Person, name):
            raise UsageError(f"The name {name} is taken. If it is yours, sign in and open the link again.")
        tx.insert(person)
        _join(tx, invitation, name)
        return accounts.issue(tx, "session", name)


def _invitation(tx: Transaction, secret: str) -> Credential:
    if not (invitation := accounts.find(tx, "invitation", secret)):
        raise NotFound("That invitation has been used, was withdrawn or has expired. Ask for another.")
    return invitation


def _join(tx: Transaction, invitation: Credential, person: str) -> str:
    project_id, role = invitation.project_id, invitation.role
    assert project_id and role
    if (member := tx.find(Member, project_id, person)) and has_role(member.role, role):
        raise UsageError(f"You are already {member.role} of this project, so the invitation is left unused.")
    tx.delete(invitation)
    tx.put(Member(project_id=project_id, person=person, role=role))
    tx.emit(Source(project_id, person), ev.MemberChanged(person, role))
    return project_id
