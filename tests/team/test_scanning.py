import asyncio
import random
import re
import string
import zlib
from functools import partial

import pytest
from support.model import call, done, sh, write

from mutirao.core.changes import FileChange
from mutirao.team import scanning
from mutirao.team.secrets import SecretScanner

WORKFLOW = ".github/workflows/ci.yml"
EVAL = "def f(x):\n    return eval(x)\n"
PASSWORD = 'password = "{}"\n'.format("hunter" + "2hunter2")
BLOCKING = {
    "S102": "exec(x)",
    "S201": "from flask import Flask\napp = Flask(__name__)\napp.run(debug=True)",
    "S307": "eval(x)",
    "S323": "import ssl\nssl._create_unverified_context()",
    "S501": "import requests\nrequests.get(x, verify=False)",
    "S502": "import ssl\nssl.wrap_socket(ssl_version=ssl.PROTOCOL_SSLv3)",
    "S505": "from cryptography.hazmat.primitives.asymmetric import rsa\nrsa.generate_private_key(3, key_size=512)",
    "S506": "import yaml\nyaml.load(x)",
    "S507": "from paramiko import client\nc = client.SSHClient()\nc.set_missing_host_key_policy(client.AutoAddPolicy)",
    "S602": "import subprocess\nsubprocess.run(x, shell=True)",
    "S605": "import os\nos.system(x)",
    "S701": "import jinja2\njinja2.Environment(autoescape=False)",
}


