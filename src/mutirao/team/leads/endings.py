"""The tools that end a lead's turn."""

from dataclasses import replace

from pydantic import Field

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.reports import Report
from mutirao.agent.tools.tool import ToolError
from mutirao.core import artifacts as art
from mutirao.core import flow, names, validation
from mutirao.core.forms import Question
from mutirao.core.text import listing
from mutirao.store import ideas
from mutirao.store.rows import Idea, Task
from mutirao.store.runs import Run
from mutirao.store.tables import tasks
from mutirao.team.leads import handoffs
from mutirao.team.leads.recording import known_to, recorded_files, refuse


def gaps(run: Run) -> list[str]:
    """What keeps a lead's work from being handed in. Its artifacts may have been overtaken by those they cite."""
    idea, known = known_to(run)
    found = []
    for kind in flow.STAGE_OF[run.row.role].makes:
        if artifact := known.get(kind):
            found += [f"{art.name_of(kind)}: {text}" for text in validation.problems(artifact, known, idea.said)]
        elif idea.new_branches or kind not in (art.Commands, art.DecisionRecords):  # what exists may need neither
            found.append(f"{art.name_of(kind)} has not been recorded.")
    if run.row.role == names.DEV_LEAD and (too_late := _started_but_changed(run, idea, known)):
        found.append(f"{listing(too_late)} has started, so keep it exactly as it was. Add a task for the change.")
    if run.row.role == names.INFRA and idea.new_branches and not recorded_files(run).get("Dockerfile"):
        found.append("A new repository needs a `Dockerfile`. Give it with `record_file`.")
    return found


def _started_but_changed(run: Run, idea: Idea, known: art.Artifacts) -> list[str]:
    with run.db.read() as tx:
        approved, draft = ideas.artifacts(tx, idea).get(art.ExecutionPlan), known.get(art.ExecutionPlan)
        under_way = tasks.c.session_id == idea.id, tasks.c.run_id.is_not(None), tasks.c.state != "closed"
        started = {task.key for task in tx.select(Task, *under_way)}
    # Which stories a task serves may follow the stories themselves.
    kept = [replace(task, stories=()) for task in draft.tasks] if draft else []
    return [
        task.id
        for task in (approved.tasks if approved else ())
        if f"{idea.id}:{task.id}" in started and replace(task, stories=()) not in kept
    ]


class Ending(Report):
    async def prepare(self, workspace: Workspace) -> str:
        if earlier := workspace.run.journal.finish:  # one of the two would be lost
            raise ToolError(f"This reply already ends with `{earlier.tool}`. Call only one of the two.")
        return ""


class TalkToPerson(Ending):
    """Write to the person and end your turn. Their reply, if any, starts your next one."""

    name = "talk_to_person"

    message: str = Field(min_length=1, max_length=8000)
    questions: list[Question] = Field(
        [], max_length=6, description="Shown as a form. Give 2 to 4 `options` where the answer is a choice."
    )


class HandIn(Ending):
    """Hand in what you have recorded, and end your turn. The server checks that it is complete."""

    name = "hand_in"

    summary: str = Field(min_length=1, max_length=4000, description="For the person and the next lead: what to know.")

    async def prepare(self, workspace: Workspace) -> str:
        run = workspace.run
        with run.db.read() as tx:
            if not handoffs.accepted(tx, run.row):
                raise ToolError("The idea has not been handed to you yet. Answer with `talk_to_person`.")
        refuse("That cannot be handed in yet:", gaps(run))
        return await super().prepare(workspace)


class OpenInfraPr(HandIn):
    """Hand in your commands and files as a branch, and end your turn."""

    name = "open_infra_pr"

    ci_request: str = Field(
        "", max_length=4000, description="What your workflows subagent should write or mend in the CI, if anything."
    )
