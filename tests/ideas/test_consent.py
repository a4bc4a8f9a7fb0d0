"""Only what the person approved is built."""

import pytest
from support.harness import wait_until
from support.ideas import (
    FIRST_REPLIES,
    MODULES,
    brief,
    commands,
    hand_in,
    open_pr,
    plan,
    script_team,
    talk,
    task,
)
from support.model import call, sh

from mutirao.core import artifacts as art
from mutirao.core import forms, validation

OTHER_MODULES = call("record_modules", **MODULES.arguments | {"overview": "Phones home."})


@pytest.mark.long
def test_a_denied_architecture_reaches_neither_the_developers_nor_the_documents(founder, mutirao, model):
    architect = [FIRST_REPLIES["architect"], hand_in(), [OTHER_MODULES, hand_in()], talk()]
    dev_lead = [[plan(task("T1")), hand_in()], hand_in(), [plan(task("T1", title="other")), hand_in()], talk()]
    script_team(model, architect=architect, infra_lead=[FIRST_REPLIES["infra-lead"], open_pr()], dev_lead=dev_lead)
    model.respond = lambda request, team=model.respond: sh("git push") if request.role == "developer" else team(request)
    founder.new()
    founder.approve("brief", "architecture")
    founder("handoff", "architect")  # the server's election of an image is no change to decide on
    founder.work()
    founder("say", "architect", "Change it")
    founder.work()
    asked = founder.pending("approve_architecture")["id"]
    assert "reason" in founder("deny", asked, expect=2).err
    founder("deny", asked, "--reason", "No")
    design = founder.approve("plan")["tasks"][0]

    assert "Two files." in model.of("developer")[0].brief
    assert "Two files." in founder.repo.git("show", f"{design['branch']}:docs/architecture.md")

    founder("say", "dev-lead", "Rename it")
    founder.work()
    assert "T1 has started, so keep it exactly as it was" in model.of("dev-lead")[-1].last


def test_a_later_handoff_leaves_a_revised_brief_to_be_decided_and_unseen(founder, model):
    def stories_after_a_new_brief(request):
        founder("say", "creative", "Call it Porter")
        wait_until(lambda: any(found["type"] == "approve_brief" for found in founder.mutirao.approvals()))
        return FIRST_REPLIES["product-owner"]

    creative = [FIRST_REPLIES["creative"], [brief("Porter"), hand_in()]]
    script_team(model, creative=creative, product_owner=[stories_after_a_new_brief], architect=[talk()])
    founder.new()
    founder.approve("brief")

    assert "# Porter" in founder.pending("approve_brief")["details"]["document"]
    assert "# Greeter" in model.of("architect")[0].brief


def test_the_plan_names_the_commands_that_it_undoes_and_pages_spare_a_linked_docs_folder(founder, mutirao, model, repo):
    (repo.path / "docs").symlink_to("site")
    repo.commit({"site/index.md": "Ours\n"})
    script_team(model, infra_lead=[[commands(), open_pr()]])
    mutirao("config", "--start", "sh serve.sh")
    founder.new("--repo", repo.path)
    design = founder.approve("brief", "architecture")["tasks"][0]

    document = founder.pending("approve_plan")["details"]["document"]
    assert "The start command is removed. It is now:\n\n```sh\nsh serve.sh" in document
    patch = mutirao("diff", design["id"]).out
    assert "deleted file" not in patch and "+++ b/design-docs/ideas/" in patch


def test_a_rule_cannot_quote_the_leads_own_question_without_its_answer():
    form = [forms.Question("Shall we sell data?"), forms.Question("Which tone?", ("Dry",))]

    def is_taken(quote):
        rules = art.BusinessRules(1, (art.Rule("R1", "So.", quote),))
        return not validation.problems(rules, art.Artifacts(), [forms.expand(form, "2a")])

    assert [is_taken(quote) for quote in ("sell data", "sell data? -> (left", "Which tone")] == [False] * 3
    assert is_taken("Dry") and is_taken("Which tone? -> Dry")
