"""The arguments that several commands share."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
from mutirao.core.images import Backend
lazy from mutirao.service.app import MAX_TEXT_BYTES, App, decode_input
lazy from mutirao.service.models import choose
lazy from mutirao.store.home import Home

if TYPE_CHECKING:
    from mutirao.core.project import ModelChoice


def open_app() -> App:
    app = App(Home.from_environment())
    app.tell = Terminal(stderr=True).line
    return app


def dollars(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise UsageError(f"A budget is an amount of US dollars, zero or more, not {value}.")
    return value


def command(help: str) -> object:
    return typer.Option(metavar="CMD", help=help)


Task = Annotated[str, typer.Argument(metavar="TASK", help="A task's id, or the start of it.")]
AnyTask = Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task's id, or the start of it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Repo = Annotated[str | None, typer.Option(metavar="PATH|URL", help="Which project.")]

# Remembered for the project
Setup = Annotated[str | None, command("Installs dependencies. '' for none, 'auto' to detect it.")]
Check = Annotated[str | None, command("Runs the tests. '' for none, 'auto' to detect it.")]
Services = Annotated[str | None, command("Starts servers in each sandbox, and returns when they are ready.")]
Start = Annotated[str | None, command("Runs the app for `preview`, on the port in $PORT.")]
Env = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for every sandbox. NAME alone removes it.")
]
SetupSecret = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A variable of yours that only setup on the base gets.")
]
Timeout = Annotated[
    int | None, typer.Option(min=1, max=86_400, metavar="SECONDS", help="Time limit of setup and check; 1800.")
]
Policy = Annotated[Literal["sandboxed", "strict"] | None, typer.Option(help="strict asks for any command not allowed.")]
Permissions = Annotated[Path | None, typer.Option(metavar="FILE", help="Replaces the project's permissions.json.")]
Parallel = Annotated[int | None, typer.Option(min=1, max=1000, metavar="N", help="Developers at work at once; 4.")]
Sandbox = Annotated[Backend | None, typer.Option(help="What confines the agents.")]
Image = Annotated[str | None, typer.Option("--image", metavar="IMAGE", help="For Docker or Podman, with a fixed tag.")]
Label = Annotated[str | None, typer.Option(metavar="NAME", help="Take the issues that have it; `up` goes on doing so.")]

Base = Annotated[str | None, typer.Option(metavar="BRANCH", help="Start from this branch, not the one checked out.")]

Model = Annotated[str | None, typer.Option(envvar="MUTIRAO_MODEL", metavar="M", help="Such as anthropic:NAME.")]
RoleModel = Annotated[
    list[str] | None, typer.Option(metavar="ROLE=M", help="Another model for developer, qa, leads or one lead.")
]
MaxSteps = Annotated[
    int | None, typer.Option(min=1, max=10**9, metavar="N", help="Model calls for each task or turn; 200.")
]
Budget = Annotated[float | None, typer.Option(metavar="USD", help="This run's total, in place of the day's.")]
Lead = Annotated[str, typer.Argument(metavar="LEAD", help="Such as architect, or architect@IDEA.")]


def models(app: App, repo: str | None, default: str | None, role_model: list[str] | None) -> ModelChoice:
    by_role = {role: name for role, _, name in (item.partition("=") for item in role_model or [])}
    return choose(app, repo, default, by_role)


def text_or_input(text: str | None) -> str | None:
    return decode_input(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)) if text == "-" else text
