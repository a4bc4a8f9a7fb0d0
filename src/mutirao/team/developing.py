"""A developer's work on a task, from its claim to its report."""

import time

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import Failed
from mutirao.core.text import one_line
from mutirao.store import messages
from mutirao.store.runs import Run
from mutirao.store.transaction import Transaction
from mutirao.team import briefs, lifecycle, stacking
from mutirao.team.playing import play
from mutirao.team.team import Team, developer_tree


async def develop(team: Team, run: Run) -> None:
    if not run.journal.tree:
        await stacking.stack_new(run)
    while True:
        if _has_handed_in(run):
            with run.transaction() as tx:
                _deliver(tx, run)
        workspace = await team.desk(run)
        if not run.journal.history:
            workspace.warm()
        report = await play(team, workspace)
        if report.tool == "report_done":
            await workspace.ensure_tree()
            await team.release(run.id)
        with run.transaction() as tx:
            if _deliver(tx, run):
                continue
            if report.tool == "report_blocked":
                advice = f"Answer it with `mutirao revise {run.row.task_id} TEXT`, or mend the cause and resume it."
                raise Failed("model", f"The developer says that it is blocked: {report.arguments['reason']}", advice)
            task = run.task(tx)
            title = one_line(report.arguments["title"] or "") or task.title
            lifecycle.start_gates(
                tx, task, ev.GatesStarted(title, report.arguments["summary"], tuple(run.journal.written))
            )
            return


def _has_handed_in(run: Run) -> bool:
    last = next((entry for entry in reversed(run.journal.history) if not isinstance(entry, ev.Told)), None)
    return isinstance(last, ev.ToolResult) and last.tool == "report_done" and last.finish is not None


def _deliver(tx: Transaction, run: Run) -> bool:
    """A model that has reported would otherwise take a message for the start of a chat."""
    if _has_handed_in(run) and messages.queued(tx, run.row.handle):
        tx.emit(run.source, ev.Told(briefs.before_late_message(), "server"))
    return messages.deliver(tx, run)


async def preserve(run: Run) -> None:
    """Keep a developer's files as a commit in the mirror. It has not been scanned, so it is not published."""
    if run.row.role != names.DEVELOPER:
        return
    with run.transaction() as tx:  # an owner that was fenced out must not touch the tree
        task = run.task(tx)
    tree = developer_tree(run, task)
    in_the_gates = task.evidence is not None and task.run_id != run.id
    if in_the_gates or not tree.exists():
        return
    snapshot = await tree.snapshot()
    if snapshot.tree == await tree.mirror.tree_of(task.commit or task.start):
        return
    commit = await tree.mirror.commit(snapshot.tree, [task.start], f"Unfinished: {task.title}", time.time())
    await tree.mirror.keep(f"tasks/{task.id}", commit)
    with run.transaction() as tx:
        tx.update(task, commit=commit)
        tx.emit(run.source, ev.WorkPreserved(commit))
