"""One line of progress for each event that a person would want to see."""

from mutirao.core import events as ev
from mutirao.core import flow
from mutirao.core.journal import STEP
from mutirao.core.text import Span, count, listing, one_line
from mutirao.team.lifecycle import MAX_ROUNDS

KINDS: tuple[type[ev.Event], ...] = (
    *(ev.ActionCreated, ev.ActionDenied, ev.AgentError, ev.BaseReady, ev.Checked, ev.Committed, ev.Compacted),
    *(ev.DelegationCompleted, ev.DeveloperStopped, ev.MessagesDelivered, ev.PlanRecorded, ev.Published),
    *(ev.PullRequestOpened, ev.ForgeNoted),
    *(ev.RunStarted, ev.RunWaiting, ev.Scanned, ev.TaskBlocked, ev.TaskMoved, ev.TaskReturned, ev.ToolCalled),
    *(ev.ToolResult, ev.TurnResumed, ev.CrossChecked, ev.QueueRefused, ev.Rebuilt, ev.Stalled),
    *(ev.ContainerRunning, ev.CorrectionsDelivered, ev.ExecutionActivated, ev.HandoffAccepted, ev.LeadBlocked),
    *(ev.ContainerFailed, ev.ContainerPulling, ev.BranchOpened, ev.RepositoryCreated, ev.TurnEnded),
    *(ev.McpToolsOffered, ev.RunWoken),
)


# With many tasks at once, each step would scroll the milestones away.
STEPS = (ev.ActionCreated, ev.Committed, ev.Compacted, ev.PlanRecorded, ev.ToolCalled, ev.ToolResult)


