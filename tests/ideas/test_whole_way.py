import pytest

from mutirao.core import flow
from mutirao.core.artifacts import name_of


def test_the_demo_goes_from_an_idea_to_a_merged_app_that_answers_over_http(mutirao):
    out = mutirao("demo", "idea").out
    assert "The model in this demo is scripted" in out
    assert "-> 302 https://example.org/" in out
    assert [task["state"] for task in mutirao.tasks()] == ["merged"] * 4

    events = mutirao.events()

    def first(type, actor=None, **payload):
        fitting = (e for e in events if e["type"] == type and actor in (None, e["actor"]))
        return next(e["seq"] for e in fitting if payload.items() <= e["payload"].items())

    assert first("tool.call", origin="server") < first("container.running") < first("agent.replied", "infra-lead")
    assert first("container.running") < first("handoff.offered", target="dev-lead")
    assert len(mutirao.payloads("artifact.module_map")[0]["modules"]) == 2
    assert mutirao("doctor", "--verify").code == 0


@pytest.mark.long
def test_three_decisions_lead_to_stacked_branches_and_the_documents_land_with_the_code(founder, mutirao):
    founder.build()
    asked = [
        event["action"]["type"] for event in mutirao.payloads("proposed_action.created") if event["verdict"] == "ask"
    ]
    assert asked == ["approve_brief", "approve_architecture", "approve_plan"]
    design, infra, first, second = mutirao.tasks()
    assert set(first["needs"]) == {design["id"], infra["id"]}
    assert first["id"] in second["needs"]
    assert founder.repo.files() == ["README.md"]

    founder.merge()
    files = founder.repo.files()
    assert {"docs/architecture.md", "docs/running.md", "Dockerfile", ".github/workflows/ci.yml", "t2.txt"} <= set(files)
    assert {path.rpartition("/")[2] for path in files if "/ideas/" in path} == {"brief.md", "stories.md", "plan.md"}
    assert founder.repo.git("status", "--porcelain") == ""


def test_the_manuals_diagram_follows_the_flow(pytestconfig):
    boxes = []
    for stage in flow.STAGES:
        made = ", ".join(name_of(kind).replace("_", " ") for kind in stage.makes)
        boxes.append(f'{stage.lead}["{stage.title}: {made}"]')
        if stage.decision:
            boxes.append(f'{stage.decision}(["You approve the {flow.subject_of(stage.decision)}"])')

    manual = (pytestconfig.rootpath / "docs" / "ideas.md").read_text()
    assert "flowchart TD\n    " + "\n    --> ".join([*boxes, "developers"]) in manual
