"""The real command line, in real processes, on a real repository."""

import itertools
import json
import multiprocessing
import os
import select
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from mutirao.sandbox import pidfd
from mutirao.store.database import Database
from mutirao.store.home import Home

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["support.warm"])
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))

MODEL = "openai-chat:scripted"
# A check that needs only a shell. It runs every test_*.sh, and reports as test runners do.
CHECK = 'n=0; for t in test_*.sh; do sh "$t" || exit 1; n=$((n+1)); done; echo "$n passed"'
FILES = {"greeting.txt": "hello\n", "test_greeting.sh": "grep -q hello greeting.txt\n"}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def kill_and_wait(pid):
    """A signal takes a moment to arrive, and the first process of a sandbox ends only after all the others."""
    with pidfd.opened(pid) as handle:
        pidfd.kill(handle)
        assert select.select([handle], [], [], 60)[0]


def processes_with(marker):
    """The ids of live processes whose command line holds `marker`."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in file.read_bytes():
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


class Repo:
    def __init__(self, path, files=FILES, branch="main"):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "--quiet", f"--initial-branch={branch}")
        if files is not None:
            self.commit(files)

    @classmethod
    def existing(cls, path):
        repo = cls.__new__(cls)
        repo.path = path
        return repo

    def git(self, *arguments):
        identity = {f"GIT_{who}_{field}": "test" for who in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, **identity}
        result = subprocess.run(["git", *map(str, arguments)], cwd=self.path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files, message="A change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def files(self, revision="HEAD"):
        return self.git("ls-tree", "-r", "--name-only", revision).splitlines()


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\n{self.out[-3000:]}\n{self.err[-3000:]}"


def _become_command(arguments, env, cwd, streams, prepare):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, (path, mode) in enumerate(zip(streams, (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY), strict=True)):
        os.dup2(os.open(path, mode), number)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = ["mutirao", *arguments]
    if prepare:
        prepare()

    from mutirao.cli.main import main

    main()


class Command:
    def __init__(self, process, streams):
        self.process, self.pid, self._streams = process, process.pid, streams

    @property
    def out(self):
        return self._streams[1].read_text(errors="replace")

    @property
    def err(self):
        return self._streams[2].read_text(errors="replace")

    def signal(self, number):
        os.kill(self.pid, number)

    def wait(self, seconds=120):
        self.process.join(seconds)
        result = Result(self.process.exitcode, self.out, self.err)
        assert result.code is not None, f"it is still running: {result}"
        assert "Traceback" not in result.err, result
        return result


class Mutirao:
    """Call it with a command line's arguments. It has a home of its own and talks to the scripted model."""

    def __init__(self, folder, repo, model, database_url=None):
        self.folder, self.home, self.repo, self.model = folder, folder / "home", repo, model
        inherited = ("PATH", "HOME", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
        self.env = {name: os.environ[name] for name in inherited if name in os.environ} | {
            "MUTIRAO_HOME": str(self.home),
            "MUTIRAO_MODEL": MODEL,
            "MUTIRAO_SANDBOX": "bubblewrap",  # or a new project would take this machine's own engine
            "OPENAI_BASE_URL": f"{model.origin}/v1",
            "OPENAI_API_KEY": "key-of-the-test",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        if database_url:
            self.env["MUTIRAO_DATABASE_URL"] = database_url
        self._numbers, self._started = itertools.count(), []

    def start(self, *arguments, env=None, stdin="", cwd=None, prepare=None):
        """In `env`, None unsets a variable. `prepare` is a picklable function that the process runs first."""
        number = next(self._numbers)
        streams = [self.folder / f"command-{number}.{name}" for name in ("in", "out", "err")]
        for file, content in zip(streams, (stdin, "", ""), strict=True):
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        variables = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        setup = (list(map(str, arguments)), variables, cwd or self.repo.path, streams, prepare)
        process = _forks.Process(target=_become_command, args=setup)
        process.start()
        self._started.append(process)
        return Command(process, streams)

    def __call__(self, *arguments, expect=0, **options):
        result = self.start(*arguments, **options).wait()
        assert expect is None or result.code == expect, result
        return result

    def run_arguments(self, *flags, task="Greet the world", check=CHECK, permissions=None):
        if permissions is not None:
            (file := self.folder / "permissions.json").write_text(json.dumps(permissions))
            flags = (*flags, "--permissions", file)
        return ["run", task, *(() if check is None else ("--check", check)), *flags]

    def run(self, *flags, task="Greet the world", check=CHECK, permissions=None, **options):
        """`mutirao run`, returning the task as `--json` gives it."""
        arguments = self.run_arguments(*flags, "--json", task=task, check=check, permissions=permissions)
        return self(*arguments, **options).json()["tasks"][0]

    def work(self, **options):
        """`mutirao work`, returning the newest task."""
        return self("work", "--json", **options).json()["tasks"][-1]

    def tasks(self):
        return self("status", "--json").json()["tasks"]

    def task(self):
        return self.tasks()[-1]

    def approvals(self):
        return self("approvals", "--json").json()

    def events(self, *types):
        events = map(json.loads, self("events", "--json").out.splitlines())
        return [event for event in events if not types or event["type"] in types]

    def payloads(self, type):
        return [event["payload"] for event in self.events(type)]

    @property
    def settings(self):
        return Home(root=self.home, database_url=self.env.get("MUTIRAO_DATABASE_URL"))

    def sql(self, statement, **values):
        with closing(Database(self.settings)) as db, db.write() as tx:
            result = tx.execute(sa.text(statement), values)
            return list(map(tuple, result)) if result.returns_rows else []

    def workspace(self, task_id=""):
        """A developer's tree, on the host."""
        return next(self.home.glob(f"projects/*/trees/{task_id or 'greet'}*/workspace"))

    def close(self):
        for process in self._started:
            process.kill()
            process.join()
