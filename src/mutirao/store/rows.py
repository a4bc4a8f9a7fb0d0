"""A typed, immutable value for the rows of each table."""

import secrets
import time
from dataclasses import field
from typing import ClassVar, Literal, dataclass_transform

import sqlalchemy as sa

from mutirao.core.actions import Action, Role, Verdict
from mutirao.core.errors import Failure
from mutirao.core.evidence import CheckRun, Evidence
from mutirao.core.forms import Question
from mutirao.core.images import Backend
from mutirao.core.project import Consent, ModelChoice, ProjectSettings, Recipe
from mutirao.core.pull_requests import PullLink
from mutirao.core.states import ContainerState, Resources, RunState, TaskKind, TaskState, Wait
from mutirao.core.values import Value
from mutirao.store import tables


def new_id() -> str:
    return secrets.token_hex(6)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Row(Value):
    table: ClassVar[sa.Table]

    def __init_subclass__(cls, table: sa.Table) -> None:
        cls.table = table
        super().__init_subclass__(kw_only=True)


class Project(Row, table=tables.projects):
    id: str
    name: str
    source: str  # a folder or a URL
    settings: ProjectSettings
    stalled: str = ""  # why queued work cannot start, as last logged
    last_seq: int = 0

    @property
    def mode(self) -> Literal["container", "mounted", "runner"]:
        """Where it lives: in the home's mirror of a URL, in a folder of the user's, or with a runner."""
        return "runner" if self.settings.on_runner else "mounted" if self.source.startswith("/") else "container"


class Person(Row, table=tables.people):
    name: str
    password_hash: str


class Credential(Row, table=tables.credentials):
    """A secret that lets its holder in. Only its digest is kept."""

    id: str = field(default_factory=new_id)
    digest: str
    kind: Literal["session", "token", "link", "invitation"]
    person: str  # for an invitation, who made it
    label: str = ""
    project_id: str | None = None
    role: Role | None = None
    created_at: float = field(default_factory=time.time)
    expires_at: float | None = None


class Preference(Row, table=tables.preferences):
    """The home's default model and web address, and its providers' variables, which are encrypted."""

    name: str
    value: str


class Member(Row, table=tables.members):
    project_id: str
    person: str
    role: Role


class Session(Row, table=tables.sessions):
    id: str = field(default_factory=new_id)
    project_id: str
    opened_by: str
    models: ModelChoice


class Container(Row, table=tables.containers):
    project_id: str
    state: ContainerState
    backend: Backend
    image: str = ""
    runner: str | None = None  # the one that holds its trees
    node: str | None = None  # the process that the runner is connected to
    reachable: bool = True  # False while that runner is away
    resources: Resources = field(default_factory=Resources)


class Base(Row, table=tables.bases):
    """A commit that tasks start from, with the commands that are in force for them."""

    id: str
    project_id: str
    commit: str
    recipe: Recipe
    dependencies: str  # names the prepared dependencies, which bases with the same manifests share
    context: str  # what every agent is told about the repository
    bare: bool = False  # the commands rely on files that it does not have yet
    ready: bool = False
    used_at: float = field(default_factory=time.time)


class Baseline(Row, table=tables.baselines):
    base_id: str
    run: CheckRun


class Task(Row, table=tables.tasks):
    id: str
    project_id: str
    session_id: str
    base_id: str
    base_branch: str
    start: str  # the commit that its change is made on: the base, with the tasks that it needs
    stacked_on: tuple[str, ...]  # the commits that `start` was made from, the base first
    unmet: int = 0  # how many of the tasks that it needs have yet to pass their gates
    kind: TaskKind = "code"
    key: str | None = None  # identifies a backlog's ticket across imports
    reference: str = ""  # the ticket's id in its tracker
    title: str
    description: str
    criteria: tuple[str, ...] = ()
    module: str = ""
    notes: tuple[str, ...] = ()  # what a person added later; the developer and QA both get it
    state: TaskState = "todo"
    waiting_for: Wait | None = None
    waiting_note: str = ""
    developer: str | None = None
    run_id: str | None = None  # the run that has the task now
    commit: str | None = None  # the latest work, gated or not
    published: str | None = None
    shown: str | None = None  # the commit that `diff` last showed
    rounds: int = 0
    waived: tuple[str, ...] = ()
    evidence: Evidence | None = None
    failure: Failure | None = None
    created_at: float = field(default_factory=time.time)
    ready_at: float | None = None  # orders the merge queue
    pull_request: PullLink | None = None
    followed: bool = False  # its pull request was open when we last looked

    @property
    def issue(self) -> int | None:
        return int(self.key.split(":")[1]) if self.key and self.key.startswith("issue:") else None

    @property
    def branch(self) -> str:
        return f"mutirao/{self.id}"

    @property
    def from_backlog(self) -> bool:
        return self.key is not None

    @property
    def changed_since_shown(self) -> bool:
        return self.shown not in (None, self.published)


