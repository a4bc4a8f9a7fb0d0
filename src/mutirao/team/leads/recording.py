"""The tools with which leads record and read artifacts."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import artifacts as art
from mutirao.core import citations, documents, names, validation
from mutirao.core import events as ev
from mutirao.core.text import bullets
from mutirao.store import ideas
from mutirao.store.rows import Idea
from mutirao.store.runs import Run

MAX_ARTIFACT_CHARACTERS = 200_000


def known_to(run: Run) -> tuple[Idea, art.Artifacts]:
    with run.db.read() as tx:
        idea = tx.get(Idea, run.row.session_id)
        return idea, ideas.artifacts(tx, idea, drafts_of=[run.row.role])


def recorded_files(run: Run) -> dict[str, str]:
    """Infra's, as they stand now."""
    latest = {file.path: file.content for file in run.journal.all(ev.FileRecorded)}
    return {path: content for path, content in latest.items() if content is not None}


def refuse(outcome: str, problems: Sequence[str]) -> None:
    if problems:
        raise ToolError(f"{outcome}\n{bullets(problems[:20])}")


class Record(Tool):
    """Its arguments are the artifact's fields."""

    kind: ClassVar[type[art.Artifact]]
    uses_sandbox = False

    _answer: Answer

    def drafts(self) -> list[art.Artifact]:
        return [self.kind(0, **{name: tuple(value) if isinstance(value, list) else value for name, value in self})]

    async def prepare(self, workspace: Workspace) -> str:
        """Refusing before the call starts keeps a hand-in in the same reply from counting."""
        if len(self.model_dump_json()) > MAX_ARTIFACT_CHARACTERS:
            raise ToolError(f"Nothing was recorded: that is over {MAX_ARTIFACT_CHARACTERS:,} characters. Be briefer.")
        idea, known = known_to(workspace.run)
        made = []
        for given in self.drafts():
            draft = citations.completed(given, known)
            problems = validation.problems(draft, known, idea.said)
            refuse("Nothing was recorded. Mend this and send it all again:", problems)
            if version := known.next_version(draft):
                known.latest[type(version)] = version
                made.append(version)
        self._answer = Answer(" ".join(map(_receipt, made)) or "That was recorded already.", events=tuple(made))
        return ""

    async def run(self, workspace: Workspace) -> Answer:
        return self._answer


def _receipt(artifact: art.Artifact) -> str:
    counts = ", ".join(f"{name}: {len(value)}" for name, value in vars(artifact).items() if isinstance(value, tuple))
    return f"Recorded {art.name_of(type(artifact))}, version {artifact.version}" + (f" ({counts})." if counts else ".")


class RecordBrief(Record):
    """Record the product brief, replacing the earlier one."""

    name, kind = "record_brief", art.ProductBrief

    title: str = Field(min_length=1, max_length=100, description="The name of the product or feature.")
    problem: str = Field(min_length=1, description="What it is for, in a short paragraph.")
    users: str = Field(min_length=1)
    scope: list[str] = Field(min_length=1, description="What this version does.")
    out_of_scope: list[str] = Field([])
    assumptions: list[str] = Field([], description="What you settled yourself, for the person to correct.")


class RecordRules(Record):
    """Record all of this idea's business rules, replacing its earlier list.

    Each has an `id` such as R1, its `text` as one testable statement, and a `quote`: one unbroken piece of what
    the person wrote, on which it rests. An option that they picked counts. What they left to you, or accepted
    without naming it, belongs in the brief's `assumptions`. The server checks the quotes.
    """

    name, kind = "record_rules", art.BusinessRules

    rules: list[art.Rule] = Field(min_length=1, max_length=100)


class RecordStories(Record):
    """Record all of this idea's stories, replacing its earlier list. Every business rule must be covered by one.

    Each has an `id` such as S1, the `story` (who wants what, and why), acceptance `criteria`, the `tasks` that it
    takes in a line each, and the ids of the `rules` that it covers.
    """

    name, kind = "record_stories", art.Stories

    stories: list[art.Story] = Field(min_length=1, max_length=100)


class RecordModules(Record):
    """Record the module map of the whole system, replacing the earlier one. It must have no cycle.

    `path` is the module's folder or file. `uses` lists the modules that it depends on, each with the `contract`
    that it relies on: exact names, signatures or routes, data and errors.
    """

    name, kind = "record_modules", art.ModuleMap

    overview: str = Field(min_length=1, description="The stack, and how the parts work together.")
    modules: list[art.Module] = Field(min_length=1, max_length=50)


class RecordImages(Record):
    """Route each module to a candidate container image, and recommend one of the candidates for the project."""

    name = "record_images"

    routes: list[art.Route] = Field(min_length=1, description="Each image with a tag other than `latest`.")
    image: str
    rationale: str = Field(min_length=1)

    def drafts(self) -> list[art.Artifact]:
        recommended = art.ProjectImage(0, self.image, self.rationale, names.ARCHITECT)
        return [art.ModuleRouting(0, tuple(self.routes)), recommended]


class RecordC4(Record):
    """Record what surrounds the system. The server draws the C4 diagram from this and the module map.

    `modules` names those that a kind of person uses, or those that call an outside system.
    """

    name, kind = "record_c4", art.C4Diagram

    system: str = Field(min_length=1, description="The system's name.")
    people: list[art.Outsider] = Field(min_length=1, max_length=20)
    outside_systems: list[art.Outsider] = Field([], max_length=20)


class RecordDecisions(Record):
    """Record the decisions made for this idea that are costly to reverse, replacing its earlier list.

    In `context`, name the alternatives. Give an empty list if there is no such decision.
    """

    name, kind = "record_decisions", art.DecisionRecords

    decisions: list[art.DecisionRecord] = Field(max_length=20)


class RecordCommands(Record):
    """Propose the project's shell commands. They take effect once the person approves the plan."""

    name, kind = "record_commands", art.Commands

    setup: str = Field(
        max_length=2000, description="Installs dependencies from the manifests. Empty if there are none."
    )
    check: str = Field(min_length=1, max_length=2000, description="Runs all the tests, with no network.")
    start: str = Field(
        max_length=2000, description="Runs the app in the foreground, on $PORT. Empty if it is no server."
    )
    instructions: str = Field(min_length=1, description="How a newcomer runs it, besides those commands.")


class RecordTasks(Record):
    """Record the execution plan, replacing the earlier one. Every story must be built by a task.

    Each task has an `id` such as T1, one `module`, the ids of the `stories` that it serves and of the tasks that
    it `needs`, and acceptance `criteria` that it can meet by itself. Every other task waits for those marked
    `foundation`.
    """

    name, kind = "record_tasks", art.ExecutionPlan

    tasks: list[art.PlannedTask] = Field(min_length=1, max_length=200)


class ReadArtifact(Tool):
    """Read what the team has recorded, as it stands now."""

    name = "read_artifact"
    uses_sandbox = False

    page: Literal["brief", "stories", "architecture", "decisions", "running", "plan"]

    async def run(self, workspace: Workspace) -> Answer:
        return Answer(documents.pages(known_to(workspace.run)[1], [self.page]) or "That has not been recorded yet.")
