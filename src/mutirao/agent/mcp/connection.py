"""One live server, through the official SDK."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from mutirao.agent.mcp import tether
from mutirao.agent.mcp.config import Server
from mutirao.agent.mcp.servers import ServerFault
from mutirao.agent.tools.tool import Answer, Signature
from mutirao.core.logs import silence
from mutirao.core.text import clip, one_line

MAX_RESULT_CHARACTERS = 16_000
_MAX_LISTED = 1000
_MAX_LOG_BYTES = 1_000_000
_NOT_RUN = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, types.INVALID_REQUEST)

# The SDK logs a traceback, with the text, for each stray line that a server prints. Its faults reach us as errors.
silence("mcp", "client")


class Connection:
    """A task of its own holds the SDK's contexts, since they outlive the run that first needed them."""

    def __init__(self, server: Server, folder: Path, forbidden: Path) -> None:
        """A command works in `folder`, unless it names another that is not under `forbidden`."""
        self.server, self.calls_in_flight, self.has_answered = server, 0, False
        self._folder, self._forbidden = folder, forbidden
        self._log = folder.with_name(f"{folder.name}.log")
        self._http_refusal = ""
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._failure: BaseException | None = None
        self.holder = asyncio.create_task(self._hold())

    def close(self) -> None:
        """`holder` ends once the server has."""
        if not self._client.done() and not self._closing.is_set():
            self.holder.cancel()
        self._closing.set()

    async def list_tools(self) -> list[Signature]:
        async def pages() -> list[Signature]:
            client, found, cursor = await asyncio.shield(self._client), list[types.Tool](), None
            while True:
                page = await client.list_tools(cursor=cursor)
                found += page.tools
                if not (cursor := page.next_cursor) or len(found) >= _MAX_LISTED:
                    return [Signature(tool.name, tool.description or "", tool.input_schema) for tool in found]

        try:
            tools = await self._within(self.server.start_timeout, pages())
        except Exception as error:
            raise ServerFault(self._explain(error)) from None
        self.has_answered = True
        return tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> Answer:
        self.calls_in_flight += 1
        try:
            result = await self._within(self.server.timeout, self._client.result().call_tool(tool, arguments))
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _NOT_RUN:
                return Answer(f"The server refused the call: {self._bounded(error.message)}", ok=False)
            text = (
                f"The call failed: {self._explain(error)}. Its outcome is unknown: it may have run fully, partly "
                "or not at all. Check the current state before you repeat it."
            )
            return Answer(text, ok=False, outcome_unknown=True)
        finally:
            self.calls_in_flight -= 1
        return Answer(self._bounded(_text(result)), ok=not result.is_error)

    def _bounded(self, text: str) -> str:
        return clip(self.server.redact(text), MAX_RESULT_CHARACTERS)

    async def _within[T](self, seconds: float, request: Awaitable[T]) -> T:
        asking = asyncio.ensure_future(request)
        try:
            await asyncio.wait([asking, self.holder], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if asking.done() and not (self._failure and asking.exception()):
                return asking.result()
            if self._failure:
                raise self._failure
            raise ServerFault("it was stopped" if self.holder.done() else f"it did not answer within {seconds:g} s")
        finally:
            asking.cancel()

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack)
                client = Client(transport, cache=None, validate_tool_results=False)
                self._client.set_result(await stack.enter_async_context(client))
                await self._closing.wait()
        except Exception as error:
            self._failure = error

    async def _transport(self, stack: AsyncExitStack) -> Any:
        try:
            server = self.server.expanded()
        except KeyError as unset:
            raise ServerFault(f"it needs the variable {unset.args[0]}, which is not set") from None
        if server.command:
            parameters = self._parameters(server)
            is_long = self._log.exists() and self._log.stat().st_size > _MAX_LOG_BYTES
            return stdio_client(parameters, stack.enter_context(self._log.open("w" if is_long else "a")))
        if not server.url.startswith(("http://", "https://")):
            raise ServerFault("its `url` must start with http:// or https://")
        if not all(value.isascii() and value.isprintable() for value in server.headers.values()):
            raise ServerFault("one of its `headers` holds a line break, or another character that no header can")
        if server.type == "sse":
            return sse_client(server.url, server.headers, server.start_timeout, sse_read_timeout=24 * 3600)
        hooks = {"response": [self._note_status]}
        http = httpx2.AsyncClient(headers=server.headers, timeout=None, event_hooks=hooks)  # `_within` limits each
        return streamable_http_client(server.url, http_client=await stack.enter_async_context(http))

    def _parameters(self, server: Server) -> StdioServerParameters:
        """The SDK adds HOME, LOGNAME, PATH, SHELL, TERM and USER to `env`, and nothing else of ours."""
        self._folder.mkdir(parents=True, exist_ok=True)
        folder = Path(server.cwd).expanduser() if server.cwd else self._folder
        if not folder.is_absolute() or not folder.is_dir():
            raise ServerFault("its `cwd` must be the absolute path of a folder")
        if folder.resolve().is_relative_to(self._forbidden.resolve()):
            raise ServerFault("its `cwd` is among the files that agents write")
        command = str(folder / Path(server.command).expanduser()) if "/" in server.command else server.command
        if not (program := shutil.which(command, path=server.env.get("PATH", os.environ.get("PATH")))):
            raise ServerFault(f"its command, {command}, was not found")
        arguments = ["-I", "-S", tether.__file__, program, *server.args]
        return StdioServerParameters(command=sys.executable, args=arguments, env=server.env, cwd=folder)

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's own error leaves the status out."""
        if response.request.method == "POST":
            self._http_refusal = _status(response) if response.is_error else ""

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        match error:
            case ServerFault():
                reason = str(error)
            case ConnectionClosedError():
                reason = "it ended" if self.server.command else "the connection was lost"
            case httpx2.HTTPStatusError():  # whose own text has the URL, which may hold a token
                reason = _status(error.response)
            case httpx2.TransportError():
                reason = f"it cannot be reached ({str(error) or type(error).__name__})"
            case MCPError():
                reason = self._http_refusal or f"it answered with an error ({error.message})"
            case _:
                reason = f"the exchange failed ({type(error).__name__}: {error})"
        has_output = self.server.command and self._log.exists() and self._log.stat().st_size
        return one_line(self.server.redact(reason), 400) + (f"; its output is in {self._log}" if has_output else "")


def _status(response: httpx2.Response) -> str:
    advice = ", so check its `headers`" if response.status_code in (401, 403) else ""
    return f"it answered HTTP {response.status_code}{advice}"


def _text(result: types.CallToolResult) -> str:
    parts = list(map(_block_text, result.content))
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts).strip() or "(no output)"


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource():
            return f"[{block.resource.uri} was left out: only text is passed on]"
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{block.mime_type} was left out: only text is passed on]"
