"""Requests to a forge: paging, conditional requests, rate limits and retries."""

import asyncio
import json
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import httpx

from mutirao.core.errors import Failed
from mutirao.core.text import decode, one_line, storable, without_colours

_PAUSES = (0.5, 2, 8)
_LONGEST_WAIT = 60
_MAX_PAGES = 200
_REMEMBERED = 2000
_WHILE_BUSY = (0, 0.25, 0.5, 1, 2, 4, 8, 15, 30)
_LOG_BYTES, _LOGS_REMEMBERED = 100_000, 100
_NO_TLS = re.compile("wrong.version.number|record.layer.failure|unknown.protocol", re.IGNORECASE)  # OpenSSL's words
DETAIL = 4000  # characters about one failed check


class Refused(Failed):
    """It answered, and said no."""

    def __init__(self, status: int, reason: str, advice: str) -> None:
        super().__init__("infra" if status in (401, 404) else "policy", reason, advice)
        self.status = status


class Api:
    def __init__(self, root: str, token: str, headers: Mapping[str, str] = {}) -> None:
        self.root, self._token, self._headers = root, token, {"Authorization": f"Bearer {token}", **headers}
        self._host = httpx.URL(root).host
        self._answers: dict[str, httpx.Response] = {}
        self._logs: dict[str, str] = {}
        self._limited_until = 0.0

    async def get(self, path: str, *, unless: Collection[int] = (), **query: str | int) -> Any:
        """None for a status in `unless`."""
        try:
            return self._parse(await self._request("GET", httpx.URL(self.root + path, params=query)))
        except Refused as refusal:
            if refusal.status not in unless:
                raise
            return None

    async def pages(self, path: str, *, within: str = "", **query: str | int) -> list[Any]:
        """Every item, from the field `within` where a page is an object."""
        url, items = httpx.URL(self.root + path, params=query), list[Any]()
        for _ in range(_MAX_PAGES):
            page = self._parse(response := await self._request("GET", url))
            items += (listed := (page[within] if within else page) or [])
            if not (following := response.links.get("next")):
                if len(listed) == query.get("per_page"):  # its ETag would stay the same when another page follows
                    self._answers.pop(str(url), None)
                return items
            url = url.copy_with(query=httpx.URL(following["url"]).query)  # the token stays on our own address
        raise Failed("infra", f"{self._host} lists over {_MAX_PAGES} pages at {path}.", "Use a narrower label.")

    async def send(self, method: str, path: str, **body: object) -> Any:
        """`path` may also be a whole address."""
        return self._parse(await self._request(method, httpx.URL(path if "://" in path else self.root + path), body))

    async def post_once_ready(self, path: str, is_early: Callable[[Refused], bool], **body: object) -> Any:
        """After a push, a forge needs a moment to list the branch and to see whether it can be merged."""
        async for _ in attempts():
            try:
                return await self.send("POST", path, **body)
            except Refused as refusal:
                if not is_early(last := refusal):
                    raise
        raise last

    async def log(self, path: str) -> str:
        """The end of a finished job's log, or nothing if it cannot be had: the failure is news without it too."""
        if path not in self._logs:
            try:
                end = await asyncio.wait_for(self._end_of(path), 60)
            except httpx.HTTPError, TimeoutError:
                return ""
            self._logs[path] = without_colours(decode(end)).replace(self._token, "[token]")
            if len(self._logs) > _LOGS_REMEMBERED:
                del self._logs[next(iter(self._logs))]
        return self._logs[path]

    async def _end_of(self, path: str) -> bytes:
        """Logs are often in another host's storage. httpx drops Authorization when it is redirected there."""
        end = b""
        async with self._client() as client, client.stream("GET", self.root + path, follow_redirects=True) as response:
            async for chunk in response.raise_for_status().aiter_bytes():
                end = (end + chunk)[-_LOG_BYTES:]
        return end

    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(verify=_trust(), timeout=30, headers=self._headers)

    def _parse(self, response: httpx.Response) -> Any:
        try:
            return json.loads(response.content or b"null")
        except ValueError:
            raise Failed("infra", f"{self._host} did not answer with JSON.", "Check the forge's address.") from None

    async def _request(self, method: str, url: httpx.URL, body: object = None) -> httpx.Response:
        known = self._answers.get(str(url)) if method == "GET" else None
        headers = {"If-None-Match": known.headers["etag"]} if known else {}
        async with self._client() as client:
            response = await self._persist(client, client.build_request(method, url, json=body, headers=headers))
        if known and response.status_code == 304:
            return known
        if not response.is_success:
            raise self._refusal(response)
        if method == "GET" and "etag" in response.headers:
            self._answers[str(url)] = response
            if len(self._answers) > _REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return response

    async def _persist(self, client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        """A write that may have been carried out is not sent again: its caller looks before it repeats."""
        for pause in (*_PAUSES, 0):
            if (wait := self._limited_until - time.time()) > _LONGEST_WAIT:
                until = time.strftime("%H:%M", time.localtime(self._limited_until))
                raise Failed("infra", f"{self._host} limits our requests until {until}.", "Try again after that.")
            await asyncio.sleep(wait)
            try:
                response = await client.send(request)
            except httpx.HTTPError as error:
                problem = str(error) or type(error).__name__
                if isinstance(error, httpx.ConnectError):
                    _check_tls(request.url.netloc.decode(), problem)
            else:
                if until_reset := _rate_limit(response):
                    self._limited_until, problem = time.time() + until_reset, "it limits our requests"
                    continue
                if response.status_code < 500:
                    return response
                problem = f"{response.status_code} {self._complaint(response)}"
            if request.method != "GET":
                break
            await asyncio.sleep(pause)
        raise Failed("infra", f"{self._host} did not answer ({problem}).", "Try again when it is back.")

    def _refusal(self, response: httpx.Response) -> Refused:
        advice = {
            401: "Give Mutirão a token that is valid, then try again.",
            403: "The token needs write access to contents and pull requests, and read access to issues and checks.",
            404: "Check the repository's URL, and that the token can see it.",
        }.get(response.status_code, "Mend that on the forge, then try again.")
        if response.is_redirect:
            advice = "If the repository has moved, adopt its new URL."
        request = f"{response.request.method} {response.url.path}"
        reason = f"{self._host} refused {request} ({response.status_code}: {self._complaint(response)})."
        return Refused(response.status_code, reason, advice)

    def _complaint(self, response: httpx.Response) -> str:
        said = ""
        with suppress(ValueError, AttributeError):
            body = response.json()
            parts = (body.get(name) for name in ("message", "error", "error_description", "errors"))
            said = " ".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)
        return one_line(storable(said.replace(self._token, "[token]")), 300) or response.reason_phrase


