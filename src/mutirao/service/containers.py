"""A project's container: what is registered, what is observed, and starting and stopping it."""

from dataclasses import replace
from typing import Literal

from mutirao.actions.containers import Observation, observe, provision, register_start, try_bubblewrap
from mutirao.core import images, names
from mutirao.core.actions import Action
from mutirao.core.artifacts import ProjectImage
from mutirao.core.project import ProjectSettings
from mutirao.sandbox import backends
from mutirao.sandbox.broker import Environment
from mutirao.service import projects
from mutirao.service.app import App
from mutirao.store import containers, ideas
from mutirao.store.rows import Container, Project
from mutirao.store.transaction import Source


def registered(app: App, project: Project) -> Container | None:
    with app.db.read() as tx:
        return tx.find(Container, project.id)


async def observed(app: App, project: Project) -> Observation:
    return await observe(app.db, project)


async def settle_backend(app: App, source: str, changes: projects.Changes, *, is_new: bool = False) -> projects.Changes:
    """Add the back end to the changes, where the project has none or now needs another. Nothing is written."""
    settings = project.settings if (project := projects.known(app, source)) else ProjectSettings()
    after = changes.apply(settings)
    if after.on_runner:
        return changes
    outgrown = after.image != settings.image and after.sandbox == "bubblewrap" and "sandbox" not in changes.settings
    wanted = (None if outgrown and after.image else after.sandbox) or app.home.sandbox
    backend = await backends.choose(wanted, backends.broker_for(app.home), wants_image=bool(after.image), is_new=is_new)
    if backend == "bubblewrap" and (fault := (await try_bubblewrap()).fault):
        raise fault
    return replace(changes, backend=backend)


async def configure(app: App, source: str, changes: projects.Changes) -> Project:
    """Save a project's settings. A running container follows them at once."""
    if changes.settings.get("image"):
        changes = await settle_backend(app, source, changes)
    project = projects.adopt(app, source, changes)
    container = registered(app, project)
    is_running_here = container and container.state == "running" and not container.runner
    if is_running_here and {"image", "sandbox"} & changes.settings.keys():
        await start(app, project, await projects.kind_of(app, project), proven=True)
    return project


def image_for(app: App, project: Project, kind: str) -> str:
    """The person's, or else the elected one, unless nobody was asked about its registry, or else an official one."""
    if project.settings.image:
        return project.settings.image
    with app.db.read() as tx:
        container = tx.find(Container, project.id)
        known = (ideas.artifacts(tx, idea, names.LEADS) for idea in ideas.of_project(tx, project.id))
        elected = [image.image for one in known if (image := one.get(ProjectImage))]
    if container and container.image in (*elected, *images.OFFICIAL):
        return container.image
    return next((image for image in elected if not images.unfamiliar_registry(image)), images.for_kind(kind))


async def start(app: App, project: Project, kind: str, *, proven: bool = False) -> tuple[str, ...]:
    """`kind` picks an image where none is known. Return what the person should know of the back end.

    `proven` says that `settle_backend` has just run, so one that is running as it should be is left alone.
    """
    settings, before, source = project.settings, registered(app, project), Source(project.id, app.person)
    backend = settings.sandbox or "bubblewrap"
    wanted = Environment(backend, "" if backend == "bubblewrap" else image_for(app, project, kind))
    notes = []
    if settings.image and not wanted.image and not settings.on_runner:
        notes.append(f"bubblewrap uses the host's toolchains, so the image {settings.image} is not used.")
    if settings.on_runner and proven:
        return () if before and before.reachable else ("No runner is connected, and nothing runs until one is.",)
    if proven and before and (before.state, before.backend, before.image) == ("running", backend, wanted.image):
        return tuple(notes)
    with app.write() as tx:
        app.perform(tx, project.id, Action("container_start", project.name))
    observation = await provision(app.db, app.db.write, source, project, wanted, app.tell)
    with app.db.write() as tx:
        register_start(tx, source, observation)
    if observation.fault:
        raise observation.fault
    return (*notes, *observation.notes)


async def start_by_hand(app: App, project: Project) -> tuple[str, ...]:
    if project.settings.sandbox is None:
        project = projects.adopt(app, project.source, await settle_backend(app, project.source, projects.Changes()))
    return await start(app, project, await projects.kind_of(app, project))


async def end(app: App, project: Project, how: Literal["stop", "remove"]) -> None:
    """Stopping lets the commands that are running finish. Removing ends its containers at once."""
    with app.write() as tx:
        app.perform(tx, project.id, Action("container_stop" if how == "stop" else "container_remove", project.name))
        container = containers.register(tx, Source(project.id, app.person), "stopped" if how == "stop" else "removed")
    if how == "remove" and container.backend != "bubblewrap" and not container.runner:
        await backends.broker_of(app.db).remove(project.id, orphans_only=False)
