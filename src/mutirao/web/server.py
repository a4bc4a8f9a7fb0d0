"""Serving the app and running the engine, in one process."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import uvicorn

from mutirao.core.errors import UsageError
from mutirao.outlets import configured as outlets
from mutirao.runner.link import MAX_MESSAGE_BYTES, SECONDS_OF_SILENCE
from mutirao.sandbox.door import LOOPBACK, Door, listen
from mutirao.service import working
from mutirao.service.app import App
from mutirao.service.polling import Poller
from mutirao.store import containers, vault
from mutirao.team.team import Team
from mutirao.web.application import build
from mutirao.web.feed import Feed
from mutirao.web.previews import Previews
from mutirao.web.site import Site


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command handles them, and stops the engine too


def check_address(host: str, url: str | None) -> str | None:
    if url is None:
        if host not in ("127.0.0.1", "localhost"):
            raise UsageError(f"To listen on {host}, also say where browsers reach it, such as --url https://NAME.")
        return None
    with suppress(ValueError):  # for a port or an IPv6 address that there cannot be
        if re.fullmatch(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]+)?/?", url.lower()) and urlsplit(url).port != 0:
            return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", url.lower().rstrip("/"))
    raise UsageError(f"--url is a scheme and a host with no path, such as https://mutirao.example.org, not {url!r}.")


@asynccontextmanager
async def serving(
    app: App, host: str, port: int, url: str | None, preview_port: int | None
) -> AsyncIterator[tuple[Site, asyncio.Future[None]]]:
    """Yield the site, and a future that ends only if the engine or the server fails."""
    url = check_address(host, url)
    outlets.check()
    listener = listen(host, port, "Is it running already? See --port.")
    # A preview's link says `localhost`. Only a container's published port needs another address.
    async with Door.open(host if preview_port and host in ("0.0.0.0", "::") else LOOPBACK, preview_port or 0) as door:
        vault.inherited()  # before a model is loaded
        containers.forget_absent_runners(app.db)
        team = Team(app.db)
        site = Site(app, team, url or f"http://localhost:{listener.getsockname()[1]}", Feed(app, team), Previews(door))
        async with _running(site, listener) as failure:
            yield site, failure


@asynccontextmanager
async def _running(site: Site, listener: socket.socket) -> AsyncIterator[asyncio.Future[None]]:
    app, team = site.app, site.team
    config = uvicorn.Config(
        build(site),
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_ping_interval=10,
        ws_ping_timeout=SECONDS_OF_SILENCE,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    web = asyncio.create_task(server.serve([listener]))
    engine = working.serve(app, team, outlets.following)
    background = [asyncio.create_task(work) for work in (engine, site.feed.follow(), Poller(app, team).serve())]

    async def until_failure() -> None:
        for task in (await asyncio.wait([web, *background], return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()

    failure = asyncio.create_task(until_failure())
    try:
        yield failure
    finally:
        for task in (failure, *background):
            task.cancel()
        server.should_exit = True
        await asyncio.wait([web, *background, asyncio.create_task(site.previews.close())])
