"""A Docker and a Podman of the tests' own, with images made from this machine's programs. They need root."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import wait_until

ENGINES = ("docker", "podman")
FULL, BUSYBOX, DEAF = (f"localhost/mutirao-test/{name}:1" for name in ("full", "busybox", "deaf"))
needs_engines = pytest.mark.skipif(not os.environ.get("ENGINES"), reason="set ENGINES=1 to start Docker and Podman")

_PROGRAMS = """base64 bash cat chmod cmp cp curl cut date dd dirname env find git grep head id ln ls mkdir mkfifo mv
    perl printenv python3 readlink rm sed seq setsid sh sleep sort stat tail test timeout touch tr true truncate wc
    xargs yes"""
_PODMAN = """[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"""


def _fill_with_programs(root):
    programs = [Path(shutil.which(name, path="/usr/bin:/bin")) for name in _PROGRAMS.split()]
    python = next(path.resolve() for path in programs if path.name == "python3")
    folders = [Path("/usr/lib", python.name), *Path("/usr/lib").glob("*/perl-base")]
    for folder in folders:
        ignored = shutil.ignore_patterns("test", "config-*", "lib2to3")
        shutil.copytree(folder, root / folder.relative_to("/"), ignore=ignored, ignore_dangling_symlinks=True)
    linked = [*programs, *(module for folder in folders for module in folder.rglob("*.so"))]
    libraries = re.findall(r"\s(/\S+) \(0x", subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout)
    for file in {*programs, *map(Path, libraries)}:
        (root / file.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.relative_to("/"))
    (root / "bin").symlink_to("usr/bin")


def _fill_with_busybox(root):
    (root / "bin").mkdir()
    busybox = shutil.copy(shutil.which("busybox"), root / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")


def _fill_with_nothing_that_listens(root):
    _fill_with_programs(root)
    for name in ("perl", "python3"):
        (root / "usr/bin" / name).unlink()


_IMAGES = {FULL: _fill_with_programs, BUSYBOX: _fill_with_busybox, DEAF: _fill_with_nothing_that_listens}


def archive_of(image):
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        _IMAGES[image](Path(root))
        return subprocess.check_output(["tar", "-cC", root, "."])


class Engine:
    """`env` points a client at it, and at no other engine on this machine."""

    def __init__(self, name):
        self.name, self._daemon, self._images = name, None, set()
        folder = self.folder = Path(tempfile.mkdtemp(prefix=name))  # short, as a socket's path must be
        storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/data"\nrunroot = "{folder}/run"\n'
        (folder / "storage.conf").write_text(storage)
        (folder / "registries.conf").write_text('[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
        self.socket = folder / "docker.sock"
        self.env = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }
        self.start()

    def start(self):
        (self.folder / "containers.conf").write_text(_PODMAN.format(folder=self.folder))
        if self.name == "docker" and not self._daemon:
            places = {"data-root": "data", "exec-root": "exec", "pidfile": "pid"}
            command = ["dockerd", f"--host={self.env['DOCKER_HOST']}", "--shutdown-timeout=1"]
            command += [f"--{option}={self.folder / place}" for option, place in places.items()]
            command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
            with (self.folder / "log").open("a") as log:
                self._daemon = subprocess.Popen(command, stdout=log, stderr=log)
            wait_until(lambda: self._daemon.poll() is not None or self("ps", check=False))
            assert self._daemon.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        """Podman has no daemon, so its containers are killed and its settings made unreadable."""
        if self._daemon:
            self._daemon.terminate()
            self._daemon.wait()
            self._daemon = None
        elif self.name == "podman":
            pids = [int(self("inspect", "--format={{.State.Pid}}", name)) for name in self.containers()]
            (self.folder / "containers.conf").write_text("stopped")
            for pid in filter(None, pids):
                os.kill(pid, signal.SIGKILL)

    def kill_all(self):
        if names := self.containers():
            self("kill", *names, check=False)

    def __call__(self, *arguments, check=True, **options):
        command = [self.name, *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | self.env, capture_output=True, **options)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout.decode()

    def containers(self):
        return self("ps", "--all", "--format={{.Names}}", check=False).split()

    def wait_until_empty(self):
        wait_until(lambda: not self.containers(), 20)

    def image(self, name=FULL):
        """Make it, the first time."""
        if name not in self._images:
            self("import", "--change=ENV PATH=/usr/bin:/bin", "-", name, input=archive_of(name))
            self._images.add(name)
        return name

    def close(self):
        self.stop()
        mounts = re.findall(rf" ({re.escape(str(self.folder))}/\S*) ", Path("/proc/mounts").read_text())
        for mount in reversed(mounts):
            subprocess.run(["umount", "--lazy", mount], capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)
