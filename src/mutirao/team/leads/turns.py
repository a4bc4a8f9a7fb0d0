"""A lead's turn: from a handoff or a message, through the loop, to whatever its hand-in sets going.

As in the gates, each step records its result, and a turn that is woken walks the steps again.
"""

from mutirao.actions.containers import toolchains
from mutirao.actions.proposals import ask
from mutirao.core import events as ev
from mutirao.core import flow, names
from mutirao.core.forms import Question
from mutirao.core.journal import STEP
from mutirao.core.states import Wait
from mutirao.core.steps import Finished
from mutirao.store import budgets, containers, ideas, messages, runs
from mutirao.store.rows import AutonomyRule, Base, Idea, Task
from mutirao.store.runs import Run, Suspended
from mutirao.store.tables import tasks
from mutirao.store.transaction import Transaction
from mutirao.team.leads import branches, endings, handoffs, infra, kickoffs, repository
from mutirao.team.leads.following import follow_up
from mutirao.team.leads.recording import known_to
from mutirao.team.playing import play
from mutirao.team.team import Team


async def take_turn(team: Team, run: Run) -> None:
    turn = Turn(run)
    if not run.journal.start:  # the message that called on it may have been cancelled
        turn.rest()
    if hand_in := turn.decided():  # before any message that came after the decision
        await follow_up(run, hand_in)
    while True:
        await turn.open()
        report = await play(team, await branches.reading_room(team, run))
        await team.release(run.id, ended=True)
        turn.close(report)
        with run.db.read() as tx:
            if turn.has_news(tx):  # it may change the work, and would otherwise wait behind a decision
                continue
        if hand_in := turn.hand_in:
            await follow_up(run, hand_in)
        turn.rest()


class Turn:
    def __init__(self, run: Run) -> None:
        self.run, self.journal, self.lead = run, run.journal, run.row.role
        self.stage = flow.STAGE_OF[self.lead]

    async def open(self) -> None:
        run = self.run
        with run.db.read() as tx:
            arrived = handoffs.undelivered(tx, run.row)
        if arrived or not self.journal.start:
            idea, _ = known_to(run)
            facts = await self._prepare(idea, arrived[0].id) if arrived else []
            idea, known = known_to(run)
            text = kickoffs.kickoff(idea, known, arrived, facts, again=bool(self.journal.all(ev.HandedIn)))
            with run.transaction() as tx:
                for handoff in arrived:
                    tx.update(handoff, delivered=True)
                tx.emit(run.source, ev.Told(text, "handoff") if self.journal.start else self._start(tx, idea, text))
                if self.hand_in:
                    tx.emit(run.source, ev.HandInSettled())
        if self.journal.finish:  # otherwise the loop takes them before its next request
            with run.transaction() as tx:
                messages.deliver(tx, run)

    async def _prepare(self, idea: Idea, handoff_id: str) -> list[str]:
        """The server's own steps, and what the lead should know of them."""
        facts = []
        if self.stage.creates_repository:
            await repository.create(self.run, idea)
        if self.lead == names.INFRA:
            facts.append(await infra.start_for_kickoff(self.run, f"server-{handoff_id}", known_to(self.run)[1]))
        if self.lead in (names.ARCHITECT, names.INFRA):
            facts.append(kickoffs.toolchains(await toolchains(self.run.db, self.run.project)))
        with self.run.db.read() as tx:
            if self.lead == names.INFRA:
                rule = tx.find(AutonomyRule, idea.project_id, self.lead, "terminal")
                facts.append(f"`terminal` is {'denied' if rule and rule.verdict == 'deny' else 'open'} to you.")
            if planned := tx.select(Task, tasks.c.session_id == idea.id, tasks.c.kind == "code", order="created_at"):
                facts.append(kickoffs.progress(planned))
        return facts

    def _start(self, tx: Transaction, idea: Idea, text: str) -> ev.RunStarted:
        earlier = [ideas.artifacts(tx, other) for other in ideas.earlier(tx, idea)]
        return ev.RunStarted(self.lead, kickoffs.context(idea, tx.get(Base, idea.base_id).context, earlier), text)

    def close(self, report: Finished) -> None:
        """Pass on what the lead said. While the flow still waits for its work, whatever it says is a question."""
        assert self.journal.finish
        run, call, arguments = self.run, self.journal.finish.call, report.arguments
        # With no message it was a question, which is put again if it was withdrawn for news that never came.
        if (ended := self.journal.last(ev.TurnEnded)) and ended.call == call and ended.message:
            return
        form = tuple(Question(item["text"], tuple(item["options"])) for item in arguments.get("questions", ()))
        message, talking = arguments.get("message") or arguments["summary"], report.tool == endings.TalkToPerson.name
        with run.transaction() as tx:
            budgets.renew(tx, run.row)
            tx.update(run.row, auto_resumes=0)
            asking = talking and (bool(form) or self._owes_work(tx)) and not self.has_news(tx)
            stranded = self.lead == names.INFRA and not containers.is_running(tx, run.project.id)
            closing = infra.closing_line(run) if stranded else ""
            tx.emit(run.source, ev.TurnEnded(call, "" if asking else message, closing))
            if asking:
                ask(tx, run, message, form)
            elif not talking:
                changed = self._has_changes or bool(self.hand_in and self.hand_in.changed)
                tx.emit(run.source, ev.HandedIn(call, message, changed, arguments.get("ci_request", "")))
        if asking:
            raise Suspended

    def rest(self) -> None:
        """Raise Suspended, unless there is more to do."""
        if self.journal.start and not self.journal.finish:  # its work was sent back
            return
        with self.run.transaction() as tx:
            # Only Infra's hand-in can still stand, and only for want of the container.
            if self.has_news(tx) or (self.hand_in and containers.is_running(tx, self.run.project.id)):
                return
            why: Wait = "container" if self.hand_in else "message"
            runs.move(tx, self.run.row, "waiting", why)
        raise Suspended

    @property
    def hand_in(self) -> ev.HandedIn | None:
        """The one that stands."""
        return last if isinstance(last := self.journal.last(ev.HandIn), ev.HandedIn) else None

    def decided(self) -> ev.HandedIn | None:
        """The hand-in that stands, if the person's decision on it has yet to take effect."""
        proposal = self.hand_in and self.journal.proposals.get(f"{STEP}{self.stage.decision}:{self.hand_in.call}")
        return self.hand_in if proposal and proposal.asked and proposal.state in ("approved", "denied") else None

    @property
    def _has_changes(self) -> bool:
        return any(isinstance(fact, self.stage.makes) for fact in self.journal.since(ev.HandedIn))

    def has_news(self, tx: Transaction) -> bool:
        return bool(messages.queued(tx, self.run.id) or handoffs.undelivered(tx, self.run.row))

    def _owes_work(self, tx: Transaction) -> bool:
        idea = tx.get(Idea, self.run.row.session_id)
        returned = any(
            task.developer == self.lead and task.state == "in_progress" for task in branches.unfinished(tx, idea.id)
        )
        unsent = self._has_changes or any(isinstance(fact, ev.FileRecorded) for fact in self.journal.since(ev.HandedIn))
        return not self.hand_in and (idea.holder == self.lead or returned or unsent)
