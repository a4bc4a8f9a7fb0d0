"""One cycle of the gates: commit, check, QA, SecOps, publish.

The QA lead is this code. Each stage records its result, and a cycle that is woken or rescued walks the
stages again and skips what its journal already holds.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from mutirao.actions.proposals import performing
from mutirao.core import changes
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.changes import FileChange
from mutirao.core.errors import Failed
from mutirao.core.evidence import CheckResult, Evidence, Review, ScanResult
from mutirao.core.text import decode, listing, one_line
from mutirao.repo import upstream
from mutirao.repo.mirror import ChangeTooLarge, Mirror
from mutirao.store import log, messages, runs
from mutirao.store.rows import Base, Baseline
from mutirao.store.runs import Run, Suspended
from mutirao.store.transaction import Source
from mutirao.team import bases, briefs, lifecycle, names, scanning
from mutirao.team.checking import judge_commit
from mutirao.team.developing import tree_of
from mutirao.team.team import Team


class Returned(Exception):
    """The commit goes back to its developer."""

    def __init__(self, reason: str, correction: str) -> None:
        self.reason, self.correction = one_line(reason, 400), correction


async def run_gates(team: Team, run: Run) -> None:
    team.secrets.warm()
    try:
        await Cycle(team, run).walk()
    except Returned as fault:
        with run.transaction() as tx:
            lifecycle.send_back(tx, run.row, fault.reason, fault.correction)


class Cycle:
    def __init__(self, team: Team, run: Run) -> None:
        self.team, self.run, self.journal = team, run, run.journal
        self.mirror = Mirror(run.folder.mirror)
        with team.db.read() as tx:
            self.task, self.base = run.task(tx), tx.get(Base, run.row.base_id)
            self.developer = lifecycle.developer_run(tx, self.task)
        report = self.journal.all(ev.GatesStarted)[0]
        self.summary, self.message = report.summary, f"{report.title}\n\n{report.summary.strip()}\n"

    @property
    def evidence(self) -> Evidence:
        assert self.task.evidence
        return self.task.evidence

    async def walk(self) -> None:
        committed = self.journal.last(ev.Committed)
        if committed is None and not tree_of(self.run, self.developer).exists():
            with self.run.transaction() as tx:  # no fault of the developer's, so it costs no round
                runs.finish(tx, self.run.row)
                tx.emit(Source.of(self.developer, self.run.row.agent), ev.Told(briefs.after_lost_tree(), "gate"))
                lifecycle.reopen(tx, self.task)
            return
        committed = committed or await self._commit()
        files = await self._changes(committed.commit)
        if not files:
            with self.run.transaction() as tx:
                note = f"No change. The developer says: {one_line(self.summary, 600)}"
                if messages.queued(tx, self.task.id):
                    runs.finish(tx, self.run.row)
                    lifecycle.reopen(tx, self.task)
                else:
                    lifecycle.move(tx, self.task, "closed", note)
            return
        if self.task.evidence is None:
            await self._describe(committed, files)

        check = self.evidence.check or await self._check()
        if check.outcome != "pass":
            raise Returned(check.summary, briefs.after_check(self.base.recipe.check, check))

        reviews = await self._review([file.path for file in files])
        if objections := [review for review in reviews if review.verdict != "approved"]:
            reason = "; ".join(f"{review.reviewer}: {review.summary}" for review in objections)
            raise Returned(reason, briefs.after_review(objections, self.task.notes))

        scan = self.evidence.scan
        if scan is None or scan.outcome != "pass":
            scan = await self._scan(files)
        if scan.outcome == "could_not_run":
            raise Failed(
                "infra", f"The security scan could not run: {scan.error}.", "Run `mutirao doctor`, then resume."
            )
        if scan.outcome == "fail":
            raise Returned(f"SecOps: {listing(map(str, scan.blocking), 3)}", briefs.after_scan(scan.blocking))

        await self._publish()

    async def _commit(self) -> ev.Committed:
        tree = tree_of(self.run, self.developer)
        try:
            with performing(self.run, "commit", Action("git_commit", self.task.branch)):
                snapshot = await tree.snapshot()
                # One commit on the base each time, so what a correction removed is in no published history.
                commit = await self.mirror.commit(
                    snapshot.tree, [self.base.commit], self.message, self.run.row.created_at
                )
                await self.mirror.keep(f"tasks/{self.task.id}", commit)
        except Failed as error:
            if error.failure.origin != "code":
                raise
            raise Returned(error.failure.reason, briefs.after_unusable_commit(error.failure.reason)) from None
        committed = ev.Committed(commit, snapshot.nested_repositories)
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, commit=commit)
            tx.emit(self.run.source, committed)
        return committed

    async def _changes(self, commit: str) -> list[FileChange]:
        try:
            files = await self.mirror.changes(self.base.commit, commit)
        except ChangeTooLarge as error:
            raise Returned(error.failure.reason, briefs.after_unusable_commit(str(error))) from None
        problem = ""
        if nested := self.journal.all(ev.Committed)[-1].left_out:
            problem = f"Nested git repositories cannot be committed: {listing(nested)}. Remove their .git, or them."
        elif marked := changes.conflicted(files):
            problem = f"Conflict markers remain in {listing(marked)}."
        if problem:
            raise Returned(problem, briefs.after_unusable_commit(problem))
        return files

    async def _describe(self, committed: ev.Committed, files: list[FileChange]) -> None:
        _, added, removed = await self.mirror.describe(self.base.commit, committed.commit)
        evidence = Evidence(
            commit=committed.commit,
            summary=self.summary,
            files=len(files),
            added=added,
            removed=removed,
            change_flags=changes.flags(files, self.base.recipe.check),
        )
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, evidence=evidence)

    def _add_evidence(self, *events: ev.Event, **found: Any) -> None:
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, evidence=replace(self.evidence, **found))
            tx.emit(self.run.source, *events)

    async def _check(self) -> CheckResult:
        with self.team.db.read() as tx:
            baseline = tx.find(Baseline, self.base.id)
        workspace = await self.team.workspace(self.run, self.evidence.commit)
        result = await judge_commit(workspace, baseline.run if baseline else None)
        self._add_evidence(ev.Checked(self.evidence.commit, result), check=result)
        return result

    async def _review(self, paths: list[str]) -> tuple[Review, ...]:
        reviews = tuple(done.review for done in self.journal.all(ev.DelegationCompleted))
        if reviews != self.evidence.reviews:
            self._add_evidence(reviews=reviews)
        settled = {review.reviewer for review in reviews} | {
            d.reviewer for d in self.journal.all(ev.DelegationDispensed)
        }
        for reviewer in names.REVIEWERS:
            if reviewer in settled:
                continue
            if reviewer == names.QA or changes.needs_specialist(
                "\n".join((self.task.description, *self.task.notes)), paths
            ):
                await self._delegate(reviewer)
            reason = "neither the task nor the changed paths concern performance or security"
            self.run.record(ev.DelegationDispensed(reviewer, reason))
        return reviews

    async def _delegate(self, reviewer: str) -> None:
        """Start the reviewer's run and wait for it. Its verdict wakes this one."""
        commit = self.evidence.commit
        table, _, _ = await self.mirror.describe(self.base.commit, commit)
        diff = decode(await self.mirror.diff(self.base.commit, commit))
        with self.run.transaction() as tx:
            earlier = [done.review for done in log.of_task(tx, self.task.id, ev.DelegationCompleted)]
            last = next((review for review in reversed(earlier) if review.reviewer == reviewer), None)
            baseline = bases.describe(tx, self.base.id)
            brief = briefs.for_reviewer(self.task, self.evidence, baseline, table, diff, last)
            runs.park(tx, self.run.row, "colleague")
            delegate = runs.create(tx, lifecycle.colleague(self.run.row, reviewer, parent_id=self.run.id))
            tx.emit(self.run.source, ev.DelegationStarted(reviewer, commit))
            tx.emit(Source.of(delegate), ev.RunStarted(reviewer, self.base.context, brief))
        raise Suspended

    async def _scan(self, files: list[FileChange]) -> ScanResult:
        with self.run.transaction() as tx:
            self.task = lifecycle.move(tx, self.task, "awaiting_secops")
        message = FileChange("(commit message)", None, self.message.encode())
        with performing(self.run, "scan", Action("scan", self.task.branch, {"commit": self.evidence.commit})):
            on_base = partial(self.mirror.holds, self.base.commit)
            result = await scanning.scan([*files, message], self.team.secrets, on_base, self.task.waived)
        self._add_evidence(ev.Scanned(self.evidence.commit, result), scan=result)
        return result

    async def _publish(self) -> None:
        task, commit, source = self.task, self.evidence.commit, self.run.project.source
        details = {"commit": commit}
        if upstream.is_url(source):
            details["remote"] = source
            if ci_files := [
                path for path in await self.mirror.changed_paths(self.base.commit, commit) if changes.is_ci(path)
            ]:
                details["ci_files"] = listing(ci_files)
        with performing(self.run, "publish", Action("git_push", task.branch, details)):
            await upstream.publish(upstream.upstream_of(source), self.mirror, task.branch, commit, task.published)
        with self.run.transaction() as tx:
            tx.update(task, published=commit)
            tx.emit(self.run.source, ev.Published(task.branch, commit))
            runs.finish(tx, self.run.row)
            if messages.queued(tx, task.id):  # the person wrote while the gates ran
                lifecycle.reopen(tx, task)
            else:
                lifecycle.move(tx, task, "awaiting_user")
