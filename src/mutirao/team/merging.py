"""Landing a gated commit. Only a person's command comes here: the engine never does."""

import time
from dataclasses import replace

from mutirao.actions.proposals import performing
from mutirao.actions.workspace import SetupFailed
from mutirao.core import checks
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.errors import Failed
from mutirao.core.evidence import CheckResult
from mutirao.core.text import listing
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.store import runs
from mutirao.store.rows import Base, Baseline, RunRow, Task
from mutirao.store.runs import Run
from mutirao.store.tables import runs as run_table
from mutirao.team import bases, briefs, lifecycle, names
from mutirao.team.checking import judge_commit, run_check
from mutirao.team.team import Team


async def merge(team: Team, task: Task, person: str) -> Task:
    """Return the task: merged, or back with its developer. The caller holds the project's merge lock."""
    with team.db.write() as tx:
        abandoned = (
            run_table.c.project_id == task.project_id,
            run_table.c.lane == names.MERGE,
            run_table.c.state == "running",
        )
        for old in tx.select(RunRow, *abandoned):
            runs.finish(tx, old)
        row = lifecycle.colleague(lifecycle.developer_run(tx, task), names.MERGE)
        row = tx.insert(replace(row, lane=names.MERGE, state="running"))
    try:
        await Landing(team, Run(team.db, row, attended_by=person), task).attempt()
    finally:
        await team.release(row.id, ended=True)
        with team.db.write() as tx:
            runs.finish(tx, row)
            task = tx.get(Task, task.id)
    return task


class Landing:
    def __init__(self, team: Team, run: Run, task: Task) -> None:
        assert task.published
        self.team, self.run, self.task, self.commit = team, run, task, task.published
        self.mirror, self.upstream = Mirror(run.folder.mirror), upstream.upstream_of(run.project.source)
        with team.db.read() as tx:
            self.base, self.baseline = tx.get(Base, task.base_id), tx.find(Baseline, task.base_id)

    async def attempt(self) -> None:
        branch = self.task.base_branch
        tip = await self.upstream.tip(branch)
        if tip is None:
            raise Failed("infra", f"The base branch {branch} is gone.", "Make it again, then merge again.")
        await upstream.refresh(self.upstream, self.mirror, branch, tip)
        if await self.mirror.contains(tip, self.commit):  # merged by hand, or by a command that then died
            self._record(tip, f"{branch} already had it")
            return
        result, note = self.commit, ""
        if tip != self.base.commit:
            merged = await self._merge_with(tip)
            if merged is None:
                return
            result, note = merged, f"{branch} had moved, so the merge was checked again"
        with performing(self.run, "merge", Action("merge", branch, {"commit": self.commit, "result": result})):
            await self.upstream.land(self.mirror, branch, result, tip)
        self._record(result, note)

    def _record(self, result: str, note: str) -> None:
        with self.run.transaction() as tx:
            note = f"{self.task.base_branch} is at {result[:12]}" + (f"; {note}" if note else "")
            lifecycle.move(tx, self.task, "merged", note, by=self.run.attended_by)

    async def _merge_with(self, tip: str) -> str | None:
        """A checked merge commit, or None once the task has been sent back."""
        task, branch = self.task, self.task.base_branch
        merge = await self.mirror.merge(self.base.commit, tip, self.commit)
        if merge.conflicts:
            reason = f"it conflicts with {branch} in {listing(merge.conflicts)}"
            await self._send_back(tip, merge.tree, reason, briefs.after_conflict(branch, merge.conflicts))
            return None
        if not await self.mirror.changed_paths(tip, merge.tree):
            return tip
        # Where the base was rewritten, a second parent would bring its dropped commits back.
        parents = [tip, self.commit] if await self.mirror.contains(tip, self.base.commit) else [tip]
        commit = await self.mirror.commit(merge.tree, parents, f"Merge {task.branch}\n\n{task.title}\n", time.time())
        check = await self._check(commit, tip)
        self.run.record(ev.Checked(commit, check))
        if check.outcome == "pass":
            return commit
        await self._send_back(
            tip, merge.tree, f"merged with {branch}, {check.summary}", briefs.after_red_merge(branch, check)
        )
        return None

    async def _check(self, commit: str, tip: str) -> CheckResult:
        result = await judge_commit(await self.team.workspace(self.run, commit), None)
        if result.outcome == "pass":
            return result
        # Only now is it worth learning what already fails on the new base.
        try:
            baseline = await run_check(await self.team.workspace(self.run, tip))
        except SetupFailed:
            return result
        if not checks.failing(baseline):
            return result
        return await judge_commit(await self.team.workspace(self.run, commit), baseline)

    async def _send_back(self, tip: str, tree: str, reason: str, correction: str) -> None:
        """Restart the task's tree from its change applied to the new base."""
        commit = await self.mirror.commit(tree, [tip], f"Unfinished: {self.task.title}", time.time())
        await self.mirror.keep(f"tasks/{self.task.id}", commit)
        project = self.run.project
        found = await bases.survey(self.mirror, project.id, project.settings, tip)
        with self.run.transaction() as tx:
            base = bases.register(tx, found.base, self.task.session_id)
            tx.update(self.task, base_id=base.id, commit=commit, evidence=None)
            tx.update(lifecycle.developer_run(tx, self.task), base_id=base.id)
            lifecycle.send_back(tx, self.run.row, reason, correction)
