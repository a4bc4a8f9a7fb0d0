"""What there is to say about a task, as labelled lines that the terminal and Markdown both set."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from mutirao.core import flow
from mutirao.core.conversation import PlanStep
from mutirao.core.errors import Failure
from mutirao.core.evidence import Evidence
from mutirao.core.forms import Question
from mutirao.core.text import count, listing, one_line
from mutirao.service.progress import IdeaView
from mutirao.service.status import RunView, TaskView
from mutirao.store.rows import Approval, Budget, Project, RunRow, Task
from mutirao.team.testimony import Fact as Fact
from mutirao.team.testimony import of_evidence

_STATES = {
    "todo": ("queued", "dim"),
    "in_progress": ("in progress", "cyan"),
    "awaiting_qa": ("in review", "cyan"),
    "awaiting_secops": ("in security review", "cyan"),
    "awaiting_user": ("ready to merge", "green"),
    "merged": ("merged", "dim"),
    "blocked": ("blocked", "red"),
    "closed": ("closed", "dim"),
}
_WAITS = {
    "stop": "stopped",
    "resume": "parked",
    "question": "waits for an answer",
    "timer": "waits for the provider",
    "dependency": "waits for another task",
    "plan": "waits for the plan",
    "runner": "waits for its runner",
}
_STEPS = {"pending": ("○", "dim"), "in_progress": ("●", ""), "done": ("✓", "green"), "dropped": ("✗", "dim strike")}


def state(view: TaskView) -> tuple[str, str]:
    text, style = _STATES[view.task.state]
    if view.waiting_for:
        text, style = _waiting(view.waiting_for)
    elif any(run.interrupted for run in view.runs):
        text, style = "interrupted", "yellow"
    elif view.is_behind:
        text, style = f"waits for {view.task.developer}", "dim"
    if marks := labels(view.task):
        text, style = f"{text}{marks}", "yellow" if style == "green" else style
    return text, style


def run_state(run: RunRow | None) -> tuple[str, str]:
    if run is None or run.waiting_for == "message":
        return "idle", "dim"
    if run.failure:
        return "blocked", "red"
    if run.waiting_for is None or run.waiting_for == "colleague":
        return "working", "cyan"
    return _waiting(run.waiting_for)


def _waiting(what: str) -> tuple[str, str]:
    return _WAITS.get(what, f"waits for {what}"), "yellow"


def title(view: TaskView) -> str:
    return view.task.title + (f" (after {listing(view.needs, 2)})" if view.waiting_for == "dependency" else "")


def labels(task: Task) -> str:
    evidence = task.evidence
    if not evidence:
        return ""
    marks = [*["unchecked"] * evidence.unchecked, *["flagged"] * bool(evidence.flags), *doubts(evidence)]
    return "".join(f", {mark}" for mark in marks)


def doubts(evidence: Evidence) -> Iterator[str]:
    """Worth knowing before a merge, though `merge --all` takes the task."""
    if evidence.reviews and not all(evidence.reviews[0].proofs):
        yield "a criterion unproven"
    if evidence.scan and evidence.scan.waived:
        yield "a finding waived"


def cost(spent: Budget) -> str:
    amounts = [f"${spent.usd:.2f}"] if spent.usd or not spent.unpriced_tokens else []
    amounts += [f"{spent.unpriced_tokens:,} tokens of unknown price"] if spent.unpriced_tokens else []
    cached = f", {spent.cached_tokens / spent.input_tokens:.0%} of input cached" if spent.cached_tokens else ""
    return f"{' and '.join(amounts)}, {count(spent.steps, 'step')}{cached}"


def limits(budget: Budget) -> str:
    more = f", {count(budget.max_steps, 'step')}, {budget.max_tokens:,} unpriced tokens" if budget.max_steps else ""
    return f"limit ${budget.max_usd:.2f}{more}"


def allowance(budget: Budget) -> str:
    """A task's or a turn's. A price is known only once the model has replied."""
    usd, tokens = f"${budget.max_usd:.2f}", f"{budget.max_tokens:,} tokens"
    steps = count(budget.max_steps or 0, "step")
    if budget.usd and not budget.unpriced_tokens:
        return f"Up to {usd} and {steps}"
    if budget.unpriced_tokens and not budget.usd:
        return f"Up to {tokens} and {steps}. The model's price is unknown, so no dollar limit applies."
    return f"Up to {steps}, and {usd} or, where the price is unknown, {tokens}"


def project_names(projects: Collection[Project]) -> dict[str, str]:
    """By id. Those that share a name are told apart by where they are."""
    namesakes = defaultdict(list)
    for project in projects:
        namesakes[project.name].append(project)
    return {one.id: _name_among(one, namesakes[one.name]) for one in projects}


def _name_among(project: Project, namesakes: list[Project]) -> str:
    if len(namesakes) == 1:
        return project.name
    own = project.source.split("/")[:-1]
    others = [other.source.split("/")[:-1] for other in namesakes if other.id != project.id]
    ends = (own[-size:] for size in range(1, len(own) + 1))
    telling = next((end for end in ends if all(other[-len(end) :] != end for other in others)), [])
    return f"{project.name} ({'/'.join(telling) or project.source})"


def plan_step(step: PlanStep) -> tuple[str, str]:
    mark, style = _STEPS[step.state]
    return f"{mark} {one_line(step.text)}", style


def of_task(view: TaskView) -> Iterator[Fact]:
    task = view.task
    if view.needs and view.waiting_for != "dependency":  # then the note says so
        yield Fact("needs", listing(view.needs))
    if task.pull_request:
        yield Fact("request", task.pull_request.url)
    if task.evidence:
        yield from of_evidence(task, task.evidence)
    for run in view.runs:
        yield from _run(run)
    for message in view.messages:
        yield Fact("queued", f"{one_line(message.text)} ({message.id})")
    if task.failure:
        yield from _failure(task.failure)
    if view.note:
        yield Fact("note", view.note)
    if view.approval:
        yield from of_request(view.approval)
    yield Fact("cost", cost(view.spent))
    if task.state == "awaiting_user":
        yield Fact("read", f"mutirao diff {task.id}")
    yield from _next(view)


def _failure(failure: Failure) -> Iterator[Fact]:
    yield Fact("blocked", f"({failure.origin}) {failure.reason}", "red")
    yield Fact("", failure.advice)


def _next(view: TaskView | IdeaView) -> Iterator[Fact]:
    if view.next_command and not (view.engine_is_live and view.next_command == "mutirao work"):
        yield Fact("next", view.next_command, "bold")


def _run(run: RunView) -> Iterator[Fact]:
    when = time.strftime("%b %d %H:%M", time.localtime(run.last_activity))
    yield Fact("agent", f"{run.agent}, {run.stopped_at} (last active {when})")
    if run.plan:
        yield Fact("goal", run.plan.goal)
        yield from (Fact("", *plan_step(step)) for step in run.plan.steps)
    yield from (Fact("unknown", f"no outcome was recorded for: {call}", "yellow") for call in run.without_outcome)


def of_request(approval: Approval) -> Iterator[Fact]:
    if approval.action is None:
        yield Fact("question", approval.reason, "" if approval.form else "bold")
        for number, question in enumerate(approval.form, 1):
            yield from of_question(number, question)
        return
    if approval.action.type in flow.DECISIONS:
        yield Fact("decision", f"Approve the {flow.subject_of(approval.action.type)}?", "bold")
        yield Fact("", approval.action.details["document"])
        return
    yield Fact(approval.action.type.replace("_", " "), approval.action.subject, "bold")
    yield from (Fact(name, value) for name, value in approval.action.details.items())
    yield Fact("because", approval.reason)
    if approval.always:
        yield Fact("always", f"would allow {', '.join(approval.always)}")


def of_question(number: int, question: Question) -> Iterator[Fact]:
    yield Fact(f"{number}.", question.text, "bold")
    yield from (Fact("", f"{letter}) {option}") for letter, option in question.lettered.items())


def idea_state(view: IdeaView) -> tuple[str, str]:
    if any(lead.row.failure for lead in view.leads):
        return "blocked", "red"
    if view.idea.holder:
        moving = any(lead.is_moving for lead in view.leads)
        return f"with the {flow.STAGE_OF[view.idea.holder].title}", "cyan" if moving else "yellow"
    return ("being built", "cyan") if view.idea.state == "building" else ("waits for a handoff", "yellow")


def of_idea(view: IdeaView) -> Iterator[Fact]:
    for lead in view.leads:
        row = lead.row
        if lead.approval:
            yield Fact("agent", f"{row.agent} waits for you")
            yield from of_request(lead.approval)
        elif row.waiting_for == "container":
            yield Fact("agent", f"{row.agent} hands over to the Dev lead once the container is running")
        else:
            yield from _run(lead.run)
            if row.failure:
                yield from _failure(row.failure)
            elif row.waiting_for or lead.run.interrupted:
                yield Fact(
                    "note", row.waiting_note or ("It was stopped." if row.waiting_for else "It was interrupted.")
                )
    yield from (Fact("offer", f"from {offer.sender} to {offer.target}") for offer in view.offers)
    yield Fact("cost", cost(view.spent))
    yield from _next(view)
    if any(lead.approval for lead in view.leads):
        yield Fact("or", f"mutirao chat {view.idea.id}")
