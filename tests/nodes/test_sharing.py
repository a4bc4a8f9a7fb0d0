"""Steering work through one node while another does it, and limits that hold across nodes."""

import threading
from collections import Counter

import pytest
from support import peek
from support.backlogs import arguments, title_of
from support.harness import wait_until
from support.model import Reply, done, sh, slow_model, verdict, write
from support.nodes import Sleeper, be_another_machine, node_of
from support.runners import Runners
from support.web import Server, listening

from mutirao.store import vault

pytestmark = pytest.mark.database("postgresql")
EDIT = write("greeting.txt", "hello, world\n")


def elsewhere(cluster, start_work, **options):
    """Return a web server that joins only once a worker has the work, and what `start_work` gave."""
    cluster.join("worker", **options)
    started = start_work()
    return Server(cluster.mutirao, env={"OPENAI_API_KEY": "web"}), started


def test_an_approval_through_one_node_goes_on_in_the_sandbox_that_another_kept(cluster, mutirao, model):
    mutirao.env["MUTIRAO_NODE_TIMEOUT"] = "200"  # which also makes a run wait longer for its own node
    model.script(sh("sleep 600 & echo $! > /tmp/id"), sh('kill -0 "$(cat /tmp/id)" && echo alive | tee'), EDIT, done())
    server, task = elsewhere(cluster, lambda: mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3))
    owner = server.owner()
    project = "/projects/" + mutirao.sql("SELECT id FROM projects")[0][0]

    owner(f"POST {project}/approvals/{mutirao.approvals()[0]['id']}/approve")

    owner.task_when(project, task["id"], state="awaiting_user")
    assert model.results[1] == "alive\n[exit status 0]"
    assert {node_of(request) for request in model.of("developer")} == {"worker"}


def test_an_approved_run_does_not_wait_for_a_node_that_has_died(cluster, mutirao, model):
    model.script(sh("echo approved | tee"), EDIT, done())
    dead = cluster.join("dead")
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)
    cluster.join("alive")
    dead.process.kill()

    mutirao("approve", mutirao.approvals()[0]["id"])

    assert mutirao.work()["state"] == "awaiting_user"
    assert cluster.count("agent.error") == 0


def test_stop_through_one_machine_ends_the_command_on_another_and_keeps_its_work(cluster, mutirao, model):
    sleeper = Sleeper()
    model.script(EDIT, sleeper.call)
    cluster.join("worker", prepare=be_another_machine)
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(sleeper.alive)

    mutirao("stop", "greet")

    wait_until(lambda: not sleeper.alive())
    assert following.wait().code == 3
    assert "+hello, world" in mutirao("diff", "greet").out


def test_one_node_streams_the_events_and_the_reply_of_a_run_on_another(cluster, mutirao):
    with slow_model("Let me ", "think") as (address, turns):

        def start():
            mutirao.start(*mutirao.run_arguments())
            wait_until(lambda: mutirao.sql("SELECT FROM runs WHERE role = 'developer' AND state = 'running'"))

        server, _ = elsewhere(cluster, start, env={"OPENAI_BASE_URL": address})
        ((project, task),) = mutirao.sql("SELECT project_id, id FROM tasks")
        with listening(server.owner(), f"/projects/{project}/stream?thread={task}") as events:
            turns.release()
            assert next(event for event in events if event.get("event") == "draft")["data"]["text"] == "Let me "
            mutirao("say", task, "Hurry.")
            assert any("Hurry." in str(event["data"]) for event in events)


def test_the_projects_parallelism_and_each_nodes_concurrency_both_hold_and_no_task_is_claimed_twice(
    cluster, mutirao, model
):
    counting, at_once, most, all_at_work = threading.Lock(), Counter(), Counter(), threading.Barrier(5)

    def respond(request):
        if request.role != "developer":
            return verdict()
        with counting:
            at_once.update([node_of(request), "all"])
            most.update(at_once - most)
        if request.step == 0 and int(title_of(request)[4:]) < 5:
            all_at_work.wait(90)
        with counting:
            at_once.subtract([node_of(request), "all"])
        return done() if request.step else write(f"{title_of(request)}.txt", "text")

    model.respond = respond
    for name in "abc":
        cluster.join(name, "--concurrency", 2)

    mutirao(*arguments(mutirao, "".join(f"- part{number}\n" for number in range(12)), "--parallel", 5))

    assert most["all"] == 5 and {most[name] for name in "abc"} <= {1, 2}
    assert Counter(map(title_of, model.of("developer"))) == {f"part{number}": 2 for number in range(12)}


def test_a_budget_counts_what_every_node_spends(cluster, mutirao, model):
    model.script(sh("true"))
    for name in "ab":
        cluster.join(name, "--concurrency", 1)
    together, respond = threading.Barrier(2), model.respond
    costly = {"prompt_tokens": 100_000, "completion_tokens": 0}

    def pay(request):
        together.wait(90)
        return Reply([respond(request)], usage=costly)

    model.respond = pay
    flags = ("--model", "openai-chat:gpt-4o", "--budget", 0.2)

    mutirao(*arguments(mutirao, "- one\n- two\n- three\n", *flags), expect=3)

    assert sorted(map(node_of, model.requests)) == ["a", "b"]
    assert mutirao.sql("SELECT usd FROM budgets WHERE scope LIKE 'session:%'") == [(0.5,)]


def test_a_key_that_is_stored_through_one_node_reaches_the_others(cluster, mutirao, model):
    model.script(EDIT, done())
    keyless = {"OPENAI_API_KEY": None, "OPENAI_BASE_URL": None}
    cluster.join("worker", env=keyless)
    for key in ("first", "second"):
        with peek.app_of(mutirao) as app:
            vault.save(app.db, {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{model.origin}/v1"})
            vault.export({})
        mutirao.run(task=f"Use the {key}")
        assert node_of(model.requests[-1]) == key


def test_a_runners_work_goes_to_the_node_that_it_is_connected_to(cluster, mutirao, model, repo):
    model.script(EDIT, done())
    cluster.join("worker")
    runners = Runners(Server(mutirao, env={"OPENAI_API_KEY": "web"}), repo)
    runners.connect()

    runners.task_when(runners.submit(), state="awaiting_user")

    assert {node_of(request) for request in model.requests} == {"web"}
    assert cluster.count("agent.error") == 0


def test_a_command_that_was_the_only_node_gives_way_to_a_worker(cluster, mutirao, model):
    joined = threading.Event()

    def respond(request):
        if request.role != "developer":
            return verdict()
        joined.wait(90)
        return sh(f"echo {request.step} > count.txt") if node_of(request) != "worker" else done()

    model.respond = respond
    following = mutirao.start(*mutirao.run_arguments())
    wait_until(lambda: model.requests)
    cluster.join("worker")
    joined.set()

    assert following.wait().code == 0
    assert node_of(model.requests[-1]) == "worker" and cluster.count("agent.error") == 0
