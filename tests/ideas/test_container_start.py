import shutil
import uuid

import pytest
from support import peek
from support.harness import processes_with, wait_until
from support.ideas import FIRST_REPLIES, IMAGE, commands, images, module, open_pr, script_team, talk
from support.model import call, sh

from mutirao.core import flow
from mutirao.core.artifacts import Route
from mutirao.store.rows import Member, Project, Session

OTHER = "alpine:3.20"


def with_infra(founder, *flags, **replies):
    """The shortest way to a routing that Infra is about to be given."""
    script_team(founder.mutirao.model, **{"creative": [talk()], "infra_lead": [talk()], "dev_lead": [talk()]} | replies)
    founder.new(*flags)
    founder("handoff", "architect")
    founder.work()
    founder("approve", founder.pending("approve_architecture")["id"])


def autonomy(founder, *arguments):
    return sorted(tuple(line.split()) for line in founder("autonomy", *arguments).out.splitlines())


def closings(mutirao):
    return [e["payload"]["closing"] for e in mutirao.events("agent.turn_ended") if e["actor"] == "infra-lead"]


def test_the_image_of_the_most_modules_is_elected_and_the_first_wins_a_tie():
    def elect(*candidates):
        return flow.elect_image([Route(f"m{n}", image) for n, image in enumerate(candidates)])

    assert elect("a:1", "b:1", "b:1") == ("b:1", "The server chose the Architect's candidate for 2 of 3 modules.")
    assert elect("b:1", "a:1", "a:1", "b:1")[0] == "b:1"


def test_the_server_starts_the_container_before_infras_first_call_and_outside_its_history(founder, mutirao, model):
    modules = call("record_modules", overview="Three.", modules=list(map(module, ("door", "words", "bell"))))
    architect = [modules, images(OTHER, door=OTHER, words=IMAGE, bell=IMAGE), *FIRST_REPLIES["architect"][2:]]
    tries = [sh("touch x"), call("start_container", image="node:22"), call("start_container")]
    with_infra(founder, architect=[architect], infra_lead=[tries, talk()])
    founder.work()

    assert autonomy(founder) == [
        ("infra-lead", "container_start", "allow"),
        ("infra-lead", "open_infra_pr", "allow"),
        ("infra-lead", "terminal", "deny"),
    ]
    recommended, elected = mutirao.payloads("artifact.project_image")
    assert (recommended["image"], recommended["decided_by"]) == (OTHER, "architect")
    assert (elected["version"], elected["image"], elected["decided_by"]) == (2, IMAGE, "infra-lead")
    assert "server chose" in elected["rationale"] and "2 of 3 modules" in elected["rationale"]
    first, second = model.of("infra-lead")
    assert [message["role"] for message in first.messages] == ["system", "user"]
    assert "The server proposed the container's start. It is running." in first.brief
    terminal, outsider, again = second.results
    assert "autonomy: terminal is set to deny" in terminal
    assert f"node:22 is not one of the Architect's candidates ({OTHER}, {IMAGE})" in outsider
    assert "already running" in again

    founder("container", "stop")
    founder("chat", "infra-lead", "And now?", expect=3)

    events = mutirao.events("tool.call", "tool.result")
    assert [e["type"] for e in events if e["payload"]["origin"] == "server"] == ["tool.call", "tool.result"]
    assert len(mutirao.events("container.running")) == 1
    running, stopped = closings(mutirao)
    assert running == "" and stopped.startswith("The container is no longer running.")


@pytest.mark.long
def test_a_deny_rule_wins_and_the_dev_lead_gets_the_idea_only_once_a_person_starts_it(founder, mutirao, model):
    (rules := mutirao.folder / "rules.json").write_text('{"deny": ["ContainerStart()"]}')
    *work, hand_in = FIRST_REPLIES["infra-lead"]
    hand_in = call(hand_in.name, summary="The container is running.")
    with_infra(founder, "--permissions", rules, infra_lead=[[*work, hand_in]])

    (idea,) = founder.work()["ideas"]

    assert "It was refused: permissions: deny ContainerStart()" in model.of("infra-lead")[0].brief
    assert "not mended. It was refused: permissions: deny" in closings(mutirao)[0]
    assert len(mutirao.events("artifact.project_image")) == 1
    assert [lead["waiting_for"] for lead in idea["leads"]] == ["container"]
    assert "dev-lead" not in [offer["target"] for offer in mutirao.payloads("handoff.offered")]
    assert idea["next"] == f"mutirao container start --repo {founder.folder}"

    rules.write_text("{}")
    founder("config", "--repo", founder.folder, "--permissions", rules)
    founder(*idea["next"].split()[1:])  # with no engine to hear of it

    assert founder.work()["ideas"][0]["holder"] == "dev-lead"
    assert mutirao.events("handoff.accepted")[-1]["actor"] == "owner"
    assert len(model.of("infra-lead")) == 1


@pytest.mark.long
def test_a_maintainer_who_resumes_a_developers_lead_lends_it_their_role(founder, mutirao):
    with_infra(founder, infra_lead=[FIRST_REPLIES["infra-lead"]])
    with peek.app_of(mutirao) as app, app.db.write() as tx:
        (session,) = tx.select(Session)
        tx.insert(Member(project_id=session.project_id, person="ana", role="developer"))
        tx.update(session, opened_by="ana")
    founder("container", "start")
    (lead,) = founder.work(expect=1)["ideas"][0]["leads"]
    assert "open_infra_pr needs the maintainer role" in lead["failure"]["reason"]

    founder("resume", "infra-lead")

    assert founder.work()["ideas"][0]["holder"] == "dev-lead"


