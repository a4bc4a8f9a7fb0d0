"""Reading a home from the test's own process, where a command for each look would be too slow."""

import asyncio
from contextlib import closing, contextmanager

from mutirao.service import status, verification
from mutirao.service.app import App


@contextmanager
def app_of(mutirao):
    app = App(mutirao.settings)
    with closing(app.db):
        yield app


def views(mutirao):
    if not mutirao.home.exists():
        return []
    with app_of(mutirao) as app:
        return status.status(app, journals=False)


def events(mutirao, *kinds):
    with app_of(mutirao) as app:
        records = status.events(app, repo=None, task=None, after=0)
        return [record.event for _, record in records if isinstance(record.event, kinds)]


def faults(mutirao):
    """What `doctor --verify` would complain of."""
    with app_of(mutirao) as app:
        return [found.detail for found in asyncio.run(verification.verify(app)) if found.state != "ok"]
