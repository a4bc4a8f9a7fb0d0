"""What each forge must do for Mutirão. Gitea is real; GitHub and GitLab are stand-ins."""

import asyncio

import pytest
from support.gitea import needs_gitea

from mutirao.core.errors import Failed
from mutirao.repo.forges.accounts import Account, connect


@pytest.fixture
def ask(hosted):
    """Calls a method of the forge, as its user `robot`."""
    forge = connect(Account.read(hosted.kind, hosted.url, hosted.token), hosted.path)
    return lambda method, *arguments: asyncio.run(getattr(forge, method)(*arguments))


def test_it_knows_who_may_write(ask):
    assert ask("user") == "robot"
    people = ("maintainer", "robot", "reader", "stranger", "nobody-at-all")
    assert [name for name in people if ask("can_write", name)] == ["maintainer", "robot"]


def test_a_bad_token_is_named_and_not_shown(hosted):
    forge = connect(Account.read(hosted.kind, hosted.url, "not-the-token"), hosted.path)

    with pytest.raises(Failed, match="401") as raised:
        asyncio.run(forge.user())
    assert "not-the-token" not in str(raised.value)


def test_issues_are_read_by_number_and_by_label_across_pages(ask, hosted):
    plain, closed = hosted.open_issue("stranger", "Não", ""), hosted.open_issue("stranger", "Old", "")
    numbers = [hosted.open_issue("reader", f"Issue {n}", f"Text {n}") for n in range(hosted.page_size + 1)]
    for number in (closed, *numbers):
        hosted.label("maintainer", number, "for agents")
    hosted.close_issue(closed)

    issue = ask("issue", plain)
    assert (issue.title, issue.body, issue.author, issue.is_open) == ("Não", "", "stranger", True)
    assert not ask("issue", closed).is_open and ask("issue", 9999) is None
    assert [found.number for found in ask("labelled", "for agents")] == numbers
    assert ask("labelled", "unknown") == []


def test_a_labelling_says_who_made_it_and_whether_the_text_has_changed_since(ask, hosted):
    number = hosted.open_issue("stranger", "Title", "Text")
    assert ask("labelling", ask("issue", number), "agent") is None
    hosted.label("maintainer", number, "agent")

    labelling = ask("labelling", ask("issue", number), "agent")
    assert (labelling.by, labelling.edited_since) == ("maintainer", False)

    hosted.edit_issue("stranger", number, "Other text")
    assert ask("labelling", ask("issue", number), "agent").edited_since


def test_a_pull_request_is_opened_found_changed_and_closed(ask, hosted):
    hosted.push("lower", {"a": "a"})
    commit = hosted.push("mutirao/work", {"b": "b"})
    assert ask("find_pull", "mutirao/work") is None

    opened = ask("open_pull", "mutirao/work", "lower", "Title", "Body")
    assert (opened.state, opened.commit, opened.base) == ("open", commit, "lower") and str(opened.number) in opened.url
    assert ask("find_pull", "mutirao/work") == opened and ask("find_pull", "lower") is None
    with pytest.raises(Failed, match="already"):
        ask("open_pull", "mutirao/work", "lower", "Title", "Body")

    ask("describe_pull", opened.number, "Newer", "Newer body")
    ask("retarget_pull", opened.number, "main")
    assert ask("pull", opened.number).base == "main"
    assert [(one["title"], one["body"]) for one in hosted.pulls()] == [("Newer", "Newer body")]

    ask("close_pull", opened.number)
    assert ask("pull", opened.number).state == "closed" and ask("find_pull", "mutirao/work") is None


def test_a_merge_takes_only_the_commit_that_was_named(ask, hosted):
    stale = hosted.push("work", {"a": "old"})
    commit = hosted.push("work", {"a": "new"})
    number = ask("open_pull", "work", "main", "Title", "").number

    with pytest.raises(Failed):
        ask("merge_pull", number, stale)
    assert ask("pull", number).state == "open"

    ask("merge_pull", number, commit)
    assert ask("pull", number).state == "merged" and hosted.read("main", "a") == "new"


def test_remarks_come_with_their_authors_and_places_and_without_approvals(ask, hosted):
    hosted.push("work", {"a": "one\ntwo\n"})
    number = ask("open_pull", "work", "main", "Title", "").number
    assert ask("remarks", number) == []
    hosted.comment("stranger", number, "Chatter")
    hosted.review("maintainer", number, "Not yet", ("a", 2, "This line"))
    hosted.approve("maintainer", number, "Good")

    remarks = ask("remarks", number)

    assert sorted((one.text, one.author, one.in_review, one.place) for one in remarks) == [
        ("Chatter", "stranger", False, ""),
        ("Not yet", "maintainer", True, ""),
        ("This line", "maintainer", True, "a:2"),
    ]
    assert len({one.id for one in remarks}) == 3 and ask("remarks", number) == remarks


def test_only_checks_whose_latest_run_failed_are_listed(ask, hosted):
    commit = hosted.push("work", {"a": "a"})
    assert ask("failed_checks", commit) == []
    for name, state in [("flaky", "failure"), ("flaky", "success"), ("slow", "pending"), ("lint", "failure")]:
        hosted.report(commit, name, state, f"{name} says so")

    (failed,) = ask("failed_checks", commit)

    assert failed.name == "lint" and "lint says so" in failed.detail


@needs_gitea
@pytest.mark.parametrize("hosted", ["gitea"], indirect=True)
def test_a_job_of_gitea_actions_is_named_without_its_event_and_a_cancelled_one_has_not_failed(ask, hosted):
    commit = hosted.push("work", {"a": "a"})
    hosted.report(commit, "CI / test (3.12) (pull_request)", "failure", "Failing after 3s")
    hosted.report(commit, "CI / lint (push)", "failure", "Has been cancelled")

    assert [check.name for check in ask("failed_checks", commit)] == ["CI / test (3.12)"]
