"""Bounding a sandbox's CPU, memory and processes, as far as this host lets us."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mutirao.core.states import Resources

_CGROUPS = Path("/sys/fs/cgroup")
_PREFIX = "mutirao-"


@dataclass
class Limits:
    launcher: list[str] = field(default_factory=list)  # goes before the sandbox's own command line
    applied: dict[str, str] = field(default_factory=dict)  # each bounded resource, and by what
    groups: list[Path] = field(default_factory=list)

    def release(self) -> None:
        for group in self.groups:
            with suppress(OSError):
                group.rmdir()


def impose(name: str, resources: Resources) -> Limits:
    if controllers := _systemd_controllers():
        return Limits(_systemd_run(resources), dict.fromkeys(controllers, "a systemd scope"))
    limits = Limits()
    settings = {
        "cpu": ("cpu.cfs_quota_us", resources.cpus * 100_000),
        "memory": ("memory.limit_in_bytes", resources.memory_mib << 20),
        "pids": ("pids.max", resources.processes),
    }
    for controller, parent in _own_cgroups().items():
        group = parent / f"{_PREFIX}{os.getpid()}-{name}"
        with suppress(OSError):
            group.mkdir()
            limits.groups.append(group)
            file, value = settings[controller]
            (group / file).write_text(str(value))
            limits.applied[controller] = "a control group"
            if (with_swap := group / "memory.memsw.limit_in_bytes").exists():  # or the excess would only be swapped out
                with_swap.write_text(str(value))
    if limits.groups:
        # The launcher joins before it becomes the sandbox, so no process starts outside.
        join = 'while [ "$1" != -- ]; do echo 0 >"$1/tasks" || exit; shift; done; shift; exec "$@"'
        limits.launcher = ["/bin/sh", "-c", join, "sh", *map(str, limits.groups), "--"]
    if "pids" not in limits.applied and os.getuid() != 0 and _kernel() >= (5, 14):
        limits.applied["pids"] = "a resource limit"  # counted for each user namespace since Linux 5.14
    return limits


def sweep() -> None:
    """Remove the empty control groups of engines that have died."""
    for parent in _own_cgroups().values():
        for group in parent.glob(f"{_PREFIX}*"):
            if not Path("/proc", group.name.split("-")[1]).exists():
                Limits(groups=[group]).release()


def _kernel() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdecimal())


@cache
def _own_cgroups() -> dict[str, Path]:
    """This process's version 1 control groups, where it may make children."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines() if sys.platform == "linux" else ():
        _, controllers, path = line.split(":", 2)
        for controller in {"cpu", "memory", "pids"}.intersection(controllers.split(",")):
            if os.access(folder := _CGROUPS / controller / path.lstrip("/"), os.W_OK):
                found[controller] = folder
    return found


def _systemd_run(resources: Resources) -> list[str]:
    properties = (
        f"CPUQuota={resources.cpus}00%",
        f"MemoryMax={resources.memory_mib}M",
        "MemorySwapMax=0",
        f"TasksMax={resources.processes}",
    )
    manager = [] if os.getuid() == 0 else ["--user"]
    command = [shutil.which("systemd-run") or "systemd-run", *manager, "--scope", "--quiet", "--collect"]
    return [*command, *(f"--property={setting}" for setting in properties), "--"]


def launcher_environment() -> dict[str, str]:
    """What systemd-run needs to find its manager."""
    return {name: os.environ[name] for name in ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS") if name in os.environ}


@cache
def _systemd_controllers() -> list[str]:
    """On version 2, only systemd hands out groups. Ask a trial scope which limits really took."""
    if not (_CGROUPS / "cgroup.controllers").exists():
        return []
    trial = f'cd "{_CGROUPS}$(sed -n s/^0:://p /proc/self/cgroup)" && /bin/grep -L ^max cpu.max memory.max pids.max'
    try:
        command = [*_systemd_run(Resources()), "/bin/sh", "-c", trial]
        result = subprocess.run(command, env=launcher_environment(), capture_output=True, text=True, timeout=5)
    except OSError, subprocess.TimeoutExpired:
        return []
    return [name.partition(".")[0] for name in result.stdout.split()]
