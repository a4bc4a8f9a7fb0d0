"""Keeping the web app up."""

import html
import os
import webbrowser
from tempfile import NamedTemporaryFile
from threading import Thread

from mutirao.cli import session
from mutirao.cli.terminal import Terminal
from mutirao.service import accounts
from mutirao.service.app import App
from mutirao.web.server import serving


async def up(app: App, host: str, port: int, url: str | None, *, browser: bool) -> int:
    out = Terminal()
    with session.if_interrupted("Stopped. Nothing is lost: `mutirao up` goes on from here."):
        async with serving(app, host, port, url) as (site, failure):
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
