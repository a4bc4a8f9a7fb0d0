"""The outlets that the environment asks for. A library is imported only once it is asked for."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from mutirao.core.errors import MissingExtra, UsageError
from mutirao.core.logs import silence
from mutirao.outlets import cursors
from mutirao.outlets.follower import Follower, Outlet
from mutirao.service.app import App

if TYPE_CHECKING:
    from mutirao.outlets.receivers import Receiver

FLUSH_SECONDS = 5
_FLUSH_SECONDS_AFTER_A_SIGNAL = 2


def check() -> None:
    """Refuse bad settings before any work is queued."""
    receivers()


@asynccontextmanager
async def following(app: App) -> AsyncIterator[None]:
    """For as long as this process is the engine."""
    outlets: list[Outlet] = [*receivers(), *_telemetry(app)]
    if app.db.storage.count_engines() == 1:  # another node may have other outlets
        cursors.keep_only(app.home, [outlet.key for outlet in outlets])
    followers = [Follower(app, outlet) for outlet in outlets]
    for follower in followers:
        follower.start()
    seconds = _FLUSH_SECONDS_AFTER_A_SIGNAL
    try:
        yield
        seconds = FLUSH_SECONDS
    finally:
        for follower in followers:
            follower.finish()
        deadline = time.monotonic() + seconds
        while any(follower.thread.is_alive() for follower in followers) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for follower in followers:
            if not follower.flushed:
                app.tell(f"Not everything has reached {follower.outlet.title}.")


def receivers() -> list[Receiver]:
    if not (urls := _variable("MUTIRAO_NOTIFY")):
        return []
    address = _variable("MUTIRAO_URL").rstrip("/")
    if address and not re.fullmatch(r"https?://[^\s@?#]+", address):
        raise UsageError("MUTIRAO_URL is the web app's address, such as https://mutirao.example.org.")
    silence("apprise")  # its log lines can quote addresses, which hold secrets
    try:
        from mutirao.outlets.receivers import read_receivers
    except ModuleNotFoundError:
        raise MissingExtra("MUTIRAO_NOTIFY", "notifications") from None
    return read_receivers(urls, address)


def _telemetry(app: App) -> list[Outlet]:
    """These variables are often set for a whole machine, so what cannot be honoured is said, and stops no work."""
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    signals = [
        signal
        for signal in ("TRACES", "METRICS")
        if _otlp(signal, "ENDPOINT") and "otlp" in (_variable(f"OTEL_{signal}_EXPORTER").lower() or "otlp")
    ]
    if not signals:
        return []
    if any(_otlp(signal, "PROTOCOL") not in ("", "http/protobuf") for signal in signals):
        app.tell("Telemetry is off: Mutirão speaks only OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf.")
        return []
    silence("opentelemetry")  # its log lines can quote headers, which hold secrets
    try:
        from mutirao.outlets.otlp import Metrics, Traces

        return [Traces() if signal == "TRACES" else Metrics() for signal in signals]
    except ModuleNotFoundError:
        app.tell(f"Telemetry is off: {MissingExtra('an OTLP endpoint', 'telemetry')}")
    except (ValueError, OSError) as error:
        app.tell(f"Telemetry is off: OpenTelemetry refused an OTEL_* variable ({type(error).__name__}).")
    return []


def _otlp(signal: str, setting: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal}_{setting}") or _variable(f"OTEL_EXPORTER_OTLP_{setting}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
