"""Every kind of event in the log. Their names and fields are a stored, public format."""

from typing import Any, ClassVar, Literal

from mutirao.core.actions import Action
from mutirao.core.conversation import Call, Part, PlanStep, Usage
from mutirao.core.errors import Origin
from mutirao.core.evidence import CheckResult, CrossRuns, Review, ScanResult
from mutirao.core.forms import Question
from mutirao.core.states import TaskState, Wait
from mutirao.core.values import Value

KINDS: dict[str, type[Event]] = {}


class Event(Value):
    type: ClassVar[str]

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        if name:
            cls.type = name
            KINDS[name] = cls


class Failing(Event):
    origin: Origin
    reason: str
    advice: str


# Projects and their containers


class ProjectAdopted(Event, name="project.adopted"):
    source: str


class ProjectConfigured(Event, name="project.configured"):
    changed: tuple[str, ...]


class MemberChanged(Event, name="project.member_changed"):
    person: str
    role: str | None  # None once they are removed


class SessionOpened(Event, name="session.opened"):
    session: str


class ContainerProvisioning(Event, name="container.provisioning"):
    backend: str


class ContainerPulling(Event, name="container.pulling"):
    image: str
    progress: str


class ContainerRunning(Event, name="container.running"):
    backend: str
    image: str = ""
    notes: tuple[str, ...] = ()


class ContainerStopped(Event, name="container.stopped"):
    backend: str


class ContainerRemoved(Event, name="container.removed"):
    backend: str


class ContainerFailed(Failing, name="container.failed"):
    pass


class RunnerConnected(Event, name="runner.connected"):
    runner: str


class RunnerDisconnected(Event, name="runner.disconnected"):
    runner: str


class BaseReady(Event, name="base.ready"):
    commit: str
    summary: str


class AutonomySet(Event, name="agent.autonomy_set"):
    agent: str
    action_type: str
    verdict: str


class BudgetSet(Event, name="budget.set"):
    scope: str
    limits: dict[str, float]


# Tasks and developers


class TaskCreated(Event, name="task.created"):
    task: str
    title: str


class TaskMoved(Event, name="task.state_changed"):
    task: str
    state: TaskState
    note: str = ""


class TaskReturned(Event, name="task.returned"):
    task: str
    round: int
    reason: str


class TaskBlocked(Failing, name="task.blocked"):
    task: str


class WorkPreserved(Event, name="task.work_preserved"):
    commit: str


class ChangeShown(Event, name="task.change_shown"):
    commit: str
    start: str


class FindingWaived(Event, name="task.finding_waived"):
    finding: str


class Stalled(Event, name="execution.stalled"):
    cause: str


class DeveloperIdle(Event, name="dev.idle"):
    pass


class DeveloperLacksContainer(Event, name="dev.blocked_by_container"):
    pass


class DeveloperStopped(Event, name="dev.stopped"):
    blocked_in_a_row: tuple[str, ...]


class DeveloperRearmed(Event, name="dev.rearmed"):
    agent: str


# Any run


class RunWaiting(Event, name="run.waiting"):
    waiting_for: Wait
    note: str = ""


class RunWoken(Event, name="run.woken"):
    after: Wait


class TreeCreated(Event, name="tree.created"):
    tree: str


class TreeLost(Event, name="tree.lost"):
    tree: str


class SandboxStarted(Event, name="sandbox.started"):
    pass


class NetworkDecided(Event, name="network.decided"):
    host: str
    allowed: bool
    rule: str


class ActionCreated(Event, name="proposed_action.created"):
    id: str
    key: str  # the call or workflow step that proposed it
    action: Action
    verdict: str
    rule: str


class ActionApproved(Event, name="proposed_action.approved"):
    id: str
    rule: str


class ActionDenied(Event, name="proposed_action.denied"):
    id: str
    rule: str
    reason: str = ""


class ActionExecuted(Event, name="proposed_action.executed"):
    id: str
    ok: bool


class AgentError(Failing, name="agent.error"):
    retry_in: float | None = None
    interrupted: bool = False


class TurnResumed(Event, name="agent.turn_resumed"):
    automatic: bool


# A model's run


class RunStarted(Event, name="agent.started"):
    role: str
    context: str
    brief: str


class McpTool(Value):
    name: str  # as the model calls it
    server: str
    tool: str  # as the server does
    description: str
    parameters: dict[str, Any]


class McpToolsOffered(Event, name="agent.mcp_tools_offered"):
    """These follow the role's own tools for the whole run, whatever becomes of their servers."""

    tools: tuple[McpTool, ...]
    problems: tuple[str, ...] = ()


class Told(Event, name="agent.told"):
    """A message in the model's history, from a person, a gate or the server."""

    text: str
    source: str


class Replied(Event, name="agent.replied"):
    model: str
    parts: tuple[Part, ...]
    usage: Usage
    cut_off: bool = False

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]


class ToolCalled(Event, name="tool.call"):
    call: str
    tool: str
    gist: str
    intent: str = ""  # for an edit, the hash that the file will have
    origin: Literal["model", "server"] = "model"  # the server's own calls are in no model's history


