"""Making tasks."""

import secrets
from dataclasses import dataclass
from typing import Any

from mutirao.core import events as ev
from mutirao.core.text import one_line, words
from mutirao.store import budgets
from mutirao.store.rows import Base, Session, Task
from mutirao.store.transaction import Source, Transaction
from mutirao.team import stacking


@dataclass(frozen=True, kw_only=True)
class Queueing:
    """What all the tasks of one run share."""

    session: Session
    base: Base
    branch: str
    max_steps: int | None

    def add(self, tx: Transaction, title: str, **fields: Any) -> Task:
        task = Task(
            id=new_name(tx, Task, [*words(fields.get("reference", ""))[:2], *words(title)[:3]] or ["task"]),
            project_id=self.session.project_id,
            session_id=self.session.id,
            base_id=self.base.id,
            base_branch=self.branch,
            start=self.base.commit,
            stacked_on=(self.base.commit,),
            title=one_line(title, 72),
            **fields,
        )
        tx.insert(task)
        stacking.need_commands(tx, task, self.base)
        tx.insert(budgets.for_work(task, self.max_steps))
        tx.emit(Source.of(task, self.session.opened_by), ev.TaskCreated(task.id, task.title))
        tx.wakes = True
        return task


def new_name(tx: Transaction, kind: type[Task | Session], stem: list[str]) -> str:
    """Readable in a list of branches, and short enough to type."""
    while tx.find(kind, name := "-".join([*stem, secrets.token_hex(2)])):
        pass
    return name
