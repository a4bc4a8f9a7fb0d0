"""Asking each project's forge what is new, which needs no public address."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mutirao.core import events as ev
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.states import FINISHED
from mutirao.repo.forges.accounts import require_forge
from mutirao.repo.forges.forge import Forge
from mutirao.service import intake, issues, models
from mutirao.service.app import App
from mutirao.service.projects import Changes
from mutirao.service.pull_requests import Follower, Overtaken
from mutirao.store.rows import Project, Session, Task
from mutirao.store.storage import Outage
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source
from mutirao.team.team import Team


class Poller:
    def __init__(self, app: App, team: Team) -> None:
        self.app, self.team = app, team
        self._judged: dict[tuple[str, str, int], float] = {}  # each issue that gave no task, as it was then
        self._noted: dict[str, set[str]] = {}  # each project's troubles, so that none is logged twice running

    async def serve(self) -> None:
        while True:
            with suppress(Outage), self.app.db.lock("forges", wait=False) as is_the_one_node_that_polls:
                while is_the_one_node_that_polls:
                    with self.app.db.read() as tx:
                        every = tx.select(Project)
                    for project in every:
                        await self._poll(project)
                    await asyncio.sleep(self.app.home.forge_poll)
            await asyncio.sleep(self.app.home.forge_poll)

    async def _poll(self, project: Project) -> None:
        with self.app.db.read() as tx:
            followed = tx.select(Task, tasks.c.project_id == project.id, tasks.c.followed, order="ready_at")
        troubles: set[str] = set()
        with _collecting(troubles):
            if followed or project.settings.label:
                forge = require_forge(project.source)
                for task in followed:
                    with _collecting(troubles), suppress(Overtaken):
                        await Follower(self.app, forge, project, self._now(task), self.team.secrets).look()
                if project.settings.label:
                    await self._take_labelled(forge, project, troubles)
        if new := sorted(troubles - self._noted.get(project.id, set())):
            with self.app.db.write() as tx:
                tx.emit(Source(project.id, "forge"), *map(ev.ForgeNoted, new))
        self._noted[project.id] = troubles

    def _now(self, task: Task) -> Task:
        with self.app.db.read() as tx:
            return tx.get(Task, task.id)

    async def _take_labelled(self, forge: Forge, project: Project, troubles: set[str]) -> None:
        label, tickets = project.settings.label, []
        labelled, earlier = await forge.labelled(label), issues.tasks_by_issue(self.app, project.source)
        for issue in labelled:
            task, key = earlier.get(issue.number), (project.id, label, issue.number)
            if self._judged.get(key) == issue.updated_at or (task and task.state not in FINISHED):
                continue
            try:
                if ticket := await issues.by_label(forge, issue, label, task):
                    tickets.append(ticket)
                    continue
            except issues.Unvouched as refusal:
                troubles.add(str(refusal))
            self._judged[key] = issue.updated_at
        if tickets:
            chosen, base = self._models(project), project.settings.label_base or None
            request = intake.Request(tickets=tickets, repo=project.source, base=base, models=chosen, changes=Changes())
            await intake.submit(self.app, self.team.models, request)

    def _models(self, project: Project) -> ModelChoice:
        """With none set, those of its latest task."""
        try:
            return models.choose(self.app, project.source, None, {})
        except UsageError:
            with self.app.db.read() as tx:
                for task in tx.select(Task, tasks.c.project_id == project.id, order="-created_at", limit=1):
                    return tx.get(Session, task.session_id).models
            raise


@contextmanager
def _collecting(troubles: set[str]) -> Iterator[None]:
    """No answer of a forge's may stop the server."""
    try:
        yield
    except Outage:
        raise
    except (MutiraoError, OSError) as error:
        troubles.add(str(error))
    except Exception as error:
        logging.getLogger(__name__).exception("A forge's answer could not be used")
        troubles.add(f"The forge's answer could not be used ({type(error).__name__}). See engine.log in the home.")
