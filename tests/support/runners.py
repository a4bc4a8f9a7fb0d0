"""A server whose project is in runner mode, and real `mutirao runner` processes for it."""

import itertools
import signal

from support.harness import Repo, wait_until
from support.web import adopt


class Runners:
    def __init__(self, server, repo):
        self.server, self.mutirao, self.owner = server, server.mutirao, server.owner()
        self.project, self.home, self._numbers = (
            adopt(self.owner, repo),
            server.mutirao.folder / "laptop",
            itertools.count(),
        )
        self.owner(f"PATCH {self.project}/settings", on_runner=True)
        self.token = self.owner("POST /me/tokens", label="a runner")["secret"]
        repo.git("clone", "--quiet", repo.path, clone := self.mutirao.folder / "clone")
        self.clone = Repo.existing(clone)

    def launch(self, *flags, cwd=None, **env):
        """With a home of its own, and no model's key."""
        env = {"MUTIRAO_HOME": self.home, "MUTIRAO_TOKEN": self.token, "OPENAI_API_KEY": None} | env
        return self.mutirao.start("runner", "--server", self.server.url, *flags, cwd=cwd or self.clone.path, env=env)

    def connect(self, *flags, **env):
        runner = self.launch(*flags, **env)
        wait_until(lambda: "Connected." in runner.out or not runner.process.is_alive())
        assert "Connected." in runner.out, runner.wait()
        return runner

    def drop(self, runner):
        runner.signal(signal.SIGKILL)
        runner.wait()

    def submit(self, text="Greet the world", **more):
        return self.owner(f"POST {self.project}/tasks", text=text, **more)["thread"]

    def task_when(self, task, **wanted):
        return self.owner.task_when(self.project, task, **wanted)
