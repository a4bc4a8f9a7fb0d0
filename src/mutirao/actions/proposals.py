"""Every effect is proposed, decided and recorded here before it happens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.actions import Action, Decision
from mutirao.core.errors import Failed
from mutirao.core.forms import Question
from mutirao.core.journal import STEP
from mutirao.core.policy import Autonomy, Context, decide
from mutirao.core.text import one_line
from mutirao.store import runs
from mutirao.store.home import ProjectFolder
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Approval, new_id
from mutirao.store.runs import Run, Suspended
from mutirao.store.tables import autonomy, members, projects
from mutirao.store.transaction import Source, Transaction

_STANDING = Prepared(
    sa.select(projects.c.settings, members.c.role, autonomy.c.action_type, autonomy.c.verdict, autonomy.c.seeded)
    .select_from(projects)
    .outerjoin(members, (members.c.project_id == projects.c.id) & (members.c.person == sa.bindparam("person")))
    .outerjoin(autonomy, (autonomy.c.project_id == projects.c.id) & (autonomy.c.agent == sa.bindparam("agent")))
    .where(projects.c.id == sa.bindparam("project"))
)


class Denied(Failed):
    def __init__(
        self, action: Action, reason: str, record: Sequence[tuple[Source, ev.Event]] = (), *, lacks_role: bool = False
    ) -> None:
        self.reason, self.record = reason, record  # `record` is what a rollback would lose
        advice = "Ask someone who has that role." if lacks_role else "Change the rule or your mind, then try again."
        super().__init__("policy", f"{action.type} `{one_line(action.subject)}` was denied: {reason}.", advice)


def authorize(run: Run, key: str, action: Action, *starting: ev.Event) -> str:
    """Return the action's id once it may run, committing `starting` with that decision.

    Otherwise raise Denied, or park the run and raise Suspended. A woken run asks again with the same
    key and finds the person's answer in its journal.
    """
    known = run.journal.proposals.get(key)
    if known and known.action == action and (known.state != "executed" or known.asked):
        assert known.state != "pending", "a run that awaits a decision is never woken"
        if known.state == "denied":
            raise Denied(action, known.reason)
        if starting:
            run.record(*starting)
        return known.id

    with run.transaction() as tx:
        action_id, decision = _propose(tx, run.source, key, action, _judge_for(tx, run, action), run.attended_by)
        if decision.verdict == "allow":
            tx.emit(run.source, *starting)
        elif decision.verdict == "ask":
            _request(tx, run, action_id, action, decision.rule, always=decision.always)
            runs.park(tx, run.row, "approval", action_id)
    if decision.verdict == "ask":
        raise Suspended
    if decision.verdict == "deny":
        raise Denied(action, decision.rule, lacks_role=decision.lacks_role)
    return action_id


def allow_at_once(tx: Transaction, run: Run, key: str, action: Action) -> bool:
    """Record a new action in `tx` if the policy allows it. Any other is left, unrecorded, to `authorize`."""
    decision = _judge_for(tx, run, action)
    if decision.verdict == "allow":
        _propose(tx, run.source, key, action, decision, run.attended_by)
    return decision.verdict == "allow"


@contextmanager
def performing(run: Run, step: str, action: Action) -> Iterator[None]:
    """For a step of the workflow, which gets no exemption from the policy."""
    action_id = authorize(run, STEP + step, action)
    try:
        yield
    except Failed:
        run.record(ev.ActionExecuted(action_id, ok=False))
        raise
    run.record(ev.ActionExecuted(action_id, ok=True))


def perform_by_hand(tx: Transaction, source: Source, folder: ProjectFolder, action: Action) -> None:
    """For an effect that a person makes within `tx` itself."""
    judged = _judge(tx, source, folder, action, source.actor, by_agent=False)
    action_id, decision = _propose(tx, source, STEP + action.type, action, judged, source.actor)
    if decision.verdict == "deny":
        raise Denied(action, decision.rule, record=tx.emitted[-2:], lacks_role=decision.lacks_role)
    tx.emit(source, ev.ActionExecuted(action_id, ok=True))


def ask(tx: Transaction, run: Run, text: str, form: tuple[Question, ...] = ()) -> None:
    """Park the run on a question to the person."""
    question = ev.QuestionAsked(new_id(), text, form)
    _request(tx, run, question.id, None, text, form=form)
    tx.emit(run.source, question)
    runs.park(tx, run.row, "question", question.id)


def _request(tx: Transaction, run: Run, request_id: str, action: Action | None, reason: str, **more: Any) -> None:
    row = run.row
    tx.insert(
        Approval(
            id=request_id,
            project_id=row.project_id,
            run_id=row.id,
            task_id=row.task_id,
            agent=row.agent,
            action=action,
            reason=reason,
            **more,
        )
    )


def _judge_for(tx: Transaction, run: Run, action: Action) -> Decision:
    person = run.attended_by or run.session.opened_by
    return _judge(tx, run.source, run.folder, action, person, by_agent=not run.attended_by)


def _judge(
    tx: Transaction, source: Source, folder: ProjectFolder, action: Action, person: str, *, by_agent: bool
) -> Decision:
    rows = tx.query(_STANDING, {"project": source.project_id, "person": person, "agent": source.actor})
    context = Context(
        role=rows[0].role,
        by_agent=by_agent,
        profile=rows[0].settings.policy,
        autonomy=tuple(Autonomy(row.action_type, row.verdict, row.seeded) for row in rows if row.action_type),
        permissions=folder.permissions(),
    )
    return decide(action, context)


def _propose(
    tx: Transaction, source: Source, key: str, action: Action, decision: Decision, by_hand_of: str | None
) -> tuple[str, Decision]:
    action_id = new_id()
    tx.emit(source, ev.ActionCreated(action_id, key, action, decision.verdict, decision.rule))
    if decision.verdict == "ask" and by_hand_of:
        decision = Decision("allow", f"{by_hand_of} asked for it")
    if decision.verdict == "allow":
        tx.emit(source, ev.ActionApproved(action_id, decision.rule))
    elif decision.verdict == "deny":
        tx.emit(source, ev.ActionDenied(action_id, decision.rule))
    return action_id, decision