def _check_tls(host: str, problem: str) -> None:
    """No retry gets past these."""
    if "CERTIFICATE_VERIFY_FAILED" in problem:
        advice = "Mend it, or have this machine trust the authority that signed it."
        raise Failed("infra", f"The certificate of {host} is not trusted ({problem}).", advice)
    if _NO_TLS.search(problem):
        advice = f"If it serves plain HTTP, start its address with http://{host}. The token then travels unencrypted."
        raise Failed("infra", f"{host} does not answer with TLS.", advice)


def _rate_limit(response: httpx.Response) -> float:
    """How many seconds it asks us to wait, if it does."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return 0
    if headers.get("retry-after", "").isdigit():
        return max(1, int(headers["retry-after"]))
    for prefix in ("x-ratelimit", "ratelimit"):
        if headers.get(f"{prefix}-remaining") == "0" and headers.get(f"{prefix}-reset", "").isdigit():
            return max(1, int(headers[f"{prefix}-reset"]) - time.time())
    return _LONGEST_WAIT + 1 if response.status_code == 429 or b"secondary rate limit" in response.content else 0


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


async def attempts() -> AsyncIterator[None]:
    """Spread over a minute, for what a forge works out in the background."""
    for pause in _WHILE_BUSY:
        await asyncio.sleep(pause)
        yield


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
