"""A lead's branch: a task whose commit the server makes from what the lead recorded, with no working tree."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from mutirao.actions.workspace import Workspace
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.states import FINISHED, TaskKind
from mutirao.repo.mirror import Mirror
from mutirao.store import dependencies, messages, runs
from mutirao.store.rows import Base, Idea, RunRow, Task, new_id
from mutirao.store.runs import Run
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team import bases, lifecycle
from mutirao.team.leads import filing, kickoffs, repository
from mutirao.team.queueing import Queueing
from mutirao.team.team import Team

_CLOSED = "The person closed your branch {}. Hand in nothing more unless they ask: that would bring its files back."


def unfinished(tx: Transaction, idea_id: str, *kinds: TaskKind) -> list[Task]:
    theirs = tasks.c.session_id == idea_id, tasks.c.kind.in_(kinds or ("documents", "infrastructure"))
    return tx.select(Task, *theirs, tasks.c.state.not_in(FINISHED), order="created_at")


def _lead(tx: Transaction, task: Task) -> RunRow:
    return tx.get(RunRow, tx.get(Idea, task.session_id).run_of(task.developer or ""))


def lead_mending(tx: Transaction, task: Task) -> RunRow | None:
    return _lead(tx, task) if task.kind != "code" and task.state == "in_progress" else None


def tell_of_closing(tx: Transaction, task: Task) -> None:
    """Or the lead would mend a branch that is gone, and hand in a new one with only the mended files."""
    if lead := lead_mending(tx, task):
        _tell(tx, lead, _CLOSED.format(task.branch), from_person=True)


def _tell(tx: Transaction, lead: RunRow, text: str, *, from_person: bool) -> None:
    """What a person says takes the place of the lead's question. A gate's correction waits for the answer."""
    messages.enqueue(tx, lead, None, text)
    if answered := from_person and lead.waiting_for == "question":
        runs.withdraw(tx, lead)
    if answered or lead.waiting_for in ("message", "container"):
        runs.wake(tx, lead)


async def reading_room(team: Team, run: Run) -> Workspace:
    """A throwaway copy of the repository as it is now or, for Infra, of its own branch."""
    with run.db.read() as tx:
        idea, base = tx.get(Idea, run.row.session_id), tx.get(Base, run.row.base_id)
        own = unfinished(tx, idea.id, "infrastructure") if run.row.role in (names.INFRA, names.WORKFLOWS) else []
    commit = (own[-1].commit if own else None) or await repository.tip(run, idea)
    return await team.copy(run, base, commit, commit)


@dataclass(frozen=True, kw_only=True)
class Change:
    kind: TaskKind
    report: ev.GatesStarted
    description: str
    pages: Mapping[str, str]  # all of them, each time
    files: Mapping[str, str | None] | None = None  # only those that are new since the last time


async def submit(run: Run, idea: Idea, hand_in: ev.HandedIn, change: Change) -> None:
    """Put the change on the branch of its kind. One that has passed its gates stays, and a new one builds on it."""
    mirror = Mirror(run.folder.mirror)
    with run.db.read() as tx:
        earlier = unfinished(tx, idea.id, change.kind)
        returned = [task for task in earlier if task.state in ("in_progress", "blocked")]
        task = next((task for task in (*returned, *reversed(earlier)) if task.state != "awaiting_user"), None)
        last = task or next(reversed(earlier), None)
        base = tx.get(Base, last.base_id) if last else None
    if base is None:
        base = await repository.base_now(run, idea)
        base = base if idea.state == "building" else bases.for_reading(base)
    current = last.commit or "" if last else base.commit
    start = task.start if task else current
    under = start
    if change.files is not None:  # an earlier page may since have met a person's file of that name
        stale = [path for path in await mirror.changed_paths(current, start) if path in change.pages]
        under = await mirror.graft(current, start, stale)
    tree = await mirror.with_files(
        under, {**(change.files or {}), **await filing.place(mirror, start, idea, change.pages)}
    )
    if tree == await mirror.tree_of(current) and not returned:
        run.record(ev.BranchOpened(hand_in.call, None))
        return
    commit = await mirror.commit(tree, [start], f"{change.report.title}\n\n{change.report.summary}\n", time.time())
    await mirror.keep(f"bases/{commit}", commit)
    with run.transaction() as tx:
        if task is None or tx.get(Task, task.id).state in FINISHED:
            task = _new_task(tx, run, idea, base, start, change, None if task else last)
        stopped = tx.get(Task, task.id).waiting_for == "stop"
        # The gates may have rebuilt the branch meanwhile, and this commit stands where it stood before.
        footing = {"start": start, "stacked_on": task.stacked_on}
        tx.update(task, commit=commit, **footing, **({"rounds": 0} if task.state == "blocked" else {}))
        lifecycle.start_gates(tx, task, change.report, commit)
        task = tx.get(Task, task.id)
        if stopped:
            runs.park(tx, lifecycle.current_run(tx, task), "stop")
        else:
            lifecycle.hold_for_plan(tx, task)
        for other in returned[1:]:  # one hand-in answers them all, as they build on this one
            if tx.get(Task, other.id).state == "in_progress":
                lifecycle.start_gates(tx, other)
        tx.emit(run.source, ev.BranchOpened(hand_in.call, task.id))


def _new_task(
    tx: Transaction, run: Run, idea: Idea, base: Base, start: str, change: Change, beneath: Task | None
) -> Task:
    base = bases.register(tx, base, idea.id)
    queueing = Queueing(session=run.session, base=base, branch=idea.base_branch, max_steps=idea.max_steps)
    task = queueing.add(tx, change.report.title, description=change.description, kind=change.kind, key=new_id())
    task = tx.update(task, developer=run.row.role, start=start, stacked_on=tuple(dict.fromkeys((base.commit, start))))
    dependencies.add(tx, task.id, [beneath.id] if beneath else [])
    courier = RunRow(
        project_id=task.project_id,
        session_id=idea.id,
        base_id=base.id,
        task_id=task.id,
        role=names.COURIER,
        agent=run.row.role,
        lane=task.id,
    )
    runs.create(tx, courier)
    return task


async def relay(team: Team, run: Run) -> None:
    """The courier's work: whatever a developer would be told goes into the lead's queue."""
    with run.transaction() as tx:
        messages.deliver(tx, run)
    relayed, history = run.journal.last(ev.Relayed), run.journal.history
    told = [
        entry
        for entry in history[relayed.upto if relayed else 0 :]
        if isinstance(entry, ev.Told) and entry.source != "server"  # the server's notes are about a working tree
    ]
    with run.transaction() as tx:
        task = run.task(tx)
        lead = _lead(tx, task)
        tx.emit(run.source, ev.Relayed(len(history)))
        if told:
            text = kickoffs.correction(task, [entry.text for entry in told])
            _tell(tx, lead, text, from_person=any(entry.source == "person" for entry in told))
            runs.park(tx, run.row, "colleague")
        else:  # resumed with nothing to mend, so the gates judge it again
            lifecycle.start_gates(tx, task, commit=task.commit)
