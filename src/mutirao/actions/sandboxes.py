"""Starting a sandbox for a run, and explaining a project's command that failed in one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mutirao.actions.network import Network
from mutirao.core.errors import Failed
from mutirao.core.text import clip, listing
from mutirao.repo.trees import Tree
from mutirao.repo.upstream import is_url
from mutirao.sandbox.bubblewrap import Spec
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Result, Sandbox
from mutirao.store import containers
from mutirao.store.rows import Container
from mutirao.store.runs import Run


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
            raise NoContainer


async def start(tree: Tree, network: Network, env: dict[str, str]) -> Sandbox:
    run = network.run
    require_container(run)
    with run.db.read() as tx:
        resources = tx.get(Container, run.project.id).resources
    spec = Spec(
        folder=tree.folder,
        git_objects=tree.mirror.path / "objects",
        private=(run.db.home.root, *([] if is_url(run.project.source) else [Path(run.project.source)])),
        env=env,
        resources=resources,
    )
    sandbox = Sandbox(spec, Proxy(network.egress, network.log, network.unreachable.add))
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
