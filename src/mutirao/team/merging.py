"""Landing gated commits. Only a person's command comes here: the engine never does."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

from mutirao.actions.proposals import performing
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.actions import Action
from mutirao.core.errors import Failed
from mutirao.core.pull_requests import inert
from mutirao.core.text import listing
from mutirao.repo import upstream
from mutirao.repo.forges.accounts import forge_of, require_forge
from mutirao.repo.forges.forge import Forge
from mutirao.repo.mirror import Mirror
from mutirao.store import runs
from mutirao.store.rows import Base, Project, RunRow, Task
from mutirao.store.runs import Run
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import bases, briefs, checking, lifecycle, pull_requests, stacking
from mutirao.team.team import Team


def in_progress(tx: Transaction, project_id: str) -> list[RunRow]:
    ours = run_table.c.project_id == project_id, run_table.c.role == names.MERGE
    return tx.select(RunRow, run_table.c.state == "running", *ours)


def begin(tx: Transaction, task: Task) -> RunRow:
    row = lifecycle.colleague(lifecycle.developer_run(tx, task), names.MERGE, lane=f"merge of {task.id}")
    return tx.insert(replace(row, state="running"))


def end_all(tx: Transaction, project_id: str) -> None:
    """For the holder of the project's merge lock: its own runs, and those of a command that died."""
    for row in in_progress(tx, project_id):
        runs.finish(tx, row)


@dataclass(frozen=True)
class Merge:
    run: Run
    task: Task
    result: str
    note: str


class Train:
    """Merges into one branch. Those that need no check wait in the mirror, and then land in one move."""

    def __init__(self, team: Team, project: Project, branch: str, settled: Callable[[str], Awaitable[None]]) -> None:
        """`settled` is given each task's id once it has been merged or sent back."""
        self.team, self.project, self.branch, self._settled = team, project, branch, settled
        self.mirror = Mirror(team.db.home.folder(project.id).mirror)
        self.upstream = upstream.upstream_of(project.source)
        self.aboard: dict[str, Merge] = {}
        self._tip = self._head = ""  # the branch as it is, and as it will be
        self._base: Base | None = None  # has today's commands

    async def add(self, run: Run, task: Task) -> None:
        assert task.published
        if not self.aboard:
            self._tip = self._head = await upstream.follow(self.upstream, self.mirror, self.branch)
        if await self.mirror.contains(self._tip, task.published):  # merged by hand, or by a command that then died
            await self._record(Merge(run, task, self._tip, f"{self.branch} already had it"))
        elif self._head == task.start:
            self._board(Merge(run, task, task.published, ""))
        else:
            await self._merge(run, task, task.published)

    async def land(self) -> None:
        if not self.aboard:
            return
        offered = any(merge.task.pull_request for merge in self.aboard.values())
        if forge := (require_forge if offered else forge_of)(self.project.source):
            await self._land_by_pull_requests(forge)
        else:
            with ExitStack() as actions:
                for merge in self.aboard.values():
                    actions.enter_context(self._performing(merge))
                await self.mirror.keep(f"bases/{self._head}", self._head)
                await self.upstream.land(self.mirror, self.branch, self._head, self._tip)
            for merge in self.aboard.values():
                await self._record(merge)
        self.aboard, self._tip = {}, self._head

    async def _land_by_pull_requests(self, forge: Forge) -> None:
        """The forge makes its own commits, of the files that were checked, as long as nobody else moves the branch."""
        for merge in self.aboard.values():
            if await self.upstream.tip(self.branch) != self._tip:
                raise Failed("infra", f"{self.branch} moved while the merge was being checked.", "Merge again.")
            with self._performing(merge):
                await pull_requests.merge(forge, merge.run, merge.task, self.team.secrets)
            self._tip = self._head = await upstream.follow(self.upstream, self.mirror, self.branch)
            await self._record(replace(merge, result=self._tip))

    def _performing(self, merge: Merge) -> AbstractContextManager[None]:
        details = {"commit": merge.task.published or "", "result": merge.result}
        return performing(merge.run, "merge", Action("merge", self.branch, details))

    def _board(self, merge: Merge) -> None:
        self.aboard[merge.task.id], self._head = merge, merge.result

    async def _record(self, merge: Merge) -> None:
        note = f"{self.branch} is at {merge.result[:12]}" + (f"; {merge.note}" if merge.note else "")
        with merge.run.transaction() as tx:
            lifecycle.move(tx, merge.task, "merged", note, by=merge.run.attended_by)
        await self._settled(merge.task.id)

    async def _merge(self, run: Run, task: Task, commit: str) -> None:
        branch, head = self.branch, self._head
        merge = await self.mirror.merge(head, commit, since=task.start)
        if merge.conflicts:
            reason = f"it conflicts with {branch} in {listing(merge.conflicts)}"
            await self._send_back(run, task, merge.tree, reason, briefs.after_conflict(merge.conflicts))
            return
        if merge.tree == await self.mirror.tree_of(head):
            self._board(Merge(run, task, head, f"{branch} already had its change"))
            return
        # Where the base was rewritten, a second parent would bring its dropped commits back.
        parents = [head, commit] if await self.mirror.contains(self._tip, task.stacked_on[0]) else [head]
        if commit not in parents and forge_of(self.project.source):  # which merges the whole branch
            await self._send_back(run, task, merge.tree, f"{branch} was rewritten", "Hand your change in again.")
            return
        title = inert(task.title) if upstream.is_url(self.project.source) else task.title
        result = await self.mirror.commit(merge.tree, parents, f"Merge {task.branch}\n\n{title}\n", time.time())
        if known := await checking.known_pass(run, self._base or await self._survey(), result):
            self._board(Merge(run, task, result, f"the same files had been checked: {known.summary}"))
            return
        await self.land()  # what is ready need not wait for a check
        base = await self._survey()
        if base.bare:  # today's commands rely on a branch that this task may not build on
            with run.db.read() as tx:
                base = tx.get(Base, task.base_id)
        if not base.recipe.check or task.kind == "documents":
            self._board(Merge(run, task, result, "there is no check to run on the merge"))
            return
        try:
            check = await checking.judge_commit(self.team, run, base, result, head, merging=result)
        finally:
            await self.team.release(run.id, ended=True)
        run.record(ev.Checked(result, check))
        if check.outcome == "pass":
            self._board(
                Merge(run, task, result, "these files had not been checked together, so the merge was checked again")
            )
        else:
            reason = f"merged with {branch}, {check.summary}"
            await self._send_back(run, task, merge.tree, reason, briefs.after_check(base.recipe.check, check))

    async def _survey(self) -> Base:
        self._base = (await bases.survey(self.mirror, self.project, self._head)).base
        return self._base

    async def _send_back(self, run: Run, task: Task, tree: str, reason: str, correction: str) -> None:
        """Restart the task's tree from its change applied to the new base."""
        await self.land()
        base = await self._survey()
        commit = await self.mirror.commit(tree, [base.commit], f"Unfinished: {task.title}", time.time())
        await self.mirror.keep(f"tasks/{task.id}", commit)
        with run.transaction() as tx:
            task = stacking.move_to_base(tx, task, base)
            tx.update(task, start=base.commit, stacked_on=(base.commit,), commit=commit, evidence=None)
            lifecycle.send_back(tx, run.row, reason, f"{briefs.after_rebuild(self.branch, [])}\n\n{correction}")
        await self._settled(task.id)
