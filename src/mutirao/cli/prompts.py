"""Asking the person at the terminal, while the engine goes on."""

import asyncio
import os
import sys
import termios
from collections.abc import Awaitable, Callable

from mutirao.cli import render
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
from mutirao.core.text import decode
from mutirao.service import decisions
from mutirao.service.app import App
from mutirao.store.rows import Approval

Decider = Callable[[App, Terminal, Approval], Awaitable[None]]


def is_interactive() -> bool:
    """A job in the background would be stopped, engine and all, if it read from the terminal."""
    try:
        return sys.stdout.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, AttributeError):
        return False


async def _read_line(out: Terminal, prompt: str) -> str:
    loop, typed, stdin = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    out.spans((f"{prompt} ", "bold"), end="")
    loop.add_reader(stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(stdin)
    return decode(os.read(stdin, 1 << 16)).strip()


async def confirm(out: Terminal, question: str) -> bool:
    return (await _read_line(out, f"{question} [y/N]")).lower() in ("y", "yes")


async def ask_person(app: App, out: Terminal, approval: Approval) -> None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question does not answer it
    render.approval(out, approval)
    try:
        if approval.action is None:
            if text := await _read_line(out, "Your answer (Enter to leave it for later):"):
                decisions.answer(app, approval.id, text)
            return
        choices = ["yes", *(["always"] if approval.always else []), "no", "later"]
        choice = None
        while choice is None:
            typed = await _read_line(out, f"Allow it? {', '.join(f'[{c[0]}]{c[1:]}' for c in choices)}:")
            choice = next((c for c in choices if c.startswith(typed.lower() or "later")), None)
        if choice == "no":
            decisions.deny(
                app, approval.id, await _read_line(out, "Why not? The agent will read this:") or "no reason given"
            )
        elif choice != "later":
            decisions.approve(app, approval.id, always=choice == "always")
    except UsageError as error:  # decided from another terminal meanwhile
        out.line(str(error))
