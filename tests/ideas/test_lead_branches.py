"""The design's branch and Infra's, from their hand-in to their merge, and the plan that sets them going."""

import signal
import threading

import pytest
from support import peek
from support.harness import CHECK, wait_until
from support.ideas import (
    FIRST_REPLIES,
    WORKFLOW,
    commands,
    file,
    hand_in,
    open_pr,
    plan,
    script_team,
    talk,
    task,
)
from support.model import call, done, verdict, write

from mutirao.core import events as ev

CI = ".github/workflows/ci.yml"
INJECTABLE = WORKFLOW.replace("on: push", "on: issues").replace(
    "sh test_smoke.sh", "echo ${{ github.event.issue.title }}"
)
ONE_TASK = [[plan(task("T1")), hand_in()]]
FIRST = FIRST_REPLIES["infra-lead"]


def workflow(content):
    return call("submit_workflow", path=CI, content=content)


def tasks(mutirao):
    return [view.task for view in peek.views(mutirao)]


def shape(founder):
    """Until the plan waits for its approval."""
    founder.new()
    founder.approve("brief", "architecture")


def activate_without_developers(founder):
    """Leave the container stopped, the plan in force and its tasks stopped."""
    founder("approve", founder.pending("approve_plan")["id"])
    founder("container", "stop")
    founder.work()
    for found in tasks(founder.mutirao):
        if found.kind == "code":
            founder("stop", found.id)


@pytest.mark.long
def test_no_plan_starts_and_no_task_is_claimed_until_the_container_runs(founder, mutirao, model):
    planned = plan(*(task(f"T{number}") for number in range(10)))
    release = threading.Event()
    script_team(model, dev_lead=[[planned, hand_in()]], developer=[lambda _: release.wait(60) and "Hm."])
    shape(founder)
    assert [(found.kind, found.waiting_for) for found in tasks(mutirao)] == [
        ("documents", "plan"),
        ("infrastructure", "plan"),
    ]

    decision = founder.pending("approve_plan")["id"]
    founder("container", "stop")
    assert "container is not running" in founder("approve", decision, expect=1).err
    founder("container", "start")
    activate_without_developers(founder)
    assert not peek.events(mutirao, ev.Checked, ev.Scanned)
    founder("container", "start")
    founder.work()

    founder("container", "stop")
    founder("resume", "--all")
    for _ in range(2):
        founder.work()
        assert [(found.state, found.unmet) for found in tasks(mutirao)[2:]] == [("todo", 0)] * 10
    assert peek.events(mutirao, ev.DeveloperLacksContainer) and not model.of("developer")

    founder("container", "start")
    engine = mutirao.start("work")
    wait_until(lambda: len(model.of("developer")) > 1)
    engine.signal(signal.SIGKILL)
    engine.wait()
    release.set()


@pytest.mark.long
def test_the_check_qa_and_secops_correct_infra_until_it_blocks_and_a_resume_gives_it_more(founder, mutirao, model):
    def mend_ci(request):
        assert "template-injection" in request.last and request.last.startswith("Your branch mutirao/infra")
        return open_pr(ci_request="Drop the issue's title.")

    script_team(
        model,
        infra_lead=[
            [*FIRST[:-1], file("test_smoke.sh", "echo no smoke; false\n"), open_pr()],
            [file("test_smoke.sh", "true\n"), open_pr()],
            [file("NOTES.md", "Run it.\n"), open_pr()],
            open_pr(),
            mend_ci,
        ],
        infra_workflows=[
            lambda request: workflow(WORKFLOW if "Drop the issue's title." in request.brief else INJECTABLE)
        ],
        qa=[lambda r: verdict() if "NOTES.md" in r.brief else verdict("changes_requested", findings=["Add notes."])],
        dev_lead=ONE_TASK,
    )
    shape(founder)
    activate_without_developers(founder)
    founder("container", "start")
    founder.work(expect=1)

    design, infra, _ = tasks(mutirao)
    assert (design.state, design.evidence.check, design.evidence.reviews) == ("awaiting_user", None, ())
    assert design.evidence.scan.outcome == "pass"
    assert (infra.state, infra.rounds, infra.published) == ("blocked", 3, None)
    assert "Still failing after 3 corrections: SecOps" in infra.failure.reason
    _, after_check, after_qa, _ = (request.last for request in model.of("infra-lead"))
    assert "no smoke" in after_check and "Add notes." in after_qa

    founder("resume", infra.id)
    founder.work()
    assert founder.repo.git("show", f"{infra.branch}:{CI}") == WORKFLOW.strip()
    assert {"Dockerfile", "NOTES.md"} < set(founder.repo.files(infra.branch))
    assert founder.repo.git("rev-list", "--count", infra.branch) == "2"
    assert len(model.of("dev-lead")) == 1


