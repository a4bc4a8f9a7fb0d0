"""The commands with which a person takes an idea to a running app."""

from typing import Annotated

import typer

from mutirao.cli import options
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
lazy from mutirao.cli import conversation, previewing, session
lazy from mutirao.core.documents import pages
lazy from mutirao.service import founding, intake, leads
lazy from mutirao.service.projects import Changes
lazy from mutirao.views import documents

commands = typer.Typer()


@commands.command()
def new(
    idea: Annotated[str, typer.Argument(metavar="IDEA", help="In your own words; - reads standard input.")],
    dir: Annotated[str | None, typer.Option(metavar="PATH", help="Where to make the repository; ./NAME.")] = None,
    gitflow: Annotated[bool, typer.Option("--gitflow", help="Make main, qa and dev, and merge into dev.")] = False,
    repo: Annotated[str | None, typer.Option(metavar="PATH|URL", help="Add the idea to this project instead.")] = None,
    base: options.Base = None,
    model: options.Model = None,
    role_model: options.RoleModel = None,
    policy: options.Policy = None,
    permissions: options.Permissions = None,
    parallel: options.Parallel = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    max_steps: options.MaxSteps = None,
    budget: options.Budget = None,
    json: options.Json = False,
) -> None:
    """Take an idea through a brief, an architecture and a plan, to reviewed branches."""
    if (repo is not None and (dir is not None or gitflow)) or (repo is None and base):
        raise UsageError("--dir and --gitflow are for a new repository, and --repo and --base for one that exists.")
    text = options.text_or_input(idea) or ""
    request = intake.Request(
        text=text,
        repo=founding.folder_for(text, dir) if repo is None else repo,
        models=options.models(app := options.open_app(), repo, model, role_model),
        changes=Changes.read(policy=policy, permissions=permissions, parallel=parallel, sandbox=sandbox, image=image),
        base=base,
        max_steps=max_steps,
        budget_usd=options.dollars(budget),
    )
    branches = () if repo is not None else founding.GITFLOW if gitflow else founding.MAIN
    session.execute(conversation.new(app, request, branches, json=json))


@commands.command()
def chat(
    name: Annotated[str | None, typer.Argument(metavar="[LEAD|IDEA|LEAD@IDEA]", help="Default: the latest.")] = None,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="A message to send first.")] = None,
    repo: options.Repo = None,
    json: options.Json = False,
) -> None:
    """Pick up an idea's conversation, talk to any of its leads, and follow the work."""
    session.execute(conversation.chat(options.open_app(), name, text, repo, json=json))


@commands.command()
def handoff(
    lead: options.Lead,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What the lead should know.")] = None,
) -> None:
    """Give an idea to a lead by hand, or accept the offer that waits for it."""
    run = leads.hand_off(options.open_app(), lead, note)
    Terminal().line(f"{run.session_id} is now with {run.agent}. Follow it with `mutirao chat {run.session_id}`.")


@commands.command()
def artifacts(
    idea: Annotated[str | None, typer.Argument(metavar="[IDEA]", help="Default: the latest.")] = None,
    repo: options.Repo = None,
    json: options.Json = False,
) -> None:
    """Print what the leads have recorded for an idea, as Markdown."""
    known = leads.artifacts(app := options.open_app(), leads.resolve(app, idea, repo)[0])
    if json:
        documents.show(known.by_name)
    else:
        Terminal().line(pages(known) or "Nothing has been recorded yet.")


@commands.command()
def preview(
    task: options.AnyTask = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; default a free one.")] = 0,
    start: options.Start = None,
    repo: options.Repo = None,
) -> None:
    """Run the app from a task's commit, or from the base branch, in a sandbox."""
    session.execute(previewing.serve(options.open_app(), task, repo, port, start))
