import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.ideas import IDEA, brief, commands, file, hand_in, open_pr, rules, script_team, story, talk
from support.model import call

from mutirao.core import artifacts as art
from mutirao.core import citations, documents, validation

SAID = ["Links expire after a day.", "Não há contas"]
RULE = art.Rule("R1", "Links expire.", "expire after a day")
STORY = art.Story("S1", "Expiry", "So.", ("It expires",), ("Do",), ("R1",))
STORE = art.Module("store", "store/", "sh", "Keeps.")
WEB = art.Module("web", "web/", "sh", "Serves.", (art.Use("store", "get(key)"),))
ROUTES = (art.Route("store", "debian:12"), art.Route("web", "node:22"))
GUEST = art.Outsider("Guest", "Clicks", ("web",))
RECORD = art.DecisionRecord("Use files", "Why.", "So.", "Then.")
TASK = art.PlannedTask("T1", "Store", "Write it.", "store", ("It keeps",), ("S1",))
BRIEF = art.ProductBrief(1, "Links", "Too long.", "All.", ("Shorten",), (), ())
COMMANDS = art.Commands(1, "", "make test", "", "Run it.")
SOUND = [
    BRIEF,
    art.BusinessRules(1, (RULE,)),
    art.Stories(1, (STORY,)),
    art.ModuleMap(1, "Two.", (STORE, WEB)),
    art.ModuleRouting(1, ROUTES),
    art.ProjectImage(1, "node:22", "Why.", "architect"),
    art.C4Diagram(1, "Links", (GUEST,), ()),
    art.DecisionRecords(1, (RECORD,)),
    COMMANDS,
    art.ExecutionPlan(1, (TASK,)),
]


def problems(artifact):
    return validation.problems(artifact, art.Artifacts(SOUND), SAID)


def modules(*found):
    return art.ModuleMap(0, "So.", found)


def plan(*changes):
    return art.ExecutionPlan(0, tuple(replace(TASK, id=f"T{n}", **change) for n, change in enumerate(changes, 1)))


def test_sound_artifacts_pass_and_a_quote_may_differ_in_case_and_spacing():
    retyped = art.BusinessRules(0, (replace(RULE, quote="NÃO  há\ncontas."),))
    assert [problem for artifact in [*SOUND, retyped] for problem in problems(artifact)] == []


