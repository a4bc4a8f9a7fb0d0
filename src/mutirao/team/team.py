"""What the runs of one process share."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from mutirao.actions.sandboxes import tree_at
from mutirao.actions.workspace import Checkout, Workspace
from mutirao.agent.mcp.servers import Servers
from mutirao.agent.model import Models
from mutirao.core import names
from mutirao.repo.trees import Tree
from mutirao.store import vault
from mutirao.store.batch import Batch
from mutirao.store.database import Database
from mutirao.store.home import ProjectFolder
from mutirao.store.rows import Base, RunRow, Task
from mutirao.store.runs import Run
from mutirao.team.drafts import Drafts
from mutirao.team.secrets import SecretScanner

LINGER_SECONDS = 120  # a quick approval finds the agent's servers still running
_MAX_LINGERING = 16


def tree_name(task_id: str, start: str) -> str:
    """A developer has one tree for each commit that its task has started from."""
    return f"{task_id}-{start[:12]}"


def developer_tree(run: Run, task: Task) -> Tree:
    return tree_at(run.project, run.folder.trees / tree_name(task.id, task.start))


def trees_of(folder: ProjectFolder, run: RunRow) -> list[Path]:
    owner = run.task_id if run.role == names.DEVELOPER else f"copy-{run.id}"
    return list(folder.trees.glob(f"{owner}-*"))


class Team:
    def __init__(self, db: Database, models: Models | None = None) -> None:
        self.db = db
        vault.export(keys := vault.read(db))
        self._keys = keys
        self.models = models or Models(db.home)
        self.secrets = SecretScanner()
        self.mcp_servers = Servers(db.home)
        self.drafts = Drafts(db)
        self.batches: dict[str, Batch] = defaultdict(Batch)  # by project
        self.tell: Callable[[str], None] = lambda line: None
        self._workspaces: dict[str, Workspace] = {}
        self._lingering: dict[str, asyncio.Task[None]] = {}

    def refresh_keys(self) -> None:
        """They may have been changed through another process."""
        if (keys := vault.read(self.db)) != self._keys:
            vault.export(keys)
            self._keys = keys
            self.models.forget()

    async def desk(self, run: Run) -> Workspace:
        """A developer's workspace."""
        with self.db.read() as tx:
            task, base = run.task(tx), tx.get(Base, run.row.base_id)
        name, commit = tree_name(task.id, task.start), task.commit or task.start
        return await self._workspace(
            run, Checkout(name=name, base=base, commit=commit, start=task.start, throwaway=False)
        )

    async def copy(self, run: Run, base: Base, commit: str, start: str) -> Workspace:
        """A gate's workspace, in the place of any other that the run had."""
        name = f"copy-{run.id}-{commit[:12]}"
        return await self._workspace(run, Checkout(name=name, base=base, commit=commit, start=start, throwaway=True))

    async def _workspace(self, run: Run, checkout: Checkout) -> Workspace:
        if timer := self._lingering.pop(run.id, None):
            timer.cancel()
        if kept := self._workspaces.get(run.id):
            if (kept.checkout.name, kept.base.id) == (checkout.name, checkout.base.id):
                kept.hand_to(run)
                return kept
            await self.release(run.id, ended=True)
        workspace = self._workspaces[run.id] = Workspace(run, checkout)
        return workspace

    async def release(self, run_id: str, *, ended: bool = False) -> None:
        """Stop the run's sandbox. A gate's copy goes too once the gate has `ended`."""
        if workspace := self._workspaces.get(run_id):
            await (workspace.discard() if ended and workspace.checkout.throwaway else workspace.close())
            self._workspaces.pop(run_id, None)

    def last_seen(self, run_id: str) -> Run | None:
        return self._workspaces[run_id].run if run_id in self._lingering and run_id in self._workspaces else None

    def may_keep(self, run: RunRow) -> bool:
        """Its sandbox, which it is likely to want again soon, and here."""
        return run.may_linger and run.node == self.db.node

    async def linger(self, run_id: str) -> None:
        workspace = self._workspaces.get(run_id)
        if not workspace or not workspace.is_open or len(self._lingering) >= _MAX_LINGERING:
            await self.release(run_id)
            return

        async def release_later() -> None:
            await asyncio.sleep(LINGER_SECONDS)
            await self.release(run_id)
            del self._lingering[run_id]

        self._lingering[run_id] = asyncio.create_task(release_later())

    @property
    def lingering(self) -> list[str]:
        return list(self._lingering)

    async def evict(self, run_id: str) -> None:
        if timer := self._lingering.pop(run_id, None):
            timer.cancel()
        await self.release(run_id)

    async def close(self) -> None:
        while self._lingering:
            self._lingering.popitem()[1].cancel()
        await asyncio.gather(*map(self.release, list(self._workspaces)), self.mcp_servers.close())
