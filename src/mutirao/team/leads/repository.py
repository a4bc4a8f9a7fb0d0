"""An idea's repository: creating it, and what the leads see of it."""

from mutirao.actions.proposals import performing
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.journal import STEP
from mutirao.repo import upstream
from mutirao.repo.mirror import Mirror
from mutirao.store.rows import Base, Idea, Project
from mutirao.store.runs import Run
from mutirao.team import bases


async def create(run: Run, idea: Idea) -> None:
    interrupted = f"{STEP}repository" in run.journal.proposals and not run.journal.all(ev.RepositoryCreated)
    if not interrupted and await _exists(run, idea):
        return
    with performing(run, "repository", Action("create_repository", run.project.source)):
        local = upstream.Local(run.project.source)
        await local.bootstrap(Mirror(run.folder.mirror), idea.new_branches, _first_commit(run, idea))
    run.record(ev.RepositoryCreated(idea.new_branches))


async def tip(run: Run, idea: Idea) -> str:
    """Until the repository has been created, its first commit is in the mirror alone."""
    if not await _exists(run, idea):
        return _first_commit(run, idea)
    return await upstream.follow(upstream.upstream_of(run.project.source), Mirror(run.folder.mirror), idea.base_branch)


async def base_now(run: Run, idea: Idea) -> Base:
    """The tip, with the commands that are in force."""
    commit = await tip(run, idea)
    with run.db.read() as tx:
        project = tx.get(Project, idea.project_id)
    return (await bases.survey(Mirror(run.folder.mirror), project, commit)).base


async def _exists(run: Run, idea: Idea) -> bool:
    return not idea.new_branches or await upstream.Local(run.project.source).has(idea.base_branch)


def _first_commit(run: Run, idea: Idea) -> str:
    with run.db.read() as tx:
        return tx.get(Base, idea.base_id).commit
