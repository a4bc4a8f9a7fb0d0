"""Giving the team a task."""

import re
import secrets
import unicodedata
from dataclasses import dataclass

from mutirao.agent.model import Models
from mutirao.core import events as ev
from mutirao.core.errors import UsageError
from mutirao.core.project import ModelChoice
from mutirao.core.states import check_image
from mutirao.core.text import one_line, storable
from mutirao.repo.upstream import Local
from mutirao.service import containers, projects
from mutirao.service.app import App, checked_text
from mutirao.store import budgets
from mutirao.store.rows import Budget, Project, Session, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import bases, lifecycle


@dataclass(frozen=True, kw_only=True)
class Request:
    text: str
    repo: str
    models: ModelChoice
    changes: projects.Changes
    base: str | None = None
    image: str | None = None
    max_steps: int | None = None
    budget_usd: float | None = None


@dataclass(frozen=True)
class Accepted:
    project: Project
    task: Task
    survey: bases.Survey
    notes: tuple[str, ...]


async def submit(app: App, models: Models, request: Request) -> Accepted:
    """Everything is checked before anything is written."""
    text = checked_text(request.text, "task")
    if request.image:
        check_image(request.image)
    head = await projects.read_head(request.repo, request.base)
    for name in (request.models.default, *request.models.by_role.values()):
        models.get(name)
    observed = await containers.observe()
    if observed.fault:
        raise observed.fault

    project = projects.adopt(app, head.upstream.source, request.changes)
    survey = await projects.survey(app, project, head)
    containers.start(app, project, observed)
    notes = list(survey.notes)
    if request.image:
        notes.append(f"bubblewrap uses the host's toolchains, so the image {request.image} is not used.")
    if isinstance(head.upstream, Local) and await head.upstream.is_dirty():
        notes.append("Your uncommitted changes are left alone, and agents do not see them.")

    with app.db.write() as tx:
        raises_limits = (request.max_steps or 0) > budgets.TASK_STEPS or request.budget_usd is not None
        actor = app.require(tx, project.id, "owner" if raises_limits else "developer")
        session = tx.insert(Session(project_id=project.id, opened_by=app.person, models=request.models))
        tx.insert(Budget(project_id=project.id, scope=f"session:{session.id}", max_usd=request.budget_usd))
        tx.emit(actor, ev.SessionOpened(session.id))
        base = bases.register(tx, survey.base, session.id)
        # Running the same task again with a mended setup command replaces the attempt that never started.
        never_started = tasks.c.state == "blocked", tasks.c.run_id.is_(None), tasks.c.description == text
        for earlier in tx.select(Task, tasks.c.project_id == project.id, *never_started):
            lifecycle.move(tx, earlier, "closed", "Replaced by a new run of the same task.", by=app.person)
        title = one_line(text.partition("\n")[0].lstrip("# ") or text, 72)
        task = Task(
            id=_new_task_id(tx, title),
            project_id=project.id,
            session_id=session.id,
            base_id=base.id,
            base_branch=head.branch,
            title=title,
            description=text,
        )
        tx.insert(task)
        tx.insert(budgets.for_task(project.id, task.id, request.max_steps))
        tx.emit(Source.of(task, app.person), ev.TaskCreated(task.id, title))
        tx.wakes = True
    return Accepted(project, task, survey, tuple(notes))


def _new_task_id(tx: Transaction, title: str) -> str:
    """Readable in a list of branches, and short enough to type."""
    plain = unicodedata.normalize("NFKD", title.lower()).encode("ascii", "ignore").decode()
    words = [word[:12] for word in re.findall(r"[a-z0-9]+", plain) if word not in ("a", "an", "the", "to", "of")]
    while tx.find(Task, task_id := "-".join([*(words[:3] or ["task"]), secrets.token_hex(2)])):
        pass
    return task_id


def choose_models(default: str | None, by_role: dict[str, str]) -> ModelChoice:
    if not (default := (default or "").strip()):
        raise UsageError(
            "No model is set. Pass --model or set MUTIRAO_MODEL, with the provider's key: anthropic:NAME and "
            "ANTHROPIC_API_KEY, openai:NAME and OPENAI_API_KEY, google:NAME and GOOGLE_API_KEY, openrouter:NAME and "
            "OPENROUTER_API_KEY, or ollama:NAME with none."
        )
    known = ("developer", "qa", "qa-automation", "qa-performance-security")
    for role, name in by_role.items():
        if role not in known or not name:
            problem = f"{role} is given no model" if role in known else f"There is no role {role!r}"
            raise UsageError(f"{problem}. Write --role-model ROLE=MODEL with one of {', '.join(known)}.")
    if any(storable(name) != name for name in (default, *by_role.values())):
        raise UsageError("A model's name holds bytes that are not text.")
    return ModelChoice(default=default, by_role=by_role)
