"""One cycle of the gates: commit, check, QA, SecOps, the merge queue, publish.

The QA lead is this code. Each stage records its result, and a cycle that is woken or rescued walks the
stages again and skips what is already recorded. A stage that hands the task on raises Suspended.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from mutirao.actions.proposals import performing
from mutirao.core import changes, names
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.changes import FileChange
from mutirao.core.errors import Failed
from mutirao.core.evidence import Evidence
from mutirao.core.pull_requests import inert
from mutirao.core.states import DELIVERED
from mutirao.core.text import decode, listing, one_line
from mutirao.repo import upstream
from mutirao.repo.forges.accounts import forge_of, require_forge
from mutirao.repo.mirror import ChangeTooLarge, Mirror
from mutirao.store import dependencies, log, messages, runs
from mutirao.store.rows import Base
from mutirao.store.runs import Run, Suspended
from mutirao.store.tables import events as event_table
from mutirao.store.transaction import Transaction
from mutirao.team import bases, briefs, checking, lifecycle, merge_queue, pull_requests, scanning, stacking
from mutirao.team.cross_runs import cross_run
from mutirao.team.team import Team, developer_tree


async def run_gates(team: Team, run: Run) -> None:
    team.secrets.warm()
    await Cycle(team, run).walk()


class Cycle:
    def __init__(self, team: Team, run: Run) -> None:
        self.team, self.run, self.journal = team, run, run.journal
        self.mirror = Mirror(run.folder.mirror)
        with team.db.read() as tx:
            self.task, self.base = run.task(tx), tx.get(Base, run.row.base_id)
        self.report = self.journal.all(ev.GatesStarted)[0]
        message = f"{self.report.title}\n\n{self.report.summary.strip()}\n"
        # A list's plain numbers recur in the next one, and an issue is named by its pull request.
        if (ticket := self.task.reference) and not ticket.isdigit() and not self.task.issue:
            message += f"\nTicket: {one_line(ticket)}\n"
        self.message = inert(message) if upstream.is_url(run.project.source) else message  # a forge obeys commits too

    @property
    def evidence(self) -> Evidence:
        assert self.task.evidence
        return self.task.evidence

    async def walk(self) -> None:
        if self.task.kind != "code":
            self._wait_for_plan()
        committed = self.journal.last(ev.Committed) or await self._commit()
        await self._keep_footing(committed.commit)
        if self.task.evidence is None:
            await self._describe(committed)
        if self.task.kind != "documents":
            await self._check()
            await self._review()
        await self._scan()
        place = None
        if self.task.from_backlog:
            applicant = merge_queue.Applicant(self.team, self.run, self.task, self.base, committed.commit)
            place = await applicant.find_place()
        await self._publish(place)

    def _wait_for_plan(self) -> None:
        with self.run.transaction() as tx:
            held = lifecycle.hold_for_plan(tx, self.run.task(tx))
        if held:
            raise Suspended

    def _send_back(self, reason: str, correction: str | None = None) -> NoReturn:
        with self.run.transaction() as tx:
            lifecycle.send_back(tx, self.run.row, one_line(reason, 400), correction or briefs.after_refusal(reason))
        raise Suspended

    def _add_evidence(self, *events: ev.Event, **found: Any) -> None:
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, evidence=replace(self.evidence, **found))
            tx.emit(self.run.source, *events)

    async def _commit(self) -> ev.Committed:
        tree = developer_tree(self.run, self.task)
        if not tree.exists():
            with self.run.transaction() as tx:  # no fault of the developer's, so it costs no round
                lifecycle.tell_developer(tx, self.task, briefs.after_lost_tree())
                lifecycle.reopen(tx, self.task)
            raise Suspended
        try:
            with performing(self.run, "commit", Action("git_commit", self.task.branch)):
                snapshot = await tree.snapshot()
                # One commit each time, so what a correction removed is in no published history.
                commit = await self.mirror.commit(
                    snapshot.tree, [self.task.start], self.message, self.run.row.created_at
                )
                await self.mirror.keep(f"tasks/{self.task.id}", commit)
        except Failed as error:
            if error.failure.origin != "code":
                raise
            self._send_back(error.failure.reason)
        committed = ev.Committed(commit, snapshot.nested_repositories, await tree.ignored_among(self.report.written))
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, commit=commit)
            tx.emit(self.run.source, committed)
        return committed

    async def _keep_footing(self, commit: str) -> None:
        """Wait for any task that this one needs and that was taken back, then rebuild on what has changed."""
        with self.run.db.read() as tx:
            if stacking.is_current(tx, self.task):
                return
        with self.run.transaction() as tx:
            if waiting := [need.id for need in dependencies.needs(tx, self.task.id) if need.state not in DELIVERED]:
                runs.park(tx, self.run.row, "dependency", f"It builds on {listing(waiting)}.")
        if not waiting:
            await stacking.rebuild(self.run, commit, self.message)
        raise Suspended

    async def _changes(self, commit: str) -> list[FileChange]:
        try:
            return await self.mirror.changes(self.task.start, commit)
        except ChangeTooLarge as error:
            self._send_back(str(error))

    async def _describe(self, committed: ev.Committed) -> None:
        files = await self._changes(committed.commit)
        ignored = (
            f"git ignores {listing(committed.ignored)}, so the commit leaves that out" if committed.ignored else ""
        )
        if nested := listing(committed.nested_repositories):
            self._send_back(f"Nested git repositories cannot be committed: {nested}. Remove their .git, or them.")
        if marked := changes.conflicted(files):
            self._send_back(f"Conflict markers remain in {listing(marked)}.")
        if not files and ignored:
            self._send_back(f"The commit is empty: {ignored}. Move that work, un-ignore it, or delete it.")
        if not files:
            self._close_unchanged()
        planned = self.task.kind == "code" and self.task.module
        documents_only = all(changes.is_document(file.path) for file in files)
        words_alone = "it changes documents alone, and no code" if planned and documents_only else ""
        _, added, removed = await self.mirror.describe(self.task.start, committed.commit)
        evidence = Evidence(
            commit=committed.commit,
            summary=self.report.summary,
            files=len(files),
            added=added,
            removed=removed,
            change_flags=changes.flags(files, self.base.recipe.check),
            notices=tuple(filter(None, (changes.dependency_notice(files), ignored, words_alone))),
        )
        with self.run.transaction() as tx:
            self.task = tx.update(self.task, commit=committed.commit, evidence=evidence)

    def _close_unchanged(self) -> NoReturn:
        with self.run.transaction() as tx:
            if messages.queued(tx, self.task.id):
                lifecycle.reopen(tx, self.task)
            else:
                note = f"No change. The developer says: {one_line(self.report.summary, 600)}"
                lifecycle.move(tx, self.task, "closed", note)
        raise Suspended

    async def _check(self) -> None:
        commit, check = self.evidence.commit, self.evidence.check
        if check is None:
            check = await checking.judge_commit(
                self.team, self.run, self.base, commit, self.task.start, counts_tests=self.task.kind == "code"
            )
            self._add_evidence(ev.Checked(commit, check), check=check)
        if check.outcome != "pass":
            self._send_back(check.summary, briefs.after_check(self.base.recipe.check, check, self.evidence.notices))
        if self.evidence.cross_runs is None and not check.unchecked and self.task.kind == "code":
            result = await cross_run(self.team, self.run, self.base, self.task.start, commit, check)
            self._add_evidence(ev.CrossChecked(commit, result), cross_runs=result)

    async def _review(self) -> None:
        reviews = tuple(done.review for done in self.journal.all(ev.DelegationCompleted))
        if reviews != self.evidence.reviews:
            self._add_evidence(reviews=reviews)
        settled = {review.reviewer for review in reviews}
        settled.update(dispensed.reviewer for dispensed in self.journal.all(ev.DelegationDispensed))
        if names.QA not in settled:
            await self._delegate(names.QA)
        if names.SPECIALIST not in settled:
            asked = "\n".join((self.task.description, *self.task.criteria, *self.task.notes))
            if changes.needs_specialist(asked, await self.mirror.changed_paths(self.task.start, self.evidence.commit)):
                await self._delegate(names.SPECIALIST)
            reason = "neither the task nor the changed paths concern performance or security"
            self.run.record(ev.DelegationDispensed(names.SPECIALIST, reason))
        if objections := [review for review in reviews if review.verdict != "approved"]:
            reason = "; ".join(f"{review.reviewer}: {review.summary}" for review in objections)
            self._send_back(reason, briefs.after_review(objections, self.task.notes))

    async def _delegate(self, reviewer: str) -> NoReturn:
        """Start the reviewer's run and wait for it. Its verdict wakes this one."""
        commit = self.evidence.commit
        diff = decode(await self.mirror.diff(self.task.start, commit))
        if len(diff) > briefs.MAX_DIFF_CHARACTERS:
            diff = briefs.in_place_of_diff((await self.mirror.describe(self.task.start, commit))[0])
        is_stacked = self.task.start != self.base.commit
        known = await checking.known_pass(self.run, self.base, self.task.start) if is_stacked else None
        with self.run.transaction() as tx:
            before = briefs.at_start(bases.describe(tx, self.base.id), is_stacked=is_stacked, known=known)
            needs, history = dependencies.needs(tx, self.task.id), self._since_verdict(tx, reviewer)
            brief = briefs.for_reviewer(self.task, needs, self.evidence, before, diff, history)
            tx.emit(self.run.source, ev.DelegationStarted(reviewer, commit))
            lifecycle.delegate(tx, self.run.row, ev.RunStarted(reviewer, self.base.context, brief))
        raise Suspended

    def _since_verdict(self, tx: Transaction, reviewer: str) -> list[ev.Event]:
        kinds = (ev.DelegationCompleted, ev.Rebuilt, ev.TaskReturned, ev.MessagesDelivered)
        history: list[ev.Event] = []
        for record in reversed(log.before(tx, None, 200, event_table.c.task_id == self.task.id, kinds=kinds)):
            history.insert(0, event := record.event)
            if isinstance(event, ev.DelegationCompleted) and event.review.reviewer == reviewer:
                return history
        return []

    async def _scan(self) -> None:
        commit, scan = self.evidence.commit, self.evidence.scan
        if scan is None or scan.outcome != "pass":
            with self.run.transaction() as tx:
                self.task = lifecycle.move(tx, self.task, "awaiting_secops")
            files = [*await self._changes(commit), FileChange("(commit message)", None, self.message.encode())]
            with performing(self.run, "scan", Action("scan", self.task.branch, {"commit": commit})):
                on_base = partial(self.mirror.holds, self.task.start)
                scan = await scanning.scan(files, self.team.secrets, on_base, self.task.waived)
            self._add_evidence(ev.Scanned(commit, scan), scan=scan)
        if scan.outcome == "could_not_run":
            raise Failed(
                "infra", f"The security scan could not run: {scan.error}.", "Run `mutirao doctor`, then resume."
            )
        if scan.outcome == "fail":
            self._send_back(f"SecOps: {listing(map(str, scan.blocking), 3)}", briefs.after_scan(scan.blocking))

    async def _publish(self, place: merge_queue.Place | None) -> None:
        commit, source = self.evidence.commit, self.run.project.source
        details = {"commit": commit}
        if upstream.is_url(source):
            details["remote"] = source
            if ci_files := list(filter(changes.is_ci, await self.mirror.changed_paths(self.base.commit, commit))):
                details["ci_files"] = listing(ci_files)
        with self.run.db.read() as tx:
            # A push may have landed just before a crash, with no record but its approval.
            pushes = [event.action for event in log.of_task(tx, self.task.id, ev.ActionCreated)]
            ours = {action.details["commit"] for action in pushes if action.type == "git_push"}
        if forge := require_forge(source) if self.task.issue or self.task.pull_request else forge_of(source):
            await pull_requests.require_wanted(forge, self.task)
        with performing(self.run, "publish", Action("git_push", self.task.branch, details)):
            target = upstream.upstream_of(source)
            await upstream.publish(target, self.mirror, self.task.branch, commit, self.task.stacked_on, ours)
        if forge:
            await pull_requests.offer(forge, self.run, replace(self.task, published=commit), self.team.secrets)
        with self.run.transaction() as tx:
            task = tx.update(self.run.task(tx), published=commit, ready_at=time.time())
            tx.emit(self.run.source, ev.Published(task.branch, commit))
            if messages.queued(tx, task.id):  # the person wrote while the gates ran
                lifecycle.reopen(tx, task)
            elif stacking.is_current(tx, task) and (place is None or place.take(tx, task)):
                runs.finish(tx, self.run.row)
                lifecycle.move(tx, task, "awaiting_user")
            else:
                runs.move(tx, self.run.row, "ready")
