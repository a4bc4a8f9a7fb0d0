"""Tasks, evidence and approvals as a person reads them."""

import time
from typing import TYPE_CHECKING

from mutirao.cli.terminal import Span, Terminal
from mutirao.core.conversation import PlanStep
from mutirao.core.evidence import Evidence
from mutirao.core.project import ModelChoice, Recipe
from mutirao.core.text import bullets, count, decode, listing, one_line
from mutirao.service.status import RunView, TaskView
from mutirao.store.rows import Approval, Budget, Task

if TYPE_CHECKING:
    from mutirao.service.intake import Accepted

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
_WAITS = {"stop": "stopped", "resume": "parked", "question": "waits for an answer", "timer": "waits for the provider"}
_STEPS = {"pending": ("○", "dim"), "in_progress": ("●", ""), "done": ("✓", "green"), "dropped": ("✗", "dim strike")}


def adoption(out: Terminal, accepted: "Accepted", models: ModelChoice) -> None:
    task, base = accepted.task, accepted.survey.base
    out.spans((task.id, "bold"), f"  {task.title}")
    kind = f" ({accepted.survey.kind})" if accepted.survey.kind else ""
    out.field("base", f"{accepted.project.name}{kind}, {task.base_branch} at {base.commit[:12]}")
    recipe(out, base.recipe)
    out.field("model", ", ".join([models.default, *(f"{name} for {role}" for role, name in models.by_role.items())]))
    for note in accepted.notes:
        out.field("note", note)
    out.line()


def recipe(out: Terminal, recipe: Recipe) -> None:
    out.field("setup", recipe.setup or "none")
    out.field(
        "check",
        recipe.check or "none, so changes are labelled unchecked; give one with --check",
        "" if recipe.check else "yellow",
    )
    if recipe.services:
        out.field("services", recipe.services)


def state(view: TaskView) -> tuple[str, str]:
    text, style = _STATES[view.task.state]
    if view.waiting_for:
        text, style = _WAITS.get(view.waiting_for, f"waits for {view.waiting_for}"), "yellow"
    if labels := _labels(view.task):
        text, style = f"{text}{labels}", "yellow" if style == "green" else style
    return text, style


def _labels(task: Task) -> str:
    evidence = task.evidence
    return "" if not evidence else ", unchecked" * evidence.unchecked + ", flagged" * bool(evidence.flags)


def cost(spent: Budget) -> str:
    amounts = [f"${spent.usd:.2f}"] if spent.usd or not spent.unpriced_tokens else []
    amounts += [f"{spent.unpriced_tokens:,} tokens of unknown price"] if spent.unpriced_tokens else []
    cached = f", {spent.cached_tokens / spent.input_tokens:.0%} of input cached" if spent.cached_tokens else ""
    return f"{' and '.join(amounts)}, {count(spent.steps, 'step')}{cached}"


def limits(budget: Budget) -> str:
    more = f", {budget.max_steps:,} steps, {budget.max_tokens:,} unpriced tokens" if budget.max_steps else ""
    return f"limit ${budget.max_usd:.2f}{more}"


def plan_step(step: PlanStep) -> Span:
    mark, style = _STEPS[step.state]
    return f"{mark} {one_line(step.text)}", style


def overview(out: Terminal, views: list[TaskView]) -> None:
    several = len({view.project.id for view in views}) > 1
    out.table(
        [
            [(view.task.id, "bold"), *([view.project.name] if several else []), state(view), view.task.title]
            for view in views
        ]
    )


def task(out: Terminal, view: TaskView) -> None:
    task = view.task
    out.spans((task.id, "bold"), "  ", state(view), f"  {task.title}")
    if task.evidence:
        _evidence(out, task, task.evidence)
    for run in view.runs:
        _run(out, run)
    for message in view.messages:
        out.field("queued", f"{one_line(message.text)} ({message.id})")
    if task.failure:
        out.field("blocked", f"({task.failure.origin}) {task.failure.reason}", "red")
        out.field("", task.failure.advice)
    if view.note:
        out.field("note", view.note)
    if view.approval:
        _request(out, view.approval)
    out.field("cost", cost(view.spent))
    if task.state == "awaiting_user":
        out.field("read", f"mutirao diff {task.id}")
    if view.next_command:
        out.field("next", view.next_command, "bold")


