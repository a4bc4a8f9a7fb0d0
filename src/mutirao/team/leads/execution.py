"""Turning an approved plan into the project's commands and its developers' tasks."""

from dataclasses import replace
from graphlib import TopologicalSorter

from mutirao.core import documents
from mutirao.core import events as ev
from mutirao.core.artifacts import Artifacts, Commands, ExecutionPlan
from mutirao.core.states import FINISHED
from mutirao.core.text import one_line
from mutirao.store import dependencies
from mutirao.store.rows import Base, Idea, Project, Task
from mutirao.store.runs import Run
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team import bases, lifecycle, stacking
from mutirao.team.leads import branches, repository
from mutirao.team.queueing import Queueing


async def activate(run: Run, idea: Idea, known: Artifacts) -> None:
    """Safe to repeat. The last transaction settles the Dev lead's hand-in."""
    if commands := commands_to_adopt(run, known):
        _adopt(run, commands, await repository.base_now(run, idea))
    base = await repository.base_now(run, idea)
    with run.transaction() as tx:
        base = bases.register(tx, base, idea.id)
        idea = tx.update(tx.get(Idea, idea.id), state="building", holder=None)
        for task in tx.select(Task, tasks.c.session_id == idea.id, tasks.c.state.not_in(FINISHED)):
            before = tx.get(Base, task.base_id)
            outdated = (before.recipe, before.bare) != (base.recipe, base.bare) and task.state != "awaiting_user"
            if outdated or task.waiting_for == "plan":
                stacking.move_to_base(tx, task, base)
            if task.waiting_for == "plan":
                lifecycle.start_gates(tx, task, commit=task.commit)
        queueing = Queueing(session=run.session, base=base, branch=idea.base_branch, max_steps=idea.max_steps)
        version = in_force.version if (in_force := known.get(Commands)) else 0
        tx.emit(run.source, ev.ExecutionActivated(_queue(tx, queueing, known), version), ev.HandInSettled())


def commands_to_adopt(run: Run, known: Artifacts) -> Commands | None:
    """Each version is adopted once, so a later plan does not undo what the person has set since."""
    commands, last = known.get(Commands), run.journal.last(ev.ExecutionActivated)
    return None if commands and last and last.commands == commands.version else commands


def _adopt(run: Run, commands: Commands, in_force: Base) -> None:
    with run.transaction() as tx:
        project = tx.get(Project, run.project.id)
        settings = replace(project.settings, start=commands.start)
        if commands.setup != in_force.recipe.setup:
            settings = replace(settings, setup_is_proposed=True)
        if (commands.setup, commands.check) != (in_force.recipe.setup, in_force.recipe.check):
            files = branches.unfinished(tx, run.row.session_id, "infrastructure")
            needed = files[-1].id if files else None
            settings = replace(settings, setup=commands.setup, check=commands.check, commands_need=needed)
        if changed := settings.changed_from(project.settings):
            tx.update(project, settings=settings)
            tx.emit(run.source, ev.ProjectConfigured(tuple(changed)))


def _queue(tx: Transaction, queueing: Queueing, known: Artifacts) -> tuple[str, ...]:
    """A revised plan adds tasks, and changes or drops those that have not started. Return the new ones."""
    plan, idea_id = known.get(ExecutionPlan), queueing.session.id
    assert plan
    queued = {task.key: task for task in tx.select(Task, tasks.c.session_id == idea_id, tasks.c.kind == "code")}
    groundwork = [task.id for task in branches.unfinished(tx, idea_id)]
    planned, needs = {task.id: task for task in plan.tasks}, plan.needs()
    made: dict[str, Task] = {}
    added = []
    for name in TopologicalSorter(needs).static_order():
        item, key = planned[name], f"{idea_id}:{name}"
        text = {"description": documents.for_developer(item, known), "criteria": item.criteria, "module": item.module}
        if (task := queued.pop(key, None)) is None:
            task = queueing.add(tx, item.title, key=key, **text)
            added.append(task.id)
        made[name] = task
        if task.run_id is None and task.state not in FINISHED:
            tx.update(task, title=one_line(item.title, 72), **text)
            stacking.move_to_base(tx, task, queueing.base)
            wanted = [made[need].id for need in needs[name] if made[need].state not in FINISHED]
            dependencies.replace(tx, {task.id: {*groundwork, *wanted}})
    for task in queued.values():
        if task.run_id is None and task.state not in FINISHED:
            tx.update(task, key=f"{task.id}:{task.key}")  # a later plan may use its id again
            lifecycle.move(tx, task, "closed", "The plan no longer has it.")
    return tuple(added)
