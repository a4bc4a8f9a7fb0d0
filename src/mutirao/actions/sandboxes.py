"""Starting a sandbox for a run, and explaining a project's command that failed in one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mutirao.actions.network import Network
from mutirao.core.errors import Failed, RunnerAway
from mutirao.core.text import clip, listing
from mutirao.repo.mirror import Mirror
from mutirao.repo.trees import Tree
from mutirao.repo.upstream import is_url
from mutirao.sandbox import backends
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Result, Sandbox, Spec
from mutirao.store import containers
from mutirao.store.rows import Container, Project
from mutirao.store.runs import Run
lazy from mutirao.runner.remote import RemoteSandbox, RemoteTree


class NoContainer(Failed):
    def __init__(self) -> None:
        super().__init__("infra", "The project's container is not running.", "Start it with `mutirao container start`.")


class CommandFailed(Failed):
    """Setup or the services command failed, which on a change's own commit is that change's fault."""

    def __init__(self, option: str, headline: str, output: str) -> None:
        self.headline, self.output = headline, clip(output.strip(), 3000)
        advice = f"Give another command with `mutirao config --{option} CMD`, then resume the task."
        super().__init__("code", f"{headline}:\n{self.output}", advice)


def require_container(run: Run) -> None:
    with run.db.read() as tx:
        if not containers.is_running(tx, run.project.id):
            registered = tx.find(Container, run.project.id)
            raise RunnerAway if registered and registered.state == "running" else NoContainer


def tree_at(project: Project, folder: Path) -> Tree:
    mirror = Mirror(folder.parent.parent / "mirror.git")
    if project.settings.on_runner:
        return RemoteTree(folder, mirror)
    return Tree(folder, mirror)


async def start(tree: Tree, network: Network, env: dict[str, str]) -> Sandbox:
    run = network.run
    require_container(run)
    with run.db.read() as tx:
        container = tx.get(Container, run.project.id)
    spec = Spec(
        folder=tree.folder,
        git_objects=tree.mirror.path / "objects",
        private=(run.db.home.root, *([] if is_url(run.project.source) else [Path(run.project.source)])),
        env=env,
        resources=container.resources,
    )
    proxy = Proxy(network.egress, network.log, network.unreachable.add)
    if run.project.settings.on_runner:
        sandbox: Sandbox = RemoteSandbox(spec, proxy)
    else:
        sandbox = backends.make(container.backend, spec, proxy, backends.broker_of(run.db))
    await sandbox.start()
    return sandbox


@asynccontextmanager
async def briefly(tree: Tree, network: Network, env: dict[str, str]) -> AsyncIterator[Sandbox]:
    sandbox = await start(tree, network, env)
    try:
        yield sandbox
    finally:
        await asyncio.shield(sandbox.close())


def output_of(result: Result, network: Network, step: str) -> str:
    """With the hosts that the step was refused. A dead sandbox or an outage is not the step's fault."""
    if result.exit_code is None and not result.timed_out:
        raise Failed("infra", f"The sandbox stopped while {step} was running.", "Resume the task.")
    if network.unreachable and not result.ok:
        reason = f"{listing(sorted(network.unreachable))} could not be reached while {step} was running."
        raise Failed("infra", reason, "Check this machine's network, then resume the task.")
    refused = [(host, decision.rule) for host, decision in network.take().items() if decision.verdict != "allow"]
    return result.output + "".join(f"\n[{host} was refused: {rule}]" for host, rule in refused[:10])
