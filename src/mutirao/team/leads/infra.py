"""Infra's files, and its start of the container, whether the server proposes that or the model does."""

from pydantic import Field

from mutirao.actions.containers import provision, register_start
from mutirao.actions.proposals import Denied, authorize
from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.reports import Report
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import changes, flow, names, validation
from mutirao.core import events as ev
from mutirao.core.actions import Action, ActionType
from mutirao.core.artifacts import Artifacts, ProjectImage
from mutirao.core.text import listing
from mutirao.sandbox.broker import Environment
from mutirao.store.rows import Container
from mutirao.store.runs import Run
from mutirao.team.leads.recording import known_to, recorded_files

MAX_FILE_CHARACTERS = 200_000
_RUNNING = "it is already running"


class RecordFile(Tool):
    """Give the whole content of one file for your branch. It is committed when you hand in, and not before."""

    name = "record_file"
    uses_sandbox = False

    path: str = Field(description="From the repository's root.")
    content: str | None = Field(None, max_length=MAX_FILE_CHARACTERS)
    delete: bool = Field(False, description="Remove the file instead.")

    async def prepare(self, workspace: Workspace) -> str:
        if problem := validation.path_problem(self.path):
            raise ToolError(problem)
        if self.delete == (self.content is not None):
            raise ToolError("Give either `content` or `delete`.")
        others = recorded_files(workspace.run)
        if clash := next((p for p in others if p.startswith(f"{self.path}/") or self.path.startswith(f"{p}/")), None):
            raise ToolError(f"You have recorded {clash}, and one name cannot be both a file and a folder.")
        if changes.is_ci(self.path) and not self.delete:
            raise ToolError("Your workflows subagent writes the CI. Tell it what you want in `ci_request`.")
        return ""

    async def run(self, workspace: Workspace) -> Answer:
        return Answer(f"Recorded {self.path}.", events=(ev.FileRecorded(self.path, self.content),))


class SubmitWorkflow(Report):
    """Hand in the CI workflow, whole, and end your work."""

    name = "submit_workflow"

    path: str = Field(description="Such as .github/workflows/ci.yml.")
    content: str = Field(min_length=1, max_length=MAX_FILE_CHARACTERS)

    async def prepare(self, workspace: Workspace) -> str:
        if validation.path_problem(self.path) or not changes.is_ci(self.path):
            raise ToolError(f"No CI service reads {self.path!r}. Use a path such as .github/workflows/ci.yml.")
        return ""


class StartContainer(Tool):
    """Start the project's container. The server has normally done so before your first turn."""

    name = "start_container"
    uses_sandbox = False

    image: str | None = Field(None, description="One of the Architect's candidates; default that of the most modules.")
    rationale: str = Field("", max_length=2000)

    async def run(self, workspace: Workspace) -> Answer:
        run = workspace.run
        choice = ProjectImage(0, self.image, self.rationale, names.INFRA) if self.image else None
        attempt = await _start(run, f"start:{next(iter(run.journal.open_calls))}", known_to(run)[1], choice)
        return Answer(attempt.text, attempt.ok)


async def start_for_kickoff(run: Run, key: str, known: Artifacts) -> str:
    """The server's own call, made before the model's first. Return what the kickoff should say of it."""
    if run.project.settings.on_runner:
        return "The project runs on a runner, whose container starts when it connects."
    if not known.routes:
        return "There is no routing, so the server did not propose the container's start."
    if all(made.call != key for made in run.journal.all(ev.ToolCalled)):
        run.record(ev.ToolCalled(key, StartContainer.name, StartContainer.name, origin="server"))
    result = next((result for result in run.journal.all(ev.ToolResult) if result.call == key), None)
    if result is None:
        attempt = await _start(run, key, known, None)
        run.record(result := ev.ToolResult(key, StartContainer.name, attempt.text, attempt.ok, origin="server"))
    return f"The server proposed the container's start. {result.text}"


def closing_line(run: Run) -> str:
    """For a turn that ends with no container. It is judged from calls, whatever the model wrote."""
    attempt = run.journal.last(ev.StartAttempted)
    if attempt is None:
        cause = "The container's start was never proposed."
    elif attempt.ok:
        cause = "The container is no longer running."
    else:
        cause = f"The container's start was not mended. {attempt.text}"
    return f"{cause} The Dev lead gets the idea once it runs: `mutirao container start`."


async def _start(run: Run, key: str, known: Artifacts, choice: ProjectImage | None) -> ev.StartAttempted:
    if (earlier := run.journal.last(ev.StartAttempted)) and earlier.key == key:
        return earlier
    if choice is None and known.routes:
        choice = ProjectImage(0, *flow.elect_image(known.routes), names.INFRA)
    settings = run.project.settings
    backend = settings.sandbox or "bubblewrap"
    wanted = Environment(backend, "" if backend == "bubblewrap" else settings.image or (choice.image if choice else ""))
    refusal = _local_refusal(run, known, choice, wanted)
    if not refusal:
        try:
            details = {"image": choice.image} if choice else {}
            details |= {"pull": wanted.backend} if wanted.image and wanted.image != settings.image else {}
            kind: ActionType = "container_start_via_runner" if settings.on_runner else "container_start"
            action_id = authorize(run, key, Action(kind, run.project.name, details))
        except Denied as denial:
            refusal = denial.reason
    if refusal:
        needless = refusal == _RUNNING
        text = "It is already running." if needless else f"It was refused: {refusal}."
        run.record(attempt := ev.StartAttempted(key, needless, text))
        return attempt
    observed = await provision(run.db, run.transaction, run.source, run.project, wanted)
    notes = list(observed.notes)
    if choice and choice.image != wanted.image and not settings.on_runner:
        instead = f"The person chose {wanted.image}" if wanted.image else "bubblewrap uses the host's toolchains"
        notes.append(f"{instead}, so {choice.image} serves only the Dockerfile.")
    text = f"It failed: {observed.fault}" if observed.fault else " ".join(["It is running.", *notes])
    attempt = ev.StartAttempted(key, not observed.fault, text)
    with run.transaction() as tx:
        if elected := choice and known.next_version(choice):
            tx.emit(run.source, elected)
        register_start(tx, run.source, observed)
        tx.emit(run.source, ev.ActionExecuted(action_id, attempt.ok), attempt)
    return attempt


def _local_refusal(run: Run, known: Artifacts, choice: ProjectImage | None, wanted: Environment) -> str:
    candidates = dict.fromkeys(route.image for route in known.routes)
    if choice and choice.image not in candidates:
        return f"{choice.image} is not one of the Architect's candidates ({listing(candidates, 50) or 'none'})"
    with run.db.read() as tx:
        container = tx.find(Container, run.project.id)
    if container and container.state == "running":
        return _RUNNING
    with run.db.lock(f"provision-{run.project.id}", wait=False) as is_free:
        if not is_free:
            return "it is already provisioning"
    if run.project.settings.on_runner:
        return "" if container and container.reachable else "no runner is connected"
    return "" if wanted.image or wanted.backend == "bubblewrap" else "there is no candidate image"