@pytest.mark.long
def test_a_person_revises_stops_and_closes_a_branch_and_a_correction_in_mid_turn_outlives_a_kill(
    founder, mutirao, model
):
    release = threading.Event()
    script_team(
        model,
        infra_lead=[
            FIRST,
            lambda _: release.wait(60) and [file("NOTES.md", "Run it.\n"), open_pr()],
            talk("Which port?"),
            talk("Understood."),
        ],
        dev_lead=ONE_TASK,
    )
    shape(founder)
    founder("say", "infra-lead", "Think about it.")
    engine = mutirao.start("work")
    wait_until(lambda: len(model.of("infra-lead")) == 2)
    founder("revise", "infra", "Add notes.")
    wait_until(lambda: peek.events(mutirao, ev.CorrectionQueued))
    assert "Use `mutirao stop infra-lead@" in founder("stop", "infra", expect=2).err
    engine.signal(signal.SIGKILL)
    engine.wait()
    assert not peek.events(mutirao, ev.CorrectionsDelivered)

    release.set()
    founder.work()
    assert len(mutirao.events("infra.correction_queued")) == len(mutirao.events("infra.correction_delivered")) == 1
    assert str(model.of("infra-lead")[-1].messages).count("Add notes.") == 1
    assert "+Run it." in founder("diff", "infra").out
    assert tasks(mutirao)[1].waiting_for == "plan"

    founder("revise", "infra", "Expose a port.")
    founder.work()
    assert founder.pending("question")["subject"] == "Which port?"
    founder("close", "infra")
    founder("stop", "design")
    founder.work()
    assert "closed your branch" in model.of("infra-lead")[-1].last
    assert [approval["type"] for approval in mutirao.approvals()] == ["approve_plan"]

    founder.approve("plan")  # which adds the plan's page to the stopped branch
    assert [(found.state, found.waiting_for) for found in tasks(mutirao)[:2]] == [
        ("awaiting_qa", "stop"),
        ("closed", None),
    ]
    assert "plan.md" in founder("diff", "design").out
    assert peek.faults(mutirao) == []


@pytest.mark.long
def test_branches_follow_a_base_that_moved_and_documents_never_replace_a_persons_file(founder, mutirao, model):
    script_team(model, infra_lead=[FIRST, [file("Dockerfile", "FROM both\n"), open_pr()]], dev_lead=ONE_TASK)
    shape(founder)
    mine = {"docs/architecture.md": "Mine.\n", "docs/running.md": "Mine too.\n"}
    founder.repo.commit(mine | {"Dockerfile": "FROM mine\n"})
    activate_without_developers(founder)
    founder("container", "start")
    founder.work()

    assert "conflicts to resolve" in model.of("infra-lead")[1].last
    founder.merge()
    assert [(found.state, found.rounds) for found in tasks(mutirao)[:2]] == [("merged", 1)] * 2
    assert {name: (founder.folder / name).read_text() for name in mine} == mine
    assert (founder.folder / "Dockerfile").read_text() == "FROM both\n"
    spare = {path.rpartition("/")[2] for path in founder.repo.files() if "/ideas/" in path}
    assert spare == {"brief.md", "stories.md", "plan.md", "architecture.md", "running.md"}


