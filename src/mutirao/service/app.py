"""Who is asking, of which home, and how they name things."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import sqlalchemy as sa

from mutirao.actions.proposals import Denied, perform_by_hand
from mutirao.core.actions import Action, Role, has_role
from mutirao.core.errors import Forbidden, UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import listing, one_line, storable
from mutirao.store.database import Database
from mutirao.store.home import Home, absolute
from mutirao.store.rows import Member, Project, Task
from mutirao.store.tables import tasks
from mutirao.store.transaction import Source, Transaction

LOCAL_OWNER = "owner"  # whoever can read the home
MAX_TEXT_BYTES = 1_000_000


class App:
    def __init__(self, home: Home, person: str = LOCAL_OWNER) -> None:
        self.home, self.person = home, person
        self.tell: Callable[[str], None] = lambda line: None  # of a wait that comes before there is work to follow

    @cached_property
    def db(self) -> Database:
        """Opened on first use, so that a request refused for bad input leaves nothing behind."""
        return Database(self.home)

    def acting_as(self, person: str) -> App:
        other = App(self.home, person)
        other.db = self.db
        return other

    def require_owner_of_home(self) -> None:
        if self.person != LOCAL_OWNER:
            raise Forbidden("Only the owner of this installation may do that.")

    def require_projects(self) -> Home:
        """For commands whose success on a mistyped home would mislead."""
        if self.home.exists:
            with self.db.read() as tx:
                if tx.select(Project, limit=1):
                    return self.home
        raise UsageError(f"There are no projects in {self.home.root}. Is MUTIRAO_HOME right?")

    def require(self, tx: Transaction, project_id: str, minimum: Role) -> Source:
        member = tx.find(Member, project_id, self.person)
        if not has_role(member.role if member else None, minimum):
            raise Forbidden(f"That needs the {minimum} role in this project. Ask its owner.")
        return Source(project_id, self.person)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """A transaction in which a denied action undoes everything but the record of its denial."""
        try:
            with self.db.write() as tx:
                yield tx
        except Denied as denial:
            with self.db.write() as tx:
                tx.emitted += denial.record
            raise

    def perform(self, tx: Transaction, project_id: str, action: Action) -> None:
        perform_by_hand(tx, Source(project_id, self.person), self.home.folder(project_id), action)

    @contextmanager
    def changing(self, name: str, minimum: Role = "developer") -> Iterator[tuple[Transaction, Task]]:
        with self.db.write() as tx:
            task = find_task(tx, name)
            self.require(tx, task.project_id, minimum)
            yield tx, task


def find_task(tx: Transaction, name: str) -> Task:
    """By its id, its branch, or a start of the id that no other unfinished task shares."""
    name = storable(name).removeprefix("mutirao/")
    if task := tx.find(Task, name):
        return task
    found = tx.select(Task, starts_with(tasks.c.id, name), order="id", limit=6)
    if len(found) > 1:
        found = tx.select(Task, starts_with(tasks.c.id, name), tasks.c.state.not_in(FINISHED), limit=6) or found
    if len(found) == 1 and name:
        return found[0]
    if found:
        raise UsageError(f"{name!r} could mean {listing(task.id for task in found)}.")
    raise UsageError(f"There is no task {one_line(name)!r}. See `mutirao status`.")


def starts_with(column: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
    return column.startswith(prefix[:200], autoescape=True)


def find_project(tx: Transaction, repo: str | None) -> Project:
    """The one named, or the one that holds the current folder, or the only one."""
    projects = tx.select(Project, order="name")
    for project in projects:
        if (repo or "").rstrip("/") in (project.id, project.source):
            return project
    folder = absolute(repo or ".", "The repository")
    if matches := [project for project in projects if folder.is_relative_to(project.source)]:
        return max(matches, key=lambda project: len(project.source))
    if repo is None and len(projects) == 1:
        return projects[0]
    if repo is None and projects:
        raise UsageError(f"Say which project with --repo: {listing(project.source for project in projects)}.")
    raise UsageError(f"{repo or 'This folder'} is not a project yet. Give it a task with `mutirao run`.")


def decode_input(data: bytes) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise _too_long("task")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"The task is not UTF-8 (see byte {error.start}). Save it as UTF-8.") from None


def _too_long(what: str) -> UsageError:
    return UsageError(f"The {what} is over the limit of 1 MB. Put long material in the repository and refer to it.")


def checked_text(text: str, what: str) -> str:
    if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise _too_long(what)
    if not (text := storable(text).replace("\r\n", "\n").strip("\ufeff \t\r\n")):
        raise UsageError(f"The {what} is empty.")
    return text
