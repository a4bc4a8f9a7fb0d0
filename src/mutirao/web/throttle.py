"""Slowing down whoever guesses at passwords."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException

WINDOW_SECONDS = 300
TRIES_AT_A_NAME = 10
TRIES_FROM_AN_ADDRESS = 30
_AT_ONCE = 8  # each hash takes 64 MiB


class Throttle:
    def __init__(self) -> None:
        self._tries: deque[tuple[float, str, str]] = deque()
        self._under_way = 0

    @contextmanager
    def attempt(self, name: str, address: str) -> Iterator[None]:
        """A try counts from its start, so that many at once gain nothing. One that succeeds is forgotten."""
        now = time.monotonic()
        while self._tries and self._tries[0][0] < now - WINDOW_SECONDS:
            self._tries.popleft()
        at_name = [at for at, tried, _ in self._tries if tried == name]
        from_address = [at for at, _, origin in self._tries if origin == address]
        for times, most in ((at_name, TRIES_AT_A_NAME), (from_address, TRIES_FROM_AN_ADDRESS)):
            if len(times) >= most:
                raise _refusal(math.ceil(times[0] + WINDOW_SECONDS - now))
        if self._under_way >= _AT_ONCE:
            raise _refusal(1)
        self._tries.append(entry := (now, name, address))
        self._under_way += 1
        try:
            yield
            self._tries.remove(entry)
        finally:
            self._under_way -= 1


def _refusal(seconds: int) -> HTTPException:
    return HTTPException(429, f"There have been too many tries. Wait {seconds} s.", {"Retry-After": str(seconds)})
