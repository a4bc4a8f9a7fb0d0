"""One person's work, as others in the project meet it."""

import pytest
from support.harness import wait_until
from support.model import done, write
from support.web import adopt


def test_a_developer_cannot_lift_an_owners_limit_and_a_maintainer_can_finish_a_developers_task(server, model, repo):
    model.script([write("new.txt", "new\u202e\n"), done()])
    owner = server.owner()
    developer = server.member(owner, project := adopt(owner, repo), "developer")
    (paused,) = owner.post(f"{project}/backlog?name=a.md&budget_usd=0", content="- Paused").json()["tasks"]
    session = owner.task_when(project, paused, waiting_for="budget")["session"]

    assert developer.post(f"{project}/backlog?name=a.md", content="- Paused").is_success
    assert owner(f"GET {project}/tasks/{paused}")["session"] == session
    assert 'name="run_usd"' in owner.get("/app").text

    task = developer(f"POST {project}/tasks", text="Theirs")["thread"]
    developer.task_when(project, task, state="blocked")
    owner(f"POST {project}/resume")
    commit = owner.task_when(project, task, state="awaiting_user")["commit"]
    assert "+new\\u202e" in owner.get(f"/app{project}/tasks/{task}/patch?commit={commit}").text

    owner.get(f"/app{project}/tasks/{task}/diff?commit={commit}")
    assert "changed since its diff was read" not in owner.get("/app").text
    model.script([write("new.txt", "newer\n"), done()])
    owner(f"POST {project}/tasks/{task}/revise", text="Again")
    wait_until(lambda: owner.task_when(project, task, state="awaiting_user")["commit"] != commit)
    assert "changed after you last read" in owner.get(f"{project}/merge").text
    assert "changed since its diff was read" in owner.get("/app").text

    review = f"/app{project}/tasks/{task}"
    assert ["New since you read" in person.get(review).text for person in (owner, developer)] == [True, False]
    newer = owner(f"GET {project}/tasks/{task}")["commit"]
    assert "newer" in developer.get(f"{review}/diff?commit={newer}&new=true").text
    assert "changed after you last read" in owner.get(f"{project}/merge").text


def test_saving_the_settings_keeps_what_has_several_lines(server, mutirao, repo):
    owner = server.owner()
    project = adopt(owner, repo)
    mutirao("config", "--check", "# first\ntrue", "--env", "PEM=one\ntwo", "--env", "OLD=x")

    assert "># first\ntrue</textarea>" in owner.get(f"/app{project}/settings").text
    owner(f"PATCH {project}/settings", env=["NEW=y"])

    assert owner(f"GET {project}/settings")["env"] == {"PEM": "one\ntwo", "NEW": "y"}


@pytest.mark.parametrize("content", ["line\n" * 5001, "wide" * 501], ids=["lines", "characters"])
@pytest.mark.long
def test_a_diff_that_was_cut_short_counts_as_read_only_with_its_patch(server, mutirao, model, repo, content):
    model.script([write("large.txt", content), done()])
    owner = server.owner()
    project = adopt(owner, repo)
    task = owner(f"POST {project}/tasks", text="Grow")["thread"]
    commit = owner.task_when(project, task, state="awaiting_user")["commit"]

    owner.get(f"/app{project}/tasks/{task}/diff?commit={commit}")
    assert mutirao.payloads("task.change_shown") == []
    owner.get(f"/app{project}/tasks/{task}/patch?commit={commit}")
    assert [shown["commit"] for shown in mutirao.payloads("task.change_shown")] == [commit]
