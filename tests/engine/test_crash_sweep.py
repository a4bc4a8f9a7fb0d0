"""SIGKILL at every commit and effect boundary, and at random instants, of one task from `run` to `merge`."""

import json
import os
import random
import re
import shutil
import signal
from collections import Counter, defaultdict
from contextlib import closing, contextmanager

import pytest
from support import peek
from support.crashes import EXHAUSTIVE, Tripwire
from support.harness import FILES, Mutirao, Repo, processes_with, wait_until
from support.model import ScriptedServer, call, done, sh, verdict, write
from support.postgres import needs_postgres

from mutirao.core import events as ev

SHARDS = 8 if EXHAUSTIVE else 3
RANDOM_KILLS = int(os.environ.get("RANDOM_KILLS", "16"))
# Every effect appends, so one that is repeated shows in the final tree.
FINAL_TREE = {
    **FILES,
    "greeting.txt": "hello, world!\n",
    "first.txt": "ran\n",
    "approved.txt": "ran\n",
    "last.txt": "ran\n",
    "test_world.sh": "grep -q world greeting.txt\n",
}
REPLIES = [
    [
        call("record_plan", goal="Greet", steps=[{"text": "Edit", "state": "in_progress"}]),
        sh("echo ran >> first.txt"),
        sh("echo ran | tee -a approved.txt"),
        call("edit_file", path="greeting.txt", old="hello", new="hello, world"),
    ],
    [write("test_world.sh", FINAL_TREE["test_world.sh"]), done()],
    [call("edit_file", path="greeting.txt", old="world", new="world!"), sh("echo ran >> last.txt")],
    [done()],
]


class Scenario:
    def __init__(self, folder, database_url):
        self.model, self.repo = ScriptedServer(), Repo(folder / "repo")
        self.mutirao = Mutirao(folder, self.repo, self.model, database_url)
        self.model.respond = self._respond
        self.served = defaultdict(list)  # the first call's id in each reply to one and the same history
        self.kills = self.resumes = 0

    def _respond(self, request):
        if request.role == "developer":
            calls = self._as_developer(request)
        elif request.step == 0:
            calls = [sh("cat greeting.txt")]
        else:
            calls = [verdict() if "world!" in request.brief else verdict("changes_requested", findings=["Exclaim."])]
        number = len(self.model.requests)
        calls = [type(made)(made.name, made.arguments, f"call_{number}_{index}") for index, made in enumerate(calls)]
        self.served[request.brief, request.step].append(calls[0].id)
        return calls

    @staticmethod
    def _as_developer(request):
        """As a careful model would: after an unknown outcome, look before doing it again."""
        replies = [message["tool_calls"] for message in request.messages if message["role"] == "assistant"]
        results = {
            message["tool_call_id"]: message["content"] for message in request.messages if "tool_call_id" in message
        }
        unknown = [made for made in (replies or [[]])[-1] if "outcome is unknown" in results[made["id"]]]
        commands = [json.loads(made["function"]["arguments"])["command"].rpartition("|| ")[2] for made in unknown]
        if commands:
            return [sh(f"test -s {command.split()[-1]} || {command}") for command in commands]
        return REPLIES[sum("test -s" not in reply[0]["function"]["arguments"] for reply in replies)]

    def _next_command(self):
        """What a person would type now."""
        if not (views := peek.views(self.mutirao)):
            return self.mutirao.run_arguments("--setup", "mkdir -p deps", permissions={"ask": ["Terminal(tee)"]})
        view = views[0]
        if view.task.state == "blocked":
            assert "has used its automatic resume" in view.task.failure.reason, view.task.failure
        return view.next_command and view.next_command.split()[1:]

    def play(self, start):
        """`start` runs one command line, and may kill it."""
        for _ in range(500):
            if not (arguments := self._next_command()):
                return
            self.resumes += arguments[0] == "resume"
            result = start(arguments)
            assert result.code in (0, 1, 3, -signal.SIGKILL) and not result.err, result
            if result.code == -signal.SIGKILL:
                self.kills += 1
                if arguments[0] == "merge":
                    self._check_that_recovery_merges_nothing()
            elif arguments[0] != "merge":
                assert self.repo.git("rev-list", "--count", "main") == "1"
        raise AssertionError("the task never finished")

    def _check_that_recovery_merges_nothing(self):
        wait_until(lambda: not processes_with(str(self.repo.path)))  # git finishes what the person began
        before = self.repo.git("rev-parse", "main")
        self.mutirao("work")
        assert self.repo.git("rev-parse", "main") == before

    def check(self):
        mutirao, repo = self.mutirao, self.repo
        (view,) = peek.views(mutirao)
        assert view.task.state == "merged"
        assert {name: (repo.path / name).read_text() for name in repo.files()} == FINAL_TREE
        assert repo.git("status", "--porcelain") == ""
        assert len(repo.git("reflog", view.task.branch).splitlines()) == 1, "published more than once"
        assert len(repo.git("reflog", "main").splitlines()) == 2, "merged more than once"
        assert self.model.faults == []
        assert view.task.rounds == 1

        asked = [event for event in peek.events(mutirao, ev.ActionCreated) if event.verdict == "ask"]
        asked = [event for event in asked if event.action.type == "terminal"]
        approved = Counter(event.id for event in peek.events(mutirao, ev.ActionApproved))
        assert asked and len({event.key for event in asked}) == len(asked), "a person was asked twice for one call"
        assert all(approved[event.id] == 1 for event in asked), "an approval was lost"
        assert set(Counter(event.call for event in peek.events(mutirao, ev.ToolCalled)).values()) == {1}

        committed = {reply.calls[0].id for reply in peek.events(mutirao, ev.Replied)}
        for replies in self.served.values():
            assert committed.intersection(replies) == {replies[-1]}, "a committed reply was requested again"
        assert peek.faults(mutirao) == []
        assert not (mutirao.home / "engine.log").exists()
        wait_until(lambda: not processes_with(str(mutirao.home)))


