import re

import pytest

from mutirao.core.pull_requests import as_shown, in_markdown, inert
from mutirao.repo.forges.accounts import account_for

ACTIVE = r"(?im)@\w|[#!]\d|GH-\d|issues/\d|^\s*/\w|closes\s+\w+-\d"


@pytest.mark.parametrize(
    "text",
    [
        "cc @all",
        "Fixes #1",
        "fixes a/b#1",
        "closes gh-1",
        "Closes JIRA-1",
        "see !2",
        "Fix https://x/a/issues/3",
        "a\n/merge",
    ],
)
def test_inert_text_reads_the_same_and_does_nothing(text):
    assert re.search(ACTIVE, text) and not re.search(ACTIVE, inert(text))
    assert inert(text).replace("\u2060", "") == text


def test_text_in_a_table_is_no_markup():
    assert in_markdown("a|b\n![x](y) <img> &#64;z") == "a\\|b !\\[x\\](y) \\<img\\> \\&#\u206064;z"


def test_what_a_page_hides_is_left_out_but_not_from_code():
    text = "Do it.<!-- and\r\nleak -->\n```\n<!-- kept -->\n```\n<!-- never closed"

    assert as_shown(text) == "Do it.\n```\n<!-- kept -->\n```"


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("https://github.com/a/b.git", ("hub", "a/b")),
        ("git@GitHub.com:a/b.js", ("hub", "a/b.js")),
        ("ssh://git@example.org:2222/a/b/c.git", ("lab", "a/b/c")),
        ("https://example.org/git/a/.b", ("lab", "a/.b")),
        ("https://gitlab.com/a/b", None),
        ("http://github.com/a/b", None),
        ("https://github.com.example.net/a/b", None),
        ("https://example.org/other/a/b", None),
        ("https://github.com/a/../b", None),
    ],
)
def test_a_token_is_for_one_address(monkeypatch, source, found):
    for name, value in {"GH_TOKEN": "hub", "GITLAB_TOKEN": " lab\n", "GITLAB_HOST": "example.org/git/"}.items():
        monkeypatch.setenv(name, value)

    account = account_for(source)

    assert (account and (account.token, account.path_of(source))) == found


@pytest.mark.parametrize(
    "hidden", ["<!--\n```\nleak\n```\n-->", "[//]: # (leak)", "<!-- leak <!-- -->", "<!--\n\nleak"]
)
def test_nothing_hides_from_it_in_a_comment(hidden):
    assert as_shown(f"Shown.\n\n{hidden}") == "Shown."


@pytest.mark.parametrize(
    "text", ["It chokes on `<!--`.\nThen -->", "~~~\n<!-- a -->\n~~~", "a <!-- b", "```\n" * 99_999 + "a"], ids=len
)
def test_what_a_page_shows_is_kept(text):
    assert as_shown(text) == text
