"""Removing and copying folders that agents have written, with the host's own programs."""

import os
import sys
from pathlib import Path

from mutirao.core.errors import Failed
from mutirao.repo.git import Completed, execute

_CLONING = "-c" if sys.platform == "darwin" else "--reflink=auto"


async def remove(*paths: Path) -> None:
    if (await execute(["rm", "-rf", "--", *paths])).code:
        # Some tools make their folders read-only. chmod follows only a symlink that it is given by name.
        await execute(["chmod", "-R", "u+rwX", "--", *(path for path in paths if not path.is_symlink())])
        _require(await execute(["rm", "-rf", "--", *paths]))


async def copy(source: Path, target: Path, *, in_use: bool = False) -> None:
    """From a folder that is `in_use`, files may vanish meanwhile."""
    result = await execute(["cp", "-a", _CLONING, source, target], env=os.environ | {"LC_ALL": "C"})
    vanished = [line.endswith("No such file or directory") for line in result.stderr.splitlines()]
    if not (in_use and result.code == 1 and vanished and all(vanished)):
        _require(result)


def _require(result: Completed) -> None:
    if result.code:
        cause = result.complaint or "A copy or removal was cut short"
        raise Failed("infra", f"{cause}.", "Check the free space and the permissions of MUTIRAO_HOME.")
