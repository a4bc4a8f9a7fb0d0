"""The morning page: what is ready, what needs a decision, what is blocked, and what it all cost."""

from contextlib import suppress
from dataclasses import dataclass

from mutirao.core.errors import UsageError
from mutirao.service import delivery, progress, status
from mutirao.service.app import App, find_project
from mutirao.service.status import TaskView
from mutirao.store.budgets import total
from mutirao.store.rows import Budget
from mutirao.store.tables import budgets


@dataclass(frozen=True, kw_only=True)
class Report:
    ideas: list[progress.IdeaView]  # those that the leads are not done with
    ready: list[TaskView]  # in the order in which to merge them
    held: dict[str, str]  # why `merge --all` leaves a ready task out
    repo_options: dict[str, str]  # by project, what `merge --all` needs to find it from this folder
    deciding: list[TaskView]
    blocked: list[TaskView]
    under_way: list[TaskView]
    finished: list[TaskView]
    stalls: list[str]
    by_role: dict[str, Budget]
    by_task: dict[str, dict[str, Budget]]
    total: Budget


def report(app: App, repo: str | None) -> Report:
    views = status.status(app, repo=repo, journals=False)
    ideas = progress.of_ideas(app, repo=repo)
    projects = {project.id: project for project in (*(v.project for v in views), *(v.project for v in ideas))}
    by_task: dict[str, dict[str, Budget]] = {view.task.id: {} for view in views}
    repo_options = {project.id: f" --repo {project.id}" for project in projects.values()}
    with app.db.read() as tx:
        with suppress(UsageError):
            repo_options[find_project(tx, None).id] = ""
        for row in tx.select(Budget, budgets.c.project_id.in_(projects), budgets.c.scope.startswith("role:")):
            _, task_id, role = row.scope.split(":")
            by_task.setdefault(task_id, {})[role] = row
    roles = sorted({role for spent in by_task.values() for role in spent})

    sections: dict[str, list[TaskView]] = {
        name: [] for name in ("ready", "deciding", "blocked", "under_way", "finished")
    }
    for view in views:
        sections[_section(view)].append(view)
    sections["ready"].sort(key=lambda view: view.task.ready_at or 0)
    return Report(
        **sections,
        ideas=[view for view in ideas if view.next_command],
        held={held.task.id: held.why for project_id in projects for held in delivery.mergeable(app, project_id)[1]},
        repo_options=repo_options,
        stalls=[project.stalled for project in projects.values() if project.stalled],
        by_role={role: total([spent[role] for spent in by_task.values() if role in spent]) for role in roles},
        by_task=by_task,
        total=total([*(view.spent for view in views), *(view.spent for view in ideas)]),
    )


def _section(view: TaskView) -> str:
    by_state = {"awaiting_user": "ready", "blocked": "blocked", "merged": "finished", "closed": "finished"}
    return by_state.get(view.task.state) or (
        "under_way" if view.waiting_for in (None, "timer", "dependency", "plan") else "deciding"
    )
