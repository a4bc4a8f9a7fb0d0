"""The morning page, for a terminal, as Markdown and as JSON."""

import re
from collections.abc import Iterator, Sized
from typing import Any

from mutirao.cli import render
from mutirao.cli.terminal import Terminal
from mutirao.core.text import count, one_line, printable
from mutirao.service.reporting import Report
from mutirao.service.status import TaskView
from mutirao.views import documents, facts


def headline(report: Report) -> str:
    sections: dict[str, Sized] = {
        "with the leads": report.ideas,
        "ready to merge": report.ready,
        "waiting for you": report.deciding,
        "blocked": report.blocked,
        "queued or under way": report.under_way,
        "merged or closed": report.finished,
    }
    counts = ", ".join(f"{len(views):,} {what}" for what, views in sections.items() if views)
    return f"{counts}. Spent {facts.cost(report.total)}." if counts else "There are no tasks yet."


def _detailed(report: Report) -> list[tuple[str, list[TaskView]]]:
    sections = [("Needs a decision", report.deciding), ("Blocked", report.blocked), ("Ready to merge", report.ready)]
    return [(title, views) for title, views in sections if views]


def _facts(report: Report, view: TaskView) -> Iterator[facts.Fact]:
    yield from facts.of_task(view)
    if why := report.held.get(view.task.id):
        yield facts.Fact("held", f"`merge --all` leaves it out, because {why}", "yellow")


def _costs(report: Report) -> list[list[str]]:
    rows = [["all tasks", role, facts.cost(spent)] for role, spent in report.by_role.items()]
    return rows + [
        [task, role, facts.cost(spent)] for task, roles in report.by_task.items() for role, spent in roles.items()
    ]


def next_steps(out: Terminal, report: Report) -> None:
    for stall in report.stalls:
        out.line(stall, "red")
    if hint := _merge_hint(report):
        out.line(hint, "bold")


def _merge_hint(report: Report) -> str:
    return " ".join(filter(None, (_merge_hint_for(report, project_id) for project_id in report.repo_options)))


def _merge_hint_for(report: Report, project_id: str) -> str:
    ready = [view.task for view in report.ready if view.project.id == project_id]
    command = f"`mutirao merge --all{report.repo_options[project_id]}`"
    held = [task for task in ready if task.id in report.held]
    for task in held:
        if task.kind == "infrastructure":  # everything else builds on it
            return f"Infra's branch is flagged, so read it first. Then `mutirao merge {task.id}` and {command}."
    return f"{command} lands {count(len(ready) - len(held), 'task')}." if len(ready) > len(held) else ""


def show(out: Terminal, report: Report) -> None:
    out.line(headline(report), "bold")
    render.ideas(out, report.ideas)
    for title, views in _detailed(report):
        out.line(f"\n{title}", "bold underline")
        for view in views:
            out.line()
            render.task(out, view, _facts(report, view))
    if report.under_way:
        out.line("\nQueued or under way\n", "bold underline")
        render.overview(out, report.under_way)
    if costs := _costs(report):
        out.line("\nCost\n", "bold underline")
        out.table(costs)
    out.line()
    next_steps(out, report)


def _text(text: str) -> str:
    """Nothing that a model or a ticket wrote may become a link, an image, HTML or a mention."""
    escaped = re.sub(r"([\\`*_\[\]<>|~&#!$])", r"\\\1", printable(" ".join(text.split())))
    return re.sub(r"(@|:(?=//)|(?<=www)\.)", "\\1\u2060", escaped)


def _bullet(fact: facts.Fact) -> str:
    text = f"`{fact.text}`" if fact.label in ("read", "next") else _text(fact.text)  # commands of our own making
    return f"- **{fact.label}:** {text}" if fact.label else f"  - {text}"


def markdown(report: Report) -> str:
    lines = ["# Mutirão report", "", _text(headline(report))]
    for stall in report.stalls:
        lines += ["", f"**Stalled:** {_text(stall)}"]
    if hint := _merge_hint(report):
        lines += ["", hint]
    for idea in report.ideas:
        lines += [
            "",
            f"## {_text(one_line(idea.idea.said[0]))}",
            "",
            f"`{idea.idea.id}`, {facts.idea_state(idea)[0]}",
            "",
        ]
        lines += map(_bullet, facts.of_idea(idea))
    for title, views in _detailed(report):
        lines += ["", f"## {title}"]
        for view in views:
            lines += ["", f"### {_text(view.task.title)}", "", f"`{view.task.id}`, {facts.state(view)[0]}", ""]
            lines += [_bullet(fact) for fact in _facts(report, view)]
    if report.under_way:
        lines += ["", "## Queued or under way", ""]
        lines += [
            f"- `{view.task.id}`, {facts.state(view)[0]}: {_text(facts.title(view))}" for view in report.under_way
        ]
    if costs := _costs(report):
        lines += ["", "## Cost", "", "| Task | Role | Spent |", "|---|---|---|"]
        lines += [f"| {' | '.join(map(_text, row))} |" for row in costs]
    return "\n".join(lines) + "\n"


def document(report: Report) -> dict[str, Any]:
    sections = ("ready", "deciding", "blocked", "under_way", "finished")
    return {
        **{name: list(map(documents.task, getattr(report, name))) for name in sections},
        "ideas": list(map(documents.idea, report.ideas)),
        "held": report.held,
        "stalled": report.stalls,
        "cost": {
            "total": documents.cost(report.total),
            "by_role": {role: documents.cost(spent) for role, spent in report.by_role.items()},
            "by_task": {
                task: {role: documents.cost(spent) for role, spent in roles.items()}
                for task, roles in report.by_task.items()
            },
        },
    }
