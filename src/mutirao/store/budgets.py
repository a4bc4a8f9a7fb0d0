"""What has been spent, and whether the next model call may be made."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import sqlalchemy as sa

from mutirao.core.conversation import Usage
from mutirao.core.text import count
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Budget, Project, RunRow, Task
from mutirao.store.tables import budgets
from mutirao.store.transaction import Transaction

TASK_USD = 5.0
TASK_STEPS = 200
TASK_UNPRICED_TOKENS = 10_000_000

_LIMITED = ("task", "session", "day")
_SCOPES = (*_LIMITED, "role", "use")
_OF_PROJECT = budgets.c.project_id == sa.bindparam("project")
_READ = Prepared(sa.select(budgets).where(_OF_PROJECT, budgets.c.scope.in_(map(sa.bindparam, _LIMITED))))
COUNTERS = ("usd", "unpriced_tokens", "steps", "input_tokens", "cached_tokens")
_CHARGE = Prepared(
    sa.update(budgets)
    .where(_OF_PROJECT, budgets.c.scope.in_(map(sa.bindparam, _SCOPES)))
    .values({name: budgets.c[name] + sa.bindparam(f"more_{name}") for name in COUNTERS})
)


def today() -> str:
    return f"day:{date.today()}"


def _own_scope(work: Task | RunRow) -> str:
    if isinstance(work, Task):
        return f"task:{work.id}"
    return f"{'task' if work.task_id else 'turn'}:{work.handle}"


def for_work(work: Task | RunRow, max_steps: int | None = None) -> Budget:
    """A task's, or that of each turn of a lead."""
    return Budget(
        project_id=work.project_id,
        scope=_own_scope(work),
        max_usd=TASK_USD,
        max_tokens=TASK_UNPRICED_TOKENS,
        max_steps=max_steps or TASK_STEPS,
    )


def of_work(tx: Transaction, work: Task | RunRow) -> Budget:
    return tx.get(Budget, work.project_id, _own_scope(work))


def of_session(tx: Transaction, work: Task | RunRow) -> Budget:
    return tx.get(Budget, work.project_id, f"session:{work.session_id}")


def renew(tx: Transaction, lead: RunRow) -> None:
    tx.update(of_work(tx, lead), **dict.fromkeys(COUNTERS, 0))


def total(rows: Collection[Budget]) -> Budget:
    sums: dict[str, Any] = {name: sum(getattr(row, name) for row in rows) for name in COUNTERS}
    return Budget(project_id="", scope="", **sums)


def _keys(run: RunRow, model: str = "") -> dict[str, str]:
    return {
        "project": run.project_id,
        "task": _own_scope(run),
        "role": f"role:{run.task_id or run.session_id}:{run.role}",
        "session": f"session:{run.session_id}",
        "day": today(),
        "use": f"use:{date.today()}:{run.agent}:{run.role}:{model}",
    }


def open_day(tx: Transaction, project_id: str) -> Budget:
    if day := tx.find(Budget, project_id, today()):
        return day
    limit = tx.get(Project, project_id).settings.daily_usd
    return tx.insert(Budget(project_id=project_id, scope=today(), max_usd=limit))


def charge(tx: Transaction, run: RunRow, model: str, usage: Usage) -> None:
    amounts = (usage.usd or 0, usage.tokens if usage.usd is None else 0, 1, usage.input_tokens, usage.cache_read_tokens)
    keys = _keys(run, model)
    parameters = keys | {f"more_{name}": amount for name, amount in zip(COUNTERS, amounts, strict=True)}
    if tx.change(_CHARGE, parameters) < len(_SCOPES):  # the first call of a day, or of a role
        new = {scope: keys[scope] for scope in _SCOPES if not tx.find(Budget, run.project_id, keys[scope])}
        open_day(tx, run.project_id)
        for scope in new.keys() - {"day"}:
            tx.insert(Budget(project_id=run.project_id, scope=new[scope]))
        tx.change(_CHARGE, parameters | {scope: new.get(scope, "") for scope in _SCOPES})


@dataclass(frozen=True)
class Limit:
    """One that has been reached, and a higher one to suggest."""

    handle: str
    reason: str
    option: Literal["steps", "usd", "tokens", "run", "day"]  # of `mutirao budget`
    suggested: int

    @property
    def command(self) -> str:
        return f"mutirao budget {self.handle} --{self.option} {self.suggested}"

    @property
    def note(self) -> str:
        otherwise = ", or resume it tomorrow" if self.option == "day" else ""
        return f"{self.reason} Raise that with `{self.command}`{otherwise}."


def exhausted(tx: Transaction, run: RunRow, *, shared_only: bool = False) -> Limit | None:
    """The shared limits hold up other tasks too."""
    rows = {row.scope.partition(":")[0]: row for row in tx.query(_READ, _keys(run))}
    work = "task" if run.task_id else "turn"
    own = None if shared_only else _own_limit(run.handle, work, rows[work])
    return own or _shared_limit(run.handle, rows["session"], rows.get("day"))


def _own_limit(handle: str, work: str, own: Any) -> Limit | None:
    if own.steps >= own.max_steps:
        reason = f"The {work} has used its {count(own.max_steps, 'step')}."
        return Limit(handle, reason, "steps", max(10, own.steps * 2))
    if own.usd >= own.max_usd:
        return Limit(handle, f"The {work} has spent its ${own.max_usd:.2f}.", "usd", _more(own.usd))
    if own.unpriced_tokens >= own.max_tokens:
        reason = f"The {work} has used its {own.max_tokens:,} tokens of unknown price."
        return Limit(handle, reason, "tokens", own.unpriced_tokens * 2)
    return None


def _shared_limit(handle: str, session: Any, day: Any) -> Limit | None:
    if session.max_usd is not None:
        if session.usd >= session.max_usd:
            return Limit(handle, f"This run has spent its ${session.max_usd:.2f}.", "run", _more(session.usd))
    elif day and day.usd >= day.max_usd:
        return Limit(handle, f"The project has spent today's ${day.max_usd:.2f}.", "day", _more(day.usd))
    return None


def _more(spent: float) -> int:
    return max(1, math.ceil(spent * 2))


def pausing(tx: Transaction, run: RunRow | None) -> Limit | None:
    """What keeps a paused run waiting. The one that paused it may have been raised, or have been another day's."""
    return exhausted(tx, run) if run and run.waiting_for == "budget" else None