@contextmanager
def scenario_in(folder, database_url=None):
    scenario = Scenario(folder, database_url)
    with closing(scenario.model), closing(scenario.mutirao):
        yield scenario
        scenario.check()
    shutil.rmtree(folder)


def play_with_tripwire(folder, fatal, database_url=None):
    wire = Tripwire(folder / "trace", fatal)
    with scenario_in(folder, database_url) as scenario:
        scenario.play(lambda arguments: scenario.mutirao.start(*arguments, prepare=wire).wait())
        assert (scenario.kills, scenario.resumes) == (fatal is not None and fatal <= len(wire.passed()), 0)
        return wire.passed()


@pytest.fixture(scope="module")
def boundaries(tmp_path_factory):
    return play_with_tripwire(tmp_path_factory.mktemp("uninterrupted"), None)


def test_the_manual_gives_the_number_of_crash_points(boundaries, pytestconfig):
    stated = re.search(r"(\d+) crash points", (pytestconfig.rootpath / "docs" / "recovery.md").read_text())
    # Timing decides whether the engine's bookkeeping shares a commit, so the count can be a few off.
    assert int(stated[1]) == pytest.approx(len(boundaries), abs=10)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_any_boundary_continues_by_itself_to_the_same_tree(shard, boundaries, tmp_path):
    points = range(1 + shard, len(boundaries) + 1, SHARDS)
    for point in points if EXHAUSTIVE else [points[len(points) * shard // SHARDS]]:
        print(f"point {point}: {boundaries[point - 1]}")
        play_with_tripwire(tmp_path / f"point-{point}-", point)


@needs_postgres
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shard", range(4))
def test_a_kill_at_every_tenth_boundary_does_the_same_on_postgresql(shard, boundaries, tmp_path, postgres):
    for point in range(1 + shard * 10, len(boundaries), 40):
        play_with_tripwire(tmp_path / f"point-{point}-", point, url := postgres.create())
        postgres.drop(url)


@pytest.mark.long
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("seed", range(2))
def test_kills_at_random_instants_continue_to_the_same_tree(seed, tmp_path):
    chance, kills, played = random.Random(seed), 0, 0
    while kills < RANDOM_KILLS / 2:
        with scenario_in(tmp_path / f"scenario-{(played := played + 1)}-") as scenario:

            def start_and_maybe_kill(arguments, mutirao=scenario.mutirao):
                command = mutirao.start(*arguments)
                command.process.join(chance.expovariate(1 / (0.5 if arguments[0] in ("run", "work") else 0.15)))
                command.process.kill()
                return command.wait()

            scenario.play(start_and_maybe_kill)
            kills += scenario.kills
    print(f"{kills} kills in {played} scenarios")
