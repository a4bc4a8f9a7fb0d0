"""The commands that stay up: the web app, a worker, the broker and a runner."""

import asyncio
import html
import os
import webbrowser
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Thread

from mutirao.cli import session
from mutirao.cli.terminal import Terminal
from mutirao.core.errors import UsageError
from mutirao.core.images import Backend, check_image
from mutirao.outlets import configured as outlets
from mutirao.service import accounts, working
from mutirao.service.app import App
from mutirao.team.team import Team
lazy from mutirao.repo.upstream import Local, locate
lazy from mutirao.runner import client
lazy from mutirao.runner.bench import Choices
lazy from mutirao.sandbox import backends, broker_socket
lazy from mutirao.web.server import serving


async def up(app: App, host: str, port: int, url: str | None, preview_port: int | None, *, browser: bool) -> int:
    out = Terminal()
    with session.if_interrupted("Stopped. Nothing is lost: `mutirao up` goes on from here."):
        async with serving(app, host, port, url, preview_port) as (site, failure):
            session.log_to_file(app)
            accounts.note_address(app, link := site.url)
            out.spans("Mutirão is running at ", (site.url, "bold"), ". Ctrl-C stops it.")
            if not accounts.has_password(app):
                link = accounts.login_link(app, app.person)
                out.spans("Sign in with this link, which works once, for 15 minutes:\n", (link, "bold"))
            # The link goes by a private file, since any user can read a browser's command line.
            with NamedTemporaryFile("w", suffix=".html") as page:
                page.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
                page.flush()
                if browser and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
                    Thread(target=webbrowser.open, args=(f"file://{page.name}",), daemon=True).start()
                await failure
    return 1


async def worker(app: App) -> int:
    outlets.check()
    team = Team(app.db)
    session.log_to_file(app)
    Terminal().line(f"Working on {app.home.root} as {app.db.node}. Ctrl-C stops it.")
    with session.if_interrupted("Stopped. Nothing is lost."):
        await working.serve(app, team, outlets.following)
    return 1


async def broker(app: App, path: Path) -> int:
    session.log_to_file(app)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(await broker_socket.serve(backends.local_broker(app.db), path)):
        Terminal().line(f"The broker is listening on {path}. Ctrl-C stops it, and its containers.")
        await asyncio.Event().wait()
    return 1


async def runner(
    app: App, server: str, project: str, folder: str, backend: Backend | None, image: str, allowed: list[str]
) -> int:
    if not (token := os.environ.get("MUTIRAO_TOKEN", "").strip()) or not token.isascii() or not token.isprintable():
        raise UsageError("Set MUTIRAO_TOKEN to an API token, which the web app's Account page makes.")
    if image:
        check_image(image)
    if not isinstance(clone := await locate(folder), Local):
        raise UsageError("--folder is a clone on this machine, not a URL.")
    choices = Choices(
        clone=Path(clone.source), backend=backend or app.home.sandbox, image=image, local_targets=frozenset(allowed)
    )
    await client.serve(app.home, server, token, project, choices, Terminal().line)
    return 1
