"""Giving a run to the model that plays its role."""

from mutirao.actions.workspace import Workspace
from mutirao.agent.agent import Agent
from mutirao.agent.loop import advance
from mutirao.agent.mcp.offering import offer
from mutirao.agent.model import SCRIPTED
from mutirao.core.errors import Failed, Failure
from mutirao.core.steps import Finished
from mutirao.team.roles import ROLES
from mutirao.team.team import Team


async def play(team: Team, workspace: Workspace) -> Finished:
    """Let the run's model work until it calls a finishing tool."""
    run = workspace.run
    model = team.models.get(run.session.models.of(run.row.role))
    if not model.name.startswith(SCRIPTED):  # a demo starts none of the owner's servers
        await offer(team.mcp_servers, run, model)
    batch = team.batches[run.project.id]
    agent = team.drafts.playing[run.id] = Agent(ROLES[run.row.role], model, workspace, team.mcp_servers, batch)
    try:
        with batch.joined():
            outcome = await advance(agent)
    finally:
        del team.drafts.playing[run.id]
    if isinstance(outcome, Failure):
        raise Failed(**vars(outcome))
    return outcome