def dummy_token():
    """In the shape of a GitHub token, checksum included. It is built here so that no scanner finds it in the tests."""
    alphabet = string.digits + string.ascii_uppercase + string.ascii_lowercase
    body = "".join(random.Random(7).choices(alphabet, k=30))
    checksum = "".join(alphabet[zlib.crc32(body.encode()) // 62**place % 62] for place in reversed(range(6)))
    return "gh" + f"p_{body}{checksum}"


TOKEN = dummy_token()


def workflow(command):
    return (
        f"on: issues\npermissions: {{}}\njobs:\n  a:\n    runs-on: ubuntu-latest\n    steps:\n      - run: {command}\n"
    )


INJECTION = workflow("echo ${{ github.event.issue.title }}")


def change(path, new, old=None, was=None):
    return FileChange(path, *(text.encode() if isinstance(text, str) else text for text in (old, new)), was or path)


def scan(*files, base="", waived=(), secrets=None):
    async def on_base(text):
        return text in base

    return asyncio.run(scanning.scan(files, secrets or SecretScanner(), on_base, waived))


def places(result):
    return [(finding.rule, finding.path, finding.line) for finding in result.blocking]


@pytest.mark.parametrize(
    "content",
    [f"\nkey = '{TOKEN}'\n", f"\nkey = '{TOKEN}'  # kingfisher:ignore gitleaks:allow\n", f"\0\1\n{TOKEN}\n"],
    ids=["plain", "suppressed", "binary"],
)
def test_a_credential_blocks_even_in_tests_and_is_never_quoted(content):
    result = scan(change("tests/data.txt", content))

    assert [(finding.secret, finding.line) for finding in result.blocking] == [(True, 2)]
    assert TOKEN not in repr(result)
    assert scan(change("tests/data.txt", content), waived=(result.findings[0].id,)).outcome == "fail"


@pytest.mark.parametrize(
    ("file", "rule", "line"),
    [
        (change("a.py", EVAL), "S307", 2),
        (change("a.py", EVAL.replace("(x)\n", "(x)  # noqa: S307\n")), "S307", 2),
        (change("a.py", "# ruff: noqa\n" + EVAL), "S307", 3),
        (change("a.py", "# ruff: disable[S307]\n" + EVAL), "S307", 3),
        (change("a.py", b"# coding: latin-1\n# \xe9\n" + EVAL.encode()), "S307", 4),
        (change("a.py", EVAL + EVAL, EVAL), "S307", 4),
        (change("a.py", EVAL, EVAL, was="tests/a.py"), "S307", 2),
        (change("a.py", EVAL, EVAL, was="a.txt"), "S307", 2),
        (change("build/a.py", "import subprocess\nsubprocess.run(input(), shell=True)\n"), "S602", 2),
        (change("a.ini", "\f\n" + PASSWORD), "plain-password", 2),
        (change("a.js", PASSWORD.strip() + " " * 3000), "plain-password", 1),
        (change("a.txt", "AK" + "IA" + "Q7ZP" * 4), "aws-access-key-id", 1),
        (change(WORKFLOW, INJECTION), "template-injection", 7),
        (change(WORKFLOW, INJECTION.rstrip() + " # zizmor: ignore[template-injection]\n"), "template-injection", 7),
        (change(WORKFLOW, INJECTION, INJECTION, was="draft.yml"), "template-injection", 7),
        (change(WORKFLOW, "name: no jobs\n"), "invalid-workflow", 1),
        (change(WORKFLOW, "jobs: ["), "invalid-workflow", 1),
        (change(WORKFLOW, b"name: \xff\n"), "invalid-workflow", 1),
    ],
)
def test_a_dangerous_addition_blocks_whatever_suppresses_it(file, rule, line):
    result = scan(file)

    assert (result.outcome, places(result)) == ("fail", [(rule, file.path, line)])


@pytest.mark.parametrize(
    "files",
    [
        [change("tests/test_a.py", "assert eval('1')\n" + PASSWORD)],
        [change("a.py", "import hashlib, subprocess\nassert hashlib.md5()\nsubprocess.run('ls', shell=True)\n")],
        [change("a.py", "def broken(:\n")],
        [change("a.py", 'password = "changeme123"\n')],
        [change("a.py", "import os\n" + EVAL + PASSWORD, EVAL + PASSWORD)],
        [change("b.py", EVAL, EVAL, was="a.py")],
        [change("a.py", None, EVAL), change("b.py", "import os\n" + EVAL)],
        [change("a.txt", f"more\n{TOKEN}\n", f"{TOKEN}\n")],
        [change("a.txt", None, TOKEN)],
        [change(WORKFLOW, workflow("make"))],
        [change(WORKFLOW, "name: CI\n" + INJECTION, INJECTION)],
    ],
)
def test_what_is_harmless_or_was_there_before_passes(files):
    assert scan(*files).outcome == "pass"


def test_the_manual_lists_exactly_the_python_rules_that_block(pytestconfig):
    assert set(re.findall(r"\bS\d{3}\b", (pytestconfig.rootpath / "docs/gates.md").read_text())) == BLOCKING.keys()
    assert BLOCKING.keys() == scanning._BLOCKING_PYTHON


def test_each_of_those_rules_is_still_one_that_ruff_reports():
    files = [change(f"{rule}.py", source) for rule, source in BLOCKING.items()]
    assert {(rule, path) for rule, path, _ in places(scan(*files))} == {(rule, f"{rule}.py") for rule in BLOCKING}


def test_a_copied_finding_is_reported_where_it_is_new():
    assert places(scan(change("a.py", EVAL), change("b.py", EVAL + "f(1)\n", EVAL))) == [("S307", "a.py", 2)]


def test_a_credential_from_elsewhere_on_the_base_passes():
    assert scan(change("a.txt", f"{TOKEN}\n{PASSWORD}"), base=TOKEN + PASSWORD).outcome == "pass"


def test_a_waiver_follows_its_line_and_covers_no_other():
    waived = (scan(change("a.py", EVAL)).blocking[0].id,)

    assert scan(change("a.py", "import os\n" + EVAL), waived=waived).outcome == "pass"
    assert scan(change("a.py", EVAL.replace("x", "y")), waived=waived).outcome == "fail"


def test_languages_without_a_scanner_are_named():
    files = [change(name, "x\n") for name in ("a.go", "a.ts", "b.tsx", "a.py", "a.md")]

    assert scan(*files, change("gone.rb", None, "x")).unscanned == ("Go", "TypeScript")


@pytest.mark.parametrize("file", [change("a.py", "x = 1\n"), change(WORKFLOW, workflow("make"))])
@pytest.mark.parametrize("script", [None, "kill -9 $$", "echo nonsense", "while :; do :; done"])
def test_a_scanner_that_is_missing_crashes_or_hangs_could_not_run(tmp_path, monkeypatch, file, script):
    program = tmp_path / "scanner"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    monkeypatch.setattr(scanning, "scanner_program", lambda name: program)
    if "while" in (script or ""):
        monkeypatch.setattr(scanning, "_SECONDS", 0.2)

    result = scan(file)

    assert result.outcome == "could_not_run"
    assert result.error


def test_a_secret_scanner_that_fails_to_load_could_not_run_and_is_loaded_again(monkeypatch):
    secrets = SecretScanner()
    with monkeypatch.context() as patch:
        patch.setattr("mutirao.team.secrets.load_scanner", lambda: 1 / 0)
        assert scan(change("a.txt", "x"), secrets=secrets).outcome == "could_not_run"

    assert scan(change("a.txt", "x"), secrets=secrets).outcome == "pass"


@pytest.mark.parametrize("mend", ["rm .env", "echo .env > .gitignore"])
def test_a_secret_that_a_correction_takes_out_never_reaches_the_users_repository(mutirao, model, repo, mend):
    model.script([write(".env", f"KEY={TOKEN}\n"), write("new.txt", "new"), done()], [sh(mend), done()])

    task = mutirao.run()

    assert (task["state"], task["rounds"]) == ("awaiting_user", 1)
    assert ".env:1: a credential is in the change" in model.of("developer")[1].last
    objects = repo.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)").splitlines()
    assert not any(TOKEN in repo.git("cat-file", *line.split()) for line in objects if not line.startswith("tree"))


def test_a_secret_in_the_summary_is_not_published_and_cannot_be_waived(mutirao, model, repo):
    model.script([write("new.txt", "new"), done(f"Use {TOKEN} here.")], call("report_blocked", reason="It is needed."))

    task = mutirao.run(expect=1)

    (finding,) = task["evidence"]["scan"]["findings"]
    assert finding["path"] == "(commit message)"
    assert "cannot be waived" in mutirao("waive", task["id"], finding["id"], expect=2).err
    assert "Nobody can waive" in model.of("developer")[-1].last
    assert repo.git("branch", "--list", "mutirao/*") == ""


def test_a_secret_already_on_the_base_does_not_fail_the_task(mutirao, model, repo):
    repo.commit({"old.txt": f"{TOKEN}\n{PASSWORD}"})
    model.script([sh("cp old.txt copy.txt"), done()])

    assert mutirao.run()["rounds"] == 0


def test_a_person_waives_each_finding_and_the_suppression_stays_flagged(mutirao, model):
    files = [write("a.py", EVAL.replace("(x)\n", "(x)  # noqa\n")), write("b.py", EVAL)]
    model.script([*files, done()], call("report_blocked", reason="False alarms."))
    task = mutirao.run(expect=1)
    first, second = (finding["id"] for finding in task["evidence"]["scan"]["findings"])

    assert first in mutirao("waive", task["id"], "unknown", expect=2).err
    for _ in range(2):
        assert mutirao("waive", task["id"], first).out.endswith(f"Still blocking: {second}.\n")
    shown = mutirao("status", task["id"]).out
    assert "1 blocking finding" in shown and f"mutirao waive {task['id']} {second}" in shown
    mutirao("waive", task["id"], second)
    task = mutirao.work()

    assert (task["state"], task["flags"]) == ("awaiting_user", ["suppressions were added: a.py"])
    assert task["evidence"]["scan"]["waived"] == [first, second]
    assert [event["type"] for event in mutirao.events()].count("task.finding_waived") == 2
    assert "a finding waived" in mutirao("status").out


def test_a_scan_that_could_not_run_blocks_without_a_round_and_resumes_at_the_scan(mutirao, model):
    model.script([write("a.py", "x = 1\n"), done()])
    no_time_to_scan = partial(exec, "from mutirao.team import scanning; scanning._SECONDS = 0")

    task = mutirao.run(expect=1, prepare=no_time_to_scan)

    assert (task["failure"]["origin"], task["rounds"], task["branch"]) == ("infra", 0, None)
    mutirao("resume", task["id"])
    assert mutirao.work()["state"] == "awaiting_user"
    assert [request.role for request in model.requests] == ["developer", "qa"]
