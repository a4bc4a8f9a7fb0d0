import json
import signal

import pytest
from support.harness import CHECK, wait_until
from support.model import done, sh, verdict, write

EDIT = write("greeting.txt", "hello, world\n")
ASK = {"ask": ["Terminal(tee)"]}
COUNTED = "echo ran | tee -a count.txt"


def only_approval(mutirao):
    (approval,) = mutirao.approvals()
    return approval


@pytest.mark.long
def test_every_effect_has_a_recorded_decision_its_rule_and_its_outcome(mutirao, model):
    model.script([EDIT, sh("false"), sh("git fetch && env git clean -fd")], done())

    mutirao.run(permissions={"deny": ["Terminal(git clean)"]})

    stories = {}
    for event in mutirao.events():
        if (step := event["type"].removeprefix("proposed_action.")) == "created":
            stories[event["payload"]["id"]] = [event["payload"]["action"]["type"], event["payload"]["rule"]]
        elif step != event["type"]:
            stories[event["payload"]["id"]].append(event["payload"].get("ok", step))
    confined, mirror = "sandboxed: the command is confined", "it stays in the host's mirror"
    assert list(stories.values()) == [
        ["container_start", "no rule covers this action", "approved", True],
        ["terminal", confined, "approved", True],
        ["terminal", confined, "approved", False],
        ["terminal", "permissions: deny Terminal(git clean)", "denied"],
        ["git_commit", mirror, "approved", True],
        ["terminal", confined, "approved", True],
        ["scan", mirror, "approved", True],
        ["git_push", "a task's branch may be published locally", "approved", True],
    ]
    assert "denied and did not run: permissions: deny Terminal(git clean)" in model.results[2]


def test_a_wait_outlives_restarts_and_the_real_result_takes_the_calls_place(mutirao, model, repo):
    model.script([sh("echo first"), sh(COUNTED), sh("echo third")], done())
    task = mutirao.run(permissions=ASK, expect=3)
    approval = only_approval(mutirao)

    for _ in range(2):
        assert mutirao.work(expect=3)["waiting_for"] == "approval"
    assert (task["state"], task["next"]) == ("in_progress", f"mutirao approve {approval['id']}")
    assert (approval["type"], approval["agent"], approval["subject"]) == ("terminal", "dev-1", COUNTED)
    assert len(model.requests) == 1
    assert not (mutirao.workspace() / "count.txt").exists()

    assert "start one with `mutirao work`" in mutirao("approve", approval["id"][:6]).out
    task = mutirao.work()

    assert [result.splitlines()[-2] for result in model.results] == ["first", "ran", "third"]
    assert ["sandbox was restarted" in result for result in model.results] == [False, True, False]
    assert repo.git("show", f"{task['branch']}:count.txt") == "ran"
    assert mutirao.events("agent.turn_resumed", "agent.error") == []


def test_a_wait_outlives_a_killed_engine_and_uses_no_automatic_resume(mutirao, model):
    model.script(lambda request: sh("sleep 60" if "Other" in request.brief else COUNTED), done())
    mutirao.run(permissions=ASK, expect=3)
    engine = mutirao.start("run", "Other")
    wait_until(lambda: "sleep 60" in engine.out)

    engine.signal(signal.SIGKILL)
    engine.wait()
    mutirao("approve", only_approval(mutirao)["id"])
    mutirao("work", env={"MUTIRAO_AUTO_RESUMES": 0}, expect=1)

    assert [task["state"] for task in mutirao.tasks()] == ["awaiting_user", "blocked"]


def test_a_refusal_reaches_the_agent_with_its_reason(mutirao, model):
    model.script([sh(COUNTED), EDIT], done())
    mutirao.run(permissions=ASK, expect=3)

    mutirao("deny", only_approval(mutirao)["id"], "--reason", "Use write_file")
    task = mutirao.work()

    assert "denied and did not run" in model.results[0]
    assert "Use write_file" in model.results[0]
    assert (task["state"], task["evidence"]["files"]) == ("awaiting_user", 1)


def test_of_decisions_made_at_once_one_counts_and_the_action_runs_once(mutirao, model, repo):
    model.script(sh(COUNTED), done())
    mutirao.run(permissions=ASK, expect=3)
    name = only_approval(mutirao)["id"]
    for unknown in ("nothing", "", "%"):
        assert "There is no approval" in mutirao("approve", unknown, expect=2).err
    assert "use `approve` or `deny`" in mutirao("answer", name, "yes", expect=2).err

    racers = [mutirao.start("approve", name) for _ in range(3)]

    assert sorted(racer.wait().code for racer in racers) == [0, 2, 2]
    assert mutirao("deny", name, expect=2).err == f"mutirao: {name} was already approved.\n"
    assert repo.git("show", f"{mutirao.work()['branch']}:count.txt") == "ran"


def test_an_approval_covers_one_call_and_always_covers_the_like_of_it(mutirao, model):
    model.script(sh("git status"), sh("git status"), sh("git status -s"), sh("git push"), done())
    mutirao.run("--policy", "strict", check="", permissions={"deny": ["Terminal(curl)"]}, expect=3)
    mutirao("approve", only_approval(mutirao)["id"])
    mutirao.work(expect=3)

    mutirao("approve", only_approval(mutirao)["id"], "--always")
    mutirao.work(expect=3)

    ceiling = only_approval(mutirao)
    assert ceiling["subject"] == "git push"
    assert "cannot be allowed always" in mutirao("approve", ceiling["id"], "--always", expect=2).err
    saved = json.loads(next(mutirao.home.glob("projects/*/permissions.json")).read_text())
    assert saved == {"allow": ["Terminal(git status)"], "ask": [], "deny": ["Terminal(curl)"]}


