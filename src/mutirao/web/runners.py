"""The connection that a runner opens."""

import asyncio
from contextlib import suppress
from importlib.metadata import version as version_of

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from mutirao.core.errors import Failed, MutiraoError, RunnerAway, UsageError
from mutirao.core.text import one_line, storable
from mutirao.runner.link import Link
from mutirao.service import accounts, runners
from mutirao.store.storage import Outage
from mutirao.web.access import Visitor, identify
from mutirao.web.feed import RECHECK_SECONDS

router = APIRouter()


@router.websocket("/runner")
async def connect_runner(socket: WebSocket, name: str, version: str, project: str = "") -> None:
    token = socket.headers.get("authorization", "").removeprefix("Bearer ")
    if not (who := identify(socket, token) if token else None):  # never by a cookie, which another site could send
        await socket.close()
        return
    await socket.accept()

    async def send(message: bytes) -> None:
        try:
            await socket.send_bytes(message)
        except WebSocketDisconnect, RuntimeError:
            raise RunnerAway from None

    async def listen() -> None:
        try:
            with suppress(KeyError, ValueError):  # whatever is no answer ends the connection
                async for message in socket.iter_bytes():
                    link.receive(message)
        finally:
            link.close()

    link = Link(send)
    listening = asyncio.create_task(listen())
    with suppress(WebSocketDisconnect, RuntimeError):
        try:
            if version != version_of("mutirao"):
                raise UsageError(f"The server is version {version_of('mutirao')}, and the runner must be the same.")
            await _serve(socket, who, project, one_line(storable(name), 80), link, listening)
        except MutiraoError as error:
            passes = isinstance(error, runners.Busy | Outage) or (
                isinstance(error, Failed) and error.failure.origin == "infra"
            )
            await socket.send_json({"notice" if passes else "refused": str(error)})
            await socket.close()
        finally:
            listening.cancel()


async def _serve(
    socket: WebSocket, who: Visitor, project_name: str, name: str, link: Link, listening: asyncio.Task[None]
) -> None:
    project = runners.find(who.app, project_name)
    await socket.send_json({"project": project.id})
    async with runners.admitted(who.app, project, name, link) as greeting:
        running = (
            f"Connected. The sandboxes of {project.name} run here, with {greeting.backend} {greeting.image}".strip()
        )
        await socket.send_json({"notice": " ".join([f"{running}.", *greeting.notes])})
        while not (await asyncio.wait([listening], timeout=RECHECK_SECONDS))[0]:
            if runners.find(who.app, project.id).settings.image != project.settings.image:
                raise runners.Busy("The project's image has changed.")
            if not runners.is_registered_here(who.app, project):
                raise runners.Busy("The server has lost track of this connection.")
            if not accounts.is_live(who.app, who.credential):
                raise UsageError("The token has been revoked.")
