"""What a person does with an idea and its leads."""

from collections.abc import Iterator
from contextlib import contextmanager

from mutirao.core import events as ev
from mutirao.core import flow, forms, names
from mutirao.core.actions import Role
from mutirao.core.artifacts import Artifacts
from mutirao.core.errors import StillPaused, UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.states import RESUMABLE
from mutirao.core.text import listing, one_line, storable
from mutirao.service import members
from mutirao.service.app import App, checked_text, find_project, starts_with
from mutirao.store import budgets, ideas, log, messages, runs
from mutirao.store.home import absolute
from mutirao.store.rows import Idea, Message, Project, RunRow, Session
from mutirao.store.tables import ideas as idea_table
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import briefs, lifecycle
from mutirao.team.leads import branches, handoffs

_CONVERSATION = (ev.TurnEnded, ev.QuestionAsked, ev.QuestionAnswered, ev.MessageQueued, ev.MessageCancelled)


def is_lead(name: str | None) -> bool:
    """As `architect`, or `architect@IDEA`."""
    return name is not None and name.partition("@")[0] in names.LEADS


def is_idea(app: App, name: str) -> bool:
    """A task wins a start of an id that both have."""
    with app.db.read() as tx:
        if tx.find(Idea, name := storable(name)):
            return True
        return bool(
            name and tx.count(starts_with(idea_table.c.id, name)) and not tx.count(starts_with(tasks.c.id, name))
        )


def find_idea(tx: Transaction, name: str | None, repo: str | None = None) -> Idea:
    """The one named, or else the latest of the project that is named, holds this folder, or alone has any."""
    live = idea_table.c.state != "closed"
    if name:
        exact = tx.find(Idea, storable(name))
        found = [exact] if exact else tx.select(Idea, live, starts_with(idea_table.c.id, storable(name)))
        if not found or found[0].state == "closed":
            raise UsageError(f"There is no open idea {one_line(name)!r}. The leads are {listing(names.LEADS)}.")
    else:
        latest = {idea.project_id: idea for idea in tx.select(Idea, live, order="created_at")}
        here = absolute(".", "This folder")
        if repo or any(here.is_relative_to(tx.get(Project, project_id).source) for project_id in latest):
            found = list(filter(None, [latest.get(find_project(tx, repo).id)]))
        else:
            found = [idea for idea in latest.values() if idea.state == "shaping"] or list(latest.values())
        if not found:
            raise UsageError('There is no idea here yet. Bring one with `mutirao new "..."`.')
    if len(found) > 1:
        raise UsageError(f"Say which idea, as IDEA or LEAD@IDEA: {listing(idea.id for idea in found)}.")
    return found[0]


def resolve(app: App, name: str | None, repo: str | None = None) -> tuple[Idea, str | None]:
    """From LEAD, IDEA, LEAD@IDEA or nothing."""
    lead, _, idea = (name or "").partition("@")
    with app.db.read() as tx:
        return (find_idea(tx, idea, repo), lead) if is_lead(name) else (find_idea(tx, name, repo), None)


@contextmanager
def changing(app: App, name: str, minimum: Role = "developer") -> Iterator[tuple[Transaction, Idea, str]]:
    lead, _, idea_name = name.partition("@")
    if lead not in names.LEADS:
        raise UsageError(f"There is no lead {one_line(lead)!r}. They are {listing(names.LEADS)}.")
    with app.db.write() as tx:
        idea = find_idea(tx, idea_name)
        app.require(tx, idea.project_id, minimum)
        yield tx, idea, lead


def say(app: App, name: str, text: str) -> Message:
    """An idle lead starts a turn, a busy one reads it before its next step, and a stopped one goes on."""
    text = checked_text(text, "message")
    with changing(app, name) as (tx, idea, lead):
        run = handoffs.lead_run(tx, idea, lead)
        asked = runs.pending_approval(tx, run.id)
        message = messages.enqueue(tx, run, app.person, forms.expand(asked.form, text) if asked else text)
        if (working := ideas.at_work(tx, idea, lead)) and working.waiting_for in ("stop", "resume"):
            _go_on(tx, app, working)
        handoffs.call_on(tx, tx.get(RunRow, run.id), app.person)
    return message


