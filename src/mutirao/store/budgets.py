"""What has been spent, and whether the next model call may be made."""

import math
from datetime import date
from typing import Any

import sqlalchemy as sa

from mutirao.core.conversation import Usage
from mutirao.core.text import count
from mutirao.store.rows import Budget, Project, RunRow
from mutirao.store.tables import budgets
from mutirao.store.transaction import Transaction

TASK_USD = 5.0
TASK_STEPS = 200
TASK_UNPRICED_TOKENS = 10_000_000

_SCOPES = ("task", "role", "session", "day")
_OF_RUN = (budgets.c.project_id == sa.bindparam("project"), budgets.c.scope.in_(map(sa.bindparam, _SCOPES)))
_READ = sa.select(budgets).where(*_OF_RUN)
COUNTERS = ("usd", "unpriced_tokens", "steps", "input_tokens", "cached_tokens")
_CHARGE = (
    sa.update(budgets)
    .where(*_OF_RUN)
    .values({name: budgets.c[name] + sa.bindparam(f"more_{name}") for name in COUNTERS})
)


def today() -> str:
    return f"day:{date.today()}"


def for_task(project_id: str, task_id: str, max_steps: int | None = None) -> Budget:
    return Budget(
        project_id=project_id,
        scope=f"task:{task_id}",
        max_usd=TASK_USD,
        max_tokens=TASK_UNPRICED_TOKENS,
        max_steps=max_steps or TASK_STEPS,
    )


def _keys(run: RunRow) -> dict[str, str]:
    return {
        "project": run.project_id,
        "task": f"task:{run.task_id}",
        "role": f"role:{run.task_id}:{run.role}",
        "session": f"session:{run.session_id}",
        "day": today(),
    }


def open_day(tx: Transaction, project_id: str) -> Budget:
    if day := tx.find(Budget, project_id, today()):
        return day
    limit = tx.get(Project, project_id).settings.daily_usd
    return tx.insert(Budget(project_id=project_id, scope=today(), max_usd=limit))


def charge(tx: Transaction, run: RunRow, usage: Usage) -> None:
    amounts = (usage.usd or 0, usage.tokens if usage.usd is None else 0, 1, usage.input_tokens, usage.cache_read_tokens)
    parameters = _keys(run) | {f"more_{name}": amount for name, amount in zip(COUNTERS, amounts, strict=True)}
    if tx.execute(_CHARGE, parameters).rowcount < len(_SCOPES):  # the first call of a day, or of a role
        new = {scope: key for scope, key in _keys(run).items() if not tx.find(Budget, run.project_id, key)}
        open_day(tx, run.project_id)
        if "role" in new:
            tx.insert(Budget(project_id=run.project_id, scope=new["role"]))
        tx.execute(_CHARGE, parameters | {scope: new.get(scope, "") for scope in _SCOPES})


def exhausted(tx: Transaction, run: RunRow, *, shared_only: bool = False) -> str | None:
    """Which limit has been reached, with the command that raises it. The shared ones hold up other tasks too."""
    rows = {row.scope.partition(":")[0]: row for row in tx.execute(_READ, _keys(run))}
    command = f"mutirao budget {run.task_id}"
    own = None if shared_only else _task_limit(rows["task"], command)
    return own or _shared_limit(rows["session"], rows.get("day"), command)


def _task_limit(task: Any, command: str) -> str | None:
    if task.steps >= task.max_steps:
        steps, more = count(task.max_steps, "step"), max(10, task.steps * 2)
        return f"The task has used its {steps}. Raise that with `{command} --steps {more}`."
    if task.usd >= task.max_usd:
        return f"The task has spent its ${task.max_usd:.2f}. Raise that with `{command} --usd {_more(task.usd)}`."
    if task.unpriced_tokens >= task.max_tokens:
        return (
            f"The task has used its {task.max_tokens:,} tokens of unknown price. "
            f"Raise that with `{command} --tokens {task.unpriced_tokens * 2}`."
        )
    return None


def _shared_limit(session: Any, day: Any, command: str) -> str | None:
    if session.max_usd is not None:
        if session.usd >= session.max_usd:
            more = _more(session.usd)
            return f"This run has spent its ${session.max_usd:.2f}. Raise that with `{command} --run {more}`."
    elif day and day.usd >= day.max_usd:
        return (
            f"The project has spent today's ${day.max_usd:.2f}. "
            f"Raise that with `{command} --day {_more(day.usd)}`, or resume the task tomorrow."
        )
    return None


def _more(spent: float) -> int:
    return max(1, math.ceil(spent * 2))
