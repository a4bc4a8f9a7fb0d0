"""A repository, a home and a scripted model, for commands that start cold as a user's do."""

import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from support.harness import Mutirao, Repo, wait_until
from support.model import ScriptedServer
from support.postgres import PROGRAMS, Postgres

SCRATCH = Path(__file__).parents[1] / ".bench"  # on the project's disk: /tmp may be memory, where a sync is free


class Rig:
    def __init__(self, folder, model):
        self.folder, self.model, self.repo = folder, model, Repo(folder / "repo")
        self.mutirao = Mutirao(folder, self.repo, model)

    @contextmanager
    def started(self, command, env=None):
        """Yield the process and when it was started. It is killed if it is still running at the end."""
        self.model.requests.clear()
        with (self.folder / "output").open("w") as output:
            start = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self.repo.path,
                env=self.mutirao.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            yield process, start
        finally:
            process.kill()
            process.wait()

    def cold(self, *arguments, env=None):
        return self.started([Path(sys.executable).with_name("mutirao"), *map(str, arguments)], env)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def finish(self, *arguments, expect=0, env=None):
        """Return the seconds from the command's start to its exit."""
        with self.cold(*arguments, env=env) as (process, start):
            status, took = process.wait(), time.perf_counter() - start
        assert status == expect, (arguments, status, self.output[-2000:])
        return took

    def importing(self, *modules):
        """The seconds that a process takes to import those and no more, which is a floor for any command that does."""
        program = f"import gc, os; gc.disable(); import {', '.join(modules)}; os._exit(0)"
        with self.started([sys.executable, "-c", program], {"PYDANTIC_DISABLE_PLUGINS": "__all__"}) as (process, start):
            assert process.wait() == 0, self.output
            return time.perf_counter() - start

    def first_request(self, start):
        return wait_until(lambda: self.model.requests)[0].at - start


@contextmanager
def rig():
    SCRATCH.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=SCRATCH) as folder, closing(ScriptedServer()) as model:
        yield Rig(Path(folder), model)


def postgres():
    programs = PROGRAMS or max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "set POSTGRES to the folder that holds initdb"
    return closing(Postgres(programs, parent="/var/tmp"))  # /tmp may be memory


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid):
    """Unlike `ru_maxrss`, this leaves out what its parent held when it was started."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def table(*rows):
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (str(cell).rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *cells, sep="   ")
