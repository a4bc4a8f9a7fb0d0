"""Nodes that die, freeze, drain or lose the database."""

import itertools
import queue
import signal
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import closing, suppress

import psycopg
import pytest
from support import peek
from support.backlogs import arguments, title_of
from support.harness import Mutirao, wait_until
from support.model import done, sh, verdict, write
from support.nodes import Cluster, Hang, Sleeper, be_another_machine, node_of
from support.postgres import Postgres, needs_postgres

from mutirao.core import events as ev
from mutirao.store import tables
from mutirao.store.storage import Outage

pytestmark = pytest.mark.database("postgresql")
EDIT = write("greeting.txt", "hello, world\n")


@pytest.fixture
def alone_on_a_server(tmp_path, repo, model):
    """For a test that restarts it."""
    with closing(Postgres()) as server, closing(Mutirao(tmp_path, repo, model, server.create())) as mutirao:
        yield server, mutirao
    assert not (log := mutirao.home / "engine.log").exists(), log.read_text()


def test_a_dead_nodes_run_is_taken_over_once_with_its_files_and_then_waits_for_a_person(cluster, mutirao, model):
    sleeper = Sleeper()
    model.script(EDIT, sleeper.call, sleeper.call, sh("cat greeting.txt"), done())
    nodes = {name: cluster.join(name) for name in "abc"}
    following = mutirao.start(*mutirao.run_arguments())

    for step in (1, 2):
        wait_until(lambda step=step: model.requests and model.requests[-1].step == step and sleeper.alive())
        nodes.pop(node_of(model.requests[-1])).signal(signal.SIGKILL)
        wait_until(lambda: not sleeper.alive())

    assert following.wait().code == 1
    assert "has used its automatic resume" in mutirao.task()["failure"]["reason"]
    assert cluster.count("agent.turn_resumed") == 1
    mutirao("resume", "greet")
    assert mutirao.work()["state"] == "awaiting_user"
    assert ["outcome is unknown" in result for result in model.results] == [False, True, True, False]
    assert "hello, world" in model.results[-1]


@pytest.mark.parametrize("machine", [None, be_another_machine], ids=["the same machine", "another machine"])
def test_a_frozen_node_is_fenced_out_and_its_sandbox_can_no_longer_change_the_files(cluster, mutirao, model, machine):
    sleeper, woken = Sleeper(), threading.Event()
    scribbler = sh(
        f"(while :; do echo x >> /workspace/late.txt; sleep 0.05; done) & sleep {sleeper.marker}", timeout=700
    )
    look = sh("rm -f late.txt; sleep 0.5; ls; cat greeting.txt")
    model.script(EDIT, scribbler, look, lambda _: woken.wait(60) and done())
    frozen = cluster.join("frozen", prepare=machine)
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(sleeper.alive)
    other = cluster.join("other")

    frozen.signal(signal.SIGSTOP)
    wait_until(lambda: len(model.requests) == 4)
    assert bool(sleeper.alive()) == bool(machine)
    listed = {int(line.split(":")[1]): line.split()[1:] for line in mutirao("nodes").out.splitlines()}
    assert int(listed[frozen.pid][1]) >= 9 and listed[frozen.pid][-1] == "idle"
    assert listed[other.pid][-1].startswith("greet") and f":{frozen.pid}:" in other.err
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: not sleeper.alive())
    woken.set()

    assert following.wait().code == 0
    assert [node_of(request) for request in model.of("developer")] == ["frozen", "frozen", "other", "other"]
    assert "late.txt" not in model.results[2] and "hello, world" in model.results[2]
    assert cluster.count("agent.turn_resumed") == 1
    assert peek.faults(mutirao) == []
    assert frozen.process.is_alive()


def test_a_node_whose_engine_hangs_counts_as_frozen_after_ninety_seconds(cluster, mutirao, model, tmp_path):
    def heartbeat():
        return mutirao.sql("SELECT last_heartbeat FROM procrastinate_workers ORDER BY id LIMIT 1")

    sleeper, hang = Sleeper(), Hang(tmp_path)
    model.script(EDIT, sleeper.call, done())
    cluster.join("hung", prepare=hang.prepare)
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(sleeper.alive)

    hang.has_lasted(85)
    for _ in range(2):  # the first may have been on its way
        last = heartbeat()
        wait_until(lambda last=last: heartbeat() != last)

    hang.has_lasted(90)
    cluster.join("other")
    wait_until(lambda: len(model.requests) >= 3)
    hang.end()

    assert following.wait().code == 0
    assert [node_of(request) for request in model.of("developer")] == ["hung", "hung", "other"]
    assert cluster.count("agent.turn_resumed") == 1


