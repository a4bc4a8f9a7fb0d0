"""What is checked of every request before it is routed, and added to every response."""

import re
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mutirao.core.backlog import reading

MAX_BODY_BYTES = 4 << 20
SAFE_METHODS = ("GET", "HEAD")
_UPLOAD = re.compile(r"/projects/[^/]+/backlog")  # its route reads the body only after the login
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PROBES = ("/healthz", "/readyz")  # an orchestrator calls these by whatever address it has
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, url: str) -> None:
        self.app, self.url, self.hosts = app, url, {*_LOOPBACK, urlsplit(url).hostname}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = reading.MAX_BYTES if _UPLOAD.fullmatch(scope["path"]) else MAX_BODY_BYTES
        too_large = HTTPException(413, f"The body is over the limit of {limit >> 20} MiB.", {"Connection": "close"})
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS, (b"cache-control", caching)]
            await send(message)

        headers = Headers(scope=scope)
        refusal = too_large if int(headers.get("content-length", 0)) > limit else self._refusal(scope, headers)
        if refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await response(scope, receive, hardened)
        else:
            await self.app(scope, counted, hardened)

    def _refusal(self, scope: Scope, headers: Headers) -> HTTPException | None:
        if host_name(headers.get("host", "")) not in self.hosts and scope["path"] not in _PROBES:
            return HTTPException(421, "This server does not answer to that name. See --url in `mutirao up --help`.")
        # Through a tunnel the port is another, so the request's own host counts too.
        ours = (self.url, f"http://{headers.get('host')}")
        if scope.get("method") not in SAFE_METHODS and headers.get("origin", self.url) not in ours:
            return HTTPException(403, "That request came from another site.")
        return None


def host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
