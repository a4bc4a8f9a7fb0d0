import asyncio

import pytest
from support.model import done, sh

from mutirao.agent.model import SCRIPTED, Models
from mutirao.core.errors import Failed, Forbidden, UsageError
from mutirao.core.project import ModelChoice
from mutirao.service import containers, decisions, intake, messaging, projects, resuming, spending
from mutirao.service.app import App
from mutirao.store.rows import Member, Project


def member(mutirao, person, role):
    """Give someone a role in the only project, and return that project and the service as they see it."""
    app = App(mutirao.settings, person)
    with app.db.write() as tx:
        (project,) = tx.select(Project)
        if known := tx.find(Member, project.id, person):
            tx.update(known, role=role)
        else:
            tx.insert(Member(project_id=project.id, person=person, role=role))
    return app, project


def test_an_agent_acts_with_the_current_role_of_whoever_opened_its_session(mutirao, model):
    model.script(sh("touch file"), done())
    task = mutirao.run(permissions={"ask": ["Terminal(touch)"]}, expect=3)
    mutirao("approve", task["approval"])

    member(mutirao, "owner", "developer")

    assert "git_push needs the maintainer role" in mutirao.work(expect=1)["failure"]["reason"]


def test_each_decision_needs_its_role_and_only_its_sender_cancels_a_message(mutirao, model):
    model.script(sh("touch file"))
    task = mutirao.run("--policy", "strict", check="", expect=3)
    viewer, developer, maintainer = (member(mutirao, role, role)[0] for role in ("viewer", "developer", "maintainer"))
    _, project = member(mutirao, "owner", "owner")

    def submit(**limits):
        choice = ModelChoice(default=SCRIPTED + "task")
        request = intake.Request(text="More", repo=project.source, models=choice, changes=projects.Changes(), **limits)
        return asyncio.run(intake.submit(maintainer, Models(maintainer.home), request))

    for needed, attempt in [
        ("developer", lambda: decisions.approve(viewer, task["approval"])),
        ("developer", lambda: decisions.deny(App(viewer.home, "stranger"), task["approval"], "No")),
        ("developer", lambda: asyncio.run(resuming.resume(viewer, task["id"]))),
        ("maintainer", lambda: decisions.approve(developer, task["approval"], always=True)),
        ("maintainer", lambda: asyncio.run(containers.end(developer, project, "stop"))),
        ("maintainer", lambda: projects.set_autonomy(developer, project.source, "dev-1", "*", "allow")),
        ("owner", lambda: spending.set_limits(maintainer, task["id"], None, task_limits={}, run_usd=9, day_usd=None)),
        ("owner", lambda: projects.adopt(maintainer, project.source, projects.Changes.read(policy="sandboxed"))),
        ("owner", lambda: submit(budget_usd=1000)),
        ("owner", lambda: submit(max_steps=1000)),
    ]:
        with pytest.raises((Failed, Forbidden), match=f"needs the {needed} role"):
            attempt()

    assert submit(max_steps=10).task.title == "More"
    _, message = messaging.say(developer, task["id"], "Mine")
    with pytest.raises(UsageError, match="Only its sender"):
        messaging.unsay(maintainer, message.id)
    assert messaging.unsay(developer, message.id) == message
    assert decisions.approve(developer, task["approval"]).id == task["approval"]


def test_a_refusal_of_what_a_person_does_by_hand_is_recorded_and_changes_nothing(mutirao, tmp_path):
    (rules := tmp_path / "rules.json").write_text('{"deny": ["RaiseBudget()", "RaiseParallelism()"]}')
    mutirao("config", "--permissions", rules)

    assert "deny RaiseBudget()" in mutirao("budget", "--day", "90", expect=1).err
    assert "deny RaiseParallelism()" in mutirao("config", "--parallel", "9", expect=1).err

    assert [denial["rule"] for denial in mutirao.payloads("proposed_action.denied")] == [
        "permissions: deny RaiseBudget()",
        "permissions: deny RaiseParallelism()",
    ]
    assert mutirao("budget", "--json").json()[0]["max_usd"] == 50
    assert "parallel  4" in mutirao("config").out
