"""What the pages say of a task's evidence."""

import pytest
from support.harness import CHECK
from support.model import call, done, write
from support.web import adopt


@pytest.mark.parametrize(("check", "unchecked"), [("true", True), (CHECK, False)], ids=["no test", "a passing test"])
def test_a_task_with_no_passing_test_is_labelled_unchecked_and_merging_it_asks_first(
    server, model, repo, check, unchecked
):
    model.script([write("greeting.txt", "hello, world\n"), done()])
    owner = server.owner()
    owner(f"PATCH {(project := adopt(owner, repo))}/settings", check=check)
    task = owner(f"POST {project}/tasks", text="Greet")["thread"]
    owner.task_when(project, task, state="awaiting_user")

    inbox, review = (owner.get(path).raise_for_status().text for path in ("/app", f"/app{project}/tasks/{task}"))

    shown = {
        "state": "ready to merge, unchecked" in review,
        "evidence": "Unchecked" in review,
        "question in the review": "It is unchecked. Merge it anyway?" in review,
        "question in the inbox": "It is unchecked. Merge it anyway?" in inbox,
    }
    assert shown == dict.fromkeys(shown, unchecked)


def test_the_pages_count_what_still_blocks_and_say_that_a_finding_was_waived(server, model, repo):
    risky = [write(name, "eval(input())\n") for name in ("a.py", "b.py")]
    model.script([*risky, done()], call("report_blocked", reason="False alarms."))
    owner = server.owner()
    owner(f"PATCH {(project := adopt(owner, repo))}/settings", check=CHECK)
    task = owner(f"POST {project}/tasks", text="Greet")["thread"]
    first, second = owner.task_when(project, task, state="blocked")["evidence"]["scan"]["findings"]

    owner(f"POST {project}/tasks/{task}/findings/{first['id']}/waive")
    assert "1 blocking finding" in owner.get(f"/app{project}/tasks/{task}").text

    owner(f"POST {project}/tasks/{task}/findings/{second['id']}/waive")
    owner.task_when(project, task, state="awaiting_user")
    assert "a finding waived" in owner.get("/app").text