def test_a_node_frozen_inside_a_transaction_holds_up_nobody_for_long(mutirao):
    with peek.app_of(mutirao) as frozen, pytest.raises(Outage), frozen.db.write() as tx:
        mutirao("config", "--parallel", 7)
        tx.count(tables.projects.c.id != "")


def test_a_command_that_outlasts_the_heartbeats_timeout_is_not_started_again(cluster, mutirao, model):
    model.script(sh("echo ran >> count; sleep 12; cat count"), EDIT, done())
    for name in "ab":
        cluster.join(name)

    assert mutirao.run()["state"] == "awaiting_user"

    assert model.results[0] == "ran\n[exit status 0]"
    assert cluster.count("agent.error") == 0


def test_a_draining_node_finishes_its_step_and_another_goes_on_with_nothing_lost(cluster, mutirao, model):
    model.script(sh("touch started; until [ -e go ]; do sleep 0.05; done; rm go started; echo whole"), EDIT, done())
    leaving = cluster.join("leaving")
    following = mutirao.start(*mutirao.run_arguments())
    (started,) = wait_until(lambda: list(mutirao.home.glob("projects/*/trees/*/workspace/started")))
    cluster.join("staying")

    leaving.signal(signal.SIGTERM)
    wait_until(lambda: "Draining" in leaving.err)
    started.with_name("go").touch()

    assert (leaving.wait().code, following.wait().code) == (128 + signal.SIGTERM, 0)
    assert [node_of(request) for request in model.of("developer")] == ["leaving", "staying", "staying"]
    assert model.results[0] == "whole\n[exit status 0]"
    assert cluster.count("agent.error") == 0


def test_a_drain_has_a_time_limit_and_is_no_interruption_even_then(cluster, mutirao, model):
    sleeper = Sleeper()
    model.script(EDIT, sleeper.call, done())
    leaving = cluster.join("leaving", env={"MUTIRAO_DRAIN_TIMEOUT": 1})
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(sleeper.alive)

    leaving.signal(signal.SIGTERM)

    assert following.wait().code == 0
    assert not sleeper.alive() and "outcome is unknown" in model.results[1]
    assert cluster.count("agent.error") == 0


@needs_postgres
@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_of_the_database_uses_no_automatic_resume(alone_on_a_server, model, mode):
    (server, mutirao), sleeper = alone_on_a_server, Sleeper()
    cluster, strict = Cluster(mutirao), {"MUTIRAO_AUTO_RESUMES": 0}
    model.script(EDIT, sleeper.call, done())
    nodes = [cluster.join(name, env=strict) for name in "ab"]
    following = mutirao.start(*mutirao.run_arguments(), env=strict)
    wait_until(sleeper.alive)

    server.control("stop", mode)
    wait_until(lambda: not sleeper.alive())
    assert "cannot be used" in mutirao("status", expect=1).err
    server.control("start")

    assert following.wait().code == 0
    assert cluster.count("agent.error") == 0
    wait_until(lambda: all("The database is back" in node.err for node in nodes))


def test_a_connection_lost_while_fetching_a_job_is_told_once_and_not_logged(cluster, mutirao):
    node = cluster.join("a")
    fetching = "datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%procrastinate_fetch_job%'"
    cut = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {fetching}"

    with psycopg.connect(mutirao.env["MUTIRAO_DATABASE_URL"]) as holder:
        holder.execute("LOCK TABLE procrastinate_jobs")
        wait_until(lambda: holder.execute("SELECT pg_stat_clear_snapshot()") and holder.execute(cut).rowcount)

    wait_until(lambda: "The database is back" in node.err)
    assert node.err.count("cannot be reached") == 1
    assert not (mutirao.home / "engine.log").exists()


def test_losing_every_connection_to_a_server_that_stays_up_uses_no_automatic_resume(cluster, mutirao, model):
    sleeper, mutirao.env["MUTIRAO_AUTO_RESUMES"] = Sleeper(), "0"
    model.script(EDIT, sleeper.call, done())
    cluster.join("a")
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: sleeper.alive() and mutirao.sql("SELECT now() - pg_postmaster_start_time() > '10s'")[0][0])

    others = "datname = current_database() AND pid != pg_backend_pid()"
    mutirao.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    assert following.wait().code == 0
    assert cluster.count("agent.error") == 0


