"""Starting and ending the shell that bubblewrap confines."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from shlex import quote

from mutirao.core.errors import Failed
from mutirao.core.text import decode, one_line
from mutirao.sandbox import limits, pidfd
from mutirao.sandbox.sandbox import CHANNEL, GIT_OBJECTS, HOME, PROXY_PORT, WORKSPACE, Spec
from mutirao.sandbox.toolchains import Toolchains, discover

_GENERATED = {
    "passwd": f"root:x:0:0::/root:/bin/false\nagent:x:1000:1000:Agent:{HOME}:/bin/sh\n",
    "group": "root:x:0:\nagent:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
# A socket belongs to the network it was made in. This makes one there and hands it to the host.
_HAND_OVER_SOCKET = (
    "from _socket import *; import sys; s = socket(int(sys.argv[1])); "
    "socket(fileno=1).sendmsg([b'!'], [(SOL_SOCKET, SCM_RIGHTS, s.fileno().to_bytes(4, sys.byteorder))])"
)
_MEND = (
    "It needs unprivileged user namespaces: set `sysctl kernel.unprivileged_userns_clone=1`, or on Ubuntu 24.04 "
    "and later give bwrap an AppArmor profile (the `apparmor-profiles` package has `bwrap-userns-restrict`)."
)


@lru_cache(maxsize=32)
def toolchains(private: tuple[Path, ...]) -> Toolchains:
    return discover(os.environ, private)


class Jail:
    """A `sh` that is process 1 of its own namespaces, so that killing it kills everything inside."""

    def __init__(self, spec: Spec, runtime: Path) -> None:
        self._runtime = runtime
        self.toolchains = toolchains(spec.private)
        for name, content in _GENERATED.items():
            (runtime / name).write_text(content)
        (runtime / "stub").write_text("#!/bin/sh\n")
        (runtime / "stub").chmod(0o755)
        command = [_executable(), *_arguments(spec, runtime, self.toolchains)]
        self.limits = limits.impose(runtime.name, spec.resources)
        self.socket, inside = socket.socketpair()
        with inside, (runtime / "stderr").open("wb") as stderr, (runtime / "info").open("wb") as info:
            self._process = subprocess.Popen(
                [*self.limits.launcher, *command, "--info-fd", str(info.fileno()), "/bin/sh", "-s"],
                stdin=inside.fileno(),
                stdout=inside.fileno(),
                stderr=stderr,
                pass_fds=[info.fileno()],
                env=limits.launcher_environment(),
                start_new_session=True,  # Ctrl-C is for the engine, which then stops things in order
            )
        self.socket.setblocking(False)

    async def listener(self) -> socket.socket:
        """Wait until the sandbox is up, and take the socket on which its proxy will listen."""
        if listener := await self.socket_inside(socket.AF_INET):
            listener.bind(("127.0.0.1", PROXY_PORT))
            listener.listen(256)
            return listener
        cause = one_line(decode((self._runtime / "stderr").read_bytes()), 300) or "it said nothing"
        denied = any(word in cause for word in ("namespace", "uid map", "not permitted", "RTM_NEWADDR"))
        raise Failed(
            "infra", f"bubblewrap could not start a sandbox ({cause}).", _MEND if denied else "Run `mutirao doctor`."
        )

    async def socket_inside(self, family: socket.AddressFamily) -> socket.socket | None:
        with suppress(OSError):
            python = f"{quote(str(self.toolchains.python))} -I -S -c {quote(_HAND_OVER_SOCKET)}"
            self.socket.sendall(f"{python} {family.value} || exit\n".encode())
            await asyncio.wait_for(_readable(self.socket.fileno()), 30)
            if descriptors := socket.recv_fds(self.socket, 1, 1)[1]:
                return socket.socket(fileno=descriptors[0])
        return None

    async def kill(self) -> None:
        self.socket.close()
        await kill_sandbox(self._runtime)
        self._process.kill()
        self._process.wait()
        for _ in range(200):  # the kernel lets go of a group a moment after its last process has ended
            self.limits.release()
            if not any(group.exists() for group in self.limits.groups):
                break
            await asyncio.sleep(0.005)


async def kill_sandbox(runtime: Path) -> None:
    """End the sandbox that `runtime` describes, whoever started it, and wait until all of it has gone."""
    with suppress(OSError, ValueError, KeyError):
        pid = json.loads((runtime / "info").read_bytes())["child-pid"]
        with pidfd.opened(pid) as handle:
            # Process ids get reused. Only our sandbox has this very folder mounted as its channel.
            if Path(f"/proc/{pid}/root{CHANNEL}").samefile(runtime / "io"):
                pidfd.kill(handle)
                await _readable(handle)


async def _readable(descriptor: int) -> None:
    ready, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _executable() -> str:
    if found := shutil.which("bwrap"):
        return found
    raise Failed(
        "infra",
        "bubblewrap is not installed, and agents never run outside a sandbox.",
        "Install it (`sudo apt install bubblewrap` or `sudo dnf install bubblewrap`), or start Docker or Podman.",
    )


@cache
def _can_forbid_nesting(executable: str) -> bool:
    """Since 0.8, and only where bwrap is not setuid."""
    usage = subprocess.run([executable, "--help"], capture_output=True).stdout
    return b"--disable-userns" in usage and not Path(executable).stat().st_mode & 0o4000


@lru_cache(maxsize=96)
def _toolchains_under(target: str, private: tuple[Path, ...]) -> dict[str, bool]:
    """The entries of `target` that lead to a toolchain, and whether each is the toolchain itself."""
    inside = [mount.relative_to(target).parts for mount in toolchains(private).mounts if Path(target) in mount.parents]
    return {parts[0]: len(parts) == 1 for parts in sorted(inside, reverse=True)}


@lru_cache(maxsize=32)
def _toolchain_mounts(private: tuple[Path, ...]) -> list[str]:
    host, arguments = toolchains(private), []
    for mount in sorted({*host.mounts, *host.masks}):  # outermost first, as either kind can hold the other
        if mount in host.masks:
            arguments += ["--tmpfs", str(mount)]
        elif mount.is_symlink() and any(map(mount.resolve().is_relative_to, host.mounts)):
            arguments += ["--symlink", str(mount.resolve()), str(mount)]
        else:
            arguments += ["--ro-bind", str(mount), str(mount)]
    return [*arguments, *(word for mask in host.masks for word in ("--remount-ro", str(mask)))]


def _arguments(spec: Spec, runtime: Path, host: Toolchains) -> list[str]:
    arguments = ["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", "sandbox"]
    arguments += ["--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL", "--clearenv"]
    arguments += ["--disable-userns"] if _can_forbid_nesting(_executable()) else []
    arguments += ["--proc", "/proc", "--dev", "/dev", "--dir", "/var", "--symlink", "/tmp", "/var/tmp"]
    for name, target in (("tmp", "/tmp"), ("home", HOME), ("workspace", WORKSPACE)):
        arguments += ["--bind", str(spec.folder / name), target]
        # A toolchain may live under such a path on the host. Its mount point must not lie where an agent could
        # swap a folder for a link, which bwrap would follow.
        for top, is_mount in _toolchains_under(target, spec.private).items():
            if (spec.folder / name / top).is_symlink():
                (spec.folder / name / top).unlink()
            arguments += [] if is_mount else ["--tmpfs", f"{target}/{top}"]
    arguments += _toolchain_mounts(spec.private)
    for program in host.stubs:
        arguments += ["--ro-bind", str(runtime / "stub"), str(program)]
    for name in _GENERATED:
        arguments += ["--ro-bind", str(runtime / name), f"/etc/{name}"]
    if spec.git_objects:
        arguments += ["--ro-bind", str(spec.git_objects), GIT_OBJECTS]
    return [*arguments, "--ro-bind", str(runtime / "io"), CHANNEL, "--remount-ro", "/", "--chdir", "/"]
