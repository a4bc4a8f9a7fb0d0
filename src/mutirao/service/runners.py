"""Admitting a runner, and registering its coming and going."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mutirao.actions.containers import Observation, begin, register_start
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import listing
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.runner import link
from mutirao.runner.bench import Bench, Greeting, name_of
from mutirao.sandbox.broker import Environment
from mutirao.service import members, projects
from mutirao.service.app import App
from mutirao.service.containers import image_for
from mutirao.store import containers
from mutirao.store.rows import Container, Project, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team.team import tree_name


class Busy(MutiraoError):
    """Worth trying again: the same runner's last connection may not have timed out yet."""


def find(app: App, name: str) -> Project:
    """A runner's gates are taken on trust, so only an owner may bring one."""
    owned = [project for project, role in members.projects_of(app).values() if role == "owner"]
    found = [project for project in owned if project.settings.on_runner and name in ("", project.id, project.name)]
    if len(found) > 1:
        raise UsageError(f"Say which --project: {listing(f'{one.name} ({one.id})' for one in found)}.")
    if not found:
        raise UsageError("You own no such project, or it is not in runner mode now. See its settings.")
    return found[0]


@asynccontextmanager
async def admitted(app: App, project: Project, name: str, connection: link.Link) -> AsyncIterator[Greeting]:
    with app.db.lock(f"runner-{project.id}", wait=False) as held:
        if not held:
            raise Busy("Another runner is connected to this project.")
        try:
            greeting = await _greet(app, project, name, connection)
            with app.write() as tx:
                _register(tx, app, project, name, greeting)
            link.connected[project.id] = connection
            yield greeting
        finally:
            if link.connected.pop(project.id, None):
                with app.db.write() as tx:
                    if (container := tx.get(Container, project.id)).runner and container.node == app.db.node:
                        tx.update(container, reachable=False, node=None)
                    tx.emit(Source(project.id, app.person), ev.RunnerDisconnected(name))


def is_registered_here(app: App, project: Project) -> bool:
    """A database's restart frees the lock, after which the runner counts as gone."""
    with app.db.read() as tx:
        return tx.get(Container, project.id).node == app.db.node


async def _greet(app: App, project: Project, name: str, connection: link.Link) -> Greeting:
    folder = app.home.folder(project.id)
    with app.db.read() as tx:
        container = tx.find(Container, project.id)
        unfinished = tasks.c.project_id == project.id, tasks.c.state.not_in((*FINISHED, "awaiting_user"))
        under_way = [
            task for task in tx.select(Task, *unfinished) if (folder.trees / tree_name(task.id, task.start)).exists()
        ]
    is_another = container is not None and container.runner != name
    if container and is_another and under_way:
        raise UsageError(f"The runner {container.runner} holds the work of {listing(task.id for task in under_way)}.")
    kind = await projects.kind_of(app, project)
    recent = await Mirror(folder.mirror).git("rev-list", "--max-count=1000", "--glob=refs/mutirao/bases")
    trees = [*folder.trees.glob("*"), *folder.prepared.glob("*")]
    kept = [] if is_another else list(map(name_of, trees))
    greeting = await connection.call(
        Bench.greet, recent.text.split(), project.settings.image, image_for(app, project, kind), kept
    )
    moved = container is not None and (container.backend, container.image) != (greeting.backend, greeting.image)
    for tree in trees if is_another else folder.prepared.glob("*") if moved else ():
        await Tree(tree, Mirror(folder.mirror)).remove()
        await connection.call(Bench.remove_tree, name_of(tree))
    return greeting


def _register(tx: Transaction, app: App, project: Project, name: str, greeting: Greeting) -> None:
    """A container that a person stopped stays stopped."""
    source = app.require(tx, project.id, "owner")
    if not tx.get(Project, project.id).settings.on_runner:
        raise UsageError("The project is no longer in runner mode.")
    container, _ = begin(tx, source, Environment(greeting.backend, greeting.image))
    if container.runner not in (None, name):
        containers.forget_results(tx, project.id)
    tx.update(container, runner=name, node=app.db.node, reachable=True)
    tx.emit(source, ev.RunnerConnected(name))
    if container.state == "provisioning":
        app.perform(tx, project.id, Action("container_start_via_runner", project.name))
        register_start(tx, source, Observation(None, greeting.limits, greeting.notes))
    containers.wake_waiting(tx, project.id)
    tx.wakes = True