@pytest.mark.parametrize(
    ("artifact", "refusal"),
    [
        (replace(BRIEF, title=" ", scope=("",)), "The brief has no title and no scope."),
        (art.BusinessRules(0, (replace(RULE, quote="no accounts"),)), "- Links expire after a day.\n- Não há contas"),
        (art.BusinessRules(0, (replace(RULE, quote=" . "),)), "never wrote the quote of R1"),
        (art.BusinessRules(0, (replace(RULE, quote="a day. Não há"),)), "never wrote the quote of R1"),
        (art.BusinessRules(0, (RULE, RULE)), "these repeat: R1."),
        (art.BusinessRules(0, (replace(RULE, id="rule one"),)), "These are not: 'rule one'."),
        (art.Stories(0, (replace(STORY, rules=("R1", "R9")),)), "'R9', which is no rule. The rules are: R1."),
        (art.Stories(0, (replace(STORY, rules=()),)), "No story covers these rules: R1."),
        (art.Stories(0, (replace(STORY, criteria=(" ",), tasks=()),)), "S1 has no criteria and no tasks."),
        (modules(WEB), "web names 'store', which is no module. The modules are: web."),
        (modules(STORE, replace(WEB, uses=(art.Use("store", ""),))), "The use of store by web has no contract."),
        (modules(replace(STORE, uses=(art.Use("web", "x"),)), WEB), "cycle: store -> web -> store."),
        (modules(replace(STORE, uses=(art.Use("store", "x"),))), "cycle: store -> store."),
        (art.ModuleRouting(0, ROUTES[:1]), "These modules have no image: web."),
        (art.ModuleRouting(0, (*ROUTES, art.Route("db", "pg:1"))), "The modules are: store, web."),
        (art.ModuleRouting(0, (ROUTES[0], art.Route("web", "node:latest"))), "a tag other than `latest`"),
        (art.ProjectImage(0, "go:1", "Why.", "architect"), "The candidates are: debian:12, node:22."),
        (art.C4Diagram(0, "Links", (GUEST,), (art.Outsider("Mail", "", ("smtp",)),)), "The modules are: store, web."),
        (art.C4Diagram(0, "Links", (replace(GUEST, name=" "),), ()), "has no name."),
        (art.DecisionRecords(0, (RECORD, replace(RECORD, title="use  Files."))), "these repeat: use files."),
        (art.DecisionRecords(0, (replace(RECORD, title="", decision=" "),)), "has no title and no decision."),
        (replace(COMMANDS, check=" \n"), "has no check."),
        (plan({"module": "db"}), "The modules are: store, web."),
        (plan({"stories": ()}), "No task builds these stories: S1."),
        (plan({}, {"stories": ("S2",)}), "The story ids are: S1."),
        (plan({"criteria": ()}), "T1 has no criteria."),
        (plan({"needs": ("T7",)}, {}), "The tasks are: T1, T2."),
        (plan({"needs": ("T2",)}, {"needs": ("T3",)}, {"needs": ("T1",)}), "cycle: T1 -> T2 -> T3 -> T1."),
        (plan({"foundation": True, "needs": ("T2",)}, {}), "These need others: T1."),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_refusal_names_the_one_fault_and_the_valid_values(artifact, refusal):
    (problem,) = problems(artifact)
    assert refusal in problem


@pytest.mark.parametrize(
    ("cited", "meant"),
    [("9f3c2a71", "9f3c2a71-b0de"), ("9f3c", "9f3c"), ("step", "step-12"), ("step-1", "step-1"), ("ste", "ste")],
)
def test_a_cited_id_is_completed_only_from_a_start_that_leaves_no_doubt(cited, meant):
    ids = ("9f3c2a71-b0de", "9f3c88d0-41aa", "step-12")
    known = art.Artifacts([art.Stories(1, tuple(replace(STORY, id=name) for name in ids))])
    tasks = (replace(TASK, stories=(cited,), needs=(cited,)), *(replace(TASK, id=name) for name in ids))

    first = citations.completed(art.ExecutionPlan(0, tasks), known).tasks[0]

    assert first.stories == first.needs == (meant,)


def test_only_a_plain_path_inside_the_repository_is_taken():
    good = ["Dockerfile", ".github/workflows/ci.yml", ".gitignore", "src/@types/a+b.d.ts"]
    bad = ["", "/etc/passwd", "../x", "a/../b", "./a", "a//b", "a/", ".git/config", "a/.GIT/x", "a\n", "a\\b"]
    assert [path for path in good + bad if validation.path_problem(path)] == bad


def test_a_version_is_spent_only_on_a_change():
    known = art.Artifacts([BRIEF, second := replace(BRIEF, version=2, title="Short links")])
    assert known.next_version(replace(second, version=0)) is None
    assert known.next_version(replace(BRIEF, version=0)) == replace(BRIEF, version=3)
    assert known.next_version(replace(COMMANDS, version=0)).version == 1


@given(st.lists(st.sampled_from([*'"`<>%#\n\r\u2028 (){},', "%%{init: {}}%%", "```", "<img>", "x"])).map("".join))
def test_a_models_text_stays_inside_its_labels_in_the_diagram(text):
    def drawn(label):
        outsider = art.Outsider(label, label, (label,))
        return documents.c4(art.C4Diagram(1, label, (outsider,), (outsider,)), [art.Module(label, "p", label, label)])

    label = re.compile(r'"(?:[^"`<>%#\n\r]|#3[57];)*"')
    assert label.sub("L", drawn(text)) == label.sub("L", drawn("plain"))


def test_a_hand_in_counts_only_when_the_work_is_whole_and_the_rest_of_its_reply_succeeded(founder, mutirao, model):
    replies = [
        [brief(), hand_in()],
        [rules(), brief(), brief("Butler"), rules("never said"), hand_in()],
        [hand_in(), talk("Bye.")],
        [hand_in(), brief("Valet")],
    ]
    deleted = call("record_file", path="Dockerfile", delete=True)
    infra = [commands(), file("Dockerfile", "FROM x:1\n"), deleted, file(".github/workflows/ci.yml", "x"), open_pr()]
    script_team(model, creative=replies, infra_lead=[infra, talk()])
    founder.new()

    _, incomplete, refused, twofold = model.requests
    assert "business_rules has not been recorded" in incomplete.last
    assert refused.results[3] == "That was recorded already."
    assert refused.results[4].startswith("Recorded product_brief, version 2")
    assert "Nothing was recorded" in refused.results[5] and "- a polite greeter" in refused.results[5]
    assert "was not taken as final" in refused.last and "was not taken as final" in twofold.last
    assert founder.pending("approve_brief")["details"]["document"].startswith("# Valet")
    recorded = founder("artifacts", "--json").json()
    assert {name: found["version"] for name, found in recorded.items()} == {"product_brief": 3, "business_rules": 1}

    founder("handoff", "infra-lead")
    founder.work()
    *_, workflow, handed = model.of("infra-lead")[-1].results
    assert "Your workflows subagent writes the CI" in workflow
    assert "needs a `Dockerfile`" in handed


def test_the_server_counts_what_was_stored_and_a_lead_can_read_the_ids(founder, mutirao, model):
    recording = [brief(), rules(*["polite"] * 6), call("read_artifact", page="brief")]
    script_team(model, creative=[recording, hand_in("I stored 8 rules.")])

    shown = founder("new", IDEA, expect=3).out

    _, receipt, page = model.requests[1].results
    assert receipt == "Recorded business_rules, version 1 (rules: 6)."
    ids = [f"R{number}" for number in range(1, 7)]
    assert (
        re.findall(r"\bR\d\b", page)
        == re.findall(r"\bR\d\b", founder.pending("approve_brief")["details"]["document"])
        == ids
    )
    assert "R6" in shown and "R7" not in shown


@pytest.mark.long
def test_an_id_that_is_cut_short_is_recorded_whole(founder, mutirao, model):
    rule = {"id": "9f3c2a71-b0de", "text": "It is polite.", "quote": "polite"}
    stories = call("record_stories", stories=[story(rules=["9f3c2a71"])])
    script_team(
        model, creative=[[brief(), call("record_rules", rules=[rule]), hand_in()]], product_owner=[stories, talk()]
    )
    founder.new()
    founder.approve("brief")

    assert mutirao.payloads("artifact.stories")[0]["stories"][0]["rules"] == [rule["id"]]
