"""The entry point. Commands' imports are lazy, so that `--help` is instant."""

import gc
import os
import sys
from typing import Annotated, NoReturn
lazy from importlib import metadata

import typer

from mutirao.cli import deciding, founding, looking, running, setting
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import printable

app = typer.Typer(
    help="A self-hosted team of AI agents. Give it a task, a backlog or an idea; it returns reviewed branches.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_COMMANDS = [
    command
    for group in (running, founding, looking, deciding, setting)
    for command in group.commands.registered_commands
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mutirao {metadata.version('mutirao')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def _complain(message: str) -> None:
    print(f"mutirao: {' '.join(printable(message).splitlines())}", file=sys.stderr)


def main() -> NoReturn:
    gc.set_threshold(100_000)  # imports make that many objects, none of them garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    # Typer builds every command that it is given, before it runs one.
    named = [command for command in _COMMANDS if command.callback and [command.callback.__name__] == sys.argv[1:2]]
    app.registered_commands = named or _COMMANDS
    status: object = 0
    try:
        # Left to itself, Typer spends four lines on a mistake. With no arguments it shows the help.
        status = app(prog_name="mutirao", standalone_mode=not sys.argv[1:]) or 0
    except SystemExit as request:
        status = request.code
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "mutirao"
        message = error.format_message()
        hint = " Put text of several words in quotes." if "extra argument" in message else ""
        _complain(f"{message}{'' if message.endswith(('.', '?')) else '.'}{hint} See `{command} --help`.")
        status = error.exit_code
    except typer.Abort as error:  # Typer's wrapping of an EOFError
        _complain(f"The input ended early: {error.__cause__}.")
        status = 1
    except (MutiraoError, OSError) as error:
        _complain(str(error))
        status = 2 if isinstance(error, UsageError) else 1
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 1
    # Everything is committed and closed. A scanner still loading in its thread must not hold the exit.
    os._exit(status if isinstance(status, int) else 1)
