import os
import re
import signal

import pytest
from support.harness import wait_until
from support.model import call, done, sh, verdict, write

# It installs what the manifest names, and leaves a different stamp each time it runs.
SETUP = "mkdir -p deps && sh requirements.txt > deps/installed && date +%N > deps/stamp && touch ~/cached"
SECRET = "correct-horse-battery"


@pytest.fixture(autouse=True)
def manifest(repo):
    repo.commit({"requirements.txt": "echo first\n"})


def test_setup_runs_once_and_everyone_gets_a_private_copy_that_is_not_committed(mutirao, model, repo):
    look = sh("cat deps/installed deps/stamp; ls ~")
    model.script(look, sh("echo spoiled | tee deps/installed ~/junk > new.txt"), done(), qa=[look, verdict()])

    first = mutirao.run("--setup", SETUP, check="grep -q first deps/installed && echo 1 passed")
    repo.commit({"unrelated.txt": "text"})
    mutirao.run(task="Another task")

    seen = [request.last for request in model.requests if request.step == 1]
    assert len(seen) == 4 and len(set(seen)) == 1
    assert re.fullmatch(r"first\n\d+\ncached\n\[exit status 0\]", seen[0])
    assert repo.git("diff", "--name-only", f"main...{first['branch']}") == "new.txt"


def test_a_changed_manifest_is_installed_by_run_setup_and_again_for_the_gates(mutirao, model, repo):
    look = sh("cat deps/installed deps/stamp")
    model.script([write("requirements.txt", "echo second\n"), call("run_setup"), look], done(), qa=[look, verdict()])

    task = mutirao.run("--setup", SETUP, check="grep -q second deps/installed && echo 1 passed")

    ours, theirs = model.results[2], model.of("qa")[-1].last
    assert ours.startswith("second\n") and theirs.startswith("second\n") and ours != theirs
    assert repo.git("diff", "--name-only", "main", task["branch"]) == "requirements.txt"


def test_a_manifest_that_setup_fails_on_goes_back_with_the_output_and_the_refused_host(mutirao, model):
    broken = "echo no such package >&2; curl -fs https://refused.invalid/\n"
    model.script(write("requirements.txt", broken), done(), write("requirements.txt", "echo mended\n"), done())

    assert mutirao.run("--setup", SETUP)["state"] == "awaiting_user"

    correction = model.of("developer")[2].last
    assert "no such package" in correction and "refused.invalid:443" in correction


def test_run_setup_is_refused_where_there_is_no_setup(mutirao, model):
    model.script(call("run_setup"), done())

    mutirao.run("--setup", "")

    assert model.results[0].startswith("This project has no setup command")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--setup", "echo $((6 * 7))nd fault; false"), "failed on the base commit:\\n42nd fault"),
        (("--setup", "sleep 100", "--timeout", "1"), "timed out on the base commit"),
        (("--setup", "", "--services", "curl -fs https://refused.invalid/"), "refused.invalid:443 was refused"),
    ],
)
def test_setup_or_services_that_fail_block_before_any_model_call(mutirao, model, flags, reason):
    assert mutirao.run(*flags, expect=1)["state"] == "blocked"

    assert reason in str(mutirao.events())
    assert model.requests == []


@pytest.mark.parametrize("flags", [("--setup", "{}"), ("--setup", "", "--services", "{}")])
def test_a_sandbox_killed_under_setup_or_services_is_not_blamed_on_the_code(mutirao, flags):
    command = mutirao.start(*mutirao.run_arguments(*(flag.format("touch started; sleep 100") for flag in flags)))
    (started,) = wait_until(lambda: list(mutirao.home.glob("projects/*/*/*/workspace/started")))
    (info,) = started.parents[1].glob("run/*/info")

    os.kill(int(re.search(r'"child-pid": (\d+)', info.read_text())[1]), signal.SIGKILL)

    assert command.wait().code == 1
    assert {event["payload"]["origin"] for event in mutirao.events() if event["payload"].get("origin")} == {"infra"}


def test_variables_and_services_are_in_every_sandbox(mutirao, model):
    look = 'echo "$STAGE" | cat - deps /tmp/served && kill -0 "$(cat /tmp/server)"'
    model.script([sh(look), write("new.txt", "text")], done(), qa=[sh(look), verdict()])
    services = 'sleep 100 & echo $! > /tmp/server; echo "served $STAGE" > /tmp/served'
    flags = ("--env", "STAGE=a b=c", "--setup", 'echo "set up $STAGE" > deps', "--services", services)

    assert mutirao.run(*flags, check=f"{look} && echo 1 passed")["state"] == "awaiting_user"

    assert model.results[0] == model.of("qa")[-1].last == "a b=c\nset up a b=c\nserved a b=c\n[exit status 0]"


def run_with_secret(mutirao, setup, value=SECRET, **options):
    task = mutirao.run("--setup", setup, "--setup-secret", "TOKEN", env={"TOKEN": value}, **options)
    kept = [file for file in mutirao.home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert kept == []
    return task


@pytest.mark.parametrize("value", [SECRET, f"{{\n\n{SECRET}\n}}\n"])
def test_a_setup_secret_reaches_only_setup_on_the_base(mutirao, model, value):
    model.script([sh('cat deps; echo "[$TOKEN]"'), call("run_setup")], done())

    run_with_secret(mutirao, 'echo "{${#TOKEN}}" | tee deps', value)

    assert model.results == [f"{{{len(value)}}}\n[]\n[exit status 0]", "{0}\n[exit status 0]"]


@pytest.mark.parametrize(
    ("setup", "value", "reason"),
    [
        ("true", None, "Setup needs TOKEN"),
        ('echo "bad token $TOKEN"; false', SECRET, "bad token [secret]"),
        ("echo bad token $TOKEN; false", f"a\n{SECRET}\n", "bad token a [secret]"),
        ('echo "token=$TOKEN" > ~/.npmrc', SECRET, "Setup left a secret in home/.npmrc"),
    ],
)
def test_a_setup_secret_that_is_missing_printed_or_left_behind_blocks_and_is_stored_nowhere(
    mutirao, model, setup, value, reason
):
    assert run_with_secret(mutirao, setup, value, expect=1)["state"] == "blocked"

    assert reason in str(mutirao.events())
    assert model.requests == []
