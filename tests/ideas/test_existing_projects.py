"""An idea for a repository that has code already."""

import pytest
from support.backlogs import title_of
from support.harness import CHECK
from support.ideas import (
    FIRST_REPLIES,
    MODULES,
    brief,
    decisions,
    hand_in,
    images,
    module,
    open_pr,
    plan,
    rules,
    script_team,
    task,
)
from support.model import call, done, write


@pytest.mark.long
def test_an_idea_for_a_foreign_project_changes_its_code_and_the_next_starts_from_its_design(
    founder, mutirao, model, repo
):
    repo.commit({"docs/architecture.md": "Mine.\n"})
    read = call("read_file", path="greeting.txt")
    changes = {
        "t1": [write("greeting.txt", "hello, please\n"), write("test_please.sh", "grep -q please greeting.txt\n")],
        "t2": [write("docs/manners.md", "Be polite.\n")],
    }
    script_team(
        model,
        architect=[read, FIRST_REPLIES["architect"]],
        infra_lead=[open_pr("It lacks nothing.")],
        dev_lead=[[plan(task("T1"), task("T2")), hand_in()]],
        developer=[lambda request: [*changes[title_of(request)], done()]],
    )
    mutirao("config", "--check", CHECK)
    design, code, words = founder.build("--repo", repo.path)["tasks"]
    assert "hello" in model.of("architect")[1].last
    assert not model.of("infra-workflows")
    notice = "it changes documents alone, and no code"
    assert [notice in found["flags"] for found in (design, code, words)] == [False, False, True]
    assert sum(notice in request.brief for request in model.of("qa")) == 1
    assert "groundwork first" in mutirao("new", "a polite farewell", "--repo", repo.path, expect=2).err

    mutirao("merge", "--all")
    assert (repo.path / "greeting.txt").read_text() == "hello, please\n"
    assert (repo.path / "docs/architecture.md").read_text() == "Mine.\n"

    wider = call("record_modules", overview="Three.", modules=[module("words"), module("door", "words"), module("bye")])
    routes = images(**dict.fromkeys(("words", "door", "bye"), "debian:12-slim"))
    script_team(model, creative=[read, FIRST_REPLIES["creative"]], architect=[[wider, routes, decisions(), hand_in()]])
    founder.new("--repo", repo.path, idea="a polite farewell")
    founder.approve("brief")
    assert "hello, please" in model.of("creative")[-1].last
    told = str(model.of("architect")[-1].messages)
    assert "Use plain files" in told and "words.txt holds one line." in told
    assert [found["version"] for found in mutirao.payloads("artifact.module_map")] == [1, 2]


@pytest.mark.long
def test_a_second_idea_for_our_own_project_keeps_its_commands_and_brings_its_documents_up_to_date(
    founder, mutirao, model
):
    script_team(model, dev_lead=[[plan(task("T1")), hand_in()]])
    founder.build()
    founder.merge()

    changed = call("record_modules", **MODULES.arguments | {"overview": "Two files, and a farewell."})
    script_team(
        model,
        creative=[[brief("Farewell"), rules(), hand_in()]],
        architect=[[changed, decisions("Say goodbye"), hand_in()]],
        infra_lead=[open_pr("It lacks nothing.")],
        dev_lead=[[plan(task("T1", title="bye")), hand_in()]],
    )
    design, code = founder.build("--repo", founder.folder, idea="a polite farewell")["tasks"][-2:]
    assert (design["title"], code["evidence"]["check"]["summary"]) == ("Design: Farewell", "3 tests passed")
    founder.merge()
    files = founder.repo.files()
    assert "bye.txt" in files
    assert "and a farewell" in (founder.folder / "docs/architecture.md").read_text()
    assert [sum(part in path for path in files) for part in ("architecture.md", "/brief.md", "/decisions/")] == [
        1,
        2,
        2,
    ]