def hand_off(app: App, name: str, note: str | None) -> RunRow:
    """Accept the open offer to that lead or, with a note or with none open, make one."""
    note = checked_text(note, "note") if note is not None else None
    with changing(app, name) as (tx, idea, lead):
        handoffs.accept(tx, handoffs.offer(tx, idea, app.person, lead, note or "", if_absent=not note), app.person)
        ideas.note_words(tx, idea.id, filter(None, [note]))
        return tx.get(RunRow, idea.run_of(lead))


def stop(app: App, name: str) -> RunRow:
    with changing(app, name) as (tx, idea, lead):
        run = ideas.at_work(tx, idea, lead)
        if run is None or run.waiting_for in ("message", "container", "stop", "resume"):
            raise UsageError(f"{lead} is not at work.")
        runs.park(tx, run, "stop", by=app.person)
        return run


def resume(app: App, name: str, model: str | None) -> str:
    with changing(app, name) as (tx, idea, lead):
        run = ideas.at_work(tx, idea, lead)
        if run is None or run.waiting_for not in RESUMABLE:
            raise UsageError(f"{lead} has nothing to resume. See `mutirao status`.")
        if limit := budgets.pausing(tx, run):
            raise StillPaused(limit.note)
        if model:
            tx.update(tx.get(Session, idea.id), models=ModelChoice(default=model))
        _go_on(tx, app, run)
        return run.handle


def resumable(app: App, project_id: str | None) -> list[str]:
    with app.db.read() as tx:
        theirs = [*ideas.runs_of(tx, idea) for idea in tx.select(Idea)]
    return [run.handle for run in theirs if run.waiting_for in RESUMABLE and project_id in (None, run.project_id)]


def _go_on(tx: Transaction, app: App, run: RunRow) -> None:
    source = Source.of(run, app.person)
    if run.failure:
        members.lend_role(tx, app, run)
    if run.failure and run.failure.origin == "model":
        tx.emit(source, ev.Told(briefs.after_block(run.failure.reason), "server"))
    elif run.waiting_for == "resume":
        tx.emit(source, ev.TurnResumed(automatic=False))
    runs.wake(tx, tx.update(run, auto_resumes=0), app.person)


def drop(app: App, name: str) -> Idea:
    """End the leads' work. An idea with an approved plan goes back to that plan, and any other is closed."""
    with app.db.write() as tx:
        idea = find_idea(tx, name)
        source = app.require(tx, idea.project_id, "developer")
        planned = flow.DECISIONS[-1] in idea.consents
        if idea.state == "building":
            raise UsageError(f"The plan of {idea.id} has been approved, so close its tasks instead.")
        for run in ideas.runs_of(tx, idea):
            if planned and not run.parent_id:
                handoffs.stand_down(tx, run, app.person)
            else:
                runs.finish(tx, run)
            messages.cancel_all(tx, run.id, source)
        for handoff in handoffs.open_offers(tx, idea.project_id):
            handoffs.supersede(tx, handoff, app.person)
        if planned:
            for task in branches.unfinished(tx, idea.id):
                if task.waiting_for == "plan":
                    lifecycle.start_gates(tx, task)
            return tx.update(idea, state="building", holder=None)
        for task in branches.unfinished(tx, idea.id):
            lifecycle.move(tx, task, "closed", "Its idea was dropped.", by=app.person)
        tx.emit(source, ev.IdeaClosed(idea.id))
        return tx.update(idea, state="closed", holder=None)


def of_project(app: App, project_id: str) -> list[Idea]:
    with app.db.read() as tx:
        app.require(tx, project_id, "viewer")
        return ideas.of_project(tx, project_id)


def artifacts(app: App, idea: Idea) -> Artifacts:
    with app.db.read() as tx:
        app.require(tx, idea.project_id, "viewer")
        return ideas.artifacts(tx, idea, drafts_of=names.LEADS)


def conversation(app: App, idea: Idea) -> list[ev.Record]:
    with app.db.read() as tx:
        app.require(tx, idea.project_id, "viewer")
        records = log.records_of_runs(tx, list(map(idea.run_of, names.LEADS)), _CONVERSATION)
    cancelled = {record.event.id for record in records if isinstance(record.event, ev.MessageCancelled)}
    return [record for record in records if getattr(record.event, "id", None) not in cancelled]
