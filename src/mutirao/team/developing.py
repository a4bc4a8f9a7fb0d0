"""A developer's work on a task, from its claim to its report."""

import time

from mutirao.agent.agent import Agent
from mutirao.agent.loop import advance
from mutirao.core import events as ev
from mutirao.core.errors import Failed, Failure
from mutirao.core.steps import Finished
from mutirao.core.text import one_line
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.store import messages
from mutirao.store.rows import Base, RunRow
from mutirao.store.runs import Run
from mutirao.team import lifecycle, names
from mutirao.team.roles import ROLES
from mutirao.team.team import Team, tree_name


async def play(team: Team, run: Run, commit: str | None) -> Finished:
    """Let the run's model work until it calls a finishing tool."""
    model = team.models.get(run.session.models.of(run.row.role))
    outcome = await advance(Agent(ROLES[run.row.role], model, await team.workspace(run, commit)))
    if isinstance(outcome, Failure):
        raise Failed(**vars(outcome))
    return outcome


async def develop(team: Team, run: Run) -> None:
    with team.db.read() as tx:
        commit = run.task(tx).commit
    while True:
        report = await play(team, run, commit)
        if report.tool == "report_blocked":
            advice = "Answer it with `mutirao say`, or mend the cause and resume it."
            raise Failed("model", f"The developer says that it is blocked: {report.arguments['reason']}", advice)
        await (await team.workspace(run, commit)).ensure_tree()
        await team.release(run.id)
        with run.transaction() as tx:
            if not messages.deliver(tx, run):
                task = run.task(tx)
                title = one_line(report.arguments["title"] or "") or task.title
                lifecycle.start_gates(tx, task, ev.GatesStarted(title, report.arguments["summary"]))
                return


def tree_of(run: Run, developer: RunRow) -> Tree:
    return Tree(run.folder.trees / tree_name(developer), Mirror(run.folder.mirror))


async def preserve(run: Run) -> None:
    """Keep a developer's files as a commit in the mirror. It has not been scanned, so it is not published."""
    tree = tree_of(run, run.row)
    if run.row.role != names.DEVELOPER or not tree.exists():
        return
    with run.db.read() as tx:
        task, base = run.task(tx), tx.get(Base, run.row.base_id)
    snapshot = await tree.snapshot()
    if not await tree.mirror.changed_paths(task.commit or base.commit, snapshot.tree):
        return
    commit = await tree.mirror.commit(snapshot.tree, [base.commit], f"Unfinished: {task.title}", time.time())
    await tree.mirror.keep(f"tasks/{task.id}", commit)
    with run.transaction() as tx:
        tx.update(task, commit=commit)
        tx.emit(run.source, ev.WorkPreserved(commit))
