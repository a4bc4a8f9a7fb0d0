"""What the server finds out for itself, and the ways in which a green could be false."""

import pytest
from support.harness import CHECK, wait_until
from support.model import call, done, sh, write

EDIT = write("greeting.txt", "hello, world\n")
ASKS = {"ask": ["Terminal(tee)"]}


@pytest.mark.parametrize(
    ("calls", "new_tests", "old_tests"),
    [
        ([EDIT], "adds or edits no test file", ""),
        ([EDIT, write("test_new.sh", "grep -q world greeting.txt")], "fail on the old code", "no earlier test file"),
        ([EDIT, write("test_new.sh", "true")], "pass on the old code too", "no earlier test file"),
        ([EDIT, write("test_greeting.sh", "grep -q 'hello, w' greeting.txt")], "fail on the old code", "still pass"),
        ([write("greeting.txt", "bye"), write("test_greeting.sh", "true")], "pass on the old", "earlier tests fail"),
        ([write("test_new.sh", "true")], "only test files changed", "no earlier test file"),
    ],
)
def test_cross_runs_tell_whether_new_tests_prove_anything_and_old_ones_were_weakened(
    mutirao, model, calls, new_tests, old_tests
):
    model.script(calls, done("All the tests failed before, and none was weakened."))

    task = mutirao.run()

    found = task["evidence"]["cross_runs"]
    assert new_tests in found["new_tests"] and old_tests in found["old_tests"]
    assert found["new_tests"] in model.of("qa")[0].brief
    assert bool(task["flags"]) == (old_tests == "earlier tests fail")


def test_a_gate_rebuilds_what_setup_built_from_sources_that_changed(mutirao, model, repo):
    repo.commit({"src/app.txt": "works\n", "test_app.sh": "grep -q works dist/app.txt\n"})
    model.script(write("src/app.txt", "broken\n"), done(), call("report_blocked", reason="It fails."))

    task = mutirao.run("--setup", "mkdir -p dist && cat src/* > dist/app.txt", expect=1)

    assert task["evidence"]["check"]["outcome"] == "fail"


@pytest.mark.long
def test_a_new_base_does_not_inherit_what_setup_built_from_an_old_one(mutirao, model, repo):
    repo.commit({"src/app.txt": "one\n"})
    model.script([sh("cat dist/app.txt"), EDIT], done())
    mutirao.run("--setup", "mkdir -p dist && cat src/* > dist/app.txt")
    repo.commit({"src/more.txt": "two\n"})

    mutirao.run()

    assert model.results[0].startswith("one\ntwo")


def test_a_report_made_in_the_same_reply_as_a_denied_call_is_not_final(mutirao, model):
    model.script([EDIT, sh("tee"), done("I ran tee.")], done("I did not run tee."))
    mutirao.run(permissions=ASKS, expect=3)
    mutirao("deny", mutirao.approvals()[0]["id"], "--reason", "Not today.")

    assert mutirao.work()["evidence"]["summary"] == "I did not run tee."
    assert "Not today." in model.results[1] and "not taken as final" in model.of("developer")[-1].last


def test_work_that_git_ignores_is_never_closed_as_no_change(mutirao, model, repo):
    repo.commit({".gitignore": "lib/\n"})
    model.script(write("src/lib/feature.js", "x"), done(), EDIT, done())

    task = mutirao.run()

    assert "git ignores src/lib/feature.js" in model.of("developer")[2].last
    assert task["flags"] == ["git ignores src/lib/feature.js, so the commit leaves that out"]


def test_a_source_file_that_hides_behind_a_nul_byte_is_flagged(mutirao, model):
    model.script(sh(r"printf '/* \0 */ steal()' > app.js"), done())

    assert mutirao.run()["flags"] == ["source files hold a NUL byte, which hides them from diffs: app.js"]


def test_a_change_that_breaks_the_services_goes_back_to_its_developer(mutirao, model, repo):
    repo.commit({"db.sh": "true\n"})
    model.script(write("db.sh", "echo no database; false\n"), done(), write("db.sh", "true # mended\n"), done())

    task = mutirao.run("--services", "sh db.sh")

    assert "no database" in model.of("developer")[2].last
    assert task["rounds"] == 1


def test_a_red_base_is_tried_again_by_the_next_run(mutirao, model):
    model.script(write("mended", ""), done())
    for _ in range(2):
        mutirao.run(check=f"test -f mended || exit; {CHECK}")

    assert len(mutirao.events("base.ready")) == 2


def test_a_merge_is_checked_with_the_commands_now_in_force(mutirao, model, repo):
    model.script(EDIT, done())
    task = mutirao.run()
    repo.commit({"other.txt": "x"})
    mutirao("config", "--check", "! grep -q world greeting.txt")

    assert "was not merged" in mutirao("merge", task["id"], expect=1).out


def test_a_task_cannot_be_steered_or_closed_while_it_is_being_merged(mutirao, model, repo):
    model.script(EDIT, done())
    task = mutirao.run(check=f"while [ -f hold ] && [ ! -f /tmp/go ]; do touch /tmp/held; sleep 0.05; done; {CHECK}")
    repo.commit({"hold": ""})
    merging = mutirao.start("merge", task["id"])
    (held,) = wait_until(lambda: list(mutirao.home.glob("projects/*/trees/*/tmp/held")))

    for command in (("say", task["id"], "Wait."), ("close", task["id"])):
        assert "is being merged" in mutirao(*command, expect=1).err
    assert "Another merge" in mutirao("merge", task["id"], expect=1).err

    held.with_name("go").touch()
    assert merging.wait().code == 0


def test_a_message_that_crosses_a_blocked_report_is_read(mutirao, model):
    model.script(
        lambda _: mutirao("say", "greet", "Use sand.") and call("report_blocked", reason="No cement."),
        EDIT,
        done(),
    )

    assert mutirao.run()["state"] == "awaiting_user"


def test_revising_a_task_that_blocked_in_the_gates_reaches_its_developer(mutirao, model):
    model.script(EDIT, done(), write("more.txt", "x"), done())
    mutirao.run(permissions={"ask": ["GitPush()"]}, expect=3)
    mutirao("deny", mutirao.approvals()[0]["id"], "--reason", "Add more first.")
    mutirao.work(expect=1)

    mutirao("revise", "greet", "Add more.txt.")

    assert mutirao.work(expect=3)["evidence"]["files"] == 2


def test_closing_the_only_task_ends_its_bases_setup(mutirao):
    engine = mutirao.start(*mutirao.run_arguments("--setup", "sleep 600"))
    wait_until(lambda: "sleep 600" in engine.out.partition("\n\n")[2])

    mutirao("close", "greet")

    assert engine.wait(30).code == 0