class MergeQueue(Row, table=tables.merge_queues):
    project_id: str
    branch: str
    base: str
    head: str  # `base` with every ready task merged in


class PassedTree(Row, table=tables.passed_trees):
    project_id: str
    key: str  # of the files and the commands
    summary: str


class RunRow(Row, table=tables.runs):
    id: str = field(default_factory=new_id)
    project_id: str
    session_id: str
    base_id: str
    task_id: str | None = None
    parent_id: str | None = None
    role: str
    agent: str
    lane: str  # one run moves at a time in a lane, which is what bounds parallel work
    state: RunState = "ready"
    waiting_for: Wait | None = None
    waiting_note: str = ""
    failure: Failure | None = None  # a lead's; that of a task's run is on the task
    wake_at: float | None = None
    generation: int = 0
    node: str | None = None  # the process that runs it, or that may still have its sandbox
    auto_resumes: int = 0
    active_at: float = field(default_factory=time.time)
    created_at: float = field(default_factory=time.time)

    @property
    def handle(self) -> str:
        """What a person calls this work, and what its budget and messages go by: its task, or its lead."""
        return self.task_id or self.parent_id or self.id

    @property
    def may_linger(self) -> bool:
        """Whether it is likely to want its sandbox again soon."""
        return self.state in ("ready", "running") or self.waiting_for in ("approval", "timer")


class Approval(Row, table=tables.approvals):
    """A decision that a person owes: on an action or, where there is none, on a question."""

    id: str
    project_id: str
    run_id: str
    task_id: str | None
    agent: str
    action: Action | None
    reason: str  # the rule that asked, or the question
    always: tuple[str, ...] = ()
    form: tuple[Question, ...] = ()
    state: Literal["pending", "approved", "denied", "answered", "withdrawn"] = "pending"
    decided_by: str | None = None
    created_at: float = field(default_factory=time.time)


class Message(Row, table=tables.messages):
    """One that its agent has not yet been given."""

    id: str = field(default_factory=new_id)
    project_id: str
    recipient: str  # a run's handle
    sender: str | None  # None for a correction from the gates
    text: str
    position: int


class Idea(Row, table=tables.ideas):
    id: str  # its session's
    project_id: str
    base_id: str  # what its leads read: it has no commands
    base_branch: str
    new_branches: tuple[str, ...] = ()  # where the repository is ours to create
    said: tuple[str, ...]  # everything that the person has written, the idea first
    consents: dict[str, Consent] = field(default_factory=dict)
    max_steps: int | None = None
    holder: str | None = None  # the lead that the flow waits for
    state: Literal["shaping", "building", "closed"] = "shaping"
    created_at: float = field(default_factory=time.time)

    def run_of(self, lead: str) -> str:
        return f"{lead}@{self.id}"


class Handoff(Row, table=tables.handoffs):
    id: str = field(default_factory=new_id)
    project_id: str
    idea_id: str
    sender: str
    target: str
    note: str
    state: Literal["offered", "accepted", "superseded"] = "offered"
    delivered: bool = False
    created_at: float = field(default_factory=time.time)


class Budget(Row, table=tables.budgets):
    project_id: str
    # task:ID, turn:LEAD, session:ID or day:DATE. role:TASK_OR_IDEA:ROLE and use:DATE:AGENT:ROLE:MODEL only count.
    scope: str
    usd: float = 0
    unpriced_tokens: int = 0
    steps: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    max_usd: float | None = None
    max_tokens: int | None = None
    max_steps: int | None = None


class Developer(Row, table=tables.developers):
    project_id: str
    name: str
    blocked_in_a_row: tuple[str, ...] = ()
    idle_because: str | None = None  # the event that last said so, which is not repeated


class AutonomyRule(Row, table=tables.autonomy):
    project_id: str
    agent: str
    action_type: str
    verdict: Verdict
    seeded: bool = False
