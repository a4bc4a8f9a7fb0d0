"""The one way out of a sandbox: an HTTP proxy on the host that judges every connection."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from mutirao.core.actions import Decision
from mutirao.core.egress import Egress

MAX_CONNECTIONS = 200
_SECONDS_TO_CONNECT = 30
_HOP_HEADERS = (b"connection:", b"proxy-", b"keep-alive:", b"host:")


class Proxy:
    def __init__(
        self,
        egress: Callable[[], Egress],
        log: Callable[[str, Decision], None],
        unreachable: Callable[[str], None] = lambda target: None,
    ) -> None:
        self.egress, self.log, self.unreachable = egress, log, unreachable
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        """`listener` was made inside the sandbox, so only that sandbox can connect to it."""
        self._server = await asyncio.start_server(self.accept, sock=listener)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for connection in self._connections:
            connection.cancel()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            _refuse(writer, "503 Too many connections from this sandbox")
            writer.close()
            return
        connection = asyncio.create_task(self._handle(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            host, port, request = _parse(await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _SECONDS_TO_CONNECT))
            try:
                upstream = await self._connect(host, port, writer)
            except OSError as error:
                if error.errno != socket.EAI_NONAME:  # a name that does not exist is a mistake, not an outage
                    self.unreachable(f"{host}:{port}")
                raise
            if upstream:
                try:
                    if request:
                        upstream[1].write(request)
                    else:
                        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))
                finally:
                    upstream[1].close()
        except ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError:
            _refuse(writer, "400 Not a proxy request")
        except OSError:
            _refuse(writer, "502 The host could not be reached")
        except Exception:  # a decision that cannot be made or logged is a refusal
            _refuse(writer, "503 The sandbox is closing")
        finally:
            writer.close()

    async def _connect(
        self, host: str, port: int, client: asyncio.StreamWriter
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        egress, addresses = self.egress(), []
        decision = egress.judge_name(host, port)
        try:
            if decision.verdict == "allow":
                # Resolved once: the connection goes to the very address that was checked.
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                addresses = [str(info[4][0]) for info in found if egress.permits_address(host, port, str(info[4][0]))]
                if not addresses:
                    decision = Decision("deny", "the name resolves to a loopback or link-local address")
        finally:
            self.log(f"{host}:{port}", decision)
        if not addresses:
            _refuse(client, f"403 Mutirao refused {host}:{port}", decision.rule)
            return None
        for address in addresses[:-1]:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), 5)
        return await asyncio.wait_for(asyncio.open_connection(addresses[-1], port), _SECONDS_TO_CONNECT)


def _parse(head: bytes) -> tuple[str, int, bytes]:
    """The host, the port and, for plain HTTP, the request to send there."""
    first, *headers = head.rstrip().split(b"\r\n")
    method, target, version = first.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or len(url.hostname) > 253 or not target.isprintable():
        raise ValueError(target)
    host = url.hostname.rstrip(".")
    if method == "CONNECT":
        return host, url.port or 443, b""
    if url.scheme != "http":
        raise ValueError(target)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # One request a connection, so that the next one is judged too.
    start = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\nConnection: close"
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    return host, url.port or 80, b"\r\n".join([start.encode(), *kept, b"", b""])


def _refuse(writer: asyncio.StreamWriter, status: str, detail: str = "") -> None:
    body = f"{status[4:]}{': ' if detail else ''}{detail}\n".encode()
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()
    except OSError, RuntimeError:
        sink.close()
