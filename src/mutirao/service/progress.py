"""Where each idea stands, and the one command that moves it on."""

from collections.abc import Collection
from dataclasses import dataclass
from shlex import quote
from typing import Literal

from mutirao.core.states import WORKING
from mutirao.service import status
from mutirao.service.app import App, find_project
from mutirao.store import budgets, ideas, runs
from mutirao.store.rows import Approval, Budget, Handoff, Idea, Project, RunRow
from mutirao.store.tables import budgets as budget_table
from mutirao.store.transaction import Transaction
from mutirao.team.leads import handoffs


@dataclass(frozen=True, kw_only=True)
class LeadView:
    row: RunRow
    run: status.RunView
    approval: Approval | None
    next_command: str

    @property
    def is_moving(self) -> bool:
        return self.row.waiting_for in (None, "timer")


@dataclass(frozen=True, kw_only=True)
class IdeaView:
    idea: Idea
    project: Project
    leads: tuple[LeadView, ...]  # those that are not idle
    offers: tuple[Handoff, ...]
    spent: Budget  # by its leads
    engine_is_live: bool

    @property
    def next_command(self) -> str | None:
        commands = [lead.next_command for lead in self.leads]
        commands += [f"mutirao handoff {self.idea.run_of(offer.target)}" for offer in self.offers]
        return next(iter(commands), f"mutirao chat {self.idea.id}" if self.idea.state == "shaping" else None)


def of_ideas(app: App, *, repo: str | None = None, idea_id: str | None = None) -> list[IdeaView]:
    with app.db.read() as tx:
        projects, live = [find_project(tx, repo)] if repo else tx.select(Project, order="name"), app.db.has_engine()
        return [
            _view(tx, project, idea, live)
            for project in projects
            for idea in ideas.of_project(tx, project.id)
            if idea_id in (None, idea.id)
        ]


def latest(app: App, project: Project) -> IdeaView | None:
    with app.db.read() as tx:
        found = ideas.of_project(tx, project.id)
        return _view(tx, project, found[-1], app.db.has_engine()) if found else None


def _view(tx: Transaction, project: Project, idea: Idea, live: bool) -> IdeaView:
    leads = []
    for row in ideas.runs_of(tx, idea):
        if row.waiting_for not in ("message", "colleague"):
            approval = runs.pending_approval(tx, row.id)
            command = status.command_for(row.handle, row.waiting_for, budgets.pausing(tx, row), approval)
            if row.waiting_for == "container":  # the person is rarely inside a repository that is new
                command += f" --repo {quote(project.source)}"
            leads.append(LeadView(row=row, run=status.run_view(tx, row, live), approval=approval, next_command=command))
    theirs = budget_table.c.project_id == project.id, budget_table.c.scope.startswith(f"role:{idea.id}:")
    return IdeaView(
        idea=idea,
        project=project,
        leads=tuple(leads),
        engine_is_live=live,
        offers=tuple(offer for offer in handoffs.open_offers(tx, project.id) if offer.idea_id == idea.id),
        spent=budgets.total(tx.select(Budget, *theirs)),
    )


def outcome(tasks: Collection[status.TaskView], ideas: Collection[IdeaView]) -> Literal["blocked", "waiting", "done"]:
    states = {view.task.state for view in tasks}
    if "blocked" in states or any(lead.row.failure for view in ideas for lead in view.leads):
        return "blocked"
    return "waiting" if states.intersection(WORKING) or any(view.next_command for view in ideas) else "done"
