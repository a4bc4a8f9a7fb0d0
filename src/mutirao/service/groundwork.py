"""A project's setup and check: what is detected, and how they fare on its base."""

from dataclasses import dataclass, replace

from mutirao.core.project import Recipe
from mutirao.service import projects
from mutirao.service.app import App
from mutirao.store import runs
from mutirao.store.rows import Base, Project
from mutirao.store.tables import bases as base_table
from mutirao.team import bases


@dataclass(frozen=True)
class Outcome:
    commit: str
    summary: str


async def detected(app: App, project: Project) -> tuple[str, Recipe]:
    """The default branch, and the commands that `auto` gives on it."""
    head = await projects.read_head(app, project.source, None)
    automatic = replace(project, settings=replace(project.settings, setup=None, check=None))
    return head.branch, (await projects.survey(app, automatic, head)).base.recipe


def latest(app: App, project_id: str) -> Outcome | None:
    for_tasks = base_table.c.project_id == project_id, base_table.c.dependencies != ""  # a lead's has no commands
    with app.db.read() as tx:
        for base in tx.select(Base, *for_tasks, order="-used_at", limit=1):
            if base.ready:
                return Outcome(base.commit, bases.describe(tx, base.id))
            under_way = runs.preparation(tx, base.id)
            return Outcome(base.commit, f"setup and the check {'are under way' if under_way else 'did not finish'}")
    return None
