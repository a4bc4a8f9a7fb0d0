"""Landing a gated commit. Only a person's command comes here: the engine never does."""

import time
from dataclasses import replace

from mutirao.actions.proposals import performing
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.text import listing
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.store import runs
from mutirao.store.rows import Base, RunRow, Task
from mutirao.store.runs import Run
from mutirao.store.tables import runs as run_table
from mutirao.store.transaction import Transaction
from mutirao.team import bases, briefs, checking, lifecycle, names, stacking
from mutirao.team.team import Team


def in_progress(tx: Transaction, project_id: str) -> list[RunRow]:
    ours = run_table.c.project_id == project_id, run_table.c.lane == names.MERGE
    return tx.select(RunRow, run_table.c.state == "running", *ours)


def begin(tx: Transaction, task: Task) -> RunRow:
    """The caller holds the project's merge lock, so any other merge run is one whose command died."""
    for abandoned in in_progress(tx, task.project_id):
        runs.finish(tx, abandoned)
    row = lifecycle.colleague(lifecycle.developer_run(tx, task), names.MERGE, lane=names.MERGE)
    return tx.insert(replace(row, state="running"))


async def merge(team: Team, row: RunRow, task: Task, person: str) -> Task:
    """Return the task: merged, or back with its developer."""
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

    async def attempt(self) -> None:
        branch = self.task.base_branch
        tip = await upstream.follow(self.upstream, self.mirror, branch)
        if await self.mirror.contains(tip, self.commit):  # merged by hand, or by a command that then died
            self._record(tip, f"{branch} already had it")
            return
        result, note = self.commit, ""
        if tip != self.task.start:
            if (merged := await self._merge_with(tip)) is None:
                return
            result, note = merged
        with performing(self.run, "merge", Action("merge", branch, {"commit": self.commit, "result": result})):
            await self.upstream.land(self.mirror, branch, result, tip)
        self._record(result, note)

    def _record(self, result: str, note: str) -> None:
        with self.run.transaction() as tx:
            note = f"{self.task.base_branch} is at {result[:12]}" + (f"; {note}" if note else "")
            lifecycle.move(tx, self.task, "merged", note, by=self.run.attended_by)

    async def _merge_with(self, tip: str) -> tuple[str, str] | None:
        """A checked merge commit and a word on it, or None once the task has been sent back."""
        task, branch = self.task, self.task.base_branch
        base = (await bases.survey(self.mirror, self.run.project, tip)).base  # with today's commands
        merge = await self.mirror.merge(tip, self.commit, since=task.start)
        if merge.conflicts:
            reason = f"it conflicts with {branch} in {listing(merge.conflicts)}"
            await self._send_back(base, merge.tree, reason, briefs.after_conflict(merge.conflicts))
            return None
        if merge.tree == await self.mirror.tree_of(tip):
            return tip, f"{branch} already had its change"
        # Where the base was rewritten, a second parent would bring its dropped commits back.
        parents = [tip, self.commit] if await self.mirror.contains(tip, task.stacked_on[0]) else [tip]
        commit = await self.mirror.commit(merge.tree, parents, f"Merge {task.branch}\n\n{task.title}\n", time.time())
        if not base.recipe.check:
            return commit, f"{branch} had moved, and there is no check to run on the merge"
        if known := await checking.known_pass(self.run, base, commit):
            return commit, f"those very files had been checked: {known.summary}"
        check = await checking.judge_commit(self.team, self.run, base, commit, tip, on_behalf_of=commit)
        self.run.record(ev.Checked(commit, check))
        if check.outcome == "pass":
            return commit, f"{branch} had moved, so the merge was checked again"
        reason = f"merged with {branch}, {check.summary}"
        await self._send_back(base, merge.tree, reason, briefs.after_check(base.recipe.check, check))
        return None

    async def _send_back(self, base: Base, tree: str, reason: str, correction: str) -> None:
        """Restart the task's tree from its change applied to the new base."""
        commit = await self.mirror.commit(tree, [base.commit], f"Unfinished: {self.task.title}", time.time())
        await self.mirror.keep(f"tasks/{self.task.id}", commit)
        with self.run.transaction() as tx:
            task = stacking.move_to_base(tx, self.task, base)
            tx.update(task, start=base.commit, stacked_on=(base.commit,), commit=commit, evidence=None)
            rebuilt = briefs.after_rebuild(task.base_branch, [])
            lifecycle.send_back(tx, self.run.row, reason, f"{rebuilt}\n\n{correction}")
