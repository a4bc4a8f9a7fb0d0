"""SIGKILL at every commit and effect boundary of an idea, from `new` until developers could start.

The way is played once, and its files are saved before each command. A kill then costs only that one command:
its files are put back, and what the next command makes of the wreck must be what the whole command had made.
"""

import re
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import peek
from support.crashes import Tripwire
from support.harness import Mutirao, Repo, processes_with, wait_until
from support.ideas import FIRST_REPLIES, IDEA, commands, file, hand_in, open_pr, plan, script_team, talk, task
from support.model import ScriptedServer

from mutirao.core import events as ev
from mutirao.core.artifacts import Artifact
from mutirao.core.journal import STEP
from mutirao.service import decisions

SHARDS = 4
# A step that was cut short is taken again, and the log says so.
REPEATABLE = (
    *(ev.AgentError, ev.TurnResumed, ev.ActionCreated, ev.ActionApproved, ev.ActionExecuted),
    *(ev.SandboxStarted, ev.TreeCreated, ev.TreeLost, ev.RunWaiting, ev.RunWoken),
)
TYPED_AGAIN = STEP + "container_start"  # the person's own command, which asks nobody
ONCE = ("repository.created", "container.provisioning", "infra.workflow_written", "infra.correction_delivered")
REPLIES = {
    "creative": [talk("Who is greeted?"), FIRST_REPLIES["creative"]],
    "infra_lead": [
        [commands(), file("Dockerfile", "FROM scratch\n"), file("test_smoke.sh", "false\n"), open_pr()],
        talk("May I mend the test?"),
        [file("test_smoke.sh", "true\n"), open_pr()],
    ],
    "dev_lead": [[plan(task("T1")), hand_in()]],
}


@dataclass
class Step:
    arguments: list
    saved: Path
    boundaries: list
    outcome: dict


class Way:
    def __init__(self, folder):
        self.folder, self.live, self.model, self.steps = folder, folder / "live", ScriptedServer(), []
        self.live.mkdir()
        self.repo = Repo.existing(self.live / "app")
        self.mutirao = Mutirao(self.live, Repo.existing(self.live), self.model)
        script_team(self.model, **REPLIES)

    def play(self):
        self.step("new", IDEA, "--dir", self.repo.path, "--gitflow")
        self.step("answer", self.asked(), "Everyone.")
        self.step("work")
        for _ in range(2):
            self.step("approve", self.asked())
            self.step("work")
        self.step("approve", self.asked())
        # Holding the gates and the developer back keeps each command, and so each kill, short.
        self.mutirao("container", "stop")
        self.step("work")
        _, infra, code = (view.task.id for view in peek.views(self.mutirao))
        self.mutirao("stop", code)
        self.mutirao("stop", infra)
        self.step("container", "start")
        self.step("work")
        self.mutirao("resume", infra)
        self.step("work")
        self.step("answer", self.asked(), "Yes.")
        self.mutirao("container", "stop")
        self.step("work")
        self.mutirao("container", "start")
        self.step("work")

    def pending(self):
        with peek.app_of(self.mutirao) as app:
            return decisions.pending(app)

    def asked(self):
        (request,) = self.pending()
        return request.id

    def step(self, *arguments):
        saved = self.folder / f"before-{len(self.steps)}"
        subprocess.run(["cp", "-a", self.live, saved], check=True)
        result, boundaries = self.run(arguments, None)
        assert result.code in (0, 3) and not result.err, result
        self.steps.append(Step(arguments, saved, boundaries, self.outcome()))

    def run(self, arguments, fatal):
        wire = Tripwire(self.folder / "trace", fatal)
        wire.trace.unlink(missing_ok=True)
        return self.mutirao.start(*arguments, prepare=wire).wait(), wire.passed()

    def outcome(self):
        """All that must be the same after a kill, without the names that are chosen by chance."""
        events, repo = peek.events(self.mutirao, ev.Event), self.repo
        branches = repo.git("for-each-ref", "--format=%(refname:short)").split() if repo.path.exists() else []
        proposed = [event for event in events if isinstance(event, ev.ActionCreated)]
        outcome = {
            "events": Counter(event.type for event in events if not isinstance(event, REPEATABLE)),
            "artifacts": [(event.type, event.version) for event in events if isinstance(event, Artifact)],
            "offers": [event.target for event in events if isinstance(event, ev.HandoffOffered)],
            "asked": [e.action.type for e in proposed if e.verdict == "ask" and e.key != TYPED_AGAIN],
            "pending": [request.action.type if request.action else request.reason for request in self.pending()],
            "tasks": [
                (view.task.title, view.task.state, view.waiting_for, view.task.rounds, len(view.needs))
                for view in peek.views(self.mutirao)
            ],
            "branches": {
                _plain(name): (
                    len(repo.git("reflog", name).splitlines()),
                    _plain(repo.git("log", "--numstat", "--format=%s", name)),
                )
                for name in branches
            },
            "checkout": branches and repo.git("status", "--porcelain", "--branch"),
        }
        assert peek.faults(self.mutirao) == self.model.faults == []
        assert not (self.mutirao.home / "engine.log").exists()
        return outcome

    def kill_at(self, step, point):
        shutil.rmtree(self.live)
        subprocess.run(["cp", "-a", step.saved, self.live], check=True)
        result, passed = self.run(step.arguments, point)
        if len(passed) == point:  # timing decides whether some bookkeeping shares a commit, so it may have fewer
            assert result.code == -signal.SIGKILL
            wait_until(lambda: not processes_with(str(self.live)))
            assert self.mutirao(*self.after_kill(step), expect=None).code in (0, 3)
        assert self.outcome() == step.outcome

    def after_kill(self, step):
        """A command that left no trace is typed again. Anything else needs only an engine."""
        if step.arguments[0] == "new" and self.mutirao.home.exists() and peek.events(self.mutirao, ev.IdeaOpened):
            return ["work"]
        if step.arguments[0] in ("approve", "answer") and not self.pending():
            return ["status"]
        return step.arguments


def _plain(text):
    return re.sub(r"-[0-9a-f]{4}\b", "", text)


@pytest.fixture(scope="module")
def way(tmp_path_factory):
    way = Way(tmp_path_factory.mktemp("way"))
    with closing(way.model), closing(way.mutirao):
        way.play()
        end = way.steps[-1].outcome
        assert [task[1:4] for task in end["tasks"]] == [
            ("awaiting_user", None, 0),
            ("awaiting_user", None, 1),
            ("todo", "stop", 0),
        ]
        assert {end["events"][type] for type in ONCE} == {1}
        yield way


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.long
def test_a_kill_at_any_boundary_of_an_idea_continues_by_itself_with_nothing_doubled(shard, way):
    points = [(step, point) for step in way.steps for point in range(1, len(step.boundaries) + 1)]
    print(f"{len(points)} points")
    for step, point in points[shard::SHARDS]:
        print(f"command {way.steps.index(step)}, point {point}: {step.boundaries[point - 1]}")
        way.kill_at(step, point)
