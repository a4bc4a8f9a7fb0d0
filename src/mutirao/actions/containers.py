"""Asking the back end whether it can give a sandbox, and registering its answer."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mutirao.core.egress import Egress
from mutirao.core.errors import Failed
from mutirao.sandbox import bubblewrap
from mutirao.sandbox.proxy import Proxy
from mutirao.sandbox.sandbox import Sandbox
from mutirao.store import containers
from mutirao.store.rows import Container
from mutirao.store.transaction import Source, Transaction

_TOOLCHAINS = """for tool in python3 node deno bun go cargo java ruby php dotnet elixir gcc make uv; do
    case $tool in go) ask=version ;; *) ask=--version ;; esac
    version=$($tool $ask 2>/dev/null | grep -m1 '[0-9]') && echo "$tool: $version" &
done; wait"""


@dataclass(frozen=True)
class Observation:
    fault: Failed | None
    limits: dict[str, str]
    output: str = ""

    @property
    def summary(self) -> str:
        return str(self.fault or "a sandbox can be started")


async def observe(probe: str = "true") -> Observation:
    """Start a real sandbox on an empty folder, which is the only proof that one can be had."""
    with TemporaryDirectory(prefix="mutirao-") as folder:
        for name in ("workspace", "home", "tmp"):
            Path(folder, name).mkdir()
        sandbox = Sandbox(bubblewrap.Spec(folder=Path(folder)), Proxy(Egress, lambda host, decision: None))
        try:
            await sandbox.start()
            if not (result := await sandbox.run(probe, 30)).ok:
                raise Failed("infra", f"A sandbox starts but runs nothing: {result.output}.", "It needs sh and setsid.")
        except Failed as fault:
            return Observation(fault, {})
        finally:
            await sandbox.close()
    return Observation(None, sandbox.limits, result.output)


async def toolchains() -> list[str]:
    """What a sandbox can run, with versions."""
    return sorted((await observe(_TOOLCHAINS)).output.splitlines())


def register_start(tx: Transaction, source: Source, observed: Observation) -> None:
    """`running` is registered only on the back end's word."""
    container = tx.find(Container, source.project_id)
    if container is None or container.state in ("failed", "removed"):
        containers.register(tx, source, bubblewrap.NAME, "provisioning")
    containers.register(tx, source, bubblewrap.NAME, observed.fault.failure if observed.fault else "running")
