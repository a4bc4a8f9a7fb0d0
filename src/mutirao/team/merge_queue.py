"""Trying a backlog's finished branches together, before a person sees them.

The queue is a chain of merges in the mirror: the base branch's tip, then each ready task in turn. A task
joins when the chain with it passes the check. One that does not fit is rebuilt on the task that it clashes
with, so that its own gates show its developer the conflict or the failure.
"""

import time
from dataclasses import dataclass
from typing import NoReturn

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.evidence import CheckResult
from mutirao.core.text import listing
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.store import dependencies, runs
from mutirao.store.rows import Base, MergeQueue, Task
from mutirao.store.runs import Run, Suspended
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team import bases, checking, lifecycle, stacking
from mutirao.team.team import Team


@dataclass(frozen=True)
class Place:
    queue: MergeQueue
    head: str  # the queue with the task in it

    def take(self, tx: Transaction, task: Task) -> bool:
        """False if the queue has changed since it was tried."""
        if tx.find(MergeQueue, task.project_id, task.base_branch) != self.queue:
            return False
        tx.update(self.queue, head=self.head)
        return True


@dataclass(frozen=True)
class Trial:
    commit: str | None  # the merge, if the task fits
    conflicts: tuple[str, ...] = ()
    failure: str = ""


class Applicant:
    def __init__(self, team: Team, run: Run, task: Task, base: Base, commit: str) -> None:
        self.team, self.run, self.task, self.base, self.commit = team, run, task, base, commit
        self.mirror = Mirror(run.folder.mirror)

    async def find_place(self) -> Place:
        """Raise Suspended while it waits for its turn, and once it has been sent to be rebuilt."""
        if self.run.row.lane != names.QUEUE_LANE:  # one task is tried at a time
            with self.run.transaction() as tx:
                runs.move(tx, self.run.row, "ready", lane=names.QUEUE_LANE)
            raise Suspended
        queue = await self._queue()
        trial = await self._try(queue.head, since=self.task.start)
        if trial.failure:  # a flaky test should not tie two tasks together
            trial = await self._try(queue.head, since=self.task.start)
        if trial.commit:
            await self.mirror.keep("queue", trial.commit)
            return Place(queue, trial.commit)
        await self._rebuild_on_rivals(queue, trial)
        raise Suspended

    async def _queue(self) -> MergeQueue:
        task = self.task
        tip = await upstream.follow(upstream.upstream_of(self.run.project.source), self.mirror, task.base_branch)
        with self.run.db.read() as tx:
            queue = tx.find(MergeQueue, task.project_id, task.base_branch)
            if queue and queue.base == tip:
                return queue
            members = self._members(tx)
        head, misfits = tip, []
        for member, commit in members:
            merge = await self.mirror.merge(head, commit)
            if merge.conflicts:
                misfits.append(member)
            else:
                head = await self.mirror.commit(merge.tree, [head, commit], member, time.time())
        if misfits:
            await self._evict(misfits, tip)
        with self.run.transaction() as tx:
            if members == self._members(tx):
                return tx.put(MergeQueue(project_id=task.project_id, branch=task.base_branch, base=tip, head=head))
            runs.move(tx, self.run.row, "ready")
        raise Suspended

    async def _evict(self, members: list[str], tip: str) -> NoReturn:
        """The base branch has moved and broken these ready tasks. They are rebuilt on it, and this one tries again."""
        newer = (await bases.survey(self.mirror, self.run.project, tip)).base
        with self.run.transaction() as tx:
            for name in members:
                if (member := tx.get(Task, name)).state == "awaiting_user":
                    lifecycle.start_gates(tx, stacking.move_to_base(tx, member, newer), commit=member.published)
            runs.move(tx, self.run.row, "ready")
        raise Suspended

    def _members(self, tx: Transaction) -> list[tuple[str, str]]:
        query = sa.select(tasks.c.id, tasks.c.published).where(
            tasks.c.state == "awaiting_user",
            tasks.c.project_id == self.task.project_id,
            tasks.c.base_branch == self.task.base_branch,
            tasks.c.key.is_not(None),
        )
        return [(row.id, row.published) for row in tx.execute(query.order_by(tasks.c.ready_at))]

    async def _try(self, onto: str, since: str | None = None) -> Trial:
        """Given `since`, git need not walk the whole queue to find where the task began."""
        merge = await self.mirror.merge(onto, self.commit, since=since)
        if merge.conflicts:
            return Trial(None, conflicts=tuple(merge.conflicts))
        commit = await self.mirror.commit(merge.tree, [onto, self.commit], self.task.id, self.run.row.created_at)
        result = await self._judge(commit, onto)
        return Trial(commit) if result.outcome == "pass" else Trial(None, failure=result.summary)

    async def _judge(self, merge: str, onto: str) -> CheckResult:
        if self.task.kind == "documents":
            return checking.NO_CHECK
        known = await checking.known_pass(self.run, self.base, merge)
        return known or await checking.judge_commit(self.team, self.run, self.base, merge, onto, merging=self.commit)

    async def _rebuild_on_rivals(self, queue: MergeQueue, trial: Trial) -> None:
        chain = await self.mirror.first_parents(queue.base, queue.head)
        heads = [queue.base, *(commit for commit, _ in chain)]
        low, high = 0, len(chain)  # the shortest start of the queue that the task does not fit
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if (await self._try(heads[middle])).commit else (low, middle)
        rivals = [task_id for _, task_id in chain[:low]]
        if rivals and (await self._judge(heads[low], heads[low - 1])).outcome != "pass":  # even without this task
            await self._evict(rivals[-1:], queue.base)
        with_last_alone = bool(rivals) and not (await self._try(f"{heads[low]}^2")).commit
        project = self.run.project
        newer = None if with_last_alone else (await bases.survey(self.mirror, project, queue.base)).base

        with self.run.transaction() as tx:
            if tx.find(MergeQueue, queue.project_id, queue.branch) != queue:
                runs.move(tx, self.run.row, "ready")
                return
            rivals = rivals[-1:] if with_last_alone else rivals
            problem = f"it conflicts in {listing(trial.conflicts)}" if trial.conflicts else f"then {trial.failure}"
            tx.emit(self.run.source, ev.QueueRefused(tuple(rivals), problem))
            dependencies.add(tx, self.task.id, rivals)
            task = stacking.move_to_base(tx, self.task, newer) if newer else self.task
            if stacking.is_current(tx, tx.get(Task, task.id)):  # nothing is left to rebuild it on
                correction = f"Merged with the other finished work, your change fails: {problem}. Find out why."
                lifecycle.send_back(tx, self.run.row, f"merged with other work, {problem}", correction)
            else:
                lifecycle.start_gates(tx, task, commit=self.commit)
