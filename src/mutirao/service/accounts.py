"""Who may come in: passwords, sessions, one-time links and API tokens."""

import asyncio
import hashlib
import re
import secrets
import time
from functools import cache
from typing import Any

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from mutirao.core import names
from mutirao.core.errors import Forbidden, MutiraoError, NotFound, UsageError
from mutirao.service.app import LOCAL_OWNER, App
from mutirao.store.rows import Credential, Person, Preference
from mutirao.store.tables import credentials
from mutirao.store.transaction import Transaction

MIN_PASSWORD = 12
SESSION_SECONDS = 30 * 24 * 3600
_LIFETIMES = {"session": SESSION_SECONDS, "link": 15 * 60, "invitation": 7 * 24 * 3600}
_BY_LINK = "opened with a link"
_NAME = re.compile(r"[a-z][a-z0-9._-]{1,31}")
# The log names people, agents and parts of the server alike.
_RESERVED = {LOCAL_OWNER, "server", "gate", "forge"}
_RESERVED |= {names.SETUP, names.GATES, names.WORKFLOWS, *names.LEADS, *names.REVIEWERS}
_HASHER = PasswordHasher()  # argon2id, with RFC 9106's parameters for little memory
_BY_DIGEST = sa.select(credentials).where(credentials.c.digest == sa.bindparam("digest"))


class NotSignedIn(MutiraoError):
    pass


def issue(tx: Transaction, kind: str, person: str, **fields: Any) -> str:
    """Return the secret, which is not kept."""
    secret, now = f"mutirao_{secrets.token_urlsafe(32)}", time.time()
    tx.execute(sa.delete(credentials).where(credentials.c.expires_at < now))
    fields |= {"kind": kind, "expires_at": now + _LIFETIMES[kind] if kind in _LIFETIMES else None}
    tx.insert(Credential(digest=_digest(secret), person=person, **fields))
    return secret


def find(tx: Transaction, kind: str, secret: str) -> Credential | None:
    row = tx.execute(_BY_DIGEST, {"digest": _digest(secret)}).first()
    found = Credential(**row._asdict()) if row and row.kind == kind else None
    return found if found and _is_current(found) else None


def is_live(app: App, credential: Credential) -> bool:
    with app.db.read() as tx:
        return _is_current(credential) and tx.find(Credential, credential.id) is not None


def _is_current(credential: Credential) -> bool:
    return credential.expires_at is None or credential.expires_at > time.time()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def login_link(app: App, person: str) -> str:
    """For whoever can read the home, which is also how a lost password is mended."""
    with app.db.write() as tx:
        if person != LOCAL_OWNER and not tx.find(Person, person):
            raise NotFound(f"There is no account named {person!r}.")
        if not (address := tx.find(Preference, "url")):
            raise UsageError("The web app has never been started. Start it with `mutirao up`.")
        return f"{address.value}/app/login#{issue(tx, 'link', person)}"


def note_address(app: App, url: str) -> None:
    with app.db.write() as tx:
        tx.put(Preference(name="url", value=url))


def has_password(app: App) -> bool:
    with app.db.read() as tx:
        return tx.find(Person, app.person) is not None


def sign_in_by_link(app: App, secret: str) -> str:
    with app.db.write() as tx:
        if not (link := find(tx, "link", secret)):
            raise NotSignedIn("That link has been used or has expired. `mutirao login` prints another.")
        tx.delete(link)
        return issue(tx, "session", link.person, label=_BY_LINK)


async def sign_in(app: App, name: str, password: str) -> str:
    with app.db.read() as tx:
        person = tx.find(Person, name)
    if not await asyncio.to_thread(_matches, person, password):
        raise NotSignedIn("That name or password is wrong.")
    with app.db.write() as tx:
        if tx.find(Person, name) != person:
            raise NotSignedIn("That password has just been changed.")
        return issue(tx, "session", name)


def _matches(person: Person | None, password: str) -> bool:
    """An unknown name takes as long as a wrong password."""
    try:
        return _HASHER.verify(person.password_hash if person else _decoy(), password) and person is not None
    except VerificationError:
        return False


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_hex())


async def new_person(name: str, password: str) -> Person:
    if not _NAME.fullmatch(name):
        raise UsageError("A name is 2 to 32 lower-case letters, digits, dots and dashes, starting with a letter.")
    if name in _RESERVED or re.fullmatch(r"dev-\d+", name):
        raise UsageError(f"The name {name} is taken.")
    return await _with_password(name, password)


async def _with_password(name: str, password: str) -> Person:
    if len(password) < MIN_PASSWORD:
        raise UsageError(f"A password needs at least {MIN_PASSWORD} characters.")
    return Person(name=name, password_hash=await asyncio.to_thread(_HASHER.hash, password))


def needs_current_password(app: App, session: Credential) -> bool:
    fresh_link = session.label == _BY_LINK and time.time() - session.created_at < _LIFETIMES["link"]
    return has_password(app) and not fresh_link


async def set_password(app: App, session: Credential, current: str, new: str) -> None:
    """This ends the person's other sessions."""
    with app.db.read() as tx:
        before = tx.find(Person, app.person)
    if needs_current_password(app, session) and not await asyncio.to_thread(_matches, before, current):
        raise Forbidden("The current password is wrong.")
    person = await _with_password(app.person, new)
    with app.db.write() as tx:
        tx.put(person)
        others = credentials.c.kind.in_(("session", "link")), credentials.c.id != session.id
        tx.execute(sa.delete(credentials).where(credentials.c.person == app.person, *others))


def create_token(app: App, label: str) -> str:
    with app.db.write() as tx:
        return issue(tx, "token", app.person, label=label)


def tokens(app: App) -> list[Credential]:
    with app.db.read() as tx:
        theirs = credentials.c.person == app.person, credentials.c.kind == "token"
        return tx.select(Credential, *theirs, order="created_at")


def revoke(app: App, kind: str, credential_id: str) -> None:
    with app.db.write() as tx:
        found = tx.find(Credential, credential_id)
        if not found or (found.person, found.kind) != (app.person, kind):
            raise NotFound(f"You have no such {kind}.")
        tx.delete(found)
