"""Requests to a forge, and what is peculiar to the APIs of GitHub and GitLab."""

import asyncio
import ssl
import subprocess
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from support.harness import Repo
from support.stand_in import Reply

from mutirao.core.errors import Failed
from mutirao.repo.forges import api
from mutirao.repo.forges.accounts import Account, connect
from mutirao.repo.forges.github import api_addresses

NOW, COMMIT = 1_800_000_000, "c" * 40


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses that were asked for, on a clock that only they move."""
    asked = []

    async def sleep(seconds):
        if seconds > 0:
            asked.append(seconds)

    clock = SimpleNamespace(time=lambda: NOW + sum(asked), strftime=time.strftime, localtime=time.gmtime)
    monkeypatch.setattr(api, "time", clock)
    monkeypatch.setattr(api, "asyncio", SimpleNamespace(sleep=sleep, wait_for=asyncio.wait_for))
    return asked


@pytest.fixture(params=["github", "gitlab"])
def stand_in(request):
    return request.getfixturevalue(request.param)


def ask(stand_in, method, *arguments):
    forge = connect(Account.read(stand_in.kind, stand_in.url, stand_in.token), stand_in.path)
    return asyncio.run(getattr(forge, method)(*arguments))


def test_a_second_request_is_conditional_and_reuses_the_answer_until_it_changes(stand_in):
    number = stand_in.open_issue("reader", "Title", "Text")
    assert ask(stand_in, "issue", number) == ask(stand_in, "issue", number)
    stand_in.edit_issue("reader", number, "Newer")

    assert ask(stand_in, "issue", number).body == "Newer"
    assert [request.reply.status for request in stand_in.requests] == [200, 304, 200]


def test_a_full_page_that_has_not_changed_does_not_hide_the_next(github):
    for more in (github.page_size, 1):
        for _ in range(more):
            github.label("maintainer", github.open_issue("reader", "Title", ""), "agent")
        assert len(ask(github, "labelled", "agent")) == len(github.issues)


def test_a_link_to_another_host_is_not_followed_there(github, site):
    github.interruptions = [
        Reply(200, [], {"Link": f'<http://{site.address}/elsewhere?state=open&page=2>; rel="next"'})
    ]

    assert ask(github, "labelled", "agent") == []

    first, second = github.requests
    assert (second.path, second.query["page"], site.requests) == (first.path, "2", [])


def test_a_redirect_is_named_and_not_followed(github, site):
    github.interruptions = [Reply(301, {"message": "Moved Permanently"}, {"Location": f"http://{site.address}/"})]

    with pytest.raises(Failed, match="adopt its new URL"):
        ask(github, "pull", 1)
    assert site.requests == []


def spent(prefix, seconds):
    return {f"{prefix}-Remaining": "0", f"{prefix}-Reset": str(NOW + seconds)}


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("github", lambda wait: Reply(403, {"message": "API rate limit exceeded"}, spent("X-RateLimit", wait))),
        ("github", lambda wait: Reply(403, {"message": "A secondary rate limit"}, {"Retry-After": str(wait)})),
        ("gitlab", lambda wait: Reply(429, b"Retry later\n", spent("RateLimit", wait))),
        ("gitlab", lambda wait: Reply(429, b"Retry later\n", {"Retry-After": str(wait)})),
    ],
)
def test_a_rate_limit_is_waited_out_when_short_and_named_when_long(request, waits, kind, limit):
    forge = request.getfixturevalue(kind)
    forge.interruptions = [limit(7)]
    assert ask(forge, "user") == "robot" and waits == [7]

    forge.interruptions = [limit(3600)]
    for _ in range(2):
        with pytest.raises(Failed, match="limits our requests until 09:00"):
            ask(forge, "user")
    assert len(forge.requests) == 3 and waits == [7]


def test_a_secondary_limit_that_names_no_time_is_not_taken_for_a_refusal(github):
    github.interruptions = [Reply(403, {"message": "You have exceeded a secondary rate limit."})]

    with pytest.raises(Failed, match="limits our requests until 08:01"):
        ask(github, "user")


def test_a_server_error_is_retried_for_a_read_and_never_for_a_write(github, waits):
    github.interruptions = [Reply(502), Reply(503)]
    assert ask(github, "user") == "robot" and waits == [0.5, 2]

    github.interruptions = [Reply(502)] * 5
    with pytest.raises(Failed, match="502"):
        ask(github, "open_pull", "work", "main", "Title", "")
    with pytest.raises(Failed, match="502"):
        ask(github, "user")
    assert [request.method for request in github.requests[3:]] == ["POST", *["GET"] * 4]


def self_signed(file):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=127.0.0.1")
    validity = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity).sign(key, None)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(Encoding.PEM))
    return file


def test_a_certificate_that_is_not_trusted_is_named_and_not_retried(waits, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(self_signed(tmp_path / "server.pem"))

    async def ask_over_tls():
        async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=context) as server:
            await api.Api(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", "token").get("/user")

    with pytest.raises(Failed, match=r"certificate of 127.0.0.1:\d+ is not trusted.*self.signed"):
        asyncio.run(ask_over_tls())
    assert waits == []


def test_a_server_without_tls_is_named_and_not_retried(github, waits):
    with pytest.raises(Failed, match=f"start its address with {github.url}"):
        asyncio.run(api.Api(github.url.replace("http:", "https:"), github.token).get("/user"))
    assert waits == []


def test_gitea_is_given_time_to_see_a_branch_and_to_check_a_merge_but_a_refusal_is_final(github, waits):
    server = github  # any will do
    gitea = connect(Account.read("gitea", server.url, server.token), server.path)
    settings, later = (
        Reply(200, {"allow_merge_commits": True, "default_merge_style": "merge"}),
        "Please try again later",
    )

    server.interruptions = [Reply(404), Reply(409, {"message": "It exists"})]
    with pytest.raises(Failed, match="It exists"):
        asyncio.run(gitea.open_pull("work", "main", "Title", ""))
    server.interruptions = [settings, Reply(405, {"message": later}), Reply(405, {"message": "Not approved"})]
    with pytest.raises(Failed, match="Not approved"):
        asyncio.run(gitea.merge_pull(1, COMMIT))

    assert waits == [0.25, 0.25]


def test_each_form_of_error_reaches_the_message_without_the_token(gitlab):
    for body, shown in [
        ({"message": "Validation Failed", "errors": [{"field": "base", "code": "invalid"}]}, "Failed.*base.*invalid"),
        ({"message": {"title": ["is too long"]}}, "title.*is too long"),
        ({"message": ["Another open merge request"]}, "Another open merge request"),
        ({"error": "insufficient_scope", "error_description": "It needs api"}, "insufficient_scope It needs api"),
        ({"message": f"No use for {gitlab.token}"}, r"No use for \[token\]"),
        (b"<html>", "400: Bad Request"),
    ]:
        gitlab.interruptions = [Reply(400, body)]
        with pytest.raises(Failed, match=shown):
            ask(gitlab, "close_pull", 1)


def test_git_clones_freely_and_pushes_only_with_the_token(stand_in, tmp_path):
    def git(*arguments, token):
        env = {"PATH": "/usr/bin:/bin", "GIT_TERMINAL_PROMPT": "0"} | Account(
            stand_in.kind, stand_in.url, token
        ).for_git()
        return subprocess.run(["git", *arguments], cwd=tmp_path, env=env, capture_output=True).returncode

    assert git("clone", stand_in.source, "clone", token="wrong") == 0
    Repo.existing(tmp_path / "clone").commit({"a": "pushed"})

    assert git("-C", "clone", "push", token="wrong") != 0
    assert git("-C", "clone", "push", token=stand_in.token) == 0 and stand_in.read("main", "a") == "pushed"


def test_a_new_title_or_an_edit_with_a_tick_counts_until_the_next_labelling(stand_in):
    number = stand_in.open_issue(None, "Title", "- [ ] Read")
    for change, text in ((stand_in.rename_issue, "Other"), (stand_in.edit_issue, "- [x] Read\nAnd more")):
        stand_in.label("reader", number, "agent")
        change("stranger", number, text)
        assert ask(stand_in, "labelling", ask(stand_in, "issue", number), "agent").edited_since

    stand_in.label("maintainer", number, "agent")
    stand_in.label("reader", number, "other")
    issue = ask(stand_in, "issue", number)
    labelling = ask(stand_in, "labelling", issue, "agent")
    assert (issue.author, labelling.by, labelling.edited_since) == ("ghost", "maintainer", False)


def test_forks_bots_and_deleted_accounts_are_left_out(stand_in):
    number = stand_in.add_pull("main", "main", from_fork=True).number
    for who in ("some-bot", "ghost", None, "reader"):
        stand_in.comment(who, number, "Hello")

    assert ask(stand_in, "find_pull", "main") is None
    assert [remark.author for remark in ask(stand_in, "remarks", number)] == ["reader"]


def test_a_merge_waits_until_the_forge_has_seen_the_push_and_checked_it(stand_in):
    stand_in.push("mutirao/work", {"a": "old"})
    pull = stand_in.add_pull("mutirao/work", "main", body=f"Closes #{stand_in.open_issue('reader', 'Title', '')}")
    pull.behind = pull.unready = 2

    ask(stand_in, "merge_pull", pull.number, stand_in.push("mutirao/work", {"a": "new"}))

    assert (pull.style, stand_in.read("main", "a"), ask(stand_in, "issue", 1).is_open) == ("merge", "new", False)


def test_github_has_its_api_in_three_kinds_of_place():
    assert api_addresses("https://github.com") == ("https://api.github.com", "https://api.github.com/graphql")
    assert api_addresses("https://acme.ghe.com") == ("https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql")
    assert api_addresses("https://notghe.com") == ("https://notghe.com/api/v3", "https://notghe.com/api/graphql")


def test_github_tells_an_app_its_name_through_graphql_and_a_refused_query_is_named(github):
    github.interruptions = [github.forbidden]
    assert ask(github, "user") == "robot"

    github.interruptions = [github.forbidden, Reply(200, {"data": None, "errors": [{"message": "Not for you"}]})]
    with pytest.raises(Failed, match="Not for you"):
        ask(github, "user")


def test_github_s_pull_requests_are_not_issues_and_its_pending_reviews_are_not_remarks(github):
    number, pull = github.open_issue("reader", "Title", ""), github.add_pull("main", "main")
    github.label("maintainer", number, "Now, please")
    pull.labels.append("Now, please")
    github.review("robot", pull.number, "Draft", ("a", 1, "Draft"), state="PENDING")
    github.review("maintainer", pull.number, "Good", ("a", 1, "But this"), state="APPROVED")

    assert [issue.number for issue in ask(github, "labelled", "now, please")] == [number]
    assert ask(github, "issue", pull.number) is None
    assert [remark.text for remark in ask(github, "remarks", pull.number)] == ["But this"]


def test_github_merges_in_the_first_way_that_the_repository_and_the_branch_allow(github):
    commit, pull = github.push("work", {"a": "a"}), github.add_pull("work", "main")
    github.methods, github.methods_of_branch = {"squash", "rebase"}, {"merge", "rebase"}

    ask(github, "merge_pull", pull.number, commit)

    assert [one.body["merge_method"] for one in github.requests if one.method == "PUT"] == ["squash", "rebase"]
    assert github.read("main", "a") == "a"


def test_github_squashes_where_the_branch_needs_a_linear_history(github):
    commit, pull = github.push("work", {"a": "a"}), github.add_pull("work", "main")
    github.needs_linear_history = True

    ask(github, "merge_pull", pull.number, commit)

    assert pull.style == "squash"


@pytest.mark.parametrize("may_read_checks", [True, False])
def test_github_s_jobs_count_by_the_latest_run_of_each_workflow(github, may_read_checks):
    github.may_read_checks = may_read_checks
    runs = [(1, "flaky", "failure"), (1, "flaky", "success"), (2, "test", "timed_out"), (3, "test", "success")]
    for run in (*runs, (4, "slow", None), (5, "stopped", "cancelled")):
        github.run_job(COMMIT, *run)
    github.report(COMMIT, "outside", "error", None)

    assert [check.name for check in ask(github, "failed_checks", COMMIT)] == ["test", "outside"]


def test_a_github_job_s_log_is_read_once_up_to_its_error_and_its_host_gets_no_token(github, gitlab):
    storage = gitlab  # any other server will do
    lines = [*["noise"] * 20_000, "DB_PASSWORD=sesame", "noise"]
    lines += [f"\x1b[31m1 != 2\x1b[0m {github.token}", "##[error]Exit code 1.", "Cleaning up"]
    storage.interruptions = [Reply(200, "".join(f"2027-01-01T10:00:00.1234567Z {line}\n" for line in lines).encode())]
    notes = [("failure", "a.py", 3, "Undefined name"), ("warning", "b.py", 1, "Deprecated")]
    github.run_job(COMMIT, 1, "test", "failure", f"{storage.url}/log", notes)

    (failed,) = ask(github, "failed_checks", COMMIT)

    assert failed.detail.startswith("a.py:3: Undefined name\n") and len(failed.detail) < api.DETAIL
    assert "noise\n1 != 2 [token]\n##[error]Exit code 1.\nhttp" in failed.detail and "Deprecated" not in failed.detail
    assert "sesame" not in failed.detail and ask(github, "failed_checks", COMMIT) == [failed]
    assert [request.headers.get("Authorization") for request in storage.requests] == [None]


def test_gitlab_s_jobs_come_with_the_end_of_their_logs_unless_they_may_fail(gitlab):
    gitlab.report(COMMIT, "optional", "failure", None, allow_failure=True)
    log = (
        "noise\n" * 9000
        + "DB_PASSWORD=sesame\nnoise\n\x1b[31m1 != 2\x1b[0m\r\nsection_end:1:step_script\r\x1b[0KERROR: Job failed\n"
    )
    gitlab.report(COMMIT, "test", "failure", None, log=log)

    (failed,) = ask(gitlab, "failed_checks", COMMIT)

    assert (
        failed.detail.endswith("noise\n1 != 2\nERROR: Job failed")
        and api.DETAIL - 10 < len(failed.detail) <= api.DETAIL
    )
    assert "sesame" not in failed.detail


def test_gitlab_s_pipeline_on_a_trial_merge_counts_only_for_the_commit_that_was_merged(gitlab):
    commit = gitlab.push("work", {"a": "old"})
    gitlab.report(gitlab.trial_merge(gitlab.add_pull("work", "main").number), "test", "failure", None)

    assert [check.name for check in ask(gitlab, "failed_checks", commit)] == ["test"]
    assert ask(gitlab, "failed_checks", gitlab.push("work", {"a": "new"})) == []


def test_gitlab_is_given_time_to_see_a_branch_and_runs_no_quick_action_from_a_description(gitlab):
    gitlab.interruptions = [Reply(400, {"message": {"source_branch": ["does not exist"]}})]

    number = ask(gitlab, "open_pull", "main", "main", "Title", "/merge\nText").number
    ask(gitlab, "describe_pull", number, "Title", "Text\n\r/approve\na/b")

    assert gitlab.quick_actions == [] and gitlab.pulls()[0]["body"] == "Text\n /approve\na/b"


def test_gitlab_is_given_a_minute_before_a_branch_counts_as_missing(gitlab, waits):
    with pytest.raises(Failed, match="does not exist"):
        ask(gitlab, "open_pull", "missing", "main", "Title", "")
    assert 60 <= sum(waits) < 70


def test_gitlab_says_why_it_does_not_merge_and_squashes_where_it_must(gitlab):
    commit, pull = gitlab.push("work", {"a": "a"}), gitlab.add_pull("work", "main")
    pull.state = "locked"
    assert ask(gitlab, "find_pull", "work").state == "open"
    with pytest.raises(Failed, match=r"405.*not_open"):
        ask(gitlab, "merge_pull", pull.number, commit)

    pull.state, gitlab.may_merge = "open", False
    with pytest.raises(Failed, match="does not let the token's user merge into main"):
        ask(gitlab, "merge_pull", pull.number, commit)

    gitlab.may_merge, gitlab.squash_option = True, "always"
    ask(gitlab, "merge_pull", pull.number, commit)
    assert pull.style == "squash"


def test_gitlab_s_answer_to_a_merge_is_not_taken_for_the_merge(gitlab):
    pull = gitlab.add_pull("main", "main")
    ready = {"iid": pull.number, "state": "opened", "sha": pull.commit}
    answers = ({}, ready, ready | {"state": "locked"}, ready | {"merge_error": "A hook declined"})
    gitlab.interruptions = [Reply(200, answer) for answer in answers]

    with pytest.raises(Failed, match="A hook declined"):
        ask(gitlab, "merge_pull", pull.number, pull.commit)


def test_a_gitlab_comment_long_before_an_approval_is_not_its_summary(gitlab):
    pull = gitlab.add_pull("main", "main")
    gitlab.comment("maintainer", pull.number, "Earlier")
    pull.remarks[0].at -= 60
    gitlab.approve("maintainer", pull.number, "")

    assert [(one.text, one.in_review) for one in ask(gitlab, "remarks", pull.number)] == [("Earlier", False)]
