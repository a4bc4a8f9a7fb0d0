"""Keeping a runner connected to its server."""

import asyncio
import json
import re
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from urllib.parse import urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.text import fingerprint
from mutirao.runner import link
from mutirao.runner.bench import Bench, Choices
from mutirao.store.home import Home

_LONGEST_PAUSE = 15


async def serve(
    home: Home, server: str, token: str, project: str, choices: Choices, tell: Callable[[str], None]
) -> None:
    """Until it is cancelled, or the server refuses it for good."""
    url = urlsplit(server)
    if url.scheme != "https" and (url.scheme != "http" or url.hostname not in ("localhost", "127.0.0.1", "::1")):
        raise UsageError("--server must start with https://, or with http://localhost for this machine or a tunnel.")
    home = replace(home, root=home.root / "runners" / fingerprint(url.netloc, str(choices.clone)), database_url=None)
    home.root.mkdir(parents=True, exist_ok=True)
    home.root.parent.chmod(0o700)
    with home.lock("runner", wait=False) as held:
        if not held:
            raise MutiraoError(f"A runner for {choices.clone} is running already.")
        if not (identity := home.root / "name").exists():
            identity.write_text(f"{socket.gethostname()[:60]}-{secrets.token_hex(3)}")
        query = urlencode({"project": project, "name": identity.read_text(), "version": version("mutirao")})
        address, pause = f"ws{url.scheme[4:]}://{url.netloc}/runner?{query}", 0.0
        while True:
            began, cause = time.monotonic(), ""
            try:
                async with connect(
                    address,
                    additional_headers={"Authorization": f"Bearer {token}"},
                    max_size=link.MAX_MESSAGE_BYTES,
                    ping_interval=10,
                    ping_timeout=link.SECONDS_OF_SILENCE,
                    proxy=True if url.scheme == "https" else None,
                ) as connection:
                    await answer_calls(connection, home, choices, tell)
            except InvalidStatus as error:
                if error.response.status_code < 500:
                    raise MutiraoError(f"{server} refused the connection ({error.response.status_code}).") from None
            except (OSError, WebSocketException) as error:
                cause = f" ({error})"
            if not pause or time.monotonic() - began > _LONGEST_PAUSE:
                pause = 0
                tell(f"Not connected to {server}{cause}. Trying again.")
            await asyncio.sleep(pause := min(pause * 2 or 0.25, _LONGEST_PAUSE))


async def answer_calls(connection: ClientConnection, home: Home, choices: Choices, tell: Callable[[str], None]) -> None:
    """The server's notices are text, and its calls are binary."""
    bench: Bench | None = None
    calls: set[asyncio.Task[None]] = set()

    async def carry_out(bench: Bench, message: bytes) -> None:
        with suppress(ConnectionClosed):
            await connection.send(await link.answer(bench, message))

    try:
        async for message in connection:
            if isinstance(message, bytes) and bench:
                calls.add(call := asyncio.create_task(carry_out(bench, message)))
                call.add_done_callback(calls.discard)
                continue
            match json.loads(message):
                case {"project": str(project_id)} if re.fullmatch("[0-9a-f]+", project_id) and not bench:
                    bench = Bench(home, project_id, choices)
                case {"refused": str(reason)}:
                    raise MutiraoError(reason)
                case {"notice": str(text)}:
                    tell(text)
    finally:
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        if bench:  # nobody could hear how its commands end
            await bench.close(None)
