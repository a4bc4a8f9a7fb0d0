"""Passing an idea from one lead to the next, and getting a lead's attention."""

from mutirao.core import events as ev
from mutirao.core import flow, names
from mutirao.core.actions import ActionType, Verdict
from mutirao.store import budgets, ideas, runs
from mutirao.store.rows import AutonomyRule, Handoff, Idea, RunRow
from mutirao.store.tables import handoffs
from mutirao.store.transaction import Source, Transaction

INFRA_AUTONOMY: dict[ActionType, Verdict] = {"open_infra_pr": "allow", "container_start": "allow", "terminal": "deny"}


def open_offers(tx: Transaction, project_id: str, target: str | None = None) -> list[Handoff]:
    found = tx.select(Handoff, handoffs.c.project_id == project_id, handoffs.c.state == "offered", order="created_at")
    return [handoff for handoff in found if target in (None, handoff.target)]


def accepted(tx: Transaction, lead: RunRow) -> list[Handoff]:
    theirs = handoffs.c.idea_id == lead.session_id, handoffs.c.target == lead.role
    return tx.select(Handoff, *theirs, handoffs.c.state == "accepted", order="created_at")


def undelivered(tx: Transaction, lead: RunRow) -> list[Handoff]:
    return [handoff for handoff in accepted(tx, lead) if not handoff.delivered]


def offer(tx: Transaction, idea: Idea, sender: str, target: str, note: str, *, if_absent: bool = False) -> Handoff:
    for standing in open_offers(tx, idea.project_id, target):
        if if_absent and standing.idea_id == idea.id:
            return standing
        supersede(tx, standing, sender)
    handoff = tx.insert(Handoff(project_id=idea.project_id, idea_id=idea.id, sender=sender, target=target, note=note))
    _log(tx, ev.HandoffOffered, handoff, sender)
    return handoff


def supersede(tx: Transaction, handoff: Handoff, by: str) -> None:
    _log(tx, ev.HandoffSuperseded, tx.update(handoff, state="superseded"), by)


def pass_on(tx: Transaction, idea: Idea, lead: str, note: str) -> None:
    """Offer the idea to the next lead. The decision behind this one accepts, in the name of whoever made it."""
    target = flow.after(lead)
    assert target
    handoff = offer(tx, idea, lead, target, note, if_absent=lead == names.INFRA)
    if consent := idea.consents.get(flow.decision_behind(lead) or ""):
        accept(tx, handoff, consent.by)
    elif idea.holder == lead:
        tx.update(idea, holder=None)


def accept(tx: Transaction, handoff: Handoff, person: str) -> None:
    _log(tx, ev.HandoffAccepted, tx.update(handoff, state="accepted"), person)
    for overtaken in open_offers(tx, handoff.project_id):
        supersede(tx, overtaken, person)
    former = tx.get(Idea, handoff.idea_id).holder
    idea = tx.update(tx.get(Idea, handoff.idea_id), holder=handoff.target)
    if handoff.target == names.INFRA:
        _seed_autonomy(tx, idea, person)
    by_hand = person == handoff.sender
    before = [stage.lead for stage in flow.up_to(handoff.target)[:-1]]
    for lead in ideas.runs_of(tx, idea):  # what they handed in, or what its last holder asked, has been overtaken
        if by_hand and lead.role == former and former in before:  # the person chose to go on without deciding
            tx.emit(Source.of(lead, person), ev.Released())
        elif lead.role in before and not by_hand:
            continue
        pending = runs.pending_approval(tx, lead.id)
        moot = pending and (pending.action.type in flow.DECISIONS if pending.action else lead.role == former)
        if moot or lead.waiting_for == "container":
            stand_down(tx, lead, person)
    call_on(tx, lead_run(tx, idea, handoff.target), person)


def stand_down(tx: Transaction, lead: RunRow, person: str) -> None:
    runs.withdraw(tx, lead)
    tx.emit(Source.of(lead, person), ev.HandInSettled())
    runs.move(tx, lead, "waiting", "message")


def lead_run(tx: Transaction, idea: Idea, lead: str) -> RunRow:
    """Each lead has one run for an idea, which holds all its turns."""
    if known := tx.find(RunRow, run_id := idea.run_of(lead)):
        return known
    run = RunRow(
        id=run_id,
        project_id=idea.project_id,
        session_id=idea.id,
        base_id=idea.base_id,
        role=lead,
        agent=lead,
        lane=run_id,
    )
    tx.insert(budgets.for_work(run, idea.max_steps))
    return runs.create(tx, run)


def call_on(tx: Transaction, lead: RunRow, person: str) -> None:
    """A person has something new for the lead, which takes the place of the question or decision that it put."""
    pending = runs.pending_approval(tx, lead.id)
    if pending and (pending.action is None or pending.action.type in flow.DECISIONS):
        runs.withdraw(tx, lead)
    if lead.waiting_for in ("message", "container", "question", "approval"):
        runs.wake(tx, lead, person)


def _seed_autonomy(tx: Transaction, idea: Idea, person: str) -> None:
    for action, verdict in INFRA_AUTONOMY.items():
        if not tx.find(AutonomyRule, idea.project_id, names.INFRA, action):  # a person's rule stands
            rule = AutonomyRule(
                project_id=idea.project_id, agent=names.INFRA, action_type=action, verdict=verdict, seeded=True
            )
            tx.insert(rule)
            tx.emit(Source(idea.project_id, person), ev.AutonomySet(names.INFRA, action, verdict))


def _log(tx: Transaction, kind: type[ev.HandoffEvent], handoff: Handoff, actor: str) -> None:
    tx.emit(Source(handoff.project_id, actor), kind(handoff.id, handoff.sender, handoff.target))
