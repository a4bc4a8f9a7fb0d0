"""The commands that only show."""

import sys
from typing import Annotated

import typer

from mutirao.cli import options
from mutirao.cli.terminal import Terminal

commands = typer.Typer()


@commands.command()
def status(task: options.AnyTask = None, repo: options.Repo = None, json: options.Json = False) -> None:
    """Show where each task stands, and what moves it on."""
    from mutirao.cli import render
    from mutirao.service import progress
    from mutirao.service import status as service

    app, out, idea = options.open_app(), Terminal(), None
    if task:
        from mutirao.service import leads

        idea = leads.resolve(app, task)[0].id if leads.is_lead(task) or leads.is_idea(app, task) else None
    task = None if idea else task
    views = service.status(app, names=[task] if task else [], repo=repo)
    views = [view for view in views if idea in (None, view.task.session_id)]
    ideas = [] if task else progress.of_ideas(app, repo=repo, idea_id=idea)
    if json:
        from mutirao.views import documents

        documents.show(documents.status(views, ideas))
    elif task:
        render.task(out, views[0])
    elif not views and not ideas:
        out.line('There are no tasks yet. Start one with `mutirao run "..."` or `mutirao new "..."`.')
    else:
        render.overview(out, views)
        for view in [view for view in views if view.next_command][-service.MAX_JOURNALS :]:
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
    from mutirao.cli import reports
    from mutirao.service import reporting
    from mutirao.views import documents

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
    import asyncio

    from mutirao.cli import render
    from mutirao.service import reading
    from mutirao.service import status as service

    app, out = options.open_app(), Terminal()
    found, patch, old = asyncio.run(reading.diff(app, task, only_new=new))
    view = service.status(app, names=[found.id], journals=False)[0]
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
    from mutirao.cli import render
    from mutirao.service import decisions

    pending, out = decisions.pending(options.open_app()), Terminal()
    if json:
        from mutirao.views import documents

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
    import time

    from pydantic_core import to_json

    from mutirao.core.text import one_line
    from mutirao.service import status as service
    from mutirao.views import documents

    out = Terminal()
    for project, record in service.events(options.open_app(), repo=repo, task=task, after=after):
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
    import asyncio
    from contextlib import suppress

    from mutirao.core.errors import MutiraoError
    from mutirao.service import doctor as service
    from mutirao.service import verification
    from mutirao.service.models import default_model
    from mutirao.views import documents

    app = options.open_app()
    with suppress(MutiraoError):  # a database that cannot be read is one of the findings
        model = model or (default_model(app) if app.home.exists else None)
    found = asyncio.run(verification.verify(app) if verify else service.examine(app, model))
    marks = {"ok": ("✓", "green"), "note": ("!", "yellow"), "fault": ("✗", "red")}
    if json:
        documents.show(found)
    else:
        Terminal().table([[marks[item.state], item.subject, item.detail] for item in found])
    raise typer.Exit(1 if any(item.state == "fault" for item in found) else 0)
