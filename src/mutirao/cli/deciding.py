"""The commands with which a person decides and steers."""

from typing import TYPE_CHECKING, Annotated
lazy import asyncio

import typer

from mutirao.cli import options
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
from mutirao.core.text import count, listing
lazy from mutirao.cli import session
lazy from mutirao.service import decisions, leads, messaging, resuming, spending, steering, threads
lazy from mutirao.views import documents, facts

if TYPE_CHECKING:
    from mutirao.service.app import App

commands = typer.Typer()
Id = Annotated[str, typer.Argument(metavar="ID", help="As `mutirao approvals` lists it, or the start of that.")]
Work = Annotated[str, typer.Argument(metavar="TASK|LEAD", help="The start of a task's id, or such as architect.")]


def _recorded(app: App, what: str) -> None:
    going_on = (
        "The engine goes on from here."
        if app.db.has_engine()
        else "No engine is running: start one with `mutirao work`."
    )
    Terminal().line(f"{what} {going_on}")


@commands.command()
def merge(
    tasks: Annotated[list[str] | None, typer.Argument(metavar="[TASK]...")] = None,
    all: Annotated[bool, typer.Option("--all", help="Every ready task that is neither unchecked nor flagged.")] = False,
    commit: Annotated[str | None, typer.Option(metavar="SHA", help="Refuse unless the task is at this commit.")] = None,
    repo: options.Repo = None,
) -> None:
    """Land a task's gated commit on its base branch."""
    if bool(tasks) == all or (commit and all):
        raise UsageError("Name a task, or pass --all.")
    session.execute(session.merge(options.open_app(), tasks or [], repo, commit))


@commands.command()
def approve(
    id: Id, always: Annotated[bool, typer.Option("--always", help="Also allow the like of it from now on.")] = False
) -> None:
    """Let a waiting action run, or approve a brief, an architecture or a plan."""
    approval = decisions.approve(app := options.open_app(), id, always=always)
    _recorded(app, f"Approved {approval.id}" + (f", and {', '.join(approval.always)} from now on." if always else "."))


@commands.command()
def deny(id: Id, reason: Annotated[str | None, typer.Option(help="The agent reads this.")] = None) -> None:
    """Refuse a waiting action, or send a lead's work back."""
    _recorded(app := options.open_app(), f"Denied {decisions.deny(app, id, reason).id}.")


@commands.command()
def answer(id: Id, text: str) -> None:
    """Answer an agent's question."""
    _recorded(app := options.open_app(), f"Answered {decisions.answer(app, id, text).id}.")


@commands.command()
def say(task: Work, text: str) -> None:
    """Send a lead, or a task's developer, a message that it reads before its next step."""
    found, message = threads.say(app := options.open_app(), task, text)
    queued = f"Queued as {message.id}; `mutirao unsay {message.id}` cancels it."
    if found and (found.state == "blocked" or found.waiting_for):
        Terminal().line(f"{queued} It is read once the task goes on; `mutirao status {found.id}` says how.")
    else:
        _recorded(app, queued)


@commands.command()
def revise(task: options.Task, text: str) -> None:
    """Send your review of a finished or blocked task back to its developer."""
    found = asyncio.run(messaging.revise(app := options.open_app(), task, text))
    dependents = listing(steering.dependents(app, found.id))
    _recorded(
        app, f"Sent {found.id} back to its developer." + (f" These wait for it: {dependents}." if dependents else "")
    )


@commands.command()
def unsay(id: str) -> None:
    """Cancel a message that has not been read yet."""
    Terminal().line(f"Cancelled {messaging.unsay(options.open_app(), id).id}.")


@commands.command()
def stop(task: Work) -> None:
    """Stop a task or a lead's turn at once, with its processes. Its work is kept."""
    name = asyncio.run(threads.stop(options.open_app(), task))
    Terminal().line(f"Stopped {name}. Go on with `mutirao resume {name}`.")


@commands.command()
def resume(
    name: Annotated[str | None, typer.Argument(metavar="[TASK|AGENT]")] = None,
    all: Annotated[bool, typer.Option("--all", help="Everything that is stopped, parked or blocked.")] = False,
    model: Annotated[str | None, typer.Option(metavar="M", help="Go on with another model.")] = None,
) -> None:
    """Go on with work that was stopped, interrupted or blocked, or re-arm a developer."""
    if (name is not None) == all:
        raise UsageError("Name a task or an agent, or pass --all.")
    if resumed := asyncio.run(resuming.resume(app := options.open_app(), name, model)):
        _recorded(app, f"Resumed {listing(resumed, 10)}.")
    else:
        Terminal().line("There is nothing to resume.")


@commands.command()
def waive(task: options.Task, finding: str) -> None:
    """Accept one of SecOps' findings for a task."""
    found, left = steering.waive(app := options.open_app(), task, finding)
    if left:
        Terminal().line(f"Waived {finding} for {found.id}. Still blocking: {listing(left)}.")
    else:
        _recorded(app, f"Waived {finding} for {found.id}.")


@commands.command()
def close(task: Annotated[str, typer.Argument(metavar="TASK|IDEA")]) -> None:
    """Drop a task or an idea. `mutirao diff` still shows a task's last commit."""
    if leads.is_idea(app := options.open_app(), task):
        idea = leads.drop(app, task)
        Terminal().line(f"Closed {idea.id}." if idea.state == "closed" else f"{idea.id} is back on its approved plan.")
        return
    dependents = steering.dependents(app, task)
    closed = f"Closed {asyncio.run(steering.close(app, task)).id}."
    if dependents:
        _recorded(app, f"{closed} These go on without it, unless you close them too: {listing(dependents)}.")
    else:
        Terminal().line(closed)


@commands.command()
def budget(
    task: options.AnyTask = None,
    usd: Annotated[float | None, typer.Option(help="Set the task's limit in US dollars.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, max=10**9, help="Set the task's limit in model calls.")] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, max=10**15, help="Set its limit in tokens of unknown price.")
    ] = None,
    run: Annotated[
        float | None, typer.Option(metavar="USD", help="Set the limit of the run that made the task.")
    ] = None,
    day: Annotated[float | None, typer.Option(metavar="USD", help="Set the project's limit for a day.")] = None,
    repo: options.Repo = None,
    json: options.Json = False,
) -> None:
    """Show what has been spent, or set a limit. Paused work then goes on from where it was."""
    app, out = options.open_app(), Terminal()
    given = {"max_usd": options.dollars(usd), "max_steps": steps, "max_tokens": tokens}
    limits = {name: value for name, value in given.items() if value is not None}
    freed = 0
    if limits or run is not None or day is not None:
        freed = spending.set_limits(
            app, task, repo, task_limits=limits, run_usd=options.dollars(run), day_usd=options.dollars(day)
        )
    rows = spending.overview(app, task)
    if json:
        documents.show([{"name": name, **vars(row)} for name, row in rows])
        return
    out.table([[(name, "bold"), facts.cost(row), (facts.limits(row), "dim")] for name, row in rows])
    if not rows:
        out.line("Nothing has been spent.")
    if freed:
        _recorded(app, f"That frees {count(freed, 'paused task')}.")
