"""The schema. A test holds it equal to what the migrations build."""

import sys
from functools import cache
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text, UniqueConstraint
lazy from pydantic import TypeAdapter

from mutirao.core.actions import Action
from mutirao.core.errors import Failure
from mutirao.core.evidence import CheckRun, Evidence
from mutirao.core.forms import Question
from mutirao.core.project import Consent, ModelChoice, ProjectSettings, Recipe
from mutirao.core.pull_requests import PullLink
from mutirao.core.states import Resources


@cache
def _adapter(kind: Any) -> Any:
    return TypeAdapter(kind)


def from_json(kind: Any, text: str) -> Any:
    return _adapter(kind).validate_json(text)


def to_stored(value: Any) -> str | None:
    return None if value is None else to_json(value).decode()


class Stored(sa.TypeDecorator[Any]):
    """A typed value kept as JSON text, which both databases store byte for byte."""

    impl = Text
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return to_stored(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else from_json(self.kind, value)


@cache
def column_names(table: Table) -> tuple[str, ...]:
    """As plain strings. SQLAlchemy's own kind is several times slower as a keyword or a key of JSON."""
    return tuple(sys.intern(str(column.name)) for column in table.c)


@cache
def heading(table: Table) -> str:
    """Its name and columns, as SQL."""
    columns = ", ".join(f'"{column.name}"' for column in table.c)
    return f"{table.name} ({columns})"


def _required(name: str, kind: Any, *extra: Any) -> Column[Any]:
    return Column(name, kind, *extra, nullable=False)


def _key(name: str = "id", *extra: Any) -> Column[str]:
    return Column(name, Text, *extra, primary_key=True)


def _partial(condition: str) -> dict[str, Any]:
    """The migration must give `postgresql_where` too. Here that would make every command load the dialect."""
    return {"sqlite_where": sa.text(condition)}


metadata = sa.MetaData()

projects = Table(
    "projects",
    metadata,
    _key(),
    _required("name", Text),
    Column("source", Text, nullable=False, unique=True),
    _required("settings", Stored(ProjectSettings)),
    _required("stalled", Text),
    _required("last_seq", BigInteger),
)

people = Table("people", metadata, _key("name"), _required("password_hash", Text))

credentials = Table(
    "credentials",
    metadata,
    _key(),
    Column("digest", Text, nullable=False, unique=True),
    _required("kind", Text),
    _required("person", Text),
    _required("label", Text),
    Column("project_id", Text, ForeignKey("projects.id")),
    Column("role", Text),
    _required("created_at", Double),
    Column("expires_at", Double),
)

preferences = Table("preferences", metadata, _key("name"), _required("value", Text))

members = Table(
    "members", metadata, _key("project_id", ForeignKey("projects.id")), _key("person"), _required("role", Text)
)

sessions = Table(
    "sessions",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("opened_by", Text),
    _required("models", Stored(ModelChoice)),
)

containers = Table(
    "containers",
    metadata,
    _key("project_id", ForeignKey("projects.id")),
    _required("state", Text),
    _required("backend", Text),
    _required("image", Text),
    Column("runner", Text),
    Column("node", Text),
    _required("reachable", Boolean),
    _required("resources", Stored(Resources)),
)

bases = Table(
    "bases",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("commit", Text),
    _required("recipe", Stored(Recipe)),
    _required("dependencies", Text),
    _required("context", Text),
    _required("bare", Boolean),
    _required("ready", Boolean),
    _required("used_at", Double),
)

baselines = Table("baselines", metadata, _key("base_id", ForeignKey("bases.id")), _required("run", Stored(CheckRun)))

tasks = Table(
    "tasks",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("session_id", Text, ForeignKey("sessions.id")),
    _required("base_id", Text, ForeignKey("bases.id")),
    _required("base_branch", Text),
    _required("start", Text),
    _required("stacked_on", Stored(tuple[str, ...])),
    _required("unmet", Integer),
    _required("kind", Text),
    Column("key", Text),
    _required("reference", Text),
    _required("title", Text),
    _required("description", Text),
    _required("criteria", Stored(tuple[str, ...])),
    _required("module", Text),
    _required("notes", Stored(tuple[str, ...])),
    _required("state", Text),
    Column("waiting_for", Text),
    _required("waiting_note", Text),
    Column("developer", Text),
    Column("run_id", Text),
    Column("commit", Text),
    Column("published", Text),
    Column("shown", Text),
    _required("rounds", Integer),
    _required("waived", Stored(tuple[str, ...])),
    Column("evidence", Stored(Evidence)),
    Column("failure", Stored(Failure)),
    _required("created_at", Double),
    Column("ready_at", Double),
    Column("pull_request", Stored(PullLink)),
    _required("followed", Boolean),
    Index("tasks_by_state", "state", "project_id", "unmet", "created_at"),
    Index("tasks_by_session", "session_id"),
    UniqueConstraint("project_id", "key"),
)

dependencies = Table(
    "dependencies",
    metadata,
    _key("task_id", ForeignKey("tasks.id")),
    _key("needs_id", ForeignKey("tasks.id")),
    Index("dependencies_by_need", "needs_id"),
)

merge_queues = Table(
    "merge_queues",
    metadata,
    _key("project_id", ForeignKey("projects.id")),
    _key("branch"),
    _required("base", Text),
    _required("head", Text),
)

passed_trees = Table(
    "passed_trees", metadata, _key("project_id", ForeignKey("projects.id")), _key("key"), _required("summary", Text)
)

runs = Table(
    "runs",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("session_id", Text, ForeignKey("sessions.id")),
    _required("base_id", Text, ForeignKey("bases.id")),
    Column("task_id", Text, ForeignKey("tasks.id")),
    Column("parent_id", Text, ForeignKey("runs.id")),
    _required("role", Text),
    _required("agent", Text),
    _required("lane", Text),
    _required("state", Text),
    Column("waiting_for", Text),
    _required("waiting_note", Text),
    Column("failure", Stored(Failure)),
    Column("wake_at", Double),
    _required("generation", Integer),
    Column("node", Text),
    _required("auto_resumes", Integer),
    _required("active_at", Double),
    _required("created_at", Double),
    Index("runs_by_state", "state", "waiting_for", "wake_at"),
    Index("runs_by_task", "task_id", "session_id"),
    Index("one_running_run_a_lane", "project_id", "lane", unique=True, **_partial("state = 'running'")),
)

events = Table(
    "events",
    metadata,
    _key("project_id"),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    _required("type", Text),
    _required("actor", Text),
    Column("task_id", Text),
    Column("run_id", Text),
    _required("payload", Text),
    _required("at", Double),
    Index("events_by_run", "run_id", "seq"),
    Index("events_by_task", "task_id", "seq"),
)

approvals = Table(
    "approvals",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("run_id", Text, ForeignKey("runs.id")),
    Column("task_id", Text, ForeignKey("tasks.id")),
    _required("agent", Text),
    Column("action", Stored(Action)),
    _required("reason", Text),
    _required("always", Stored(tuple[str, ...])),
    _required("form", Stored(tuple[Question, ...])),
    _required("state", Text),
    Column("decided_by", Text),
    _required("created_at", Double),
    Index("approvals_by_state", "state", "project_id", "created_at"),
    Index("one_pending_approval_a_run", "run_id", unique=True, **_partial("state = 'pending'")),
)

messages = Table(
    "messages",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("recipient", Text),
    Column("sender", Text),
    _required("text", Text),
    _required("position", Integer),
    Index("messages_by_recipient", "recipient", "position"),
)

ideas = Table(
    "ideas",
    metadata,
    _key("id", ForeignKey("sessions.id")),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("base_id", Text, ForeignKey("bases.id")),
    _required("base_branch", Text),
    _required("new_branches", Stored(tuple[str, ...])),
    _required("said", Stored(tuple[str, ...])),
    _required("consents", Stored(dict[str, Consent])),
    Column("max_steps", BigInteger),
    Column("holder", Text),
    _required("state", Text),
    _required("created_at", Double),
)

handoffs = Table(
    "handoffs",
    metadata,
    _key(),
    _required("project_id", Text, ForeignKey("projects.id")),
    _required("idea_id", Text, ForeignKey("ideas.id")),
    _required("sender", Text),
    _required("target", Text),
    _required("note", Text),
    _required("state", Text),
    _required("delivered", Boolean),
    _required("created_at", Double),
    Index("one_open_offer_a_target", "project_id", "target", unique=True, **_partial("state = 'offered'")),
)

budgets = Table(
    "budgets",
    metadata,
    _key("project_id", ForeignKey("projects.id")),
    _key("scope"),
    _required("usd", Double),
    _required("unpriced_tokens", BigInteger),
    _required("steps", Integer),
    _required("input_tokens", BigInteger),
    _required("cached_tokens", BigInteger),
    Column("max_usd", Double),
    Column("max_tokens", BigInteger),
    Column("max_steps", BigInteger),
)

developers = Table(
    "developers",
    metadata,
    _key("project_id", ForeignKey("projects.id")),
    _key("name"),
    _required("blocked_in_a_row", Stored(tuple[str, ...])),
    Column("idle_because", Text),
)

autonomy = Table(
    "autonomy",
    metadata,
    _key("project_id", ForeignKey("projects.id")),
    _key("agent"),
    _key("action_type"),
    _required("verdict", Text),
    _required("seeded", Boolean),
)
