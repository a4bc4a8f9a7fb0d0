"""Making tasks."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.text import one_line, words
from mutirao.store import budgets
from mutirao.store.rows import Base, Budget, Session, Task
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
        return self.add_all(tx, [{"title": title, **fields}])[0]

    def add_all(self, tx: Transaction, drafts: Sequence[dict[str, Any]]) -> list[Task]:
        """Each draft holds a task's own fields. A statement for each would hold the write lock for seconds."""
        if not drafts:
            return []
        stems = ([*words(draft.get("reference", ""))[:2], *words(draft["title"])[:3]] or ["task"] for draft in drafts)
        added = [self._task(name, **draft) for name, draft in zip(new_names(tx, Task, stems), drafts, strict=True)]
        tx.execute(sa.insert(Task.table), list(map(vars, added)))
        tx.execute(sa.insert(Budget.table), [vars(budgets.for_work(task, self.max_steps)) for task in added])
        for task in added:
            stacking.need_commands(tx, task, self.base)
            tx.emit(Source.of(task, self.session.opened_by), ev.TaskCreated(task.id, task.title))
        tx.wakes = True
        return added

    def _task(self, name: str, title: str, **fields: Any) -> Task:
        return Task(
            id=name,
            project_id=self.session.project_id,
            session_id=self.session.id,
            base_id=self.base.id,
            base_branch=self.branch,
            start=self.base.commit,
            stacked_on=(self.base.commit,),
            title=one_line(title, 72),
            **fields,
        )


def new_names(tx: Transaction, kind: type[Task | Session], stems: Iterable[list[str]]) -> Iterator[str]:
    """Readable in a list of branches, and short enough to type."""
    taken = set(tx.execute(sa.select(kind.table.c.id)).scalars())
    for stem in stems:
        while (name := "-".join([*stem, secrets.token_hex(2)])) in taken:
            pass
        taken.add(name)
        yield name
