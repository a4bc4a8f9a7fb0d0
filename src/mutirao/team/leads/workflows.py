"""Infra's subagent, which writes the CI."""

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.artifacts import Artifacts
from mutirao.core.errors import Failed
from mutirao.store import budgets, log
from mutirao.store.rows import Idea
from mutirao.store.runs import Run, Suspended
from mutirao.store.transaction import Source
from mutirao.team import lifecycle
from mutirao.team.leads import branches, kickoffs
from mutirao.team.leads.recording import recorded_files
from mutirao.team.playing import play
from mutirao.team.team import Team


def delegate_if_needed(run: Run, idea: Idea, known: Artifacts, hand_in: ev.HandedIn) -> None:
    """A new repository always gets CI. Raise Suspended once the subagent has been started."""
    written = run.journal.all(ev.WorkflowWritten)
    if any(earlier.hand_in == hand_in.call for earlier in written):
        return
    if not hand_in.ci_request and (written or not idea.new_branches):
        return
    assert run.journal.start
    brief = kickoffs.for_workflows(idea, known, recorded_files(run), hand_in.ci_request)
    with run.transaction() as tx:
        lifecycle.delegate(tx, run.row, ev.RunStarted(names.WORKFLOWS, run.journal.start.context, brief))
    raise Suspended


async def write(team: Team, run: Run) -> None:
    try:
        workflow = (await play(team, await branches.reading_room(team, run))).arguments
    except Failed as error:  # it is its lead that shows as blocked, and is told why
        failure = error.failure
        raise Failed(failure.origin, f"The workflows subagent failed. {failure.reason}", failure.advice) from error
    with run.transaction() as tx:
        lead = lifecycle.report_back(tx, run.row)
        hand_in = log.of_runs(tx, [lead.id], [ev.HandedIn])[-1]
        file = ev.FileRecorded(workflow["path"], workflow["content"])
        tx.emit(Source.of(lead, run.row.agent), file, ev.WorkflowWritten(hand_in.call))
        budgets.renew(tx, lead)  # the subagent spends its lead's
