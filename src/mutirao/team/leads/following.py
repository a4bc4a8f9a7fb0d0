"""What follows a lead's hand-in: the person's decision, a branch, and the next lead or the developers."""

from mutirao.actions.proposals import Denied, authorize, performing
from mutirao.core import artifacts as art
from mutirao.core import documents, flow, names
from mutirao.core import events as ev
from mutirao.core.actions import Action, ActionType
from mutirao.core.journal import STEP
from mutirao.core.project import Consent
from mutirao.core.text import fingerprint, one_line
from mutirao.store import containers, ideas
from mutirao.store.rows import Approval, Idea, Task
from mutirao.store.runs import Run
from mutirao.team.leads import branches, endings, execution, filing, handoffs, kickoffs, repository, workflows
from mutirao.team.leads.recording import known_to


async def follow_up(run: Run, hand_in: ev.HandedIn) -> None:
    """Safe to repeat, until the transaction that settles the hand-in."""
    stage = flow.STAGE_OF[run.row.role]
    if gaps := endings.gaps(run):
        run.record(ev.HandInSettled(), ev.Told(kickoffs.overtaken(gaps), "server"))
        return
    if stage.decision and not await _approved(run, stage.decision, hand_in):
        return
    if not any(isinstance(fact, ev.Released) for fact in run.journal.since(ev.HandedIn)):
        run.record(ev.Released())
    idea, known = known_to(run)
    open_branch = _BRANCHES.get(stage.lead)
    if open_branch and all(opened.hand_in != hand_in.call for opened in run.journal.all(ev.BranchOpened)):
        await open_branch(run, idea, known, hand_in)
    if stage.lead == names.DEV_LEAD:
        await execution.activate(run, idea, known)
        return
    with run.transaction() as tx:
        idea = tx.get(Idea, idea.id)
        if idea.holder == stage.lead or hand_in.changed:
            if stage.lead == names.INFRA and not containers.is_running(tx, idea.project_id):
                return
            handoffs.pass_on(tx, idea, stage.lead, hand_in.summary)
        tx.emit(run.source, ev.HandInSettled())


def _unsent_files(run: Run) -> dict[str, str | None]:
    """Those recorded since its last branch or, if that was closed, since the one before."""
    opened = [event.task for event in run.journal.all(ev.BranchOpened) if event.task]
    with run.db.read() as tx:
        closed = {task_id for task_id in opened if tx.get(Task, task_id).state == "closed"}
    files: dict[str, str | None] = {}
    for fact in run.journal.all(ev.Event):
        if isinstance(fact, ev.FileRecorded):
            files[fact.path] = fact.content
        elif isinstance(fact, ev.BranchOpened) and fact.task not in closed:
            files = {}
    return files


async def _approved(run: Run, decision: ActionType, hand_in: ev.HandedIn) -> bool:
    """The approval binds to the very text that the person read. Raise Suspended until they have decided."""
    idea, known = known_to(run)
    # Infra elects the project's image from the approved candidates, which is no change to what was approved.
    rest = art.Artifacts(found for found in known.latest.values() if not isinstance(found, art.ProjectImage))
    substance = fingerprint(documents.to_decide(decision, rest))
    if (consent := idea.consents.get(decision)) and consent.to == substance:
        return True
    document, key = documents.to_decide(decision, known), f"{STEP}{decision}:{hand_in.call}"
    if decision == "approve_plan" and (commands := execution.commands_to_adopt(run, known)):
        recipe = (await repository.base_now(run, idea)).recipe
        document += documents.replaced(commands, recipe.setup, recipe.check, run.project.settings.start)
    try:
        action_id = authorize(run, key, Action(decision, idea.id, {"document": document}))
    except Denied as denial:
        if not run.journal.proposals[key].asked:  # a rule refused it, which no change to the work would mend
            raise
        with run.transaction() as tx:
            ideas.note_words(tx, idea.id, [denial.reason])
            tx.emit(run.source, ev.HandInSettled(), ev.Told(kickoffs.sent_back(denial.reason), "person"))
        return False
    with run.transaction() as tx:
        idea = tx.get(Idea, idea.id)
        consent = Consent(tx.get(Approval, action_id).decided_by or "", substance)
        tx.update(idea, consents=idea.consents | {decision: consent})
        tx.emit(run.source, ev.ActionExecuted(action_id, ok=True))
    return True


async def _open_design_branch(run: Run, idea: Idea, known: art.Artifacts, hand_in: ev.HandedIn) -> None:
    summary = "The brief, stories, architecture, decisions and plan, as the leads recorded them."
    report = ev.GatesStarted(f"Design: {_title(idea, known)}", summary)
    change = branches.Change(kind="documents", report=report, description=summary, pages=filing.of_design(idea, known))
    with performing(run, f"commit:{hand_in.call}", Action("git_commit", "the design's branch")):
        await branches.submit(run, idea, hand_in, change)


async def _open_infra_branch(run: Run, idea: Idea, known: art.Artifacts, hand_in: ev.HandedIn) -> None:
    workflows.delegate_if_needed(run, idea, known, hand_in)
    if hand_in.changed and idea.state == "building":  # new commands need the plan approved again
        with run.transaction() as tx:
            idea = tx.update(idea, state="shaping")
    change = branches.Change(
        kind="infrastructure",
        report=ev.GatesStarted(f"Infra: {_title(idea, known)}", hand_in.summary),
        description=kickoffs.infra_task(idea, known),
        pages=filing.of_infra(known),
        files=_unsent_files(run),
    )
    details = {"files": ", ".join(change.files or ()) or "none"}
    with performing(run, f"branch:{hand_in.call}", Action("open_infra_pr", idea.id, details)):
        await branches.submit(run, idea, hand_in, change)


_BRANCHES = {names.ARCHITECT: _open_design_branch, names.INFRA: _open_infra_branch, names.DEV_LEAD: _open_design_branch}


def _title(idea: Idea, known: art.Artifacts) -> str:
    return one_line(brief.title if (brief := known.get(art.ProductBrief)) else idea.said[0], 60)
