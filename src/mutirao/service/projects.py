"""Adopting a repository, and what a project remembers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.actions import Action, ActionType, Verdict
from mutirao.core.errors import Failed, UsageError
from mutirao.core.images import Backend, check_image
from mutirao.core.permissions import Pattern, Permissions
from mutirao.core.project import ProjectSettings
from mutirao.core.text import listing, storable
from mutirao.repo import upstream
from mutirao.repo.forges.accounts import VARIABLES, account_for, require_forge, why_no_token
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import draft_name
from mutirao.service import keys
from mutirao.service.app import App, find_project
from mutirao.store import containers, vault
from mutirao.store.home import ProjectFolder, read_permissions
from mutirao.store.rows import AutonomyRule, Base, Container, Member, Project, Task, new_id
from mutirao.store.tables import autonomy, projects, tasks
from mutirao.store.tables import bases as base_table
from mutirao.store.transaction import Source, Transaction
from mutirao.team import bases

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What a person asked to set. Making one checks all of it."""

    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str | None] = field(default_factory=dict)  # None removes a variable
    permissions: Permissions | None = None
    backend: Backend | None = None  # as the server settled it, which takes no owner

    @staticmethod
    def read(*, env: list[str] | None = None, permissions: Path | None = None, **given: Any) -> Changes:
        settings = {name: value for name, value in given.items() if value is not None}
        variables = {
            name: value if equals else None for name, equals, value in (item.partition("=") for item in env or [])
        }
        if settings.get("image"):
            check_image(settings["image"])
        if "setup_secrets" in settings:
            settings["setup_secrets"] = tuple(filter(None, settings["setup_secrets"]))
        if any(storable(text) != text for text in (*map(str, settings.values()), *(env or []))):
            raise UsageError("A setting holds bytes that are not text.")
        for name in (*variables, *settings.get("setup_secrets", ())):
            if not _VARIABLE.fullmatch(name):
                raise UsageError(
                    f"{name.partition('=')[0]!r} is not a variable's name. Write NAME=VALUE, or a secret's NAME."
                )
        for name in {*VARIABLES, *keys.VARIABLES}.intersection(settings.get("setup_secrets", ())):
            raise UsageError(f"{name} cannot be a setup secret: it is for a model or a forge, so no sandbox gets it.")
        try:
            return Changes(
                settings=settings, env=variables, permissions=read_permissions(permissions) if permissions else None
            )
        except OSError as error:
            raise UsageError(f"Cannot read the permissions file {permissions}: {error.strerror}.") from None

    def apply(self, settings: ProjectSettings) -> ProjectSettings:
        env = {name: value for name, value in (settings.env | self.env).items() if value is not None}
        given: dict[str, Any] = {
            name: None if name in ("setup", "check") and value == "auto" else value
            for name, value in self.settings.items()
        }
        if "setup" in given:  # it is now the person's own
            given |= {"setup_is_proposed": False}
        return replace(settings, env=env, **given)


@dataclass(frozen=True)
class Head:
    """The tip of the branch that work will start from."""

    upstream: upstream.Upstream
    branch: str
    commit: str


async def read_head(app: App, repo: str, branch: str | None) -> Head:
    _load_tokens(app)
    found = await upstream.locate(repo)
    try:
        name = branch or await found.default_branch()
        commit = await found.tip(name)
    except Failed as error:
        if "could not read Username" in error.failure.reason and not account_for(found.source):
            raise Failed("infra", f"{found.source} asks for a login.", why_no_token(found.source)) from None
        raise
    if commit:
        return Head(found, name, commit)
    if branch:
        raise UsageError(f"{found.source} has no branch {branch!r}.")
    raise UsageError(f"{found.source} has no commits on {name}. Make one first: `git commit --allow-empty -m Start`.")


def _load_tokens(app: App) -> None:
    """Before a forge is reached. A home that stores none may have no database yet, and is not given one."""
    if app.home.vault_key.exists():
        vault.load(app.db)


def _at_source(tx: Transaction, source: str) -> Project | None:
    return next(iter(tx.select(Project, projects.c.source == source)), None)


def known(app: App, source: str) -> Project | None:
    """This leaves nothing behind in a home that is new."""
    if not app.home.exists:
        return None
    with app.db.read() as tx:
        return _at_source(tx, source)


def adopt(app: App, source: str, changes: Changes) -> Project:
    """Make the project if it is new, and apply the changes to it."""
    with app.write() as tx:
        project = _at_source(tx, source) or _create(tx, app, source)
        folder = app.home.folder(project.id)
        actor = app.require(tx, project.id, "developer")
        if changes.backend and project.settings.sandbox is None and "sandbox" not in changes.settings:
            project = tx.update(project, settings=replace(project.settings, sandbox=changes.backend))
        settings = changes.apply(project.settings)
        settings = replace(settings, sandbox=changes.backend or settings.sandbox)
        changed = settings.changed_from(project.settings)
        if changes.permissions is None:
            folder.permissions()  # a file that was edited by hand must be refused now, not in the night
            if not changed:
                return project
        app.require(tx, project.id, "owner")
        if settings.parallel > project.settings.parallel:
            app.perform(tx, project.id, Action("raise_parallelism", str(settings.parallel)))
        if {"sandbox", "image", "on_runner"} & {*changed}:
            _check_idle(tx, project, moving="on_runner" in changed)
        if {"sandbox", "image"} & {*changed} and not settings.on_runner:  # this machine pulls it, with its own logins
            app.require_owner_of_home()
        if "on_runner" in changed:
            _forget_container(tx, actor, folder, for_runner=settings.on_runner)
        if "label" in changed and settings.label:
            require_forge(source)
        if "setup_secrets" in changed:  # they are the engine's own variables
            app.require_owner_of_home()
        if changes.permissions is not None:
            folder.save_permissions(changes.permissions)
            changed.append("permissions")
        tx.emit(actor, ev.ProjectConfigured(tuple(changed)))
        tx.wakes = True
        return tx.update(project, settings=settings)


