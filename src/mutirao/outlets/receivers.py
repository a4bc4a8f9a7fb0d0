"""Sending notices through Apprise, which only this module imports."""

import re
from collections.abc import Collection
from functools import partial

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType

from mutirao.core import events as ev
from mutirao.core.errors import UsageError
from mutirao.core.text import fingerprint
from mutirao.outlets import notices
from mutirao.outlets.cursors import Memory
from mutirao.outlets.follower import Delivery, Entry
from mutirao.outlets.notices import INBOX, Notice
from mutirao.store.rows import Preference
from mutirao.store.transaction import Transaction

_SHOWN = 5
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[a-z0-9]+://)", re.IGNORECASE)  # a URL may hold commas of its own
_TEST = Notice("a test", "Notifications reach you here.", INBOX, "mutirao status")


class Receiver:
    """Each has its own cursor, so that a dead one neither delays the others nor makes them hear anything twice."""

    kinds: Collection[type[ev.Event]] = notices.KINDS
    gather_seconds = 2.0
    rest_seconds = 10.0

    def __init__(self, number: int, url: str, service: NotifyBase, address: str) -> None:
        self.key = f"notify-{fingerprint(url)}"
        self.title = f"receiver {number} ({service.service_name})"
        self._apprise, self._address = Apprise(service, asset=service.asset), address

    def prepare(self, tx: Transaction, entries: list[Entry], memory: Memory) -> Delivery | None:
        found = notices.notices(tx, entries, memory)
        return partial(self._send, found, self._web_address(tx)) if found else None

    def prepare_test(self, tx: Transaction) -> Delivery:
        return partial(self._send, [_TEST], self._web_address(tx))

    def close(self) -> None:
        """Nothing is held between messages."""

    def _web_address(self, tx: Transaction) -> str:
        return known.value if (known := tx.find(Preference, "url")) else self._address

    def _send(self, found: list[Notice], address: str) -> bool:
        title, body = fold(found, address)
        kind = NotifyType.WARNING if any(notice.is_trouble for notice in found) else NotifyType.INFO
        return bool(self._apprise.notify(body, title, kind, body_format=NotifyFormat.TEXT))


def fold(found: list[Notice], address: str) -> tuple[str, str]:
    """One message's title and body."""
    shown = found
    if len(found) > _SHOWN:  # what came last, such as a backlog's end, sums up the rest
        more = Notice("", f"And {len(found) - _SHOWN + 1} more.", INBOX, "mutirao report")
        shown = [*found[: _SHOWN - 2], found[-1], more]
    headlines = "; ".join(dict.fromkeys(notice.headline for notice in found))
    blocks = ([notice.text, address and address + notice.page, notice.command] for notice in shown)
    return f"Mutirão: {headlines}", "\n\n".join("\n".join(filter(None, lines)) for lines in blocks)


def read_receivers(urls: str, address: str) -> list[Receiver]:
    # With no images, a message makes nobody fetch anything from Apprise's site.
    asset = AppriseAsset(
        app_id="Mutirao", app_desc="Mutirao", app_url="", image_url_mask="", image_url_logo="", async_mode=False
    )
    receivers = []
    for number, url in enumerate(dict.fromkeys(_BETWEEN_URLS.split(urls.strip(", "))), 1):
        try:
            service = Apprise.instantiate(url, asset=asset)
        except ValueError:
            service = None
        if service is None:
            raise UsageError(f"Apprise cannot use URL {number} in MUTIRAO_NOTIFY. One looks like ntfys://HOST/TOPIC.")
        receivers.append(Receiver(number, url, service, address))
    return receivers
