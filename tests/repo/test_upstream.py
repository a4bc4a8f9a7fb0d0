import asyncio
import os

import pytest
from support.harness import Repo

from mutirao.core.errors import Failed, UsageError
from mutirao.repo.mirror import Mirror
from mutirao.repo.upstream import Local, Remote, follow, locate, publish, refresh

BRANCH = "mutirao/task"
HOOKS = ["reference-transaction", "post-merge", "post-checkout", "post-index-change", "pre-merge-commit", "pre-push"]


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


class Delivery:
    """A commit on the repository's tip that only the mirror has."""

    def __init__(self, repo, files):
        self.upstream, self.mirror = Local(str(repo.path)), Mirror(repo.path.with_name("mirror.git"))
        self.base = repo.git("rev-parse", "HEAD")
        author = Repo(repo.path.with_name("author"), files=None)
        author.git("pull", "--quiet", "--update-shallow", repo.path, "main")
        self.commit = author.commit(files)
        asyncio.run(refresh(self.upstream, self.mirror, "main", self.base))
        asyncio.run(refresh(Local(str(author.path)), self.mirror, "main", self.commit))

    def publish(self, *ours):
        asyncio.run(publish(self.upstream, self.mirror, BRANCH, self.commit, [self.base], set(ours)))

    def land(self):
        asyncio.run(self.upstream.land(self.mirror, "main", self.commit, self.base))


@pytest.fixture
def delivery(repo):
    return Delivery(repo, {"greeting.txt": "hello, world\n", "out": "ours", "new/file": "ours"})


def test_publishing_twice_makes_one_branch_and_touches_no_file(repo, delivery):
    delivery.publish()
    delivery.publish()

    assert repo.git("for-each-ref", "--format=%(refname:short) %(objectname)").splitlines() == [
        f"main {delivery.base}",
        f"{BRANCH} {delivery.commit}",
    ]
    assert repo.git("status", "--porcelain") == ""


def test_the_users_hooks_never_run(repo, delivery, tmp_path):
    for name in HOOKS:
        repo.write({f".git/hooks/{name}": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
        (repo.path / ".git/hooks" / name).chmod(0o755)
    repo.git("config", "core.fsmonitor", f"touch {tmp_path}/ran")

    asyncio.run(delivery.upstream.is_dirty())
    delivery.publish()
    delivery.land()

    assert (repo.path / "out").read_text() == "ours"
    assert not (tmp_path / "ran").exists()


def test_a_branch_that_the_user_committed_to_is_never_moved(repo, delivery):
    repo.git("switch", "--quiet", "--create", BRANCH)
    theirs = repo.commit({"mine.txt": "mine"})
    repo.git("switch", "--quiet", "main")

    with pytest.raises(Failed, match="has commits that Mutirão did not make"):
        delivery.publish(delivery.base)

    assert repo.git("rev-parse", BRANCH) == theirs


def test_a_branch_that_is_checked_out_is_never_moved(repo, delivery, tmp_path):
    repo.git("worktree", "add", "--quiet", "-b", BRANCH, tmp_path / "second")

    with pytest.raises(Failed, match=r"is checked out in .*second"):
        delivery.publish(delivery.base)

    assert repo.git("rev-parse", BRANCH) == delivery.base


@pytest.mark.parametrize("ignored", [False, True])
@pytest.mark.parametrize("name", ["greeting.txt", "out", "out/inner", "new", "new/file"])
def test_landing_overwrites_no_edited_untracked_or_ignored_file(repo, delivery, name, ignored):
    repo.git("config", "merge.autoStash", "true")
    repo.write({name: "mine", ".git/info/exclude": "out\nnew\n" if ignored else ""})

    with pytest.raises(Failed, match=f"would overwrite your own {name.partition('/')[0]}"):
        delivery.land()

    assert (repo.path / name).read_text() == "mine"
    assert repo.git("rev-parse", "main") == delivery.base


def test_landing_keeps_staged_and_untracked_work_whatever_the_merge_settings(repo, delivery):
    repo.git("config", "branch.main.mergeOptions", "--squash")
    repo.git("config", "merge.ff", "false")
    repo.write({"test_greeting.sh": "staged", "notes": "untracked"})
    repo.git("add", "test_greeting.sh")

    delivery.land()

    assert repo.git("rev-parse", "main") == delivery.commit
    assert repo.git("status", "--porcelain").splitlines() == ["M  test_greeting.sh", "?? notes"]


def test_landing_on_a_branch_that_is_not_checked_out_touches_no_file(repo, delivery):
    repo.git("switch", "--quiet", "--create", "other")

    delivery.land()

    assert repo.git("rev-parse", "main", "HEAD").split() == [delivery.commit, delivery.base]
    assert not (repo.path / "out").exists()


@pytest.mark.parametrize("place", ["checked out", "elsewhere", "remote"])
def test_landing_never_forces_a_branch_that_moved_meanwhile(repo, delivery, place):
    moved = repo.commit({"mine.txt": "mine"})
    if place != "checked out":
        repo.git("switch", "--quiet", "--detach")
    if place == "remote":
        delivery.upstream = Remote(repo.path.as_uri())

    with pytest.raises(Failed):
        delivery.land()

    assert repo.git("rev-parse", "main") == moved


def test_landing_waits_for_the_users_rebase_of_that_branch(repo):
    repo.commit({"second": "2"})
    delivery = Delivery(repo, {"out": "ours"})
    repo.git("-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "--quiet", "--interactive", "HEAD~")

    with pytest.raises(Failed, match="being rebased"):
        delivery.land()

    assert repo.git("rev-parse", "main") == delivery.base


def test_a_stray_git_variable_redirects_nothing(repo, delivery, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "author/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))

    delivery.land()

    assert (repo.git("rev-parse", "main"), repo.git("status", "--porcelain")) == (delivery.commit, "")


def test_a_repository_has_one_name_from_any_of_its_folders(repo, tmp_path):
    (repo.path / "inner").mkdir()
    (tmp_path / "link").symlink_to(repo.path / "inner")

    assert asyncio.run(locate(str(tmp_path / "link"))) == Local(str(repo.path))


@pytest.mark.parametrize(
    ("given", "words"),
    [("missing", "no such folder"), (".", "git init"), ("https://me:word@host.invalid/a.git", "holds a credential")],
)
def test_what_is_not_a_usable_repository_is_refused_with_the_cause(tmp_path, monkeypatch, given, words):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(UsageError, match=words):
        asyncio.run(locate(given))


def fetch(path):
    source = Local(str(path))
    return asyncio.run(follow(source, Mirror(path.with_name("mirror.git")), "main"))


def test_a_partial_clone_is_named_as_the_cause_and_works_once_the_advice_is_followed(repo, tmp_path):
    tip = repo.commit({"greeting.txt": "newer\n"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "--quiet", "--filter=blob:none", repo.path.as_uri(), clone := tmp_path / "clone")
    repo.path.rename(away := tmp_path / "away")  # some versions of git would get what is missing from there
    with pytest.raises(Failed, match="is a partial clone") as raised:
        fetch(clone)

    away.rename(repo.path)
    Repo.existing(clone).git(*raised.value.failure.advice.split("`")[1].split()[1:])
    assert fetch(clone) == tip


def test_a_repository_of_sha_256_is_named_as_the_cause(tmp_path):
    (path := tmp_path / "newer").mkdir()
    Repo.existing(path).git("init", "--quiet", "--initial-branch=main", "--object-format=sha256")
    Repo.existing(path).commit({"a": "a"})
    with pytest.raises(Failed, match="names its objects by SHA-256"):
        fetch(path)
