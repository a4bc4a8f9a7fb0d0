"""Bringing a task into step with its pull request. Each look starts from how both stand, so none can be missed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from mutirao.core.actions import Action
from mutirao.core.errors import MutiraoError
from mutirao.core.pull_requests import as_shown, is_addressed_to_us
from mutirao.core.states import FINISHED
from mutirao.core.text import clip, listing, one_line, storable
from mutirao.repo import upstream
from mutirao.repo.forges.forge import Forge, PullRequest
from mutirao.service import messaging, projects, steering
from mutirao.service.app import App
from mutirao.store import dependencies
from mutirao.store.rows import Base, Project, Task
from mutirao.store.transaction import Transaction
from mutirao.team import bases, briefs, lifecycle, pull_requests, stacking
from mutirao.team.secrets import SecretScanner

_MAX_REVIEW = 100_000


class Overtaken(MutiraoError):
    """The task moved while the forge was being asked."""


class Follower:
    def __init__(self, app: App, forge: Forge, project: Project, task: Task, secrets: SecretScanner) -> None:
        assert task.pull_request
        self.secrets = secrets
        self.app, self.forge, self.project, self.task, self.link = app, forge, project, task, task.pull_request
        self.mirror, self.upstream = projects.mirror_of(app, project.id), upstream.upstream_of(project.source)

    async def look(self) -> None:
        task, pull = self.task, await self.forge.pull(self.link.number)
        with self.app.db.read() as tx:
            self._confirm(tx)
        if task.state in FINISHED:
            await self._let_go(pull)
        elif pull.state == "open":
            if not await self._hear_reviewers() and task.state == "awaiting_user":
                await self._keep_in_step(pull)
        elif pull_requests.is_stacked(pull) and (pull.state == "merged" or not await self.upstream.tip(pull.base)):
            # It ended with the branch that it was stacked on, so its change may never have reached the base.
            if task.state == "awaiting_user" and all(need.state == "merged" for need in self._needs()):
                await self._rebuild()
        else:
            await steering.close(self.app, task.id, pull.state, f"Its pull request was {pull.state} on the forge.")

    async def _let_go(self, pull: PullRequest) -> None:
        if pull.state == "open" and self.task.state == "closed":
            with self.app.write() as tx:
                self.app.perform(tx, self.project.id, Action("close_pull_request", self.task.branch))
            await self.forge.close_pull(pull.number)
        with self.app.db.write() as tx:
            tx.update(self.task, followed=False)

    async def _hear_reviewers(self) -> bool:
        """Return whether anything was passed on."""
        remarks = await self.forge.remarks(self.link.number)
        new = [
            one for one in remarks if one.id not in self.link.heard and (one.in_review or is_addressed_to_us(one.text))
        ]
        if not new:
            return False
        writers = [name for name in dict.fromkeys(one.author for one in new) if await self.forge.can_write(name)]
        said = (f"{one.author}{one.place and ', on ' + one.place}:\n{one.text}" for one in new if one.author in writers)
        text = clip("\n\n".join(map(as_shown, said)), _MAX_REVIEW)
        with self._unmoved(*(one.id for one in new)) as (tx, task):
            if text:
                messaging.pass_on(
                    tx, task, f"{storable(listing(writers))}, on the pull request", briefs.after_remarks(text)
                )
        return bool(text)

    async def _keep_in_step(self, pull: PullRequest) -> None:
        if merged := [need.published for need in self._needs() if need.state == "merged" and need.published]:
            tip = await upstream.follow(self.upstream, self.mirror, self.task.base_branch)
            if not all([await self.mirror.contains(tip, commit) for commit in merged]):  # squashed or rebased
                await self._rebuild()
                return
        target = await pull_requests.target_of(self.app.db, self.task)
        if pull.base != target and pull_requests.is_stacked(pull):
            await self.forge.retarget_pull(pull.number, target)
        if pull.commit == self.task.published and pull.commit not in self.link.heard:
            await self._hear_ci(pull.commit)

    async def _hear_ci(self, commit: str) -> None:
        """It counts as a correction, so a check that no change can satisfy ends in a block."""
        if not (failed := await self.forge.failed_checks(commit)):
            return
        excused = {check.name for check in await self.forge.failed_checks(self.task.start)}
        if ours := [(one_line(storable(one.name)), storable(one.detail)) for one in failed if one.name not in excused]:
            ours = [(name, (await self.secrets.redact(detail))[0]) for name, detail in ours]
            with self._unmoved(commit) as (tx, task):
                gates = lifecycle.create_cycle(tx, lifecycle.developer_run(tx, tx.update(task, evidence=None)))
                reason = f"CI failed: {listing(name for name, _ in ours)}"
                lifecycle.send_back(tx, gates, reason, briefs.after_red_ci(ours))

    async def _rebuild(self) -> None:
        tip = await upstream.follow(self.upstream, self.mirror, self.task.base_branch)
        newer = (await bases.survey(self.mirror, self.project, tip)).base
        with self._unmoved() as (tx, task):
            if tx.get(Base, task.base_id).commit != tip:
                lifecycle.start_gates(tx, stacking.move_to_base(tx, task, newer), commit=task.published)

    def _needs(self) -> list[Task]:
        with self.app.db.read() as tx:
            return dependencies.needs(tx, self.task.id)

    def _confirm(self, tx: Transaction) -> Task:
        task = tx.get(Task, self.task.id)
        if (task.state, task.published, task.pull_request) != (self.task.state, self.task.published, self.link):
            raise Overtaken
        try:
            steering.refuse_during_merge(tx, self.app, task)
        except MutiraoError:
            raise Overtaken from None
        return task

    @contextmanager
    def _unmoved(self, *heard: str) -> Iterator[tuple[Transaction, Task]]:
        with self.app.db.write() as tx:
            task = self._confirm(tx)
            self.link = replace(self.link, heard=(*self.link.heard, *heard))
            yield tx, tx.update(task, pull_request=self.link)
