"""Calling a runner's bench over its connection. Each side checks what it gets against the method's own types."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from typing import Any, Concatenate, get_type_hints
from weakref import WeakSet

from pydantic import ConfigDict, TypeAdapter

from mutirao.core.errors import Failed, Failure, RunnerAway
from mutirao.core.text import storable
from mutirao.runner.bench import Bench, TreeMissing
from mutirao.sandbox.sandbox import Sandbox

MAX_MESSAGE_BYTES = 512 << 20
SECONDS_OF_SILENCE = 120  # a ping waits behind a large message
_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_METHODS = {name: method for name, method in vars(Bench).items() if not name.startswith("_")}

connected: dict[str, Link] = {}  # by project, in the process that serves the web app


def is_up(project_id: str) -> bool:
    return project_id in connected and connected[project_id].is_open


def of(project_id: str) -> Link:
    if not is_up(project_id):
        raise RunnerAway
    return connected[project_id]


@cache
def _types(name: str) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    hints = get_type_hints(_METHODS[name])
    result = hints.pop("return")
    shapes: list[Any] = [tuple[*hints.values()], tuple[result]]  # type: ignore[misc,valid-type]
    return TypeAdapter(shapes[0], config=_BYTES), TypeAdapter(shapes[1], config=_BYTES)


class Link:
    """A message is a line with a number and a word, and then JSON."""

    def __init__(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._send, self._numbers = send, itertools.count()
        self._waiting: dict[int, asyncio.Future[tuple[bytes, bytes] | None]] = {}
        self.is_open = True
        self.sandboxes: WeakSet[Sandbox] = WeakSet()  # which end with the connection

    async def call[**P, R](
        self, method: Callable[Concatenate[Bench, P], Coroutine[Any, Any, R]], *arguments: P.args, **_: P.kwargs
    ) -> R:
        if not self.is_open:
            raise RunnerAway
        (given, returned), number = _types(method.__name__), next(self._numbers)
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        try:
            await self._send(b"%d %b\n%b" % (number, method.__name__.encode(), given.dump_json(arguments)))
            reply = await answer
        finally:
            del self._waiting[number]
        if reply is None:
            raise RunnerAway
        if reply[0] == b"missing":
            raise TreeMissing
        try:
            if reply[0] == b"failed":
                failure = TypeAdapter(Failure).validate_json(reply[1])
                raise Failed(failure.origin, storable(failure.reason), storable(failure.advice))
            result: R = returned.validate_json(reply[1])[0]
        except ValueError:
            raise Failed("infra", "The runner's answer makes no sense.", "Give it the server's version.") from None
        return result

    def receive(self, message: bytes) -> None:
        head, _, body = message.partition(b"\n")
        number, word = head.split()
        if (answer := self._waiting.get(int(number))) and not answer.done():
            answer.set_result((word, body))

    def close(self) -> None:
        self.is_open = False
        for sandbox in self.sandboxes:
            sandbox.alive = False
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)


async def answer(bench: Bench, message: bytes) -> bytes:
    head, _, body = message.partition(b"\n")
    number, name = head.decode().split()
    try:
        given, returned = _types(name)
        word, reply = "done", returned.dump_json((await _METHODS[name](bench, *given.validate_json(body)),))
    except TreeMissing:
        word, reply = "missing", b""
    except Exception as error:
        other = Failure(
            "infra", f"The runner failed: {type(error).__name__}: {error}.", "Mend that there, then resume."
        )
        word, reply = "failed", json.dumps(vars(error.failure if isinstance(error, Failed) else other)).encode()
    return f"{number} {word}\n".encode() + reply
