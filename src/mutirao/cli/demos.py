"""The demos, which make the person's decisions too where there is no terminal to ask on."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from mutirao.agent.scripted import load_script
from mutirao.cli import conversation, render, session
from mutirao.cli.prompts import confirm, is_interactive
from mutirao.cli.terminal import Terminal
from mutirao.core.images import Backend
from mutirao.sandbox.door import Door
from mutirao.service import decisions, delivery, demo, founding, previews, reading
from mutirao.service.app import App
from mutirao.store.rows import Approval


async def show(app: App, name: str, sandbox: Backend | None, image: str | None) -> int:
    out, request, script = Terminal(), await demo.stage(app, name, sandbox, image), load_script(name)

    async def stand_in(app: App, out: Terminal, approval: Approval) -> None:
        render.approval(out, approval)
        if approval.action:
            out.line("With no terminal to ask on, the demo approves this in your place.\n", "yellow")
            decisions.approve(app, approval.id)
        else:
            out.line(f"With no terminal to ask on, the demo answers in your place: {script['answer']}\n", "yellow")
            decisions.answer(app, approval.id, script["answer"])

    out.line("The model in this demo is scripted. The sandbox, git, policy and gates are real.\n", "yellow")
    if "idea" in script:
        exit_status = await conversation.new(app, request, founding.MAIN, decide=stand_in)
    else:
        exit_status = await session.run(app, request, decide=stand_in)
    if exit_status:
        return exit_status
    ready, flagged = delivery.mergeable(app, request.repo)
    if "task" in script:
        out.line()
        render.diff(out, (await reading.diff(app, ready[0].id))[1])
    if not is_interactive():
        out.line("\nWith no terminal to ask on, the demo merges in your place.", "yellow")
    elif not await confirm(out, "\nMerge?"):
        return 0
    named = [held.task.id for held in flagged if held.task.kind == "infrastructure"]  # its CI file flags it
    for names in ([named] if named else []) + [[]]:
        if exit_status := await session.merge(app, names, request.repo, None):
            return exit_status
    if "idea" in script and not await _try_app(app, out, request.repo):
        return 1
    out.line(f"\nNow try your own: {script['next']} --model anthropic:NAME")
    return 0


async def _try_app(app: App, out: Terminal, repo: str) -> bool:
    async with Door.open() as door, previews.preview(app, door, None, repo) as preview:
        out.line(f"\nThe merged app is running in a sandbox, at {preview.url}.")
        status, _, body = await _request(out, preview.url, "POST", "/links", '{"url": "https://example.org/"}')
        if status != 201:
            return False
        status, location, _ = await _request(out, preview.url, "GET", f"/{json.loads(body)['code']}")
    return (status, location) == (302, "https://example.org/")


async def _request(out: Terminal, url: str, method: str, path: str, body: str = "") -> tuple[int, str, str]:
    def send() -> tuple[int, str, str]:
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.getheader("Location", ""), response.read().decode()

    status, location, text = await asyncio.to_thread(send)
    out.spans(f"  {method} {path} {body}".rstrip(), (f" -> {status} {location or text}", "bold"))
    return status, location, text
