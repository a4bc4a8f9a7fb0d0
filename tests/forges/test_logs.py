"""What is taken out of a CI job's log before a model reads it."""

import asyncio
import base64
import time

import pytest
from team.test_scanning import TOKEN

from mutirao.repo.forges.logs import ending
from mutirao.team.secrets import SecretScanner

BEGIN, END = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASSWORD=sesame",
        "+ export DEPLOY_TOKEN_2='open sesame'",
        "  AWS_SECRET_ACCESS_KEY: sesame",
        '"APIKEY": "open sesame",',
        "> Authorization: Basic sesame",
        "fatal: unable to access https://ci:sesame@example.org/a.git",
        "redis://:sesame@cache",
        f"{BEGIN}\nsesame\n{END}",
    ],
)
def test_a_value_that_is_named_as_a_secret_is_masked(line):
    shown = ending(f"before\n{line}\nafter", 1000)
    assert "sesame" not in shown and shown.startswith("before\n") and shown.endswith("\nafter")


def test_what_explains_a_failure_stays():
    log = "KeyError: 'token'\n--- PASS: TestA\nassert API_KEY==key\nGET http://localhost:8000/a@b\nPASSED: 3"
    assert ending(log, 1000) == log


@pytest.mark.parametrize("secret", [TOKEN, f"{BEGIN}\n{'sesame' * 5}\n{'sesame' * 5}\n{END}"], ids=["token", "key"])
def test_no_cut_leaves_the_end_of_a_secret(secret):
    for characters in range(10, len(secret)):
        shown = ending(f"{'noise ' * 50}{secret}\nfailed", characters)
        assert len(shown) <= characters and shown.endswith("failed")
        assert TOKEN in shown or not (TOKEN[-3:] in shown or "sesame" in shown)


@pytest.mark.parametrize("filler", ["TOKEN_", "://a:", "://", BEGIN, "-----BEGIN ", 'TOKEN="'])
def test_a_long_line_does_not_take_quadratic_time(filler):
    start = time.process_time()
    ending(filler * (100_000 // len(filler)), 1000)
    assert time.process_time() - start < 2


@pytest.mark.parametrize("form", [TOKEN, base64.b64encode(f"user:{TOKEN}".encode()).decode()], ids=["plain", "encoded"])
def test_a_credential_that_the_scanner_knows_is_taken_out(form):
    texts = asyncio.run(SecretScanner().redact("a\nb", f"before\n{form}\nafter", ""))
    assert texts == ["a\nb", "before\n[a secret was removed]\nafter", ""]
