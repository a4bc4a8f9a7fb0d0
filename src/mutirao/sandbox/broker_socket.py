"""The broker as a process of its own, on a Unix socket.

Each connection is one request: a line of JSON, answered by lines of JSON and, for a stream, then by its bytes.
"""

import asyncio
import hmac
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from mutirao.core.errors import Failed, UsageError
from mutirao.core.images import Backend
from mutirao.sandbox.broker import Broker, Inspection, SandboxId
from mutirao.sandbox.proxy import pump
from mutirao.sandbox.sandbox import Stream

_MIN_TOKEN = 16


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    token: str
    verb: Literal["start", "stop", "remove", "inspect", "exec"]
    project: str | None = None
    sandbox: SandboxId | None = None
    script: str = ""
    orphans_only: bool = True


def token() -> str:
    if len(value := os.environ.get("MUTIRAO_BROKER_TOKEN", "").strip()) < _MIN_TOKEN:
        raise UsageError(f"The broker needs MUTIRAO_BROKER_TOKEN on both sides, of {_MIN_TOKEN} characters or more.")
    return value


async def serve(broker: Broker, path: Path) -> asyncio.Server:
    secret = token().encode()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def say(**message: object) -> None:
            writer.write(to_json(message) + b"\n")

        with closing(writer), suppress(OSError):
            try:
                request = Request.model_validate_json(await asyncio.wait_for(reader.readline(), 10))
                if not hmac.compare_digest(request.token.encode(), secret):
                    raise Failed("policy", "The broker refused the token.", "Give both the same MUTIRAO_BROKER_TOKEN.")
                result = await _carry_out(broker, request, lambda line: say(progress=line))
            except ValueError:
                say(
                    failure={
                        "origin": "policy",
                        "reason": "The broker takes no such request.",
                        "advice": "Upgrade both.",
                    }
                )
            except Failed as error:
                say(failure=error.failure)
            else:
                say(result=None if isinstance(result, tuple) else result)
                if isinstance(result, tuple):
                    with closing(result[1]):
                        inward = asyncio.create_task(pump(reader, result[1]))
                        await pump(result[0], writer)
                        inward.cancel()

    return await asyncio.start_unix_server(answer, path)


async def _carry_out(broker: Broker, request: Request, progress: Callable[[str], None]) -> object:
    match request.verb, request.project, request.sandbox:
        case "inspect", None, None:
            return await broker.engine()
        case "inspect", str(project), None:
            return await broker.inspect(project)
        case "start", str(project), None:
            await broker.pull(project, progress)
        case "remove", str(project), None:
            await broker.remove(project, request.orphans_only)
        case "start", None, SandboxId() as sandbox:
            return await broker.start(sandbox)
        case "exec", None, SandboxId() as sandbox:
            return await broker.exec(sandbox, request.script)
        case "stop", None, SandboxId() as sandbox:
            await broker.stop(sandbox)
        case _:
            raise ValueError(request.verb)
    return None


class RemoteBroker:
    def __init__(self, path: str) -> None:
        self._path = path

    async def engine(self) -> Backend | None:
        name: Backend | None = await self._value("inspect")
        return name

    async def inspect(self, project: str) -> Inspection:
        return Inspection(**await self._value("inspect", project=project))

    async def pull(self, project: str, progress: Callable[[str], None]) -> None:
        await self._value("start", progress, project=project)

    async def start(self, sandbox: SandboxId) -> Stream:
        return (await self._ask("start", sandbox=sandbox))[1]

    async def exec(self, sandbox: SandboxId, script: str) -> Stream:
        return (await self._ask("exec", sandbox=sandbox, script=script))[1]

    async def stop(self, sandbox: SandboxId) -> None:
        await self._value("stop", sandbox=sandbox)

    async def remove(self, project: str, orphans_only: bool) -> None:
        await self._value("remove", project=project, orphans_only=orphans_only)

    async def _value(self, verb: str, progress: Callable[[str], None] = lambda line: None, **fields: object) -> Any:
        result, (_, writer) = await self._ask(verb, progress, **fields)
        writer.close()
        return result

    async def _ask(
        self, verb: str, progress: Callable[[str], None] = lambda line: None, **fields: object
    ) -> tuple[Any, Stream]:
        with suppress(OSError), ExitStack() as unless_answered:
            reader, writer = await asyncio.open_unix_connection(self._path)
            unless_answered.enter_context(closing(writer))
            writer.write(to_json({"token": token(), "verb": verb, **fields}) + b"\n")
            async for line in reader:
                if "failure" in (message := json.loads(line)):
                    raise Failed(**message["failure"])
                if "result" in message:
                    unless_answered.pop_all()
                    return message["result"], (reader, writer)
                progress(message["progress"])
        raise Failed("infra", f"The broker at {self._path} does not answer.", "Start `mutirao broker`, then try again.")
