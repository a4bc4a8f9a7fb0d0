import pytest
from support.harness import FILES, Repo
from support.model import done, sh, write


@pytest.fixture
def deliver(mutirao, model):
    """Run a task that writes these files."""

    def run(files, *flags, **options):
        model.script([*(write(path, content) for path, content in files.items()), done()])
        return mutirao.run(*flags, **options)

    return run


GREETING = {"greeting.txt": "hello, world\n"}


def test_uncommitted_edits_survive_and_an_overlap_is_refused(mutirao, repo, deliver):
    repo.write({"greeting.txt": "hello, me\n", "test_greeting.sh": "false\n"})
    task = deliver(GREETING)

    assert "would overwrite your own greeting.txt" in mutirao("merge", task["id"], expect=1).err
    assert (repo.path / "greeting.txt").read_text() == "hello, me\n"

    repo.git("restore", "greeting.txt")
    mutirao("merge", task["id"])

    assert (repo.path / "test_greeting.sh").read_text() == "false\n"
    assert "already merged" in mutirao("merge", task["id"], expect=1).err
    assert repo.git("rev-parse", "main") == task["commit"]


def test_a_moved_base_gets_a_real_merge_that_is_checked_again(mutirao, repo, deliver):
    task = deliver(GREETING)
    moved = repo.commit({"test_more.sh": "true\n"})

    mutirao("merge", task["id"])

    assert repo.git("log", "-1", "--format=%P").split() == [moved, task["commit"]]
    checked = mutirao.payloads("gate.checked")[-1]
    assert (checked["commit"], checked["result"]["summary"]) == (repo.git("rev-parse", "main"), "2 tests passed")


def test_a_merge_that_breaks_the_check_goes_back_and_lands_nothing(mutirao, model, repo, deliver):
    task = deliver(GREETING)
    moved = repo.commit({"test_short.sh": "! grep -q world greeting.txt\n"})

    mutirao("merge", task["id"], expect=1)

    assert repo.git("rev-parse", "main") == moved
    model.script([write("greeting.txt", "hello, all\n"), done()])
    assert repo.git("rev-parse", f"{mutirao.work()['branch']}~") == moved
    assert "failed on a clean checkout of your commit: the check exited" in model.of("developer")[-1].last


def test_two_tasks_on_one_line_conflict_and_the_second_passes_the_gates_again(mutirao, model, repo, deliver):
    first, second = deliver(GREETING), deliver({"greeting.txt": "hello, moon\n", "moon.txt": "moon"})

    mutirao("merge", "--all", expect=1)

    assert repo.git("rev-parse", "main") == first["commit"]
    model.script(done(), [sh("cat greeting.txt"), done()], [write("greeting.txt", "hello, both\n"), done()])
    task = mutirao.work()
    last = model.of("developer")[-1]
    assert "hello, world\n=======\nhello, moon" in last.results[-2]
    assert "Conflict markers remain in greeting.txt" in last.last
    assert (task["rounds"], len(model.of("qa"))) == (2, 3)

    mutirao("merge", second["id"])

    assert [(repo.path / name).read_text() for name in ("greeting.txt", "moon.txt")] == ["hello, both\n", "moon"]
    mutirao("doctor", "--verify")


def test_commits_dropped_from_a_rewritten_base_do_not_come_back(mutirao, repo, deliver):
    dropped = repo.commit({"mistake.txt": "oops"})
    task = deliver(GREETING)
    repo.git("reset", "--quiet", "--hard", "HEAD~")

    mutirao("merge", task["id"])

    assert (repo.files(), (repo.path / "greeting.txt").read_text()) == (sorted(FILES), "hello, world\n")
    assert dropped not in repo.git("rev-list", "main")


def test_a_merge_takes_only_the_commit_that_the_person_saw(mutirao, model, repo, deliver):
    seen = deliver(GREETING)
    mutirao("diff", seen["id"])
    mutirao("say", seen["id"], "Add a file too.")
    assert "is in_progress" in mutirao("merge", seen["id"], expect=1).err
    model.script([write("more.txt", "more"), done()])
    task = mutirao.work()

    assert "that you saw" in mutirao("merge", task["id"], expect=1).err
    assert "changed after you last read" in mutirao("merge", "--all", expect=None).out
    mutirao("diff", task["id"])
    assert "that you saw" in mutirao("merge", task["id"], "--commit", seen["commit"], expect=1).err
    mutirao("merge", task["id"])

    assert repo.git("rev-parse", "main") == task["commit"]


def test_commits_that_the_user_added_to_the_branch_are_kept_and_not_merged(mutirao, repo, deliver):
    task = deliver(GREETING)
    repo.git("switch", "--quiet", task["branch"])
    theirs = repo.commit({"mine.txt": "mine"})

    assert "the gates never saw" in mutirao("merge", task["id"]).out
    assert repo.git("rev-parse", "main", task["branch"]).split() == [task["commit"], theirs]