def _check_idle(tx: Transaction, project: Project, *, moving: bool) -> None:
    """A task's tree holds dependencies that were built where it started, and moving leaves the tree behind."""
    states = ("in_progress", "awaiting_qa", "awaiting_secops", *(("blocked",) if moving else ()))
    started = tasks.c.kind == "code", tasks.c.run_id.is_not(None), tasks.c.state.in_(states)
    if busy := tx.select(Task, tasks.c.project_id == project.id, *started, limit=6):
        ids = listing(task.id for task in busy)
        raise UsageError(f"Where its sandboxes run cannot change under {ids}. Finish or close that first.")


def _forget_container(tx: Transaction, actor: Source, folder: ProjectFolder, *, for_runner: bool) -> None:
    if container := tx.find(Container, actor.project_id):
        if container.state not in ("failed", "removed"):
            container = containers.register(tx, actor, "removed")
        tx.update(container, runner=None, reachable=not for_runner)
        containers.forget_results(tx, actor.project_id)
    for place in (*folder.trees.glob("*"), *folder.prepared.glob("*")):  # an engine removes a dead process's drafts
        place.rename(place.with_name(draft_name()))


def _create(tx: Transaction, app: App, source: str) -> Project:
    app.require_owner_of_home()  # it gives agents a folder of this machine, or the use of its git credentials
    name = storable(re.split(r"[/:]", source.removesuffix(".git").rstrip("/"))[-1])
    project = tx.insert(Project(id=new_id(), name=name, source=source, settings=ProjectSettings()))
    tx.insert(Member(project_id=project.id, person=app.person, role="owner"))
    tx.emit(Source(project.id, app.person), ev.ProjectAdopted(source))
    return project


def mirror_of(app: App, project_id: str) -> Mirror:
    return Mirror(app.home.folder(project_id).mirror)


async def survey(app: App, project: Project, head: Head) -> bases.Survey:
    mirror = mirror_of(app, project.id)
    await upstream.refresh(head.upstream, mirror, head.branch, head.commit)
    return await bases.survey(mirror, project, head.commit)


async def follow(app: App, project: Project, branch: str) -> str:
    """The branch's tip as it is now, in the mirror."""
    _load_tokens(app)
    return await upstream.follow(upstream.upstream_of(project.source), mirror_of(app, project.id), branch)


async def kind_of(app: App, project: Project) -> str:
    """The ecosystems of the commit that it last worked from."""
    with app.db.read() as tx:
        latest = tx.select(Base, base_table.c.project_id == project.id, order="-used_at", limit=1)
    if not latest:
        return (await survey(app, project, await read_head(app, project.source, None))).kind
    return (await bases.survey(mirror_of(app, project.id), project, latest[0].commit)).kind


def set_autonomy(app: App, repo: str | None, agent: str, action_type: str, verdict: Verdict | None) -> None:
    """A verdict of None removes the rule."""
    others = (*names.LEADS, *names.REVIEWERS, names.GATES, names.SETUP)
    if agent not in others and not re.fullmatch(r"dev-[1-9][0-9]*", agent):
        raise UsageError(f"There is no agent {agent!r}. They are dev-1, dev-2 and so on, {listing(others, 20)}.")
    if action_type not in ("*", *get_args(ActionType)):
        raise UsageError(f"{action_type!r} is not one of {listing(('*', *get_args(ActionType)), 20)}.")
    with app.db.write() as tx:
        project = find_project(tx, repo)
        actor = app.require(tx, project.id, "maintainer")
        rule = AutonomyRule(project_id=project.id, agent=agent, action_type=action_type, verdict=verdict or "ask")
        if verdict:
            tx.put(rule)
        else:
            tx.delete(rule)
        tx.emit(actor, ev.AutonomySet(agent, action_type, verdict or "default"))


def autonomy_rules(app: App, repo: str | None) -> list[AutonomyRule]:
    with app.db.read() as tx:
        return tx.select(AutonomyRule, autonomy.c.project_id == find_project(tx, repo).id, order="agent")


def open_hosts(permissions: Permissions) -> list[str]:
    return [" ".join(pattern.tokens) or "*" for pattern in permissions.of("allow", "network")]


def with_hosts(permissions: Permissions, hosts: Sequence[str]) -> Permissions:
    try:
        opened = [Pattern.parse(f"Network({host})") for host in hosts if host.strip()]
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    return replace(permissions, allow=(*(rule for rule in permissions.allow if rule.type != "network"), *opened))
