"""An idea's leads and artifacts."""

from collections.abc import Collection, Iterable

from mutirao.core import names
from mutirao.core.artifacts import STANDING, Artifact, Artifacts
from mutirao.core.events import KINDS, Event, Released
from mutirao.store import log
from mutirao.store.rows import Idea, RunRow
from mutirao.store.tables import ideas, runs
from mutirao.store.transaction import Transaction

_ARTIFACTS = [kind for kind in KINDS.values() if issubclass(kind, Artifact)]


def of_project(tx: Transaction, project_id: str) -> list[Idea]:
    """Oldest first, without those that were dropped."""
    return tx.select(Idea, ideas.c.project_id == project_id, ideas.c.state != "closed", order="created_at")


def earlier(tx: Transaction, idea: Idea) -> list[Idea]:
    """Those that have shaped its repository."""
    before = [other for other in of_project(tx, idea.project_id) if other.created_at <= idea.created_at]
    first = max((index for index, other in enumerate(before) if other.new_branches), default=0)
    return [other for other in before[first:] if other.id != idea.id]


def runs_of(tx: Transaction, idea: Idea) -> list[RunRow]:
    """Its leads, and the subagent of one."""
    theirs = runs.c.task_id.is_(None), runs.c.session_id == idea.id, runs.c.role.in_((*names.LEADS, names.WORKFLOWS))
    return tx.select(RunRow, *theirs, runs.c.state != "done", order="created_at")


def at_work(tx: Transaction, idea: Idea, lead: str) -> RunRow | None:
    """The lead's run or, while it waits for one, its subagent's."""
    return next((run for run in reversed(runs_of(tx, idea)) if run.handle == idea.run_of(lead)), None)


def artifacts(tx: Transaction, idea: Idea, drafts_of: Collection[str] = ()) -> Artifacts:
    """What has been released, so that nobody builds on a draft or on work that the person sent back."""
    inherited = [found for other in earlier(tx, idea) for found in _of(tx, other, ()) if isinstance(found, STANDING)]
    return Artifacts([*inherited, *_of(tx, idea, drafts_of)])


def _of(tx: Transaction, idea: Idea, drafts_of: Collection[str]) -> list[Artifact]:
    found: list[Artifact] = []
    for lead in names.LEADS:
        events: list[Event] = log.of_runs(tx, [idea.run_of(lead)], [*_ARTIFACTS, Released])
        released = max((index for index, event in enumerate(events) if isinstance(event, Released)), default=0)
        found += (event for event in events[: None if lead in drafts_of else released] if isinstance(event, Artifact))
    return sorted(found, key=lambda artifact: artifact.version)


def note_words(tx: Transaction, idea_id: str, texts: Iterable[str]) -> None:
    idea = tx.get(Idea, idea_id)
    tx.update(idea, said=(*idea.said, *texts))