@pytest.mark.long
def test_a_revised_plan_changes_drops_and_brings_back_tasks_that_have_not_started(founder, mutirao, model):
    plans = [
        plan(task("T1"), task("T2")),
        plan(task("T1", title="renamed", needs=["T3"]), task("T3")),
        plan(task("T1", title="renamed"), task("T2"), task("T3")),
    ]
    script_team(model, dev_lead=[[revised, hand_in()] for revised in plans])
    shape(founder)
    activate_without_developers(founder)

    def revise():
        founder("say", "dev-lead", "Think again.")
        before = tasks(mutirao)
        founder.work()
        assert tasks(mutirao) == before
        founder("container", "start")
        founder("approve", founder.pending("approve_plan")["id"])
        founder("container", "stop")
        founder.work()
        return [(view.task.title, view.task.state, len(view.needs)) for view in peek.views(mutirao)[2:]]

    assert revise() == [("renamed", "todo", 3), ("t2", "closed", 2), ("t3", "todo", 2)]
    assert revise() == [("renamed", "todo", 2), ("t2", "closed", 2), ("t3", "todo", 2), ("t2", "todo", 2)]


@pytest.mark.long
def test_a_waived_finding_lets_a_leads_blocked_branch_through_as_it_is(founder, mutirao, model):
    script_team(model, infra_workflows=[workflow(INJECTABLE)], dev_lead=ONE_TASK)
    shape(founder)
    activate_without_developers(founder)
    founder("container", "start")
    founder.work(expect=1)
    infra, turns = tasks(mutirao)[1], len(model.of("infra-lead"))

    founder("waive", infra.id, infra.evidence.scan.blocking[0].id)
    founder.work()
    assert tasks(mutirao)[1].published == infra.commit
    assert len(model.of("infra-lead")) == turns


@pytest.mark.long
def test_changed_commands_wait_for_the_plan_again_and_work_under_way_moves_onto_their_files(founder, mutirao, model):
    check = f"sh lint.sh && {{ {CHECK}; }}"
    script_team(
        model,
        infra_lead=[FIRST, [commands(check=check), file("lint.sh", "true\n"), open_pr()]],
        dev_lead=ONE_TASK,
        developer=[call("report_blocked", reason="Wait."), [write("t1.txt", "t1\n"), done()]],
    )
    shape(founder)
    founder.approve("plan", expect=1)
    founder("say", "infra-lead", "Add a linter.")
    founder.work(expect=1)
    assert "lint.sh" not in founder("config", cwd=founder.folder).out
    assert check in founder.pending("approve_plan")["details"]["document"]
    assert tasks(mutirao)[-1].waiting_for == "plan"

    founder.approve("plan", expect=1)
    assert check in founder("config", cwd=founder.folder).out
    design, infra, code, linter = tasks(mutirao)
    founder("resume", code.id)
    founder.work(expect=0)
    assert "lint.sh" in founder.repo.files(code.branch)

    for found in (design, infra, linter, code):  # the first of Infra's is merged by the commands that it met
        founder("merge", found.id)
    assert [(found.state, found.rounds) for found in tasks(mutirao)] == [("merged", 0)] * 4


@pytest.mark.long
def test_a_second_revision_reaches_a_lead_who_still_has_the_branch(founder, model):
    script_team(model, infra_lead=[FIRST, talk("Which port?"), open_pr()], dev_lead=ONE_TASK)
    shape(founder)
    founder("revise", "infra", "Expose a port.")
    founder.work()
    founder("revise", "infra", "Port 80.")
    founder.work()
    assert "Port 80." in model.of("infra-lead")[-1].last


@pytest.mark.long
def test_a_file_that_infra_has_deleted_can_become_a_folder(founder, model):
    changed_mind = [file("ops", "one\n"), call("record_file", path="ops", delete=True), file("ops/run.sh", "true\n")]
    script_team(model, infra_lead=[[*changed_mind, *FIRST]], dev_lead=ONE_TASK)

    shape(founder)

    assert "b/ops/run.sh" in founder("diff", "infra").out