def test_a_waiting_reviewer_gives_no_verdict_and_blocks_nothing(mutirao, model):
    model.script(EDIT, done(), qa=[sh("tee < greeting.txt"), verdict()])

    task = mutirao.run(permissions=ASK, expect=3)

    assert (task["state"], task["waiting_for"], task["evidence"]["reviews"]) == ("awaiting_qa", "approval", [])
    approval = only_approval(mutirao)
    assert approval["agent"] == "qa-automation"

    mutirao("approve", approval["id"])
    task = mutirao.work()

    assert "hello, world" in model.of("qa")[-1].results[0]
    assert (task["state"], task["rounds"]) == ("awaiting_user", 0)
    assert mutirao.events("delegation.failed", "task.blocked", "agent.error", "gate.rescue_parked") == []


def test_under_strict_setup_and_each_check_wait_like_any_command(mutirao, model, repo):
    model.script(EDIT, done())
    task = mutirao.run("--policy", "strict", "--setup", "mkdir -p .venv", expect=3)

    asked = []
    while task["waiting_for"]:
        approval = only_approval(mutirao)
        asked.append((task["state"], approval["agent"], approval["subject"], approval["details"].get("commit")))
        mutirao("approve", approval["id"])
        task = mutirao.work(expect=None)

    assert asked == [
        ("todo", "setup", "mkdir -p .venv", None),
        ("todo", "setup", CHECK, repo.git("rev-parse", "main")),
        ("awaiting_qa", "qa-lead", CHECK, task["commit"]),
    ]
    assert (task["state"], task["rounds"]) == ("awaiting_user", 0)


def test_a_denied_check_blocks_before_any_model_is_paid(mutirao, model):
    task = mutirao.run(permissions={"deny": ["Terminal(sh)"]}, expect=1)

    assert (task["state"], task["failure"]["origin"]) == ("blocked", "policy")
    assert model.requests == []


def test_a_refused_publication_blocks_and_is_asked_again_on_resume(mutirao, model, repo):
    model.script(EDIT, done())
    task = mutirao.run(permissions={"ask": ["GitPush()"]}, expect=3)
    approval = only_approval(mutirao)
    assert (approval["type"], approval["details"]) == ("git_push", {"commit": task["commit"]})
    assert f"git push  mutirao/{task['id']}" in mutirao("approvals").out

    mutirao("deny", approval["id"], "--reason", "Not today")
    task = mutirao.work(expect=1)

    assert task["failure"]["origin"] == "policy"
    assert "Not today" in task["failure"]["reason"]
    assert repo.git("branch", "--list", "mutirao/*") == ""

    mutirao("resume", task["id"])
    mutirao.work(expect=3)
    mutirao("approve", only_approval(mutirao)["id"])

    assert repo.git("rev-parse", mutirao.work()["branch"]) == approval["details"]["commit"]
    assert len(model.of("qa")) == 1


@pytest.mark.parametrize(("command", "code"), [("stop", 0), ("close", 2)])
def test_an_approval_does_not_revive_a_task_that_was_stopped_or_closed(mutirao, model, command, code):
    model.script(sh(COUNTED), done())
    task = mutirao.run(permissions=ASK, expect=3)

    mutirao(command, task["id"])
    mutirao("approve", task["approval"], expect=code)
    mutirao.work(expect=None)

    assert len(model.requests) == 1
    assert mutirao.events("tool.call") == []


def test_autonomy_binds_only_the_agent_that_it_names(mutirao, model):
    model.script([EDIT, sh("echo mine")], done(), qa=[sh("echo theirs"), verdict()])
    mutirao("config")
    mutirao("autonomy", "dev-1", "deny", "--action", "terminal")

    mutirao.run()

    assert "autonomy: terminal is set to deny" in model.results[1]
    assert model.of("qa")[-1].results[0].startswith("theirs")
    assert "qa-automation" in mutirao("autonomy", "qa", "deny", expect=2).err
    assert "Every agent follows" in mutirao("autonomy", "dev-1", "default", "--action", "terminal").out


def test_rules_that_go_bad_during_a_wait_block_the_task_until_they_are_mended(mutirao, model):
    model.script(sh(COUNTED), sh("echo next"), done())
    task = mutirao.run(permissions=ASK, expect=3)
    file = next(mutirao.home.glob("projects/*/permissions.json"))
    mutirao("approve", task["approval"])

    file.write_text('{"deny": [')

    assert "not a valid permissions file" in mutirao.work(expect=1)["failure"]["reason"]
    assert "not a valid permissions file" in mutirao("run", "Another", expect=2).err
    file.write_text("{}")
    mutirao("resume", task["id"])
    assert mutirao.work()["state"] == "awaiting_user"


def test_a_remote_asks_once_but_a_change_to_ci_files_asks_every_time(mutirao, model, repo, tmp_path):
    repo.git("clone", "--quiet", "--bare", ".", remote := tmp_path / "remote.git")
    flags = ("--repo", remote.as_uri())
    model.script(lambda request: write(".gitlab-ci.yml" if "Pipeline" in request.brief else "file", "a: b\n"), done())
    first = mutirao.run(*flags, check="", expect=3)
    assert repo.git("ls-remote", remote, "mutirao/*") == ""

    mutirao("approve", first["approval"], "--always")
    second = mutirao.run(*flags, check="")
    mutirao.run(*flags, task="Pipeline", check="", expect=3)

    published = repo.git("ls-remote", remote, "mutirao/*").splitlines()
    assert sorted(line.split()[0] for line in published) == sorted([first["commit"], second["commit"]])
    ceiling = only_approval(mutirao)
    assert (ceiling["details"]["ci_files"], ceiling["always"]) == (".gitlab-ci.yml", [])
