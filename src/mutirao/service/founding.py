"""Bringing the team an idea, for a new repository or for one that exists."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from mutirao.agent.model import Models
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import count, listing, one_line, storable, words
from mutirao.repo.mirror import EMPTY_TREE
from mutirao.repo.upstream import Local
from mutirao.service import containers, intake, projects
from mutirao.service.app import App, checked_text
from mutirao.store import ideas
from mutirao.store.home import absolute
from mutirao.store.rows import Idea, Project, Session, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction
from mutirao.team import bases
from mutirao.team.leads import branches, handoffs
from mutirao.team.queueing import new_names

MAIN = ("main",)
GITFLOW = ("dev", "qa", "main")
MAX_IDEA_CHARACTERS = 50_000  # every lead reads it whole


@dataclass(frozen=True, kw_only=True)
class Founded:
    idea: Idea
    project: Project
    notes: tuple[str, ...]


def folder_for(text: str, given: str | None) -> str:
    folder = str(absolute(given or "-".join(words(text)[:3]) or "app", "The folder"))
    if folder != storable(folder):
        raise UsageError(f"The folder's path, {folder!a}, is not UTF-8. Choose another --dir.")
    return folder


async def found(app: App, models: Models, request: intake.Request, *, new_branches: tuple[str, ...] = ()) -> Founded:
    """With `new_branches`, `request.repo` is a folder that will hold a new repository, on the first of them."""
    text = checked_text(request.text or "", "idea")
    if len(text) > MAX_IDEA_CHARACTERS:
        raise UsageError(f"The idea is over the limit of {MAX_IDEA_CHARACTERS:,} characters. Give its gist.")
    head = None if new_branches else await projects.read_head(app, request.repo, request.base)
    source = head.upstream.source if head else request.repo
    if known := projects.known(app, source):
        with app.db.read() as tx:
            _check_turn(tx, known)
    if not head:
        _check_folder(Path(source), app.home.root.resolve())
    changes = await intake.check_means(app, models, source, request, is_new=not head)

    project = projects.adopt(app, source, changes)
    survey = await (projects.survey(app, project, head) if head else _first_commit(app, project))
    notes = list(survey.notes)
    if head:  # the leads read the code in a sandbox
        notes += await containers.start(app, project, survey.kind, proven=True)
    if head and isinstance(head.upstream, Local) and await head.upstream.is_dirty():
        notes.append("Your uncommitted changes are left alone, and agents do not see them.")
    with app.db.write() as tx:
        _check_turn(tx, project)
        if unmerged := tx.select(Task, tasks.c.project_id == project.id, tasks.c.state.not_in(FINISHED)):
            notes.append(f"The team does not see the work of {count(len(unmerged), 'unmerged task')}.")
        (name,) = new_names(tx, Session, [words(text)[:3] or ["idea"]])
        session = intake.open_session(tx, app, project, request, name)
        idea = Idea(
            id=session.id,
            project_id=project.id,
            base_id=bases.register(tx, bases.for_reading(survey.base), session.id).id,
            base_branch=head.branch if head else new_branches[0],
            new_branches=new_branches,
            said=(text,),
            max_steps=request.max_steps,
        )
        tx.insert(idea)
        tx.emit(Source(project.id, app.person), ev.IdeaOpened(idea.id, text))
        handoffs.accept(tx, handoffs.offer(tx, idea, app.person, names.CREATIVE, ""), app.person)
    return Founded(idea=idea, project=project, notes=tuple(notes))


def _check_folder(folder: Path, home: Path) -> None:
    if home.is_relative_to(folder):
        raise UsageError(f"{folder} would hold Mutirão's own home. Choose another --dir.")
    try:
        if folder.is_file() or any(folder.iterdir()):
            raise UsageError(f"{folder} exists already. Choose another --dir, or add to that project with --repo.")
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"No folder can be made there: {error.strerror}. Choose another --dir.") from None
    parent = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise UsageError(f"No folder can be made in {parent}. Choose another --dir.")


def _check_turn(tx: Transaction, project: Project) -> None:
    """A project shapes one idea at a time, since each starts from the design that the last one left."""
    for idea in ideas.of_project(tx, project.id):
        if idea.state == "shaping":
            raise UsageError(
                f"{project.name} has an idea under way: {one_line(idea.said[0], 60)!r}. Go on with "
                f"`mutirao chat {idea.id}`, or drop it with `mutirao close {idea.id}`."
            )
        if left := branches.unfinished(tx, idea.id):
            raise UsageError(f"Merge or close the last idea's groundwork first: {listing(t.id for t in left)}.")


async def _first_commit(app: App, project: Project) -> bases.Survey:
    mirror = projects.mirror_of(app, project.id)
    await mirror.create()
    readme = f"# {project.name}\n\nSee [how to run it](docs/running.md) and [how it is built](docs/architecture.md).\n"
    commit = await mirror.commit(await mirror.with_files(EMPTY_TREE, {"README.md": readme}), [], "Start\n", time.time())
    await mirror.keep(f"bases/{commit}", commit)
    return await bases.survey(mirror, project, commit)
