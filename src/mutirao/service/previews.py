"""Running a project's app from one commit, in a sandbox that a port leads into."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count

from mutirao.actions.proposals import performing
from mutirao.actions.workspace import Checkout, Workspace
from mutirao.core import names
from mutirao.core.actions import Action
from mutirao.core.errors import Failed, MutiraoError, UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.text import clip
from mutirao.repo.trees import draft_name
from mutirao.sandbox.door import LOOPBACK, Door
from mutirao.sandbox.inlet import Inlet, listening
from mutirao.sandbox.sandbox import Process, Sandbox
from mutirao.service import projects
from mutirao.service.app import App, find_project, find_task
from mutirao.store import ideas
from mutirao.store.rows import Base, Project, RunRow, Session
from mutirao.store.runs import Run

APP_PORT = 8000
START_SECONDS = 120


@dataclass(frozen=True)
class Preview:
    url: str
    commit: str
    process: Process


@asynccontextmanager
async def preview(
    app: App, door: Door, task: str | None, repo: str | None, *, start: str | None = None, host: str = LOOPBACK
) -> AsyncIterator[Preview]:
    """Of a task's latest commit or, with no task, of the base branch. It answers to the name `host` alone."""
    project, checkout = await _checkout(app, task, repo)
    if project.settings.on_runner:
        raise UsageError("A project on a runner has no preview. Check the task's branch out there instead.")
    if not (command := start or project.settings.start):
        raise UsageError("The project has no start command. Pass --start CMD, or set one in its settings.")
    workspace = Workspace(_run(app, project, checkout.base), checkout)
    try:
        sandbox = await workspace.open()
        with performing(workspace.run, "preview", Action("terminal", command, {"commit": checkout.commit})):
            process, inlet = await _start(sandbox, command)
        async with door.leading(host, inlet):
            yield Preview(f"http://{host}:{door.port}", checkout.commit, process)
    finally:
        await workspace.discard()


async def _checkout(app: App, name: str | None, repo: str | None) -> tuple[Project, Checkout]:
    with app.db.read() as tx:
        task = find_task(tx, name) if name else None
        project = tx.get(Project, task.project_id) if task else find_project(tx, repo)
        app.require(tx, project.id, "developer")
        base = tx.get(Base, task.base_id) if task else None
        branch = next((idea.base_branch for idea in reversed(ideas.of_project(tx, project.id))), None)
    if task and not task.commit:
        raise MutiraoError(f"{task.id} has no commit yet.")
    base = base or (await projects.survey(app, project, await projects.read_head(app, project.source, branch))).base
    commit, start = (task.commit or "", task.start) if task else (base.commit, base.commit)
    # Named as a draft, so that an engine removes it if this process dies.
    return project, Checkout(name=draft_name(), base=base, commit=commit, start=start, throwaway=True)


def _run(app: App, project: Project, base: Base) -> Run:
    """It is `done` from the start, since no engine is to advance or recover it."""
    with app.db.write() as tx:
        session = tx.insert(Session(project_id=project.id, opened_by=app.person, models=ModelChoice(default="")))
        base = tx.find(Base, base.id) or tx.insert(base)
        role = names.PREVIEW
        row = RunRow(
            project_id=project.id,
            session_id=session.id,
            base_id=base.id,
            role=role,
            agent=role,
            lane=role,
            state="done",
        )
        tx.insert(row)
    return Run(app.db, row, attended_by=app.person)


async def _start(sandbox: Sandbox, command: str) -> tuple[Process, Inlet]:
    """An app that ignores PORT is found on the port that it chose."""
    before = await listening(sandbox)
    wanted = next(port for port in count(APP_PORT) if port not in before)  # one of the services may have it
    process = await sandbox.start_process(f"export PORT={wanted}\n{command}")
    if process is None:
        raise Failed("infra", "The sandbox stopped.", "Run `mutirao doctor`.")
    with suppress(TimeoutError):
        async with asyncio.timeout(START_SECONDS):
            while not process.output.ended.is_set():
                if ports := {port: kind for port, kind in (await listening(sandbox)).items() if port not in before}:
                    return process, Inlet(sandbox, wanted, ports)
                await asyncio.sleep(0.05)
    how = "ended" if process.output.ended.is_set() else f"ran for {START_SECONDS} s"
    output = clip(process.output.take().strip(), 2000)
    raise Failed(
        "code",
        f"The start command (`{command}`) {how} without listening on a port: {output}",
        "If this commit lacks the app, preview a later task. Otherwise change the start command: --start, or Settings.",
    )
