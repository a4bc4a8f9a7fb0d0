"""A run's tree and sandbox, made when first needed and given up whenever the run waits for long."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from mutirao.actions import dependencies, pacing, sandboxes
from mutirao.actions.network import Network
from mutirao.actions.proposals import authorize
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.errors import Failed, MutiraoError
from mutirao.core.journal import STEP
from mutirao.sandbox.sandbox import Result, Sandbox
from mutirao.store import containers
from mutirao.store.rows import Base
from mutirao.store.runs import Fenced, Run
from mutirao.store.transaction import Transaction

SERVICES_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Checkout:
    name: str
    base: Base
    commit: str
    start: str  # what `commit` was built on: the base, or work that has passed its gates
    throwaway: bool  # a clean copy for a gate, and not a developer's lasting tree


class Workspace:
    def __init__(self, run: Run, checkout: Checkout) -> None:
        self.run, self.checkout, self.base = run, checkout, checkout.base
        self.tree = sandboxes.tree_at(run.project, run.folder.trees / checkout.name)
        self.network = Network(run)
        self._sandbox: Sandbox | None = None
        self._warming: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._sandbox is not None and self._sandbox.alive

    def is_ready(self, tx: Transaction) -> bool:
        """Whether `open` would have nothing to do, and nothing to refuse."""
        return self.is_open and not self._is_warming and containers.was_running(tx, self.run.project.id)

    @property
    def _is_warming(self) -> bool:
        return self._warming is not None and not self._warming.done()

    @property
    def sandbox(self) -> Sandbox:
        assert self._sandbox, "the workspace must be opened first"
        return self._sandbox

    def hand_to(self, run: Run) -> None:
        self.run = self.network.run = run

    def warm(self) -> None:
        """Open while the model writes its first reply, where that needs no decision that could park the run."""

        async def quietly() -> None:
            with suppress(MutiraoError, OSError, Fenced):  # the call that needs the sandbox meets the fault again
                await self._open()

        base = self.base
        if self.checkout.commit == base.commit and not base.recipe.services and dependencies.is_ready(self.run, base):
            self._warming = self._warming or asyncio.create_task(quietly())

    def expect_command(self) -> None:
        if self._sandbox and not self._is_warming:
            self._sandbox.expect_command()

    async def open(self) -> Sandbox:
        await self._warmed()
        return await self._open()

    async def _warmed(self) -> None:
        if self._warming and not self._warming.done():
            await asyncio.wait([self._warming])

    async def _open(self) -> Sandbox:
        sandboxes.require_container(self.run)
        if not self.is_open:
            if self._sandbox:
                await self._sandbox.close()
            if services := self.base.recipe.services:
                authorize(self.run, STEP + "services", Action("terminal", services))
            await self._ensure_tree()
            async with pacing.opening():
                self._sandbox = await sandboxes.start(self.tree, self.network, self.base.recipe.env)
            self.run.record(ev.SandboxStarted())
            if services:
                await self._start_services(services)
        return self.sandbox

    async def close(self) -> None:
        if self._warming:
            self._warming.cancel()
            await self._warmed()
        if self._sandbox:
            await self._sandbox.close()

    async def discard(self) -> None:
        await self.close()
        await self.tree.remove()

    async def ensure_tree(self) -> None:
        await self._warmed()
        await self._ensure_tree()

    async def _ensure_tree(self) -> None:
        checkout, name = self.checkout, self.checkout.name
        if self.run.journal.tree == name:
            if self.tree.exists():
                return
            self.run.record(ev.TreeLost(name))
            if not checkout.throwaway:
                raise Failed("infra", "The task's working tree is gone.", "Resume it to go on from its last commit.")
        # A developer sees its work as uncommitted, and runs setup for it itself.
        head = checkout.commit if checkout.throwaway else checkout.start
        prepared = await dependencies.for_commit(self.run, self.base, head, checkout.start)
        branch = f"mutirao/{self.run.row.task_id or 'base'}"
        async with pacing.opening():
            await self.tree.create(checkout.commit, head=head, branch=branch, dependencies=prepared)
        self.run.record(ev.TreeCreated(name))

    async def run_setup(self) -> tuple[Result, Network]:
        """In a sandbox of its own, so that the hosts open to setup are open to nothing else."""
        network, recipe = Network(self.run, hosts=self.tree.setup.hosts), self.base.recipe
        async with sandboxes.briefly(self.tree, network, recipe.env) as sandbox:
            return await sandbox.run(recipe.setup, recipe.timeout), network

    async def _start_services(self, command: str) -> None:
        action_id = authorize(self.run, STEP + "services", Action("terminal", command))
        result = await self.sandbox.run(command, SERVICES_SECONDS)
        self.run.record(ev.ActionExecuted(action_id, result.ok))
        if result.ok:
            return
        output = sandboxes.output_of(result, self.network, "the services command")
        how = "did not return; it must leave its servers in the background" if result.timed_out else "failed"
        failure = sandboxes.CommandFailed("services", f"The services command (`{command}`) {how}", output)
        if self.checkout.throwaway or not self.run.journal.effects:
            await self.close()
            raise failure
        # The developer's own edits may be the cause, and it needs its sandbox to mend them.
        self.run.record(ev.Told(f"[server] {failure.failure.reason}", "server"))
