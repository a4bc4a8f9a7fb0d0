"""Running commands."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pydantic import Field

from mutirao.actions.network import Network
from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.tool import Answer, Tool, ToolError
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.text import listing, one_line
from mutirao.sandbox.sandbox import Result

MAX_SECONDS = 3600
MAX_PROCESSES = 16
_MAX_HOSTS_A_REQUEST = 10
STOPPED = "the sandbox stopped before the command finished; the next command gets a new one"


class Terminal(Tool):
    """Run a bash command and return its output and exit status.

    Every call starts in /workspace with a fresh shell: `cd` and `export` do not carry over, though files
    and background processes do. There is no stdin and no terminal. Output over 16 KB is cut in the middle
    and saved to a file. Use `process` for servers and watchers.
    """

    name = "terminal"
    recovery = "unknown"
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description=f"Seconds; default 120, at most {MAX_SECONDS}.")

    def action(self, workspace: Workspace) -> Action:
        return Action("terminal", self.command)

    async def run(self, workspace: Workspace) -> Answer:
        timeout = min(self.timeout or 120, MAX_SECONDS)
        return _answer(await workspace.sandbox.run(self.command, timeout), timeout, workspace.network)


class RunSetup(Tool):
    """Run the project's setup command again, with access to its package registries.

    This is the way to add or upgrade a dependency: edit the manifest (pyproject.toml, package.json and so
    on), then call this. The gates install from the manifest too, so anything installed by hand is lost.
    """

    name = "run_setup"
    recovery = "unknown"

    def action(self, workspace: Workspace) -> Action:
        if not workspace.base.recipe.setup:
            raise ToolError(
                "This project has no setup command, so dependencies cannot be added. Use what is installed."
            )
        return Action("terminal", workspace.base.recipe.setup)

    async def run(self, workspace: Workspace) -> Answer:
        result, network = await workspace.run_setup()
        return _answer(result, workspace.base.recipe.timeout, network)


class Process(Tool):
    """Manage long-running background processes, such as a server that you want to send requests to.

    `start` runs `command` and returns its id with its first output. `output` returns what process `id`
    has printed since you last looked. `stop` kills it and its children. `list` shows them all.
    """

    name = "process"
    recovery = "unknown"
    action_: Literal["start", "output", "stop", "list"] = Field(alias="action")
    command: str | None = None
    id: int | None = None
    wait: float | None = Field(None, ge=0, description="Seconds to wait for it to end before answering; default 1.")

    def action(self, workspace: Workspace) -> Action | None:
        if self.action_ != "start":
            return None
        if not self.command:
            raise ToolError("`start` needs a `command`.")
        return Action("terminal", self.command)

    async def run(self, workspace: Workspace) -> Answer:
        sandbox = workspace.sandbox
        running = {number: known for number, known in sandbox.processes.items() if not known.output.ended.is_set()}
        overview = "\n".join(
            f"{number}: {'running' if number in running else 'ended'}: {one_line(known.command)}"
            for number, known in sandbox.processes.items()
        )
        if self.action_ == "list":
            return Answer(overview or "There are no background processes.")
        if self.action_ == "start":
            if len(running) >= MAX_PROCESSES:
                raise ToolError(f"{MAX_PROCESSES} processes are running already. Stop one first:\n{overview}")
            if not (process := await sandbox.start_process(self.command or "")):
                raise ToolError(f"It did not start: {STOPPED}.")
        elif self.id in sandbox.processes:
            process = sandbox.processes[self.id]
        else:
            raise ToolError(f"There is no process {self.id}. The processes are:\n{overview or '(none)'}")

        if self.action_ == "stop":
            await sandbox.stop_process(process)
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    process.output.ended.wait(), min(1 if self.wait is None else self.wait, MAX_SECONDS)
                )
        output = process.output.take().rstrip() or "(no new output)"
        state = "has ended" if process.output.ended.is_set() else "is running"
        return _with_hosts(f"Process {process.id} {state}.\n{output}", True, workspace.network)


def _answer(result: Result, timeout: float, network: Network) -> Answer:
    if result.timed_out:
        status = f"timed out after {timeout:g} s and was killed; pass a longer timeout, or use `process`"
    elif result.exit_code is None:
        status = STOPPED
    else:
        status = f"exit status {result.exit_code}" + ("; killed, perhaps for memory" if result.exit_code == 137 else "")
    answer = _with_hosts(f"{result.output.rstrip()}\n[{status}]".lstrip("\n"), result.ok, network)
    died = ev.AgentError("infra", "The sandbox stopped in the middle of a command.", "The next one gets a new sandbox.")
    return replace(answer, events=(died,)) if status == STOPPED else answer


def _with_hosts(text: str, ok: bool, network: Network) -> Answer:
    refused = {host: decision for host, decision in network.take().items() if decision.verdict != "allow"}
    closed = network.run.journal.closed_hosts
    to_ask = [host for host, decision in refused.items() if decision.verdict == "ask" and host not in closed]
    staying = [host for host in refused if host not in to_ask]
    for host in to_ask[:_MAX_HOSTS_A_REQUEST]:
        text += f"\n[The sandbox refused a connection to {host}. A person will be asked.]"
    if others := to_ask[_MAX_HOSTS_A_REQUEST:]:
        text += f"\n[It also refused {listing(others)}, too many to ask about at once.]"
    if staying:
        text += f"\n[The sandbox refused a connection to {listing(staying)}, which stays closed. Do without it.]"
    return Answer(text, ok, refused_hosts=tuple(to_ask[:_MAX_HOSTS_A_REQUEST]))
