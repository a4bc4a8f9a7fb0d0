"""Tasks, evidence and approvals as a person reads them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mutirao.cli.terminal import Terminal
from mutirao.core.project import ModelChoice, Recipe
from mutirao.core.text import count, decode, one_line
from mutirao.service.progress import IdeaView
from mutirao.service.status import TaskView
from mutirao.store.budgets import TASK_UNPRICED_TOKENS
from mutirao.store.rows import Approval, Task
from mutirao.views import facts

if TYPE_CHECKING:
    from mutirao.service.delivery import LeftOut
    from mutirao.service.founding import Founded
    from mutirao.service.intake import Accepted


def adoption(out: Terminal, accepted: Accepted, models: ModelChoice) -> None:
    base = accepted.survey.base
    if accepted.task:
        out.spans((accepted.task.id, "bold"), f"  {accepted.task.title}")
    else:
        out.line(accepted.tally, "bold")
        if accepted.added or accepted.known:
            out.field(
                "cost",
                f"{accepted.limit}\nIf the price is unknown, a task stops at {TASK_UNPRICED_TOKENS:,} tokens.",
            )
        out.field("team", count(accepted.project.settings.parallel, "developer"))
    kind = f" ({accepted.survey.kind})" if accepted.survey.kind else ""
    out.field("base", f"{accepted.project.name}{kind}, {accepted.branch} at {base.commit[:12]}")
    recipe(out, base.recipe)
    _models_and_notes(out, models, accepted.notes)


def founding(out: Terminal, founded: Founded, models: ModelChoice) -> None:
    idea = founded.idea
    out.spans((idea.id, "bold"), f"  {one_line(idea.said[0])}")
    made = ", made once you approve the brief" if idea.new_branches else f", on {idea.base_branch}"
    out.field("project", founded.project.source + made)
    _models_and_notes(out, models, founded.notes)


def _models_and_notes(out: Terminal, models: ModelChoice, notes: Iterable[str]) -> None:
    out.field("model", ", ".join([models.default, *(f"{name} for {role}" for role, name in models.by_role.items())]))
    for note in notes:
        out.field("note", note)
    out.line()


def ideas(out: Terminal, views: Iterable[IdeaView]) -> None:
    """Those that the leads are not done with."""
    for view in views:
        if view.next_command:
            out.spans("\n", (view.idea.id, "bold"), "  ", facts.idea_state(view), f"  {one_line(view.idea.said[0])}")
            for fact in facts.of_idea(view):
                out.field(*fact)


def recipe(out: Terminal, recipe: Recipe) -> None:
    out.field("setup", recipe.setup or "none")
    if recipe.check:
        out.field("check", recipe.check)
    else:
        out.field("check", "none, so changes are labelled unchecked; give one with --check", "yellow")
    if recipe.services:
        out.field("services", recipe.services)


def overview(out: Terminal, views: list[TaskView]) -> None:
    names = facts.project_names({view.project.id: view.project for view in views}.values())
    several = len(names) > 1
    out.table(
        [
            [(view.task.id, "bold"), *[names[view.project.id]] * several, facts.state(view), facts.title(view)]
            for view in views
        ]
    )


def task(out: Terminal, view: TaskView, lines: Iterable[facts.Fact] | None = None) -> None:
    out.spans((view.task.id, "bold"), "  ", facts.state(view), f"  {view.task.title}")
    for fact in lines or facts.of_task(view):
        out.field(*fact)


def approval(out: Terminal, approval: Approval) -> None:
    work = approval.task_id or approval.run_id.partition("@")[2]
    out.spans("\n", (approval.id, "bold"), f"  {approval.agent} asks", f", for {work}" if work else "")
    for fact in facts.of_request(approval):
        out.field(*fact)


def diff(out: Terminal, patch: bytes) -> None:
    styles = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
    lines = decode(patch).removesuffix("\n").split("\n")
    out.spans(*((line.removesuffix("\r") + "\n", styles.get(line[:1], "")) for line in lines), end="")


def merge_plan(out: Terminal, taken: list[Task], left_out: list[LeftOut]) -> None:
    for task in taken:
        out.line(f"Taking {task.id} at {(task.published or '')[:12]}: {task.title}")
    for held in left_out:
        way = f" To take it: mutirao merge {held.task.id}" if held.may_be_named else ""
        out.line(f"Leaving out {held.task.id}, because {held.why}.{way}", "yellow")
    if not taken:
        out.line("Nothing to merge.")


def merged(out: Terminal, task: Task, remark: str | None, *, engine_is_live: bool) -> None:
    if task.state == "merged":
        out.spans(
            ("✓ ", "green"),
            f"Merged {task.id} at {(task.published or '')[:12]}{facts.labels(task)}. {task.waiting_note}.",
        )
    elif task.failure:
        out.line(f"✗ {task.id} was not merged, and is blocked. {task.failure.reason}", "red")
    else:
        advice = "" if engine_is_live else "; run `mutirao work`"
        out.line(f"✗ {task.id} was not merged: {task.waiting_note}. It is back with its developer{advice}.", "yellow")
    if remark:
        out.line(remark, "yellow")
