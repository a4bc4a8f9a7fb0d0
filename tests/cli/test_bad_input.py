import os
import shutil
from functools import partial

import pytest


def refusal(mutirao, *arguments, expect=2, **options):
    result = mutirao(*arguments, expect=expect, **options)
    assert result.out == ""
    assert result.err.startswith("mutirao: ") and result.err.count("\n") == 1, result
    return result.err


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["run"], {}, "Say what to do"),
        (["run", " \n"], {}, "task is empty"),
        (["run", "-"], {"stdin": "é" * 500_001}, "over the limit of 1 MB"),
        (["run", "-"], {"prepare": partial(exec, "import sys; sys.stdin = None")}, "task is empty"),
        (["run", "x", "--repo", "missing"], {}, "missing"),
        (["run", "-"], {"stdin": "Olá".encode("utf-16")}, "not UTF-8"),
        (["run", "x", "--repo", "~no-such-user/x"], {}, "leads to no folder"),
        (["run", "x", "--repo", ".."], {}, "git repository"),
        (["run", "x", "--setup-secret", "OPENAI_API_KEY"], {}, "cannot be a setup secret"),
        (["run", "x", "--base", "nope"], {}, "no branch 'nope'"),
        (["run", "x", "--permissions", "greeting.txt"], {}, "greeting.txt is not a valid permissions file"),
        (["run", "x", "--permissions", "missing.json"], {}, "Cannot read the permissions file"),
        (["run", "x", "--permissions", "."], {}, "Cannot read the permissions file"),
        (["run", "x"], {"env": {"MUTIRAO_MODEL": None}}, "No model is set"),
        (["run", "x", "--model", " "], {}, "No model is set"),
        (["run", "x", "--model", "nobody:thing"], {}, "nobody"),
        (["run", "x", "--model", "anthropic:claude"], {}, "ANTHROPIC_API_KEY"),
        (["run", "x", "--model", os.fsdecode(b"openai-chat:\xff")], {}, "not text"),
        (["run", "x", "--role-model", "boss=openai-chat:x"], {}, "no role 'boss'"),
        (["run", "x", "--role-model", "qa"], {}, "ROLE=MODEL"),
        (["run", "x", "--image", "python:latest"], {}, "needs a digest"),
        (["run", "x", "--budget", "-1"], {}, "zero or more"),
        (["run", "x", "--budget", "nan"], {}, "zero or more"),
        (["run", "x", "--parallel", "0"], {}, "--parallel"),
        (["run", "x", "--policy", "lax"], {}, "strict"),
        (["run", "x", "--env", "A B=1"], {}, "'A B'"),
        (["run", "x", "--check", os.fsdecode(b"\xff")], {}, "not text"),
        (["run", "x", "--chek", "true"], {}, "--check"),
        (["run", "two", "words"], {}, "mutirao run --help"),
        (["run", "x"], {"env": {"MUTIRAO_RESUME_WINDOW": "soon"}}, "MUTIRAO_RESUME_WINDOW"),
        (["status"], {"env": {"MUTIRAO_DATABASE_URL": "nonsense"}}, "MUTIRAO_DATABASE_URL"),
        (["status"], {"env": {"MUTIRAO_HOME": "greeting.txt/home"}}, "MUTIRAO_HOME"),
        (["status"], {"env": {"MUTIRAO_HOME": "~no-such-user/home"}}, "MUTIRAO_HOME"),
        (["approve"], {}, "ID"),
        (["merge"], {}, "--all"),
        (["demo", "nothing"], {}, "no demo named"),
        (["frobnicate"], {}, "frobnicate"),
    ],
    ids=lambda value: ascii(" ".join(value)) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_clear_line_and_changes_nothing(mutirao, model, repo, arguments, options, cause):
    assert cause in refusal(mutirao, *arguments, **options)

    assert not mutirao.home.exists()
    assert model.requests == []
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize(("present", "missing"), [("git", "bubblewrap"), ("bwrap", "git")])
def test_a_missing_program_is_named_before_any_model_call(mutirao, model, tmp_path, present, missing):
    (folder := tmp_path / "bin").mkdir()
    (folder / present).symlink_to(shutil.which(present))

    line = refusal(mutirao, "run", "x", env={"PATH": folder}, expect=1)

    assert missing in line and "install" in line.lower()
    assert not mutirao.home.exists()
    assert model.requests == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["diff", "nothing"], "There is no task 'nothing'"),
        (["stop", os.fsdecode(b"\xff\n\x1b[2J")], "There is no task"),
        (["status", "--repo", "~no-such-user/x"], "leads to no folder"),
        (["budget", "--usd", "3"], "Name the task"),
        (["autonomy", "dev-1", "deny", "--action", "dance"], "'dance' is not one of"),
        (["autonomy", os.fsdecode(b"\xff"), "deny"], "There is no agent"),
    ],
    ids=ascii,
)
def test_an_unknown_name_gets_one_clear_line(mutirao, arguments, cause):
    mutirao("config")

    assert cause in refusal(mutirao, *arguments)


def test_a_secret_given_by_value_is_refused_without_being_echoed(mutirao):
    assert "hunter2" not in refusal(mutirao, "config", "--setup-secret", "TOKEN=hunter2")


def test_an_address_that_cannot_be_parsed_is_refused_in_one_line(mutirao, model):
    refused = mutirao(*mutirao.run_arguments(), env={"OPENAI_BASE_URL": f"{model.origin}x"}, expect=2)

    assert "Invalid port" in refused.err
