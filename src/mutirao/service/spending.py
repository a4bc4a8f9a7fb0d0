"""Seeing and raising budgets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.service import leads
from mutirao.service.app import App, find_project, find_task
from mutirao.store import budgets, runs
from mutirao.store.rows import Budget, Project, RunRow, Task
from mutirao.store.tables import budgets as budget_table
from mutirao.store.tables import runs as run_table
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction


def overview(app: App, name: str | None) -> list[tuple[str, Budget]]:
    """Each project's day, then each unfinished task (or the work named) with the run that it belongs to."""
    with app.db.read() as tx:
        unfinished = tasks.c.state.not_in(FINISHED)
        chosen: Sequence[Task | RunRow] = (
            [_find_work(tx, name)] if name else tx.select(Task, unfinished, order="created_at")
        )
        rows = []
        for project in tx.select(Project, order="name"):
            unspent = Budget(project_id=project.id, scope=budgets.today(), max_usd=project.settings.daily_usd)
            rows.append((f"{project.name}, today", tx.find(Budget, project.id, unspent.scope) or unspent))
        for work in chosen:
            rows.append((work.id if isinstance(work, Task) else f"{work.id}, this turn", budgets.of_work(tx, work)))
            if (session := budgets.of_session(tx, work)).max_usd is not None:
                rows.append((f"the run of {work.id}", session))
    return rows


@dataclass(frozen=True)
class Use:
    """What one agent spent on one model in one day."""

    day: str
    agent: str
    role: str
    model: str
    spent: Budget


def usage(app: App, project_id: str, days: int | None = None) -> list[Use]:
    first = date.today() - timedelta(days - 1) if days else ""
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        span = budget_table.c.scope >= f"use:{first}", budget_table.c.scope.startswith("use:")
        rows = tx.select(Budget, budget_table.c.project_id == project_id, *span, order="scope")
    return [
        Use(day, agent, role, model, row) for row in rows for _, day, agent, role, model in [row.scope.split(":", 4)]
    ]


def totals(uses: Iterable[Use], by: str) -> dict[str, Budget]:
    groups: dict[str, list[Budget]] = {}
    for use in uses:
        groups.setdefault(getattr(use, by), []).append(use.spent)
    return {name: budgets.total(rows) for name, rows in groups.items()}


def _find_work(tx: Transaction, name: str) -> Task | RunRow:
    if not leads.is_lead(name):
        return find_task(tx, name)
    lead, _, idea = name.partition("@")
    if run := tx.find(RunRow, leads.find_idea(tx, idea).run_of(lead)):
        return run
    raise UsageError(f"{lead} has not started on this idea.")


def set_limits(
    app: App,
    name: str | None,
    repo: str | None,
    *,
    task_limits: dict[str, float],
    run_usd: float | None,
    day_usd: float | None,
) -> int:
    """Return how many paused runs this lets go on."""
    if (task_limits or run_usd is not None) and not name:
        raise UsageError("Name the task whose budget to set: `mutirao budget TASK --usd N`.")
    with app.write() as tx:
        task = _find_work(tx, name) if name else None
        project = tx.get(Project, task.project_id) if task else find_project(tx, repo)
        actor = app.require(tx, project.id, "owner")
        changes: list[tuple[Budget, dict[str, float]]] = []
        if task and task_limits:
            changes.append((budgets.of_work(tx, task), task_limits))
        if task and run_usd is not None:
            changes.append((budgets.of_session(tx, task), {"max_usd": run_usd}))
        if day_usd is not None:
            changes.append((budgets.open_day(tx, project.id), {"max_usd": day_usd}))
        details = {f"{row.scope} {limit}": str(value) for row, limits in changes for limit, value in limits.items()}
        action = Action("raise_budget", " ".join(budget.scope for budget, _ in changes), details)
        app.perform(tx, project.id, action)
        if day_usd is not None:
            tx.update(project, settings=replace(project.settings, daily_usd=day_usd))
        for budget, limits in changes:
            tx.update(budget, **limits)
            tx.emit(actor, ev.BudgetSet(budget.scope, limits))
        return _wake_affordable(tx, app, project)


def _wake_affordable(tx: Transaction, app: App, project: Project) -> int:
    paused = run_table.c.project_id == project.id, run_table.c.state == "waiting", run_table.c.waiting_for == "budget"
    freed = 0
    for run in tx.select(RunRow, *paused):
        if (limit := budgets.exhausted(tx, run)) is None:
            runs.wake(tx, run, app.person)
            freed += 1
        elif limit.note != run.waiting_note:  # or it would go on advising the raise that was just made
            runs.park(tx, run, "budget", limit.note, by=app.person)
    return freed
