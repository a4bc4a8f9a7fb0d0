"""Running git on the host without letting a repository's hooks or a stray variable steer it."""

import asyncio
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mutirao.core.errors import Failed
from mutirao.core.text import decode, one_line

MINIMUM_VERSION = (2, 38)  # for `merge-tree --write-tree`
_TIMEOUT = 1800
_ALWAYS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.fsync=committed",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "protocol.ext.allow=never",
)
# These say how to reach a server or where the user's settings are. Any other could redirect git.
_INHERITED = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")


@dataclass(frozen=True)
class Completed:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def paths(self) -> list[str]:
        return [os.fsdecode(path) for path in self.stdout.split(b"\0") if path]

    @property
    def complaint(self) -> str:
        lines = (line for line in self.stderr.splitlines() if not line.startswith("hint:"))
        return one_line(" ".join(line.removeprefix("fatal: ").removeprefix("error: ") for line in lines), 400)


async def execute(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float = _TIMEOUT,
    finish_if_cancelled: bool = False,
) -> Completed:
    """Run one of the host's own programs."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    talk = asyncio.ensure_future(process.communicate(stdin))
    try:
        stdout, stderr = await asyncio.wait_for(asyncio.shield(talk), timeout)
    except TimeoutError:
        return Completed(-1, b"", f"it did not finish within {timeout:g} s")
    finally:
        if process.returncode is None:
            if not finish_if_cancelled:
                os.killpg(process.pid, 15)  # git removes its lock files on SIGTERM
            await talk
    return Completed(process.returncode or 0, stdout, decode(stderr))


@cache
def _executable() -> str:
    if found := shutil.which("git"):
        return found
    raise Failed("infra", "git is not installed.", "Install git 2.38 or later.")


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str] | None = None
    # The user's settings (credential helpers, filters) apply only in their repository and on their remotes.
    as_user: bool = False

    async def __call__(
        self, *arguments: str | Path, stdin: bytes = b"", check: bool = True, env: Mapping[str, str] | None = None
    ) -> Completed:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        }
        environment |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
        settings = list(_ALWAYS)
        if not self.as_user:
            environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
            settings += [f"core.attributesFile={os.devnull}", f"core.excludesFile={os.devnull}"]
        result = await execute(
            [_executable(), *(word for setting in settings for word in ("-c", setting)), "-C", self.cwd, *arguments],
            stdin=stdin,
            env={**environment, **(self.env or {}), **(env or {})},
            finish_if_cancelled=arguments[0] == "merge",  # never leave the user's folder half updated
        )
        if check and result.code:
            raise Failed("infra", f"git {arguments[0]} failed: {result.complaint}.", "Mend that, then try again.")
        return result

    async def resolve(self, revision: str) -> str | None:
        result = await self(
            "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}", check=False
        )
        return result.text if result.code == 0 else None
