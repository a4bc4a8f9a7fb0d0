"""The commands that only show."""

import sys
import time
from contextlib import suppress
from typing import Annotated
lazy import asyncio

import typer
lazy from pydantic_core import to_json

from mutirao.cli import options
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import MutiraoError
from mutirao.core.text import one_line
lazy from mutirao.cli import render, reports
lazy from mutirao.service import decisions, leads, progress, reading, reporting, verification
lazy from mutirao.service import status as statuses
lazy from mutirao.service.doctor import examine
lazy from mutirao.service.models import default_model
lazy from mutirao.views import documents

commands = typer.Typer()


@commands.command()
def status(task: options.AnyTask = None, repo: options.Repo = None, json: options.Json = False) -> None:
    """Show where each task stands, and what moves it on."""
    app, out, idea = options.open_app(), Terminal(), None
    if task:
        idea = leads.resolve(app, task)[0].id if leads.is_lead(task) or leads.is_idea(app, task) else None
    task = None if idea else task
    views = statuses.status(app, names=[task] if task else [], repo=repo)
    views = [view for view in views if idea in (None, view.task.session_id)]
    ideas = [] if task else progress.of_ideas(app, repo=repo, idea_id=idea)
    if json:
        documents.show(documents.status(views, ideas))
    elif task:
        render.task(out, views[0])
    elif not views and not ideas:
        out.line('There are no tasks yet. Start one with `mutirao run "..."` or `mutirao new "..."`.')
    else:
        render.overview(out, views)
        for view in [view for view in views if view.next_command][-statuses.MAX_JOURNALS :]:
            out.line()
            render.task(out, view)
        render.ideas(out, ideas)


@commands.command()
def report(
    repo: options.Repo = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    json: options.Json = False,
) -> None:
    """The morning page: what is ready, what needs you, what is blocked, and what it cost."""
    found = reporting.report(options.open_app(), repo)
    if json:
        documents.show(reports.document(found))
    elif markdown:
        sys.stdout.buffer.write(reports.markdown(found).encode())
    else:
        reports.show(Terminal(), found)


@commands.command()
def diff(
    task: options.Task,
    new: Annotated[bool, typer.Option("--new", help="Only what differs from the version that you last read.")] = False,
) -> None:
    """Show a task's change with its evidence. Into a pipe, the patch alone, byte for byte."""
    app, out = options.open_app(), Terminal()
    found, patch, old = asyncio.run(reading.diff(app, task, only_new=new))
    view = statuses.status(app, names=[found.id], journals=False)[0]
    if out.is_live:
        render.diff(out, patch)
        out.line()
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
        out = Terminal(stderr=True)
    if old.remark:
        out.line(f"{old.remark}{'' if patch else ' Nothing differs.'}\n")
    render.task(out, view)


@commands.command()
def approvals(json: options.Json = False) -> None:
    """List the actions and questions that wait for you."""
    pending, out = decisions.pending(options.open_app()), Terminal()
    if json:
        documents.show(list(map(documents.approval, pending)))
        return
    for approval in pending:
        render.approval(out, approval)
    verbs = "`mutirao approve ID [--always]`, `mutirao deny ID --reason R` or `mutirao answer ID TEXT`"
    out.line(f"\nDecide with {verbs}." if pending else "Nothing waits for you.")


@commands.command()
def events(
    task: options.AnyTask = None,
    repo: options.Repo = None,
    after: Annotated[int, typer.Option(min=0, max=2**62, metavar="SEQ", help="Only what came after this event.")] = 0,
    json: options.Json = False,
) -> None:
    """Print the event log."""
    out = Terminal()
    for project, record in statuses.events(options.open_app(), repo=repo, task=task, after=after):
        if json:
            documents.show(documents.event(project, record))
        else:
            head = f"{record.seq:>5} {time.strftime('%b %d %H:%M:%S', time.localtime(record.at))} "
            payload = one_line(to_json(record.event).decode(), 160)
            out.spans((head, "dim"), (f"{record.actor:<13} ", "cyan"), f"{record.event.type} ", (payload, "dim"))


@commands.command()
def doctor(
    model: Annotated[str | None, typer.Option(envvar="MUTIRAO_MODEL", metavar="M", help="The model to check.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the stored state instead of the machine.")] = False,
    json: options.Json = False,
) -> None:
    """Check that this machine can do the work, and say which resource limits apply."""
    app = options.open_app()
    with suppress(MutiraoError):  # a database that cannot be read is one of the findings
        model = model or (default_model(app) if app.home.exists else None)
    found = asyncio.run(verification.verify(app) if verify else examine(app, model))
    marks = {"ok": ("✓", "green"), "note": ("!", "yellow"), "fault": ("✗", "red")}
    if json:
        documents.show(found)
    else:
        Terminal().table([[marks[item.state], item.subject, item.detail] for item in found])
    raise typer.Exit(1 if any(item.state == "fault" for item in found) else 0)
