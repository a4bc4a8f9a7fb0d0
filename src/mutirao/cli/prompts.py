"""Asking the person at the terminal, while the engine goes on."""

import asyncio
import os
import sys
import termios
from collections.abc import Awaitable, Callable
from dataclasses import replace

from mutirao.cli import render
from mutirao.cli.terminal import Terminal
from mutirao.core import flow
from mutirao.core.errors import MutiraoError
from mutirao.core.forms import fill_in
from mutirao.core.text import decode
from mutirao.service import decisions, leads
from mutirao.service.app import App
from mutirao.store.rows import Approval
from mutirao.views import facts

_YES = ("y", "yes", "ok", "sim", "sí", "si", "oui", "ja")  # the leads talk in the person's language
_read: set[str] = set()  # the documents that this terminal has shown

Decider = Callable[[App, Terminal, Approval], Awaitable[None]]


def is_interactive() -> bool:
    """A job in the background would be stopped, engine and all, if it read from the terminal."""
    try:
        return sys.stdout.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError, AttributeError:
        return False


async def read_line(out: Terminal, prompt: str) -> str:
    loop, typed, stdin = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    out.spans((f"{prompt} ", "bold"), end="")
    loop.add_reader(stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(stdin)
    return decode(os.read(stdin, 1 << 16)).strip()


async def confirm(out: Terminal, question: str) -> bool:
    return (await read_line(out, f"{question} [y/N]")).lower() in _YES


async def ask_person(app: App, out: Terminal, approval: Approval) -> None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question does not answer it
    shown = replace(approval, form=())
    if approval.action and (document := approval.action.details.get("document")):
        if document in _read:
            shown = replace(shown, action=replace(approval.action, details={"document": "It is unchanged."}))
        _read.add(document)
    render.approval(out, shown)
    try:
        if approval.action is None:
            await _answer(app, out, approval)
        elif approval.action.type in flow.DECISIONS:
            await _decide(app, out, approval)
        else:
            await _allow(app, out, approval)
    except MutiraoError as error:  # decided from another terminal meanwhile, say
        out.line(str(error))


async def _answer(app: App, out: Terminal, approval: Approval) -> None:
    if not approval.form:
        if text := await read_line(out, "Your answer (Enter to leave it for later):"):
            decisions.answer(app, approval.id, text)
        return
    typed = []
    for number, question in enumerate(approval.form, 1):
        for fact in facts.of_question(number, question):
            out.field(*fact)
        typed.append(
            await read_line(out, f"{'A letter, or your' if question.options else 'Your'} words (Enter skips):")
        )
    if any(typed):
        decisions.answer(app, approval.id, fill_in(approval.form, typed))


async def _decide(app: App, out: Terminal, approval: Approval) -> None:
    typed = await read_line(out, "Approve it? [y]es, [n]o, [l]ater, or write what to change or ask:")
    if typed.lower() in _YES:
        decisions.approve(app, approval.id)
    elif typed.lower() in ("n", "no"):
        decisions.deny(app, approval.id, await read_line(out, "What should change?") or None)
    elif typed.lower() not in ("", "l", "later"):
        leads.say(app, approval.run_id, typed)


async def _allow(app: App, out: Terminal, approval: Approval) -> None:
    choices = ["yes", *(["always"] if approval.always else []), "no", "later"]
    choice = None
    while choice is None:
        typed = await read_line(out, f"Allow it? {', '.join(f'[{c[0]}]{c[1:]}' for c in choices)}:")
        choice = next((c for c in choices if c.startswith(typed.lower() or "later")), None)
    if choice == "no":
        decisions.deny(app, approval.id, await read_line(out, "Why not? The agent will read this:") or None)
    elif choice != "later":
        decisions.approve(app, approval.id, always=choice == "always")
