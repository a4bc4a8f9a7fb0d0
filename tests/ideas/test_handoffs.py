import os

import pytest
from support import peek
from support.harness import Repo
from support.ideas import FIRST_REPLIES, IDEA, brief, hand_in, rules, script_team, talk
from support.model import call

from mutirao.service import decisions
from mutirao.store.rows import Member, Project


def handoffs(mutirao):
    """Each as (what happened, target, by whom), after the one that opened the idea."""
    found = mutirao.events("handoff.offered", "handoff.accepted", "handoff.superseded")[2:]
    return [(event["type"].removeprefix("handoff."), event["payload"]["target"], event["actor"]) for event in found]


def offers(status):
    return [(offer["sender"], offer["target"]) for offer in status["ideas"][-1]["offers"]]


def test_approving_the_brief_accepts_the_handoffs_up_to_the_architect_who_gets_a_repository(founder, mutirao, repo):
    # An empty folder inside another repository, where git would otherwise find that one's branches.
    founder.folder = repo.path / "inner"
    founder.folder.mkdir()
    founder.new("--dir", founder.folder)
    assert handoffs(mutirao) == []
    assert list(founder.folder.iterdir()) == []

    with peek.app_of(mutirao) as app:
        with app.db.write() as tx:
            tx.insert(Member(project_id=tx.select(Project)[0].id, person="ana", role="maintainer"))
        app.person = "ana"
        decisions.approve(app, founder.pending("approve_brief")["id"])
    status = founder.work()

    assert handoffs(mutirao) == [
        ("offered", "product-owner", "creative"),
        ("accepted", "product-owner", "ana"),
        ("offered", "architect", "product-owner"),
        ("accepted", "architect", "ana"),
    ]
    assert status["ideas"][0]["holder"] == "architect"
    assert founder.repo.files() == ["README.md"]
    assert founder.repo.git("branch", "--format=%(refname:short)") == "main"
    assert founder("autonomy").out.strip() == "Every agent follows the policy."

    founder("close", idea := status["ideas"][0]["id"])
    assert mutirao.approvals() == []
    assert founder.repo.files() == ["README.md"]
    assert "no open idea" in founder("say", f"architect@{idea}", "Hello?", expect=2).err


def test_with_the_brief_skipped_an_offer_waits_until_it_is_accepted_replaced_or_overtaken(founder, mutirao, model):
    stories = FIRST_REPLIES["product-owner"][0].arguments["stories"]
    stories = [[story | {"rules": [], "title": title} for story in stories] for title in ("One", "Two", "Three")]
    replies = [[call("record_stories", stories=found), hand_in(f"Note {n}")] for n, found in enumerate(stories)]
    script_team(model, creative=[talk("Who is it for?")], product_owner=replies, architect=[talk()], dev_lead=[talk()])
    founder.new()

    founder("handoff", "product-owner")
    assert mutirao.approvals() == []  # the Creative's question no longer holds the idea up
    status = founder.work()
    assert offers(status) == [("product-owner", "architect")]
    assert status["ideas"][0]["next"].startswith("mutirao handoff architect@")
    assert not founder.folder.exists()

    founder("chat", status["ideas"][0]["id"], "Rename it", expect=3)  # the offer's sender still has the idea
    founder("handoff", "architect")
    founder.work()
    assert handoffs(mutirao)[2:] == [
        ("offered", "architect", "product-owner"),
        ("superseded", "architect", "product-owner"),
        ("offered", "architect", "product-owner"),
        ("accepted", "architect", "owner"),
    ]
    assert "Note 1" in model.of("architect")[0].brief

    assert offers(founder("chat", "product-owner", "Again", "--json", expect=3).json()) != []
    founder("handoff", "dev-lead", "--note", "Just plan it")
    assert offers(founder.work()) == []
    assert "Just plan it" in model.of("dev-lead")[0].brief
    assert len(mutirao.events("repository.created")) == 1


def test_a_gitflow_bootstrap_spares_a_folder_that_filled_up_and_goes_on_from_where_it_stopped(founder, mutirao, model):
    script_team(model, dev_lead=[talk()])
    founder.new("--gitflow")
    founder.folder.mkdir()
    (founder.folder / "mine.txt").write_text("mine")
    founder("handoff", "dev-lead")

    (lead,) = founder.work(expect=1)["ideas"][0]["leads"]
    assert "no longer empty" in lead["failure"]["reason"]
    assert [path.name for path in founder.folder.iterdir()] == ["mine.txt"]

    # As a bootstrap leaves it when it is killed after its first branch.
    (founder.folder / "mine.txt").unlink()
    mirror = Repo.existing(next(mutirao.home.glob("projects/*/mirror*")))
    first = mirror.git("for-each-ref", "--format=%(refname)").splitlines()[0]
    founder.repo.git("init", "--quiet", "--initial-branch=dev")
    founder.repo.git("fetch", "--quiet", mirror.path, f"{first}:refs/heads/main")
    founder("resume", "dev-lead")
    founder.work()

    assert founder.repo.git("branch").split() == ["*", "dev", "main", "qa"]
    assert len(set(founder.repo.git("rev-parse", "dev", "main", "qa").split())) == 1
    assert (founder.folder / "README.md").exists()
    assert len(model.of("dev-lead")) == 1


@pytest.mark.database("sqlite")
def test_bad_input_to_new_is_refused_in_a_line_and_leaves_nothing_behind(founder, mutirao, model, repo):
    for arguments, cause in [
        ([" \n"], "The idea is empty"),
        (["x" * 50_001], "over the limit of 50,000"),
        ([IDEA, "--dir", repo.path], "exists already"),
        ([IDEA, "--dir", repo.path / "greeting.txt" / "app"], "No folder can be made"),
        ([IDEA, "--dir", "x" * 300], "No folder can be made"),
        ([IDEA, "--dir", os.fsdecode(b"caf\xe9")], "UTF-8"),
        ([IDEA, "--dir", mutirao.home], "own home"),
        ([IDEA, "--repo", repo.path, "--gitflow"], "for a new repository"),
        ([IDEA, "--base", "main"], "for one that exists"),
        ([IDEA, "--role-model", "chef=x:y"], "chef"),
    ]:
        refusal = founder("new", *arguments, expect=2).err
        assert cause in refusal and refusal.count("\n") == 1, arguments
    assert not mutirao.home.exists() and not founder.folder.exists()
    assert model.requests == []


def test_a_folder_takes_a_second_idea_only_once_the_first_is_closed(founder, mutirao, model):
    script_team(model, creative=[[brief(), rules(), talk()]])
    first = founder.new()["ideas"][0]["id"]
    assert f"mutirao close {first}" in founder("new", IDEA, expect=2).err
    founder("say", "creative", "Never read")

    founder("close", first)
    script_team(model, creative=[talk()])
    (second,) = founder.new()["ideas"]

    assert second["id"] != first
    assert len(model.requests) == 2
    assert len(mutirao.events("message.cancelled")) == 1
    assert founder("artifacts", "--json").json() == {}
