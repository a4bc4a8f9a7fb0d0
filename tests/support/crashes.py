"""Killing a real process at a chosen boundary. The product has no switch for this: it is patched in."""

import functools
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy

from mutirao.agent.provider import ProviderConversation
from mutirao.repo import folders, git, trees
from mutirao.sandbox import jail
from mutirao.sandbox.bubblewrap import BubblewrapSandbox
from mutirao.store import batch
from mutirao.store.batch import Batch
from mutirao.store.database import Database

# CI sets this to try every crash point and more examples. A plain test run takes a sample.
EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))
_WRITING_GIT = {
    "init",
    "fetch",
    "unpack-objects",
    "read-tree",
    "update-index",
    "write-tree",
    "commit-tree",
    "update-ref",
    "merge",
}


@dataclass(frozen=True)
class Tripwire:
    """Notes each side of every commit and effect in `trace`, and dies as it writes line number `fatal`."""

    trace: Path
    fatal: int | None = None

    def passed(self):
        return self.trace.read_text().splitlines() if self.trace.exists() else []

    def __call__(self):
        count = len(self.passed())

        def cross(name):
            nonlocal count
            count += 1
            with self.trace.open("a") as trace:
                trace.write(f"{name}\n")
            if count == self.fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        def around(owner, attribute, name_of):
            original = getattr(owner, attribute)

            @functools.wraps(original)
            async def wrapper(*arguments, **options):
                if name := name_of(*arguments):
                    cross(f"before {name}")
                result = await original(*arguments, **options)
                if name:
                    cross(f"after {name}")
                return result

            setattr(owner, attribute, wrapper)

        around(ProviderConversation, "ask", lambda *_: "a model call")
        around(BubblewrapSandbox, "start", lambda *_: "a sandbox's start")
        around(BubblewrapSandbox, "run", lambda *_: "a command")
        around(git.Git, "__call__", lambda _, verb, *rest: verb in _WRITING_GIT and f"git {verb}")
        for module in (trees, folders):
            around(module, "execute", lambda command: f"the host's {command[0]}")

        commit, changes_seen = Database._commit, {}

        def has_written(db, driver):
            if db.storage.is_shared:
                return driver.execute("SELECT pg_current_xact_id_if_assigned()").fetchone()[0]
            before, changes_seen[id(driver)] = changes_seen.get(id(driver), 0), driver.total_changes
            return before != driver.total_changes

        def commit_between_boundaries(db, tx):
            if wrote := has_written(db, tx.driver):
                cross("before a commit")
            commit(db, tx)
            if wrote:
                cross("after a commit")

        Database._commit = commit_between_boundaries


@dataclass(frozen=True)
class Patient:
    """A commit then waits for every agent, and `waiting` is made once one waits."""

    waiting: Path

    def __call__(self):
        commit, batch._GAP_SECONDS = Batch.commit, 1e9

        def note(*arguments):
            self.waiting.touch()
            return commit(*arguments)

        Batch.commit = note


def leave_little_room():
    """SQLite answers a write past this limit exactly as it does a full disk."""

    def limit(connection, _):
        connection.execute("PRAGMA max_page_count = 150")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", limit)


def let_sandboxes_survive():
    original = jail._arguments
    jail._arguments = lambda *given: [word for word in original(*given) if word != "--die-with-parent"]


def die_after(owner, name):
    real = getattr(owner, name)

    async def fatal(*arguments):
        await real(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, fatal)
