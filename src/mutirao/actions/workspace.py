"""A run's tree and sandbox, made when first needed and given up whenever the run waits for long."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mutirao.actions.network import Network
from mutirao.actions.proposals import authorize, performing
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.changes import is_manifest
from mutirao.core.errors import Failed
from mutirao.core.journal import STEP
from mutirao.core.text import clip, listing
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.repo.upstream import is_url
from mutirao.sandbox.bubblewrap import Spec
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Result, Sandbox
from mutirao.store import containers
from mutirao.store.rows import Base, Container
from mutirao.store.runs import Run

SERVICES_SECONDS = 120
_OTHER_COMMAND = "Give another command with `mutirao config --{} CMD`, then resume the task."


class NoContainer(Failed):
    def __init__(self) -> None:
        super().__init__("infra", "The project's container is not running.", "Start it with `mutirao container start`.")


class SetupFailed(Failed):
    def __init__(self, command: str, where: str, result: Result) -> None:
        self.output = clip(result.output.strip(), 3000)
        how = "timed out" if result.timed_out else "failed"
        super().__init__(
            "code", f"Setup (`{command}`) {how} on {where}:\n{self.output}", _OTHER_COMMAND.format("setup")
        )


def _explained(failure: Result, network: Network, step: str) -> Result:
    """A failed step's result with the hosts that it was refused. A sandbox that died is not the step's fault."""
    if failure.exit_code is None and not failure.timed_out:
        raise Failed("infra", f"The sandbox stopped while {step} was running.", "Resume the task.")
    refused = [(host, decision.rule) for host, decision in network.take().items() if decision.verdict != "allow"]
    notes = "".join(f"\n[{host} was refused: {rule}]" for host, rule in refused[:10])
    return replace(failure, output=failure.output + notes)


class Workspace:
    """With `throwaway`, a clean copy of `commit` for a gate. Otherwise a developer's lasting tree."""

    def __init__(self, run: Run, base: Base, name: str, commit: str, *, throwaway: bool) -> None:
        self.run, self.base, self.commit, self.throwaway = run, base, commit, throwaway
        self.tree = Tree(run.folder.trees / name, Mirror(run.folder.mirror))
        self.network = Network(run)
        self._sandbox: Sandbox | None = None

    @property
    def is_open(self) -> bool:
        return self._sandbox is not None and self._sandbox.alive

    @property
    def sandbox(self) -> Sandbox:
        assert self._sandbox, "the workspace must be opened first"
        return self._sandbox

    def hand_to(self, run: Run) -> None:
        self.run = self.network.run = run

    async def open(self) -> Sandbox:
        with self.run.db.read() as tx:
            if not containers.is_running(tx, self.run.project.id):
                raise NoContainer
        if not self.is_open:
            await self.close()
            if services := self.base.recipe.services:
                authorize(self.run, STEP + "services", Action("terminal", services))
            await self.ensure_tree()
            self._sandbox = await self._start(self.tree, self.network)
            self.run.record(ev.SandboxStarted())
            if services:
                await self._start_services(services)
        return self.sandbox

    async def close(self) -> None:
        if self._sandbox:
            await self._sandbox.close()

    async def discard(self) -> None:
        await self.close()
        await self.tree.remove()

    async def ensure_tree(self) -> None:
        name, journal = self.tree.folder.name, self.run.journal
        made = journal.all(ev.TreeCreated).count(ev.TreeCreated(name)) > journal.all(ev.TreeLost).count(
            ev.TreeLost(name)
        )
        if made and self.tree.exists():
            return
        if made:
            self.run.record(ev.TreeLost(name))
            if not self.throwaway:
                raise Failed("infra", "The task's working tree is gone.", "Resume it to go on from its last commit.")
        dependencies = await self.dependencies()
        setup = self.base.recipe.setup
        changed = await self.tree.mirror.changed_paths(self.base.commit, self.commit) if setup else []
        again = self.throwaway and any(is_manifest(path, setup) for path in changed)
        if again:
            authorize(self.run, STEP + "setup", Action("terminal", setup))
        head = self.commit if self.throwaway else self.base.commit
        branch = f"mutirao/{self.run.row.task_id or 'base'}"
        await self.tree.create(self.commit, head=head, branch=branch, dependencies=dependencies)
        if again:
            with performing(self.run, "setup", Action("terminal", setup)):
                result, network = await self.run_setup()
                if not result.ok:
                    raise SetupFailed(setup, "a clean checkout of the change", _explained(result, network, "setup"))
        self.run.record(ev.TreeCreated(name))

    async def run_setup(self) -> tuple[Result, Network]:
        """In a sandbox of its own, so that the hosts open to setup are open to nothing else."""
        network = Network(self.run, hosts=self.tree.setup_hosts)
        async with self._briefly(self.tree, network) as sandbox:
            return await sandbox.run(self.base.recipe.setup, self.base.recipe.timeout), network

    async def dependencies(self) -> Tree | None:
        """What setup leaves on the base commit. It runs once for each set of manifests."""
        recipe = self.base.recipe
        if not recipe.setup:
            return None
        prepared = Tree(self.run.folder.prepared / self.base.dependencies, self.tree.mirror)
        if not prepared.exists():
            draft = prepared.draft()
            try:
                with performing(self.run, "base-setup", Action("terminal", recipe.setup)):
                    await self._prepare(draft)
                with suppress(OSError):  # another run prepared the same meanwhile
                    draft.folder.rename(prepared.folder)
            finally:
                await draft.remove()
        return prepared

    async def _prepare(self, draft: Tree) -> None:
        recipe = self.base.recipe
        if missing := [name for name in recipe.setup_secrets if not os.environ.get(name)]:
            raise Failed(
                "infra", f"Setup needs {listing(missing)} in the engine's environment.", "Set that, then resume."
            )
        secrets = {name: os.environ[name] for name in recipe.setup_secrets}
        await draft.create(self.base.commit, head=self.base.commit, branch="main", dependencies=None)
        network = Network(self.run, any_name=True)
        async with self._briefly(draft, network, secrets) as sandbox:
            # Enough is kept that no secret is cut in two near the ends, which are all that is shown.
            result = await sandbox.run(recipe.setup, recipe.timeout, keep=1 << 20)
        # The longest line stands for a secret of several, whose others, such as "}", are in any file.
        marks = [mark for value in secrets.values() if (mark := max(map(str.strip, value.splitlines()), key=len))]
        if not result.ok:
            result = _explained(result, network, "setup")
            lines = [line.strip() for value in secrets.values() for line in value.splitlines() if len(line.strip()) > 7]
            for text in sorted({*secrets.values(), *marks, *lines}, key=len, reverse=True):
                result = replace(result, output=result.output.replace(text, "[secret]"))
            raise SetupFailed(recipe.setup, "the base commit", result)
        await draft.reduce_to_dependencies(
            [host for host, decision in network.take().items() if decision.verdict == "allow"]
        )
        if marks and (file := await draft.holds(marks)):
            raise Failed(
                "policy", f"Setup left a secret in {file}, where agents could read it.", "Have setup delete it."
            )

    async def _start_services(self, command: str) -> None:
        with performing(self.run, "services", Action("terminal", command)):
            result = await self.sandbox.run(command, SERVICES_SECONDS)
            if not result.ok:
                await self.close()
                result = _explained(result, self.network, "the services command")
                how = "did not return; it must leave its servers in the background" if result.timed_out else "failed"
                reason = f"The services command (`{command}`) {how}:\n{clip(result.output.strip(), 2000)}"
                raise Failed("code", reason, _OTHER_COMMAND.format("services"))

    @asynccontextmanager
    async def _briefly(
        self, tree: Tree, network: Network, secrets: dict[str, str] | None = None
    ) -> AsyncIterator[Sandbox]:
        sandbox = await self._start(tree, network, secrets)
        try:
            yield sandbox
        finally:
            await asyncio.shield(sandbox.close())

    async def _start(self, tree: Tree, network: Network, secrets: dict[str, str] | None = None) -> Sandbox:
        project = self.run.project
        with self.run.db.read() as tx:
            if not containers.is_running(tx, project.id):
                raise NoContainer
            resources = tx.get(Container, project.id).resources
        spec = Spec(
            folder=tree.folder,
            git_objects=tree.mirror.path / "objects",
            private=(self.run.db.home.root, *([] if is_url(project.source) else [Path(project.source)])),
            env=self.base.recipe.env | (secrets or {}),
            resources=resources,
        )
        sandbox = Sandbox(spec, Proxy(network.egress, network.log))
        await sandbox.start()
        return sandbox
