import re
import shlex
import shutil
import threading
from datetime import datetime
from functools import partial

import pytest
from support.harness import CHECK, Repo, wait_until
from support.model import call, done, sh, write

EDIT = write("greeting.txt", "hello, world\n")


def test_help_lists_the_commands_with_or_without_being_asked(mutirao):
    assert "Give the team a task" in mutirao("--help").out
    assert "Commands:\n" in mutirao(expect=2).err


def test_an_empty_home_has_empty_answers(mutirao):
    assert mutirao("status", "--json").json() == mutirao("work", "--json").json() == {"tasks": [], "ideas": []}
    assert (mutirao.approvals(), mutirao.events()) == ([], [])


def test_a_command_works_with_its_output_closed(mutirao):
    mutirao("config", prepare=partial(exec, "import sys; sys.stdout = sys.stderr = None"))

    assert len(mutirao.events("project.adopted")) == 1


def test_run_answers_for_its_own_task_and_work_for_all_with_blocked_over_waiting(mutirao, model):
    replies = {"Wait": sh("git push"), "Fail": call("report_blocked", reason="No idea"), "Pass": done()}
    model.respond = lambda request: next(reply for word, reply in replies.items() if f"{word} here" in request.brief)

    mutirao.run(task="Wait here", check="", expect=3)
    mutirao.run(task="Pass here", check="", expect=0)
    mutirao("work", expect=3)
    mutirao.run(task="Fail here", check="", expect=1)
    report = mutirao("work", expect=1).out

    assert re.search(r"(?s)waits for approval +Wait here\n.*blocked +Fail here", report)
    assert [task["state"] for task in mutirao.tasks()] == ["in_progress", "closed", "blocked"]


def test_json_has_the_fields_that_scripts_rely_on(mutirao, model, repo):
    model.script(EDIT, done())

    result = mutirao("run", "-", "--check", CHECK, "--json", stdin="\ufeff# Olá, mundo\r\n\r\nIn full.\r\n")

    (task,) = result.json()["tasks"]
    assert re.fullmatch(r"ola-mundo-[0-9a-f]{4}", task["id"])
    assert (task["title"], task["state"], task["branch"]) == ("Olá, mundo", "awaiting_user", f"mutirao/{task['id']}")
    assert task["commit"] == repo.git("rev-parse", task["branch"])
    assert mutirao.tasks() == [task]
    assert f"published {task['branch']}" in result.err
    assert "# Olá, mundo\n\nIn full." in model.requests[0].brief

    events = mutirao.events()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [events[0][key] for key in ("type", "actor", "payload")] == [
        "project.adopted",
        "owner",
        {"source": str(repo.path)},
    ]
    assert all(datetime.fromisoformat(event["at"]).tzinfo for event in events)
    assert len(mutirao("events", "--after", len(events) - 2).out.splitlines()) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_task_is_read_however_an_editor_saved_it(mutirao, model, encoding):
    model.script(done())

    result = mutirao("run", "-", "--json", stdin="Saudação\r\n".encode(encoding))

    assert result.json()["tasks"][0]["title"] == "Saudação"


def test_a_project_remembers_its_flags_until_they_are_changed(mutirao, model):
    model.script(sh("echo $COLOUR"), done())
    mutirao.run("--env", "COLOUR=green", "--parallel", "2", "--timeout", "60", check="echo 1 passed")

    mutirao.run(check=None)

    assert model.results[0].startswith("green\n")
    shown = mutirao("config").out
    assert all(text in shown for text in ("check     echo 1 passed", "COLOUR=green", "parallel  2", "60 s"))
    shown = mutirao("config", "--env", "COLOUR", "--check", "auto", "--policy", "strict").out
    assert "COLOUR" not in shown
    assert all(text in shown for text in ("check     none", "policy    strict", "parallel  2"))


def test_the_current_folder_picks_the_project_and_elsewhere_it_must_be_named(mutirao, repo, tmp_path):
    other = Repo(tmp_path / "repo-two", {"sub/file": ""})
    mutirao("config", "--parallel", "2")
    mutirao("config", "--repo", other.path)
    mutirao("container", "start", cwd=other.path / "sub")

    assert "nothing" in mutirao("container").out
    assert "running" in mutirao("container", "--repo", other.path).out
    assert "parallel  4" in mutirao("config", cwd=other.path / "sub").out
    assert "Say which project" in mutirao("container", cwd=tmp_path, expect=2).err


def test_a_second_run_hands_its_task_to_the_live_engine_and_follows_it(mutirao, model):
    released = threading.Event()

    def first_reply(request):
        if "First" in request.brief:
            released.wait(60)
        return EDIT

    model.script(first_reply, done())
    engine = mutirao.start("run", "First")
    wait_until(lambda: model.requests)

    second = mutirao("run", "Second", env={"OPENAI_API_KEY": "key-of-the-follower"})

    assert "published mutirao/second-" in second.out
    assert [task["state"] for task in mutirao.tasks()] == ["in_progress", "awaiting_user"]
    released.set()
    assert engine.wait().code == 0
    assert "second-" not in engine.out
    assert not any("follower" in str(request.headers) for request in model.requests)


def test_doctor_proves_each_part_without_calling_the_model(mutirao, model):
    states = {item["subject"]: item["state"] for item in mutirao("doctor", "--json").json()}

    assert [states[subject] for subject in ("git", "sandbox", "scanners", "home", "model")] == ["ok"] * 5
    assert model.requests == []


def test_doctor_names_every_fault_at_once(mutirao, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "sh").symlink_to(shutil.which("sh"))
    broken = {"PATH": folder, "MUTIRAO_MODEL": "nobody:thing", "MUTIRAO_HOME": "greeting.txt/home"}

    lines = mutirao("doctor", env=broken, expect=1).out.splitlines()

    assert [line.split()[1] for line in lines if line.startswith("✗")] == ["git", "sandbox", "home", "model"]


def test_the_demo_runs_to_a_merge_in_a_throwaway_home_saying_what_it_decided(mutirao, model, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    bare = dict.fromkeys(("MUTIRAO_HOME", "MUTIRAO_MODEL", "OPENAI_API_KEY"))

    shown = mutirao("demo", env=bare | {"TMPDIR": scratch, "XDG_DATA_HOME": scratch}).out

    story = ["approves this in your place", "correction 1 of 3", "if not text.strip():", "merges in your", "✓ Merged"]
    assert re.search(".*".join(map(re.escape, story)), shown, re.DOTALL), shown
    assert (list(scratch.iterdir()), model.requests) == ([], [])


@pytest.mark.long
def test_the_demo_decides_nothing_for_another_project(mutirao, model):
    model.script(sh("git push"))
    waiting = mutirao.run(check="", expect=3)

    mutirao("demo")

    assert [task["state"] for task in mutirao.tasks()] == ["in_progress", "merged"]
    assert [approval["id"] for approval in mutirao.approvals()] == [waiting["approval"]]


def test_the_hint_to_merge_works_from_the_folder_in_which_it_is_shown(mutirao, model, repo, tmp_path):
    mutirao("config", "--repo", Repo(tmp_path / "other").path)
    model.script(write("new.txt", "new"), done())
    mutirao.run()

    assert "`mutirao merge --all` lands 1 task" in mutirao("report").out
    (command,) = re.findall(r"`mutirao (.*)` lands", mutirao("report", cwd=tmp_path).out)
    mutirao(*shlex.split(command), cwd=tmp_path)
    assert "new.txt" in repo.files()
