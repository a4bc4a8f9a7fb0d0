"""What the runs of one process share."""

import asyncio

from mutirao.actions.workspace import Workspace
from mutirao.agent.model import Models
from mutirao.store.database import Database
from mutirao.store.rows import Base, RunRow
from mutirao.store.runs import Run
from mutirao.team import names
from mutirao.team.secrets import SecretScanner

LINGER_SECONDS = 120  # a quick approval finds the agent's servers still running
_MAX_LINGERING = 16


def tree_name(run: RunRow) -> str:
    """A developer has one tree for each commit that its task has started from, which opens a base's id."""
    return f"{run.task_id}-{run.base_id[:12]}" if run.role == names.DEVELOPER else f"{run.role}-{run.id}"


class Team:
    def __init__(self, db: Database, models: Models | None = None) -> None:
        self.db = db
        self.models = models or Models(db.home)
        self.secrets = SecretScanner()
        self._workspaces: dict[str, Workspace] = {}
        self._lingering: dict[str, asyncio.Task[None]] = {}

    async def workspace(self, run: Run, commit: str | None = None) -> Workspace:
        """The run's workspace, on `commit` or else on its base."""
        if timer := self._lingering.pop(run.id, None):
            timer.cancel()
        with self.db.read() as tx:
            base = tx.get(Base, run.row.base_id)
        commit, throwaway = commit or base.commit, run.row.role != names.DEVELOPER
        if kept := self._workspaces.get(run.id):
            if kept.base.id == base.id and (kept.commit == commit or not throwaway):
                kept.hand_to(run)
                return kept
            await self.release(run.id)
        name = tree_name(run.row) + (f"-{commit[:8]}" if throwaway else "")
        workspace = self._workspaces[run.id] = Workspace(run, base, name, commit, throwaway=throwaway)
        return workspace

    async def release(self, run_id: str, *, ended: bool = False) -> None:
        """Stop the run's sandbox. A gate's copy goes too once the gate has `ended`."""
        if workspace := self._workspaces.get(run_id):
            await (workspace.discard() if ended and workspace.throwaway else workspace.close())
            self._workspaces.pop(run_id, None)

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
        self._lingering.pop(run_id).cancel()
        await self.release(run_id)

    async def close(self) -> None:
        for timer in self._lingering.values():
            timer.cancel()
        await asyncio.gather(*map(self.release, list(self._workspaces)))