def _evidence(out: Terminal, task: Task, evidence: Evidence) -> None:
    where = f"{task.branch} at " if task.published == evidence.commit else ""
    out.field(
        "change",
        f"{where}{evidence.commit[:12]}: {count(evidence.files, 'file')}, +{evidence.added} -{evidence.removed}",
    )
    if check := evidence.check:
        style = "red" if check.outcome != "pass" else "yellow" if check.unchecked else "green"
        out.field("check", ("unchecked: " if check.unchecked else "") + check.summary, style)
    for review in evidence.reviews:
        remarks = bullets([*review.findings, *(f"suggests: {text}" for text in review.suggestions)])
        verdict = f"{review.verdict.replace('_', ' ')} by {review.reviewer}"
        out.field("QA", verdict, "green" if review.verdict == "approved" else "red")
        out.field("", f"{review.summary}\n{remarks}".strip())
    if scan := evidence.scan:
        unscanned = f"; {listing(scan.unscanned)} scanned for secrets only" if scan.unscanned else ""
        outcome = scan.error or count(len(scan.blocking), "blocking finding")
        out.field("SecOps", outcome + unscanned, "green" if scan.outcome == "pass" else "red")
        for finding in scan.findings[:20]:
            out.field(
                "",
                f"{'waived' if finding.id in scan.waived else 'blocks' if finding.blocking else 'advisory'}: {finding}",
            )
    for flag in evidence.flags:
        out.field("flag", flag, "yellow")


def _run(out: Terminal, run: RunView) -> None:
    when = time.strftime("%b %d %H:%M", time.localtime(run.last_activity))
    out.field("agent", f"{run.agent}, {run.stopped_at} (last active {when})")
    if run.plan:
        out.field("goal", run.plan.goal)
        for step in run.plan.steps:
            out.spans(" " * 12, plan_step(step))
    for call in run.without_outcome:
        out.field("unknown", f"no outcome was recorded for: {call}", "yellow")


def approval(out: Terminal, approval: Approval) -> None:
    out.spans(
        "\n", (approval.id, "bold"), f"  {approval.agent} asks", f", for {approval.task_id}" if approval.task_id else ""
    )
    _request(out, approval)


def _request(out: Terminal, approval: Approval) -> None:
    if approval.action is None:
        out.field("question", approval.reason, "bold")
        return
    out.field(approval.action.type.replace("_", " "), approval.action.subject, "bold")
    for name, value in approval.action.details.items():
        out.field(name, value)
    out.field("because", approval.reason)
    if approval.always:
        out.field("always", f"would allow {', '.join(approval.always)}")


def diff(out: Terminal, patch: bytes) -> None:
    styles = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
    lines = decode(patch).removesuffix("\n").split("\n")
    out.spans(*((line.removesuffix("\r") + "\n", styles.get(line[:1], "")) for line in lines), end="")


def merge_plan(out: Terminal, taken: list[Task], left_out: list[tuple[Task, str]]) -> None:
    for task in taken:
        out.line(f"Taking {task.id} at {(task.published or '')[:12]}: {task.title}")
    for task, why in left_out:
        out.line(f"Leaving out {task.id}, because {why}. Name it to merge it.", "yellow")
    if not taken:
        out.line("Nothing to merge.")


def merged(out: Terminal, task: Task, remark: str | None) -> None:
    if task.state == "merged":
        out.spans(
            ("✓ ", "green"), f"Merged {task.id} at {(task.published or '')[:12]}{_labels(task)}. {task.waiting_note}."
        )
    elif task.failure:
        out.line(f"✗ {task.id} was not merged, and is blocked. {task.failure.reason}", "red")
    else:
        out.line(
            f"✗ {task.id} was not merged: {task.waiting_note}. It is back with its developer; run `mutirao work`.",
            "yellow",
        )
    if remark:
        out.line(remark, "yellow")
