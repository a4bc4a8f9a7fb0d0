"""The commands that look after a project and the home."""

from pathlib import Path
from typing import Annotated, Literal
lazy import asyncio
lazy from dataclasses import replace

import typer

from mutirao.cli import options
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
from mutirao.core.text import count, listing, storable
lazy from mutirao.cli import render
lazy from mutirao.outlets import configured
lazy from mutirao.service import accounts, backups, containers, projects
lazy from mutirao.service.app import find_project
lazy from mutirao.service.nodes import survey

commands = typer.Typer()


@commands.command()
def config(
    repo: options.Repo = None,
    setup: options.Setup = None,
    check: options.Check = None,
    start: options.Start = None,
    services: options.Services = None,
    env: options.Env = None,
    setup_secret: options.SetupSecret = None,
    timeout: options.Timeout = None,
    policy: options.Policy = None,
    permissions: options.Permissions = None,
    parallel: options.Parallel = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    label: options.Label = None,
    runner: Annotated[
        bool | None, typer.Option("--runner/--no-runner", help="Run its sandboxes on a runner alone.")
    ] = None,
    base: options.Base = None,
) -> None:
    """Show or change what a project remembers, adopting its repository if it is new."""
    changes = projects.Changes.read(
        setup=setup,
        check=check,
        start=start,
        services=services,
        env=env,
        setup_secrets=setup_secret,
        command_timeout=timeout,
        policy=policy,
        permissions=permissions,
        parallel=parallel,
        sandbox=sandbox,
        image=image,
        on_runner=runner,
        label=label,
        label_base=label and (base or ""),
    )
    app, out = options.open_app(), Terminal()
    head = asyncio.run(projects.read_head(app, repo or ".", base))
    project = asyncio.run(containers.configure(app, head.upstream.source, changes))
    survey, settings = asyncio.run(projects.survey(app, project, head)), project.settings
    out.spans((project.name, "bold"), f"  {project.source}")
    render.recipe(out, survey.base.recipe)
    if settings.start:
        out.field("start", settings.start)
    if settings.setup_is_proposed:
        out.field("note", "Setup came from Infra, so it asks for each host. Give it with --setup to make it yours.")
    for name, value in settings.env.items():
        out.field("env", f"{name}={value}")
    for name in settings.setup_secrets:
        out.field("secret", f"{name}, for setup on the base only")
    if settings.label:
        out.field("label", settings.label)
    out.field("mode", project.mode)
    if settings.sandbox and not settings.on_runner:
        out.field("sandbox", f"{settings.sandbox} {settings.image}".strip())
    out.field("timeout", f"{settings.command_timeout} s")
    out.field("parallel", str(settings.parallel))
    out.field("policy", f"{settings.policy}, with the rules in {app.home.folder(project.id).permissions_file}")


@commands.command()
def container(
    action: Annotated[Literal["status", "start", "stop", "remove"], typer.Argument()] = "status",
    repo: options.Repo = None,
) -> None:
    """Show, start or stop the environment that a project's sandboxes come from."""
    app, out = options.open_app(), Terminal()
    with app.db.read() as tx:
        project = find_project(tx, repo)
    if action == "start":
        asyncio.run(containers.start_by_hand(app, project))
    elif action != "status":
        asyncio.run(containers.end(app, project, action))
    with app.db.read() as tx:
        project = find_project(tx, project.id)
    registered, observed = containers.registered(app, project), asyncio.run(containers.observed(app, project))
    state = (
        f"{registered.state} ({registered.backend}{registered.image and ', ' + registered.image})"
        if registered
        else "nothing"
    )
    rows = {"mode": project.mode, "registered": state, "observed": observed.summary}
    notes = (("note", note) for note in observed.notes)
    out.table([[(label, "dim"), text] for label, text in (*rows.items(), *notes)])
    if action == "start" and not app.db.has_engine():
        out.line("No engine is running: start one with `mutirao work`.")


@commands.command()
def autonomy(
    agent: Annotated[str | None, typer.Argument(metavar="[AGENT]", help="Such as dev-1 or infra-lead.")] = None,
    verdict: Annotated[Literal["allow", "ask", "deny", "default"] | None, typer.Argument()] = None,
    action: Annotated[str, typer.Option(metavar="TYPE", help="One type of action, such as terminal.")] = "*",
    repo: options.Repo = None,
) -> None:
    """Show or set how much one agent may do without asking."""
    app, out = options.open_app(), Terminal()
    if agent and not verdict:
        raise UsageError("Say what to set: `mutirao autonomy AGENT allow|ask|deny|default`.")
    if agent:
        projects.set_autonomy(app, repo, agent, action, None if verdict == "default" else verdict)
    rules = projects.autonomy_rules(app, repo)
    out.table([[rule.agent, rule.action_type, rule.verdict] for rule in rules] or [["Every agent follows the policy."]])


@commands.command()
def login(name: Annotated[str, typer.Argument(help="An account, whose lost password this mends.")] = "owner") -> None:
    """Print a link that signs in to the web app once, within 15 minutes."""
    Terminal().line(accounts.login_link(options.open_app(), storable(name)))


@commands.command()
def notify() -> None:
    """Send a test message to each receiver in MUTIRAO_NOTIFY."""
    if not (receivers := configured.receivers()):
        raise UsageError("Set MUTIRAO_NOTIFY to one or more Apprise URLs, such as ntfys://HOST/TOPIC.")
    with options.open_app().db.read() as tx:
        tests = {receiver.title: receiver.prepare_test(tx) for receiver in receivers}
    out, failed = Terminal(), False
    for title, send in tests.items():
        if send():
            out.line(f"✓ {title} took the message.", "green")
        else:
            out.line(f"✗ {title} refused it, or could not be reached. `uvx apprise -vv -b test URL` says why.", "red")
            failed = True
    raise typer.Exit(failed)


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="The archive to make, such as mutirao.tar.gz.")]) -> None:
    """Save the database, the mirrors and unfinished work to one file."""
    asyncio.run(backups.back_up(options.open_app(), file))
    Terminal().line(f"Saved to {file}. It holds your code and the agents' histories, so keep it private.")


@commands.command()
def restore(file: Path) -> None:
    """Unpack a backup into an empty home."""
    asyncio.run(backups.restore(app := options.open_app(), file))
    Terminal().line(f"Restored into {app.home.root}. Go on with `mutirao work`.")


@commands.command()
def nodes() -> None:
    """List the nodes on PostgreSQL: host and process, when each was last heard, and its work."""
    rows = [
        [node.name, "gone" if node.silence is None else f"heard {node.silence:.0f} s ago", listing(node.work) or "idle"]
        for node in survey(options.open_app())
    ]
    Terminal().table(rows or [["No node is connected. Start one with `mutirao worker`."]])


@commands.command()
def db(
    action: Annotated[Literal["move"], typer.Argument(metavar="move")],
    url: Annotated[str | None, typer.Argument(metavar="[URL]", help="In place of MUTIRAO_DATABASE_URL.")] = None,
) -> None:
    """Carry a home's SQLite database to an empty PostgreSQL one."""
    home = options.open_app().home
    moved = backups.move_to_postgresql(replace(home, database_url=url or home.database_url))
    Terminal().line(
        f"Moved everything, with {count(moved, 'event')}. From now on, this home needs MUTIRAO_DATABASE_URL."
    )
