"""The commands that run the engine, and those that serve it."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated
lazy from dataclasses import replace
lazy from tempfile import TemporaryDirectory

import typer

from mutirao.cli import options
from mutirao.core.errors import UsageError
lazy from mutirao.cli import demos, serving, session
lazy from mutirao.service import intake
lazy from mutirao.service.app import App
lazy from mutirao.service.projects import Changes
lazy from mutirao.store.home import Home

commands = typer.Typer()


@commands.command()
def up(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 7331,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where browsers reach it, if not there.")
    ] = None,
    preview_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve previews here, for a tunnel to forward.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Start the engine and the web app."""
    session.execute(serving.up(options.open_app(), host, port, url, preview_port, browser=not no_browser))


@commands.command()
def run(
    task: Annotated[
        str | None, typer.Argument(metavar="TASK", help="What to do; - reads it from standard input.")
    ] = None,
    backlog: Annotated[Path | None, typer.Option(metavar="FILE", help="Tasks in Markdown, CSV or JSON.")] = None,
    issue: Annotated[list[int] | None, typer.Option(min=1, metavar="N", help="An issue on the forge.")] = None,
    label: options.Label = None,
    repo: Annotated[str, typer.Option(metavar="PATH|URL", help="The repository.")] = ".",
    model: options.Model = None,
    role_model: options.RoleModel = None,
    setup: options.Setup = None,
    check: options.Check = None,
    services: options.Services = None,
    env: options.Env = None,
    setup_secret: options.SetupSecret = None,
    timeout: options.Timeout = None,
    policy: options.Policy = None,
    permissions: options.Permissions = None,
    parallel: options.Parallel = None,
    base: options.Base = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    max_steps: options.MaxSteps = None,
    budget: options.Budget = None,
    json: options.Json = False,
) -> None:
    """Give the team a task, a backlog or issues, and follow it to reviewed branches."""
    if sum((task is not None, backlog is not None, bool(issue), bool(label))) != 1:
        ways = '"Make parse() accept empty input", --backlog FILE, --issue N or --label NAME'
        raise UsageError(f"Say what to do, with one of: mutirao run {ways}.")
    changes = Changes.read(
        setup=setup,
        check=check,
        services=services,
        env=env,
        setup_secrets=setup_secret,
        command_timeout=timeout,
        policy=policy,
        permissions=permissions,
        parallel=parallel,
        sandbox=sandbox,
        image=image,
        label=label,
        label_base=label and (base or ""),
    )
    request = intake.Request(
        text=options.text_or_input(task),
        backlog=backlog,
        issues=tuple(issue or ()),
        label=label or "",
        repo=repo,
        models=options.models(app := options.open_app(), repo, model, role_model),
        changes=changes,
        base=base,
        max_steps=max_steps,
        budget_usd=options.dollars(budget),
    )
    session.execute(session.run(app, request, json=json))


@commands.command()
def work(json: options.Json = False) -> None:
    """Start the engine, recover what was interrupted, and stop when nothing can move."""
    session.execute(session.work(options.open_app(), json=json))


@commands.command()
def worker(
    concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The runs that it takes at once on PostgreSQL; 32.")
    ] = None,
) -> None:
    """Run an engine with no web app, until it is stopped. On PostgreSQL, any number share the work."""
    app = options.open_app()
    app.home = replace(app.home, concurrency=concurrency or app.home.concurrency)
    session.execute(serving.worker(app))


@commands.command()
def demo(
    name: Annotated[str, typer.Argument(metavar="[task|backlog|idea]")] = "task",
    sandbox: options.Sandbox = None,
    image: options.Image = None,
) -> None:
    """Watch a scripted model drive the real sandbox and gates. It needs no key and no network."""
    with ExitStack() as stack:
        if os.environ.get("MUTIRAO_HOME"):
            app = options.open_app()
        else:
            app = App(
                Home(
                    root=Path(stack.enter_context(TemporaryDirectory(prefix="mutirao-demo-"))).resolve(),
                    sandbox=Home.from_environment().sandbox,
                )
            )
        session.execute(demos.show(app, name, sandbox, image))


@commands.command()
def broker(
    socket: Annotated[Path, typer.Option(envvar="MUTIRAO_BROKER", metavar="PATH", help="Where to listen.")],
) -> None:
    """Hold the container engine's socket for a server that shares this home."""
    session.execute(serving.broker(options.open_app(), socket))


@commands.command()
def runner(
    server: Annotated[str, typer.Option(metavar="URL", help="The address of `mutirao up`.")],
    project: Annotated[str, typer.Option(metavar="NAME", help="Needed if you own several in runner mode.")] = "",
    folder: Annotated[str, typer.Option(metavar="PATH", help="Your clone of the project.")] = ".",
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="A local address that the project's rules may open.")
    ] = None,
) -> None:
    """Run a project's sandboxes on this machine. It takes an API token from MUTIRAO_TOKEN."""
    session.execute(serving.runner(options.open_app(), server, project, folder, sandbox, image or "", allow or []))