@pytest.mark.long
def test_the_start_needs_a_maintainer_a_working_back_end_and_leave_from_a_manual_agent(founder, mutirao, model):
    def become(role):
        with peek.app_of(mutirao) as app, app.db.write() as tx:
            tx.update(tx.get(Member, tx.select(Project)[0].id, "owner"), role=role)

    with_infra(founder)
    become("developer")
    founder.work()
    assert "It was refused: container_start needs the maintainer role" in model.of("infra-lead")[0].brief

    become("owner")
    founder("autonomy", "infra-lead", "ask")
    founder("autonomy", "infra-lead", "allow", "--action", "terminal")
    founder("handoff", "infra-lead")
    founder.work()
    assert ("infra-lead", "terminal", "allow") in autonomy(founder)
    assert len(model.of("infra-lead")) == 1

    founder("handoff", "infra-lead")  # a second handoff does not make it a second start
    founder("approve", founder.pending("container_start")["id"])
    (only_git := mutirao.folder / "bin").mkdir()
    (only_git / "git").symlink_to(shutil.which("git"))
    founder("work", env={"PATH": only_git}, expect=3)
    assert "The server proposed the container's start. It failed:" in model.of("infra-lead")[-1].last
    assert "not mended. It failed:" in closings(mutirao)[-1]
    assert mutirao.events("container.failed") and not mutirao.events("container.running")


def test_with_no_routing_the_start_is_left_to_infra_whose_open_offer_is_not_made_twice(founder, mutirao, model):
    mended = [*FIRST_REPLIES["infra-lead"], call("start_container")]  # it runs, though it follows the hand-in
    replies = [talk("I started the container."), mended, [commands(start="true"), open_pr()]]
    script_team(model, creative=[talk()], infra_lead=replies)
    founder.new()
    founder("handoff", "infra-lead")

    assert "[server] The container's start was never proposed." in founder("work", expect=3).out
    assert "There is no routing" in model.of("infra-lead")[0].brief

    (offer,) = founder("chat", "infra-lead", "You did not", "--json", expect=3).json()["ideas"][0]["offers"]
    assert offer["target"] == "dev-lead"
    assert founder("chat", "infra-lead", "Add a start", "--json", expect=3).json()["ideas"][0]["offers"] == [offer]
    assert closings(mutirao)[1:] == ["", ""]
    assert {made["origin"] for made in mutirao.payloads("tool.call")} == {"model"}


@pytest.mark.long
def test_on_a_runner_the_server_starts_nothing_and_infras_own_try_is_refused_before_the_policy(founder, mutirao, model):
    with_infra(founder, infra_lead=[call("start_container"), talk()])
    founder("config", "--repo", founder.folder, "--runner")
    founder.work()

    assert "runs on a runner" in model.of("infra-lead")[0].brief
    assert model.of("infra-lead")[1].last == "It was refused: no runner is connected."
    assert {made["origin"] for made in mutirao.payloads("tool.call")} == {"model"}
    assert not [made for made in mutirao.payloads("proposed_action.created") if "container" in made["action"]["type"]]
    assert [rule[1] for rule in autonomy(founder) if "container" in rule[1]] == ["container_start"]


@pytest.mark.long
def test_a_container_that_is_provisioning_is_not_started_a_second_time(founder, mutirao, model):
    with_infra(founder)
    with peek.app_of(mutirao) as app:
        with app.db.read() as tx:
            (project,) = tx.select(Project)
        with app.db.lock(f"provision-{project.id}", wait=False):
            founder.work()

    assert "It was refused: it is already provisioning." in model.of("infra-lead")[0].brief
    assert mutirao.events("container.provisioning") == []


@pytest.fixture
def endless_pull(mutirao):
    """A stand-in for Docker, which has no image and never finishes pulling one. Gives the ids of such pulls."""
    (program := mutirao.folder / "bin/docker").parent.mkdir()
    mark = f"600.{uuid.uuid4().int % 10**9:09}"
    program.write_text(f"#!/bin/sh\ncase $1 in info) echo {{}};; image) exit 1;; pull) exec sleep {mark};; esac\n")
    program.chmod(0o755)
    mutirao.env |= {"PATH": f"{program.parent}:{mutirao.env['PATH']}", "MUTIRAO_SANDBOX": "docker"}
    return lambda: processes_with(mark)


@pytest.mark.long
def test_the_servers_start_can_be_stopped_and_a_pull_past_its_limit_arrives_as_failed(
    founder, mutirao, model, endless_pull
):
    with_infra(founder)
    engine = mutirao.start("work")
    wait_until(endless_pull)
    founder("stop", "infra-lead")
    assert engine.wait().code == 3
    wait_until(lambda: not endless_pull())
    assert model.of("infra-lead") == []

    founder("resume", "infra-lead")
    founder("work", env={"MUTIRAO_PULL_TIMEOUT": 1}, expect=3)

    assert f"It failed: {IMAGE} was not pulled within 1 s." in model.of("infra-lead")[0].brief
    assert [failed["origin"] for failed in mutirao.payloads("container.failed")] == ["infra"]
    assert mutirao.events("container.running") == []