def test_a_gone_base_branch_is_named_and_a_gone_task_branch_loses_nothing(mutirao, repo, deliver):
    task = deliver(GREETING)
    repo.git("branch", "--delete", "--force", task["branch"])
    repo.git("branch", "--move", "main", "renamed")
    assert "base branch main is gone" in mutirao("merge", task["id"], expect=1).err

    repo.git("branch", "--move", "renamed", "main")
    mutirao("merge", task["id"])

    assert repo.git("rev-parse", "main") == task["commit"]


def test_a_branch_that_was_merged_by_hand_is_only_recorded(mutirao, repo, deliver):
    task = deliver(GREETING)
    repo.git("merge", "--quiet", "--no-ff", "--no-edit", task["branch"])
    tip = repo.git("rev-parse", "main")

    mutirao("merge", task["id"])

    assert (mutirao.task()["state"], repo.git("rev-parse", "main")) == ("merged", tip)


@pytest.mark.long
def test_merging_all_leaves_out_unchecked_and_flagged_tasks_until_they_are_named(mutirao, repo, deliver):
    plain, flagged = deliver({"plain.txt": "a"}), deliver({"Jenkinsfile": "b"})
    unchecked = deliver({"unchecked.txt": "c"}, check="true")

    listed = mutirao("merge", "--all").out

    assert all(words in listed for words in (plain["id"], "CI files changed", "it is unchecked"))
    assert [task["state"] for task in mutirao.tasks()] == ["merged", "awaiting_user", "awaiting_user"]

    mutirao("merge", flagged["id"], unchecked["id"])

    assert {"plain.txt", "Jenkinsfile", "unchecked.txt"} < set(repo.files())


def test_a_shallow_clone_on_trunk_with_spaces_a_submodule_and_lfs_works(mutirao, model, tmp_path):
    origin = Repo(tmp_path / "origin", branch="trunk")
    origin.commit({".gitattributes": "*.bin filter=lfs\n", "a.bin": "a pointer\n"})
    origin.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    origin.git("commit", "--quiet", "--message", "Add a submodule")
    clone = Repo(tmp_path / "my clone", files=None, branch="trunk")
    clone.git("pull", "--quiet", "--depth=1", origin.path.as_uri(), "trunk")
    model.script([write("new.txt", "new"), done()])

    shown = mutirao(*mutirao.run_arguments("--repo", clone.path)).out
    clone.commit({"later.txt": "later"})
    mutirao("merge", mutirao.task()["id"])

    assert "Submodules are not checked out" in shown and "Git LFS files are not fetched" in shown
    assert clone.files("trunk") == sorted([*origin.files(), "later.txt", "new.txt"])


def test_a_repository_with_no_commit_or_no_branch_is_refused_with_the_cause(mutirao, repo, tmp_path):
    empty = Repo(tmp_path / "empty", files=None)
    repo.git("switch", "--quiet", "--detach")

    assert "has no commits" in mutirao(*mutirao.run_arguments("--repo", empty.path), expect=2).err
    assert "pass --base" in mutirao(*mutirao.run_arguments(), expect=2).err


@pytest.fixture
def remote(repo):
    """The repository as a bare one behind a URL."""
    repo.git("config", "core.bare", "true")
    return ("--repo", (repo.path / ".git").as_uri())


@pytest.mark.long
def test_a_push_to_a_remote_asks_once_but_ci_files_ask_every_time(mutirao, repo, remote, deliver):
    first = deliver(GREETING, *remote, expect=3)
    assert repo.git("branch", "--list", "mutirao/*") == ""
    mutirao("approve", first["approval"], "--always")

    second = deliver({"second.txt": "2"}, *remote)
    ci = deliver({"Jenkinsfile": "3"}, *remote, expect=3)

    assert repo.git("rev-parse", second["branch"]) == second["commit"]
    (approval,) = mutirao.approvals()
    assert (approval["details"]["ci_files"], approval["always"]) == ("Jenkinsfile", [])
    mutirao("approve", ci["approval"], "--always", expect=2)

    mutirao("merge", first["id"], second["id"])

    assert repo.git("log", "-1", "--format=%P", "main").split() == [first["commit"], second["commit"]]


def test_a_denied_push_blocks_and_asks_again_on_resume(mutirao, repo, remote, deliver):
    task = deliver(GREETING, *remote, expect=3)
    mutirao("deny", task["approval"], "--reason", "Not yet.")
    assert mutirao.work(expect=1)["failure"]["origin"] == "policy"

    mutirao("resume", task["id"])
    mutirao("approve", mutirao.work(expect=3)["approval"])

    assert repo.git("rev-parse", mutirao.work()["branch"]) == task["commit"]


def test_one_refusal_does_not_stop_the_other_merges(mutirao, repo, deliver):
    deliver({"a": "x"}), deliver({"b": "x"})
    repo.write({"a": "mine"})

    assert "overwrite your own a" in mutirao("merge", "--all", expect=1).err

    assert [task["state"] for task in mutirao.tasks()] == ["awaiting_user", "merged"]
