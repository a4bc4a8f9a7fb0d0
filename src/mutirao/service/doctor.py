"""Checking that this machine can do the work."""

import asyncio
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from mutirao.actions.containers import try_bubblewrap
from mutirao.agent.mcp.offering import survey
from mutirao.agent.mcp.servers import Servers
from mutirao.agent.model import Models
from mutirao.core.changes import FileChange
from mutirao.core.errors import MutiraoError
from mutirao.core.states import Resources
from mutirao.core.text import count, listing
from mutirao.repo.git import MINIMUM_VERSION, execute
from mutirao.sandbox import backends
from mutirao.sandbox.bubblewrap import is_installed
from mutirao.service.app import App
from mutirao.team import scanning
from mutirao.team.secrets import SecretScanner

if TYPE_CHECKING:
    from mutirao.agent.mcp.config import Server

# Each scanner must find the flaw that is planted for it, or a pass from it would mean nothing.
_PLANTED = {
    "S307": FileChange("app.py", None, b"eval(input())\n"),
    "template-injection": FileChange(
        ".github/workflows/ci.yml",
        None,
        b"on: issues\njobs:\n  a:\n    runs-on: x\n    steps:\n      - run: echo ${{ github.event.issue.title }}\n",
    ),
    "github-pat": FileChange("token.txt", None, b"ghp" + b"_" + b"i0VpEBOWfbZAVaBSo63bbH6xnAbnBEoonCrb"),
}


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: Literal["ok", "note", "fault"]
    detail: str


async def examine(app: App, model: str | None) -> list[Diagnosis]:
    found = [await _git(), *await _backends(app), await _scanners(), _database(app), _model(app, model)]
    return [*found, *await _mcp_servers(app)]


async def _git() -> Diagnosis:
    try:
        version = (await execute(["git", "--version"])).text
    except OSError:
        return Diagnosis("git", "fault", "It is not installed. Install git 2.38 or later.")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_VERSION:
        return Diagnosis("git", "fault", f"{version} cannot merge onto a base that has moved. Install 2.38 or later.")
    return Diagnosis("git", "ok", version)


async def _backends(app: App) -> list[Diagnosis]:
    """One of the two is enough."""
    found = await _sandbox()
    try:
        engine = await backends.broker_for(app.home).engine()
    except MutiraoError as error:
        return [*found, Diagnosis("broker", "fault", str(error))]
    if engine is None:
        return [*found, Diagnosis("engine", "note", "Neither Docker nor Podman answers, so no image can be used.")]
    if not is_installed():
        found = [Diagnosis("sandbox", "note", f"bubblewrap is not installed, so projects use {engine}.")]
    found = [replace(one, state="note") if one.state == "fault" else one for one in found]
    return [*found, Diagnosis("engine", "ok", f"{engine} answers")]


async def _sandbox() -> list[Diagnosis]:
    observed, wanted = await try_bubblewrap(), Resources()
    if observed.fault:
        return [Diagnosis("sandbox", "fault", str(observed.fault))]
    amounts = {
        "cpu": ("CPU limit", f"{wanted.cpus} CPUs"),
        "memory": ("memory limit", f"{wanted.memory_mib} MiB"),
        "pids": ("process limit", f"{wanted.processes} processes"),
    }
    return [Diagnosis("sandbox", "ok", "bubblewrap starts, with no network")] + [
        Diagnosis(subject, "ok", f"{amount}, by {observed.limits[name]}")
        if name in observed.limits
        else Diagnosis(subject, "note", "Not applied: this user can make neither a systemd scope nor a control group.")
        for name, (subject, amount) in amounts.items()
    ]


async def _scanners() -> Diagnosis:
    async def never_on_base(_: str) -> bool:
        return False

    result = await scanning.scan(list(_PLANTED.values()), SecretScanner(), never_on_base, ())
    if missed := set(_PLANTED) - {finding.rule for finding in result.findings}:
        return Diagnosis("scanners", "fault", f"{result.error or f'They missed {min(missed)}'}. Reinstall Mutirão.")
    return Diagnosis("scanners", "ok", "Kingfisher, ruff and zizmor each found a planted flaw")


def _database(app: App) -> Diagnosis:
    try:
        return Diagnosis("home", "ok", str(app.db.home.root))
    except MutiraoError as error:
        return Diagnosis("home", "fault", str(error))


def _model(app: App, name: str | None) -> Diagnosis:
    if not name:
        return Diagnosis("model", "note", "None is set. Pass --model or set MUTIRAO_MODEL, such as anthropic:NAME.")
    try:
        window = Models(app.home).get(name).window
    except MutiraoError as error:
        return Diagnosis("model", "fault", str(error))
    return Diagnosis("model", "ok", f"{name}, taken to have a window of {window:,} tokens (no request was sent)")


async def _mcp_servers(app: App) -> list[Diagnosis]:
    servers = Servers(app.home)
    try:
        return await asyncio.gather(*(_mcp_server(servers, *entry) for entry in servers.configured().items()))
    except MutiraoError as error:
        return [Diagnosis("mcp", "fault", str(error))]
    finally:
        await servers.close()


async def _mcp_server(servers: Servers, name: str, server: Server) -> Diagnosis:
    """It is started and asked for its tools. None is called."""
    subject = f"mcp {name}"
    if server.disabled:
        return Diagnosis(subject, "note", "It is disabled.")
    offer = await survey(servers, "doctor", {name: server})
    if not offer.tools:
        return Diagnosis(subject, "fault", " ".join(offer.problems) or "It has no tools.")
    users = listing(server.roles, 10) or "no role"
    if server.projects is not None:
        users += f" in {listing(server.projects) or 'no project'}"
    detail = f"{count(len(offer.tools), 'tool')} for {users}: {listing(tool.tool for tool in offer.tools)}"
    return Diagnosis(subject, "note" if offer.problems else "ok", " ".join([f"{detail}.", *offer.problems]))
