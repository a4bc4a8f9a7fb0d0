"""Several real workers on one home."""

import time
import uuid

from mutirao.engine.node import Node
from mutirao.repo import leftovers
from mutirao.sandbox import sandbox
from support.harness import processes_with, wait_until
from support.model import sh


class Sleeper:
    """A command that runs until it is killed, and that the host can see running."""

    def __init__(self):
        self.marker = f"600.{uuid.uuid4().int % 10**9}"
        self.call = sh(f"sleep {self.marker}", timeout=700)

    def alive(self):
        return processes_with(self.marker)


def be_another_machine():
    """Its sandboxes are then out of the others' reach, and theirs out of its own."""
    leftovers.MACHINE = sandbox.MACHINE = uuid.uuid4().hex[:6]


class Hang:
    """Blocks a node's engine between two ticks, and says how long ago the last one was."""

    def __init__(self, folder):
        self._age, self._begun = folder / "hang", folder / "hang.begun"

    def prepare(self):
        tick = Node._tick

        def tick_or_hang(node):
            def is_over():
                self._begun.touch()
                seconds = int(self._age.read_text())
                node.ticked_at = time.monotonic() - seconds
                return not seconds

            if self._age.exists():
                wait_until(is_over, 600)
            return tick(node)

        Node._tick = tick_or_hang

    def has_lasted(self, seconds):
        (draft := self._age.with_suffix(".new")).write_text(str(seconds))
        draft.replace(self._age)
        wait_until(self._begun.exists)

    def end(self):
        self.has_lasted(0)


class Cluster:
    def __init__(self, mutirao):
        self.mutirao = mutirao

    def start(self, name, *flags, env=None, **options):
        """The model can tell a request's node by its key."""
        return self.mutirao.start("worker", *flags, env={"OPENAI_API_KEY": name} | (env or {}), **options)

    def join(self, name, *flags, **options):
        """Return once it takes jobs."""
        newest = "SELECT id FROM procrastinate_workers ORDER BY id DESC LIMIT 2"
        before = set(self.mutirao.sql(newest))
        worker = self.start(name, *flags, **options)
        wait_until(lambda: len(set(self.mutirao.sql(newest)) - before) == 2)
        return worker

    def states(self):
        return [state for (state,) in self.mutirao.sql("SELECT state FROM tasks ORDER BY created_at")]

    def count(self, type):
        return self.mutirao.sql("SELECT count(*) FROM events WHERE type = :type", type=type)[0][0]


def node_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")
