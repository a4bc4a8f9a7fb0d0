"""The nodes that share a PostgreSQL database."""

from collections import defaultdict
from dataclasses import dataclass

from mutirao.core.errors import UsageError
from mutirao.engine import readiness
from mutirao.service.app import App
lazy from mutirao.store.postgres import Postgres


@dataclass(frozen=True)
class NodeView:
    name: str  # HOST:PROCESS:RANDOM
    silence: float | None  # seconds since it was heard. None if it is gone, and its runs are yet to be taken over
    work: list[str]


def survey(app: App) -> list[NodeView]:
    app.require_owner_of_home()
    if not app.db.storage.is_shared:
        raise UsageError("This home is on SQLite, which has one engine and no nodes.")
    assert isinstance(app.db.storage, Postgres)
    connected, work = app.db.storage.nodes(), defaultdict(list)
    with app.db.read() as tx:
        for run in readiness.running(tx):
            if run.node:
                work[run.node].append(run.handle)
    return [NodeView(name, connected.get(name), work[name]) for name in sorted({*connected, *work})]