def narrate(event: ev.Event) -> list[Span]:
    match event:
        case ev.ToolCalled(tool="terminal"):
            return [("$ ", "dim"), one_line(event.gist.removeprefix("terminal "), 140)]
        case ev.ToolCalled(origin="server"):
            return ["the server proposes the container's start"]
        case ev.ToolCalled() if event.tool not in ("record_plan", "submit_verdict", "talk_to_person"):
            return [one_line(event.gist, 140)]
        case ev.ToolResult(ok=False):
            lines = event.text.strip().splitlines() or [""]
            return [("  " + one_line(" ".join(lines[-2:]) if lines[-1].startswith("[") else lines[0], 140), "dim")]
        case ev.ActionCreated(action=action) if event.key.startswith(STEP) and action.type == "terminal":
            # A check is judged, and so told, before the services that it needs are started.
            return [
                ("services, first: $ " if event.key == f"{STEP}services" else "$ ", "dim"),
                one_line(action.subject, 140),
            ]
        case ev.McpToolsOffered():
            servers = listing(dict.fromkeys(tool.server for tool in event.tools))
            has = f"has {count(len(event.tools), 'MCP tool')}" + (f" from {servers}." if servers else ".")
            return [(has, "dim"), *((f" {problem}", "yellow") for problem in event.problems)]
        case ev.PlanRecorded():
            done = sum(step.state == "done" for step in event.steps)
            return [("plan ", "dim"), one_line(event.goal, 120), (f" ({done}/{len(event.steps)})", "dim")]
        case ev.BaseReady():
            return [f"On the base, {event.summary}."]
        case ev.Committed():
            return [f"committed {event.commit[:12]}"]
        case ev.Checked(result=check):
            return [_mark(check.outcome == "pass"), f"check: {one_line(check.summary, 200)}"]
        case ev.DelegationCompleted(review=review):
            verdict = review.verdict.replace("_", " ")
            return [
                _mark(review.verdict == "approved"),
                f"{review.reviewer}, {verdict}: {one_line(review.summary, 160)}",
            ]
        case ev.Scanned(result=scan):
            return [
                _mark(scan.outcome == "pass"),
                f"SecOps: {scan.error or count(len(scan.blocking), 'blocking finding')}",
            ]
        case ev.PullRequestOpened():
            return [_mark(True), f"opened {event.url}"]
        case ev.ForgeNoted():
            return [(event.note, "yellow")]
        case ev.Published():
            return [_mark(True), f"published {event.branch}"]
        case ev.TaskMoved(state="closed"):
            return [f"closed. {one_line(event.note, 160)}"]
        case ev.TaskReturned():
            which = f"correction {event.round} of {MAX_ROUNDS}"
            return [(f"back to the developer, {which}: {one_line(event.reason, 80)}", "yellow")]
        case ev.TurnEnded():
            return recount(event)
        case ev.HandoffAccepted() if event.sender in flow.STAGE_OF:
            return [(f"accepts the handoff to the {flow.STAGE_OF[event.target].title}", "dim")]
        case ev.RepositoryCreated():
            return [f"created the repository, with {listing(event.branches)}"]
        case ev.ContainerRunning():
            where = ", ".join(filter(None, (event.backend, event.image)))
            return [(f"the container is running ({where})", "dim"), *((f" {note}", "yellow") for note in event.notes)]
        case ev.ContainerPulling():
            return [(f"pulling {event.image}: {event.progress}", "dim")]
        case ev.ContainerFailed():
            return [(f"the container failed: {one_line(event.reason, 300)}", "red")]
        case ev.ExecutionActivated():
            return [f"queued {count(len(event.tasks), 'task')}"]
        case ev.BranchOpened(task=str()):
            return [f"put its work on the branch of {event.task}"]
        case ev.RunWaiting(waiting_for="plan"):
            return []
        case ev.CorrectionsDelivered():
            return ["read a correction"]
        case ev.TaskBlocked() | ev.LeadBlocked():
            return [(f"blocked ({event.origin}): {one_line(event.reason, 160)}", "red")]
        case ev.RunWaiting(waiting_for="timer"):
            return [(one_line(event.note, 200), "yellow")]
        case ev.RunWaiting(waiting_for="stop"):
            return [("stopped the task", "yellow")]
        case ev.RunWoken(after="stop"):
            return ["resumed the task"]
        case ev.RunWaiting():
            return [(f"waits for {event.waiting_for}: {one_line(event.note, 160)}", "yellow")]
        case ev.CrossChecked(result=cross) if cross.old_tests:  # it has none where no test changed
            return [_mark(not cross.flags), one_line(f"{cross.new_tests}; {cross.old_tests}", 200)]
        case ev.QueueRefused():
            return [
                _mark(False),
                one_line(f"merged with {listing(event.rivals) or 'its base branch'}, {event.problem}", 200),
            ]
        case ev.Rebuilt():
            return [f"rebuilt on {listing(event.on) or 'its base branch'}"]
        case ev.Stalled():
            return [(event.cause, "red")]
        case ev.TurnResumed():
            return [("resumed after an interruption", "yellow")]
        case ev.MessagesDelivered():
            return [f"read {count(len(event.ids), 'message')}"]
        case ev.Compacted():
            return [("condensed its history", "dim")]
        case ev.DeveloperStopped():
            return [("stopped after three blocked tasks in a row; re-arm it with `mutirao resume`", "red")]
    return []


def recount(event: ev.Event) -> list[Span]:
    """What was said between the person and a lead, in full. Later lines are indented, so none passes for ours."""
    match event:
        case ev.TurnEnded():
            spans = [(event.message, ""), (event.closing and f"\n[server] {event.closing}", "yellow")]
        case ev.QuestionAsked():
            spans = [("\n".join([event.text, *(question.text for question in event.form)]), "")]
        case ev.QuestionAnswered() | ev.MessageQueued():
            spans = [(event.text, "")]
        case _:
            spans = []
    return [(text.replace("\n", "\n" + " " * 14), style) for text, style in spans if text]


def _mark(passed: bool) -> Span:
    return ("✓ ", "green") if passed else ("✗ ", "red")