@needs_postgres
@pytest.mark.timeout(900)
def test_three_workers_finish_sixty_tasks_through_a_kill_a_freeze_and_a_restart_of_the_database(
    alone_on_a_server, model, repo
):
    server, mutirao = alone_on_a_server
    cluster, served, traps, released = Cluster(mutirao), {}, queue.SimpleQueue(), threading.Event()

    def respond(request):
        """Each call appends its own id to a file, so that a repeated effect shows. A careful model repeats none."""
        if request.role != "developer":
            return verdict()
        with suppress(queue.Empty):
            caught, spared = traps.get_nowait()
            if node_of(request) in spared:
                traps.put((caught, spared))
            else:
                held.append(title_of(request))
                caught.set_result(node_of(request))
                released.wait(600)
        title, number = title_of(request), f"effect_{next(numbers)}"
        made = write(f"{title}.md", title) if request.step == 0 else sh(f"echo {number} >> {title}.txt; sleep 0.2")
        made = done() if request.step == 3 else made
        made.id, served[number] = number, (title, request.step)
        return made

    def hold_a_reply(*unless_to):
        """Return the node that waits for it."""
        traps.put((caught := Future(), unless_to))
        return caught.result(120)

    numbers, held, model.respond = itertools.count(), [], respond
    nodes = {name: cluster.join(name, "--concurrency", 4) for name in "abc"}
    text = "".join(f"- part{number}\n" for number in range(60))
    following = mutirao.start(*arguments(mutirao, text, "--parallel", 6, check="echo 1 passed"))

    wait_until(lambda: cluster.states().count("awaiting_user") >= 5, 400)
    # Together, since a run that met one fault after the other would rightly wait for a person.
    killed = hold_a_reply()
    frozen = hold_a_reply(killed)
    nodes[frozen].signal(signal.SIGSTOP)
    nodes[killed].signal(signal.SIGKILL)
    nodes[killed] = cluster.start("replacement", "--concurrency", 4)
    hold_a_reply(killed, frozen)  # so that work is left for the restart
    resumed = "SELECT title FROM tasks JOIN events ON task_id = id WHERE type = 'agent.turn_resumed'"
    wait_until(lambda: {(title,) for title in held[:2]} <= set(mutirao.sql(resumed)), 120)
    nodes[frozen].signal(signal.SIGCONT)
    server.control("restart", "immediate")
    released.set()

    assert following.wait(600).code == 0
    assert cluster.states() == ["awaiting_user"] * 60
    assert peek.faults(mutirao) == [], "an event was lost"
    replies = [reply.calls[0].id for reply in peek.events(mutirao, ev.Replied) if reply.calls[0].id in served]
    assert Counter(Counter(served[call] for call in replies).values()) == {1: 60 * 4}, "a step had two owners"
    results = {result.call: result for result in peek.events(mutirao, ev.ToolResult) if result.call in served}
    mutirao("merge", "--all")
    effects = Counter(line for file in repo.path.glob("part*.txt") for line in file.read_text().split())
    assert set(effects.values()) == {1}, "an effect was repeated"
    commands = {call for call in replies if served[call][1] in (1, 2)}
    assert {call for call in commands if not results[call].outcome_unknown} <= set(effects) <= commands
    assert len(list(repo.path.glob("part*.md"))) == 60
    assert all(node.process.is_alive() for node in nodes.values())


@pytest.mark.timeout(900)
def test_two_nodes_started_together_resume_each_of_a_hundred_interrupted_turns_once(cluster, mutirao, model):
    release = threading.Event()

    def respond(request):
        if node_of(request) == "doomed":
            release.wait(600)
        return sh("tee")

    model.respond = respond
    doomed = cluster.join("doomed", "--concurrency", 100)
    (rules := mutirao.folder / "rules.json").write_text('{"ask": ["Terminal(tee)"]}')
    text = "".join(f"- part{number}\n" for number in range(100))
    following = mutirao.start(*arguments(mutirao, text, "--parallel", 100, "--permissions", rules, check=""))
    wait_until(lambda: len(model.requests) == 100, 400)
    for process in (following, doomed):
        process.signal(signal.SIGKILL)
        process.wait()
    release.set()

    for name in "ab":
        cluster.start(name, "--concurrency", 8)
    wait_until(lambda: mutirao.sql("SELECT count(*) FROM approvals") == [(100,)], 400)

    resumes = mutirao.sql("SELECT count(*) FROM events WHERE type = 'agent.turn_resumed' GROUP BY run_id")
    assert resumes == [(1,)] * 100
    assert Counter(Counter(map(title_of, model.requests[100:])).values()) == {1: 100}
    assert {node_of(request) for request in model.requests[100:]} == {"a", "b"}
