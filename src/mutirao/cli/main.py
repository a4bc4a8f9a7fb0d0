"""The entry point. Commands import what they need when they run, so that `--help` is instant."""

import gc
import os
import sys
from typing import NoReturn

import typer

from mutirao.cli import deciding, looking, running, setting
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import printable

app = typer.Typer(
    help="A self-hosted team of AI agents. Give it a task; it returns a reviewed branch with evidence.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for group in (running, looking, deciding, setting):
    app.add_typer(group.commands)


def main() -> NoReturn:
    gc.set_threshold(100_000)  # importing a provider makes that many objects, none of them garbage
    status: object = 0
    try:
        app(prog_name="mutirao")
    except SystemExit as request:
        status = request.code
    except (MutiraoError, OSError) as error:
        print(f"mutirao: {' '.join(printable(str(error)).splitlines())}", file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 1
    # Everything is committed and closed. A scanner still loading in its thread must not hold the exit.
    os._exit(status if isinstance(status, int) else 1)