class ToolResult(Event, name="tool.result"):
    call: str
    tool: str
    text: str
    ok: bool = True
    finish: dict[str, Any] | None = None  # the checked arguments of a finishing tool
    refused_hosts: tuple[str, ...] = ()
    outcome_unknown: bool = False
    origin: Literal["model", "server"] = "model"


class PlanRecorded(Event, name="agent.plan"):
    goal: str
    steps: tuple[PlanStep, ...]


class Compacted(Event, name="agent.compacted"):
    digest: str
    kept: int  # how many entries at the end of the history stay as they are
    after_overflow: bool = False


class RequestWithdrawn(Event, name="request.withdrawn"):
    """An approval or a question that is no longer asked."""

    id: str


class MessageQueued(Event, name="message.queued"):
    id: str
    text: str


class MessageCancelled(Event, name="message.cancelled"):
    id: str


class MessagesDelivered(Event, name="message.delivered"):
    ids: tuple[str, ...]


class QuestionAsked(Event, name="question.asked"):
    id: str
    text: str
    form: tuple[Question, ...] = ()


class QuestionAnswered(Event, name="question.answered"):
    id: str
    text: str


# An idea and its leads


class IdeaOpened(Event, name="idea.opened"):
    idea: str
    text: str


class IdeaClosed(Event, name="idea.closed"):
    idea: str


class RepositoryCreated(Event, name="repository.created"):
    branches: tuple[str, ...]


class HandoffEvent(Event):
    id: str
    sender: str
    target: str


class HandoffOffered(HandoffEvent, name="handoff.offered"):
    pass


class HandoffAccepted(HandoffEvent, name="handoff.accepted"):
    pass


class HandoffSuperseded(HandoffEvent, name="handoff.superseded"):
    pass


class TurnEnded(Event, name="agent.turn_ended"):
    call: str  # the finishing call
    message: str  # to the person; empty where it was put as a question
    closing: str = ""  # what the server adds


class LeadBlocked(Failing, name="agent.blocked"):
    pass


class HandIn(Event):
    """A lead's work stands handed in from the first of these events until the second."""


class HandedIn(HandIn, name="agent.handed_in"):
    call: str
    summary: str
    changed: bool  # whether the leads that follow have something new to read
    ci_request: str = ""


class HandInSettled(HandIn, name="agent.hand_in_settled"):
    pass


class Released(Event, name="agent.released"):
    """From here on, the other leads work from what this one has recorded so far."""


class BranchOpened(Event, name="agent.branch_opened"):
    hand_in: str
    task: str | None  # None where it changed nothing


class FileRecorded(Event, name="infra.file_recorded"):
    path: str
    content: str | None  # None deletes it


class WorkflowWritten(Event, name="infra.workflow_written"):
    hand_in: str


class StartAttempted(Event, name="infra.start_attempted"):
    key: str  # the call that proposed it
    ok: bool
    text: str


class CorrectionQueued(MessageQueued, name="infra.correction_queued"):
    pass


class CorrectionsDelivered(MessagesDelivered, name="infra.correction_delivered"):
    pass


class Relayed(Event, name="task.corrections_relayed"):
    upto: int  # of the courier's history


class ExecutionActivated(Event, name="execution.activated"):
    tasks: tuple[str, ...]
    commands: int  # the version that is now in force, or 0


# A cycle of the gates


class GatesStarted(Event, name="gate.started"):
    title: str
    summary: str
    written: tuple[str, ...] = ()  # the files that the developer wrote with its file tools


class Committed(Event, name="gate.committed"):
    commit: str
    nested_repositories: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


class Checked(Event, name="gate.checked"):
    commit: str
    result: CheckResult


class CrossChecked(Event, name="gate.cross_checked"):
    commit: str
    result: CrossRuns


class Rebuilt(Event, name="gate.rebuilt"):
    start: str
    on: tuple[str, ...]


class QueueRefused(Event, name="merge_queue.refused"):
    rivals: tuple[str, ...]  # none where it clashes with the base branch itself
    problem: str


class DelegationStarted(Event, name="delegation.started"):
    reviewer: str
    commit: str


class DelegationCompleted(Event, name="delegation.completed"):
    review: Review


class DelegationFailed(Failing, name="delegation.failed"):
    reviewer: str


class DelegationDispensed(Event, name="delegation.dispensed"):
    reviewer: str
    reason: str


class Scanned(Event, name="gate.scanned"):
    commit: str
    result: ScanResult


class RescueParked(Event, name="gate.rescue_parked"):
    reason: str


class PullRequestOpened(Event, name="task.pull_request_opened"):
    number: int
    url: str


class ForgeNoted(Event, name="forge.noted"):
    note: str


class Published(Event, name="task.published"):
    branch: str
    commit: str


class Record(Value):
    """An event as the log holds it."""

    seq: int
    actor: str
    at: float
    task_id: str | None
    event: Event
