import signal
import subprocess
import threading

import pytest
from support import peek
from support.backlogs import arguments, by_title, run_backlog, script_by_title, title_of
from support.harness import CHECK, wait_until
from support.model import Reply, call, done, sh, verdict, write

from mutirao.core import events as ev

CHAIN = "1. Foundation\n2. Walls (depends on 1)\n3. Roof (depends on 2)\n"
REPORT = """if ls *broken >/dev/null 2>&1; then result='<failure/>'; fi
echo "<testsuite><testcase name='steady'/><testcase name='fragile'>$result</testcase></testsuite>"
test -z "$result"
"""


def adds(*names):
    return {name: [[write(f"{name.lower()}.txt", f"{name}\n")]] for name in names}


def is_green(repo):
    return subprocess.run(["sh", "-c", CHECK], cwd=repo.path, capture_output=True).returncode == 0


@pytest.mark.long
def test_twenty_tasks_with_both_kinds_of_conflict_survive_a_kill_and_merge_green(mutirao, model, repo):
    repo.commit({"list.txt": "items:\n", "lib.sh": "shout() { echo HELLO; }\n"})
    tickets = ["Apples", "Pears", "Rename shout", "Call shout"]
    replies = {
        "Apples": [[write("list.txt", "items: apples\n")], [write("list.txt", "items: apples pears\n")]],
        "Pears": [[write("list.txt", "items: pears\n")], [write("list.txt", "items: apples pears\n")]],
        # Each of these two is green alone, and they share no file.
        "Rename shout": [[write("lib.sh", "yell() { echo HELLO; }\n")], [write("app.sh", ". ./lib.sh; yell\n")]],
        "Call shout": [
            [write("app.sh", ". ./lib.sh; shout\n"), write("test_app.sh", "sh app.sh\n")],
            [write("app.sh", ". ./lib.sh; yell\n")],
        ],
    }
    for number in range(5, 21):
        needs = [other for other in (number - 4, number - 7) if other >= 5] + [1, 2] * (number == 20)
        tickets.append(f"Part {number}" + (f" (depends on {', '.join(map(str, needs))})" if needs else ""))
        present = "".join(f"test -f part{other}.txt && " for other in needs if other >= 5)
        files = [
            write(f"part{number}.txt", "part\n"),
            write(f"test_{number}.sh", f"{present}test -f part{number}.txt\n"),
        ]
        replies[f"Part {number}"] = [files]
    script_by_title(model, replies)

    engine = mutirao.start(*arguments(mutirao, "".join(f"{n}. {title}\n" for n, title in enumerate(tickets, 1))))
    wait_until(lambda: engine.out.count("published") >= 6)
    engine.signal(signal.SIGKILL)
    engine.wait()
    assert {task["state"] for task in mutirao.tasks()} > {"awaiting_user"}, "the kill came part-way"
    mutirao("work")

    tasks = mutirao.tasks()
    assert [task["state"] for task in tasks] == ["awaiting_user"] * 20
    assert [event for event in mutirao.events("run.waiting") if event["payload"]["waiting_for"] == "approval"] == []
    problems = sorted(refusal["problem"] for refusal in mutirao.payloads("merge_queue.refused"))
    assert problems == ["it conflicts in list.txt", "then the check exited with status 1"]
    assert sum(task["rounds"] for task in tasks) == 2

    mutirao("merge", "--all")

    assert {task["state"] for task in mutirao.tasks()} == {"merged"}
    assert is_green(repo)
    assert (repo.path / "list.txt").read_text() == "items: apples pears\n"
    assert len([name for name in repo.files() if name.startswith("part")]) == 16
    mutirao("doctor", "--verify")


def test_a_dependent_task_starts_on_its_dependencys_commit_without_waiting_for_a_merge(mutirao, model, repo):
    script_by_title(model, adds("Foundation", "Walls", "Roof"))

    tasks = run_backlog(mutirao, CHAIN)

    assert repo.git("rev-parse", f"{tasks['Roof']['branch']}~2") == tasks["Foundation"]["commit"]
    assert "roof.txt" in (patch := mutirao("diff", tasks["Roof"]["id"]).out) and "walls.txt" not in patch
    assert "builds on these finished tasks" in model.of("developer")[-1].brief
    assert f"builds on {tasks['Walls']['id']}" in mutirao("merge", tasks["Roof"]["id"], expect=1).err

    mutirao("merge", "--all")
    assert repo.git("rev-parse", "main") == tasks["Roof"]["commit"]


@pytest.mark.long
def test_tasks_are_rebuilt_and_gated_again_when_a_dependency_is_revised(mutirao, model, repo):
    replies = adds("Foundation", "Walls", "Roof")
    replies["Foundation"].append([write("foundation.txt", "Deeper\n")])
    script_by_title(model, replies)
    before = run_backlog(mutirao, CHAIN)

    mutirao("revise", before["Foundation"]["id"], "Dig deeper.")

    assert [task["state"] for task in mutirao.tasks()] == ["in_progress", "awaiting_qa", "awaiting_qa"]
    assert "Nothing to merge" in mutirao("merge", "--all").out
    mutirao("work")
    assert repo.git("show", f"{before['Roof']['branch']}:foundation.txt") == "Deeper"
    assert [title_of(request) for request in model.of("qa")] == ["Foundation", "Walls", "Roof"] * 2
    assert [title_of(request) for request in model.of("developer")][6:] == ["Foundation"] * 2
    assert {task["rounds"] for task in mutirao.tasks()} == {0}
    assert "call `report_done` again" in str(model.of("developer")[-1].messages)
    revised, rebuilt = (request.brief.partition("# You approved")[2] for request in model.of("qa")[3:5])
    assert "sent a message" in revised and "applied on top again" in rebuilt
    mutirao("doctor", "--verify")


@pytest.mark.long
def test_a_stacked_task_is_measured_against_the_tests_of_what_it_builds_on(mutirao, model, repo):
    script_by_title(model, {"Add": [[write("test_more.sh", "true\n")]], "Drop": [[sh("rm test_more.sh")]]})

    tasks = run_backlog(mutirao, "id,title,depends on\nAB-1,Add,\nAB-2,Drop,AB-1\n", name="tickets.csv")

    assert "fewer tests pass than before the change (1, down from 2)" in tasks["Drop"]["flags"]
    assert all("without its own change, 2 tests passed" in model.of(role)[-1].brief for role in ("developer", "qa"))
    assert repo.git("log", "-1", "--format=%B", tasks["Drop"]["branch"]).endswith("\n\nTicket: AB-2")


@pytest.mark.long
def test_tasks_are_rebuilt_without_a_dependency_that_is_closed(mutirao, model, repo):
    script_by_title(model, adds("Foundation", "Walls", "Roof"))
    before = run_backlog(mutirao, CHAIN)

    mutirao("close", before["Walls"]["id"])
    mutirao("work")

    assert by_title(mutirao)["Roof"]["needs"] == [before["Foundation"]["id"]]
    mutirao("merge", "--all")
    assert [name for name in repo.files() if "greeting" not in name] == ["foundation.txt", "roof.txt"]


@pytest.mark.long
def test_a_clash_that_needs_two_other_tasks_stacks_the_task_on_both(mutirao, model, repo):
    repo.commit({"test_room.sh": '[ "$(ls | grep -c guest)" -lt 3 ]\n'})
    replies = {name: [[write(f"guest_{name}", "")], [sh(f"mv guest_{name} visitor")]] for name in ("A", "B", "C")}
    script_by_title(model, replies)

    tasks = run_backlog(mutirao, "- A\n- B\n- C\n", "--parallel", 1)

    assert sorted(tasks["C"]["needs"]) == sorted([tasks["A"]["id"], tasks["B"]["id"]])
    mutirao("merge", "--all")
    assert is_green(repo) and "visitor" in repo.files()


@pytest.mark.long
def test_a_base_that_moves_in_the_night_sends_back_what_now_conflicts_with_it(mutirao, model, repo):
    def move_the_base(_):
        repo.commit({"greeting.txt": "hello from the user\n"})
        return [write("late.txt", "late\n")]

    mended = "hello from the user and the team\n"
    early = [[write("greeting.txt", "hello from the team\n")], [write("greeting.txt", mended)]]
    script_by_title(model, {"Early": early, "Late": [move_the_base]})

    tasks = run_backlog(mutirao, "1. Early\n2. Late (depends on 1)\n")

    assert (tasks["Early"]["rounds"], tasks["Late"]["rounds"]) == (1, 0)
    mutirao("merge", "--all")
    assert (repo.path / "greeting.txt").read_text() == mended and "late.txt" in repo.files()


def test_merge_all_reruns_no_check_that_the_queue_has_run(mutirao, model):
    script_by_title(model, adds("A", "B", "C"))
    run_backlog(mutirao, "- A\n- B\n- C\n")
    sandboxes = len(mutirao.events("sandbox.started"))

    assert mutirao("merge", "--all").out.count("the same files had been checked") == 2

    assert len(mutirao.events("sandbox.started")) == sandboxes


def test_merge_all_moves_the_branch_once_and_keeps_a_merge_for_each_task(mutirao, model, repo):
    script_by_title(model, {name: [[write(f"{name}.txt", name)]] for name in "abc"})
    run_backlog(mutirao, "- a\n- b\n- c\n")
    mutirao("merge", "--all")
    assert len(repo.git("reflog", "main").splitlines()) == 2
    assert repo.git("rev-list", "--count", "--first-parent", "main") == "4"
    assert {task["state"] for task in mutirao.tasks()} == {"merged"}


@pytest.mark.long
def test_merge_all_leaves_out_what_builds_on_a_flagged_task(mutirao, model, repo):
    replies = adds("Walls", "Roof", "Shed") | {"Foundation": [[write(".github/workflows/notes.md", "x")]]}
    script_by_title(model, replies)
    run_backlog(mutirao, CHAIN + "4. Shed\n")

    assert mutirao("merge", "--all").out.count("Leaving out") == 3

    assert [task["title"] for task in mutirao.tasks() if task["state"] == "merged"] == ["Shed"]


@pytest.mark.parametrize("parallel", [1, 3])
def test_each_task_is_claimed_once_by_at_most_that_many_developers_at_a_time(mutirao, model, parallel):
    together, inside, most = threading.Barrier(parallel, timeout=60), set(), []

    def meet(request):
        inside.add(title_of(request))
        together.wait()
        most.append(len(inside))
        together.wait()
        inside.discard(title_of(request))
        return [write(f"{title_of(request)}.txt", "x")]

    script_by_title(model, {f"T{number}": [meet] for number in range(6)})

    tasks = run_backlog(mutirao, "".join(f"- T{number}\n" for number in range(6)), "--parallel", parallel)

    assert (max(most), len(most)) == (parallel, 6)
    assert {task["agent"] for task in tasks.values()} == {f"dev-{number + 1}" for number in range(parallel)}


def test_a_developer_takes_its_next_task_while_the_last_is_in_review(mutirao, model):
    def review(request):
        wait_until(lambda: any(title_of(seen) == "B" for seen in model.of("developer")))
        return verdict()

    script_by_title(model, adds("A", "B"), qa=review)

    assert {task["state"] for task in run_backlog(mutirao, "- A\n- B\n", "--parallel", 1).values()} == {"awaiting_user"}


@pytest.mark.long
def test_a_blocked_foundation_stalls_what_needs_it_and_says_so_once(mutirao, model):
    replies = adds("Walls", "Roof", "Shed")
    replies["Foundation"] = [
        lambda r: [write("f", "x")] if "Use sand" in str(r.messages) else [call("report_blocked", reason="No cement.")]
    ]
    script_by_title(model, replies)

    tasks = run_backlog(mutirao, CHAIN + "4. Shed\n", expect=1)
    mutirao("work", expect=1)

    assert [(task["state"], task["waiting_for"]) for task in tasks.values()] == [
        ("blocked", None),
        ("todo", "dependency"),
        ("todo", "dependency"),
        ("awaiting_user", None),
    ]
    cause = f"2 tasks cannot start before you deal with {tasks['Foundation']['id']} (blocked)."
    assert mutirao.payloads("execution.stalled") == [{"cause": cause}]
    assert cause in mutirao("report").out

    mutirao("revise", tasks["Foundation"]["id"], "Use sand.")
    mutirao("work")
    assert mutirao("report", "--json").json()["stalled"] == []


def test_importing_twice_adds_nothing_and_a_longer_file_adds_the_rest(mutirao, model):
    script_by_title(model, adds("Foundation", "Walls", "Roof", "Door"))
    first = mutirao(*arguments(mutirao, "- [1] Foundation\n- [2] Walls (after 1)\n- [3] Roof (after 2)\n")).out
    requests = len(model.requests)

    again = mutirao(
        *arguments(mutirao, "id;Title;Depends on\r\n1;Foundation;\r\n2;Walls;1\r\n3;Roof;2\r\n", name="b.csv")
    ).out

    assert "3 new tasks" in first and "at most $15.00" in first
    assert "0 new tasks, 3 imported before" in again
    assert len(model.requests) == requests
    door = run_backlog(mutirao, '[{"id": 4, "title": "Door", "dependencies": [2]}]', name="b.json")["Door"]
    assert door["needs"] == [by_title(mutirao)["Walls"]["id"]]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1. A\n2. B (depends on 3)\n3. C (depends on 2)\n", "cycle"),
        ("1. A\n2. B (depends on 9)\n", "line 2"),
        ("".join(f"- Task {number}\n" for number in range(10_001)), "10,000"),
    ],
    ids=["cycle", "unknown", "too many"],
)
@pytest.mark.database("sqlite")
def test_a_bad_backlog_imports_nothing(mutirao, text, complaint):
    refusal = mutirao(*arguments(mutirao, text), expect=2)

    assert complaint in refusal.err and refusal.err.count("\n") == 1
    assert not mutirao.home.exists()


@pytest.mark.long
def test_setup_runs_once_for_the_base_and_once_more_for_everything_on_a_changed_manifest(mutirao, model, repo):
    repo.commit({"requirements.txt": "old\n"})
    uses = [sh("cat deps/installed")]
    replies = {name: [[*uses, write(f"{name}.txt", "x")]] for name in "BCD"}
    script_by_title(model, replies | {"A": [[write("requirements.txt", "new\n")]]})
    setup = "mkdir -p deps && cp requirements.txt deps/installed"

    tasks = run_backlog(
        mutirao, "1. A\n2. B (after 1)\n3. C (after 1)\n4. D (after 2, 3)\n", "--setup", setup, "--parallel", 1
    )

    proposed = [event.key for event in peek.events(mutirao, ev.ActionCreated) if event.action.subject == setup]
    assert proposed == ["step:base-setup", "step:setup", "step:setup"], "the base, A's own gates, then all on A"
    assert {r.results[0].split()[0] for r in model.of("developer") if r.results and title_of(r) != "A"} == {"new"}
    assert tasks["A"]["flags"] == ["dependency manifests changed: requirements.txt"]


def test_qa_gets_the_developers_criteria_and_the_evidence_shows_which_have_a_proof(mutirao, model):
    script_by_title(model, adds("Door"), qa=lambda _: verdict(proofs=[{"criterion": 2, "proof": "I shut it."}]))

    task = run_backlog(mutirao, "- Door\n  - It opens\n  - It shuts\n")["Door"]

    criteria = "This task's acceptance criteria\n\n1. It opens\n2. It shuts"
    assert criteria in model.of("developer")[0].brief and criteria in model.of("qa")[0].brief
    shown = mutirao("status", task["id"]).out
    assert "? It opens: no proof was given" in shown and "✓ It shuts: I shut it." in shown


def test_the_report_sorts_the_morning_and_adds_up_the_cost_by_task_and_role(mutirao, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 500}}
    hostile = "![x](https://example.org/x.png) <script> @everyone | `"
    replies = adds("Ready") | {"Asks": [[sh("sudo true")]], "Stuck": [[call("report_blocked", reason=hostile)]]}
    script_by_title(model, replies, qa=lambda _: Reply([verdict()], usage=usage))
    tasks = run_backlog(mutirao, "- Ready\n- Asks\n- Stuck\n", "--model", "openai-chat:gpt-4o", expect=1)

    report = mutirao("report", "--json").json()

    titles = {name: [task["title"] for task in report[name]] for name in ("ready", "deciding", "blocked")}
    assert titles == {"ready": ["Ready"], "deciding": ["Asks"], "blocked": ["Stuck"]}
    by_role, ready = report["cost"]["by_role"], report["cost"]["by_task"][tasks["Ready"]["id"]]
    assert (by_role["developer"]["steps"], ready["developer"]["steps"], report["cost"]["total"]["steps"]) == (4, 2, 5)
    assert ready["qa-automation"]["cached_tokens"] == 500
    assert ready["qa-automation"]["usd"] == pytest.approx(500 * 2.5e-6 + 500 * 1.25e-6)
    assert "1 ready to merge, 1 waiting for you, 1 blocked" in mutirao("report").out
    page = mutirao("report", "--markdown").out
    assert "## Needs a decision" in page and "50% of input cached" in page
    assert not any(live in page for live in ("![x]", "https://", "<script>", "@everyone"))


@pytest.mark.long
def test_the_backlog_demo_resolves_its_conflict_and_merges_everything(mutirao):
    shown = mutirao("demo", "backlog").out

    assert "scripted" in shown and "it conflicts in units.py" in shown
    assert [task["state"] for task in mutirao.tasks()] == ["merged"] * 4


@pytest.mark.long
def test_a_spent_budget_stops_the_claims_and_running_again_with_more_goes_on(mutirao, model):
    usage = {"prompt_tokens": 400_000, "completion_tokens": 0}  # a dollar
    script_by_title(model, {name: [[write(name, "x")]] for name in "ABCD"})
    cheap = model.respond
    model.respond = lambda request: Reply([write("A", "x")], usage=usage)
    flags = ("--parallel", 1, "--model", "openai-chat:gpt-4o", "--budget")

    paused = run_backlog(mutirao, "- A\n- B\n- C\n- D\n", *flags, 0.5, expect=3)

    assert [task["state"] for task in paused.values()] == ["in_progress", "todo", "todo", "todo"]
    assert "until a budget is raised" in mutirao.payloads("execution.stalled")[0]["cause"]
    model.respond = cheap
    assert {task["state"] for task in run_backlog(mutirao, "- A\n- B\n- C\n- D\n", *flags, 5).values()} == {
        "awaiting_user"
    }


@pytest.mark.long
def test_a_test_that_one_task_mended_is_no_longer_excused_for_the_next(mutirao, model, repo):
    repo.commit({"report.sh": REPORT, "broken": ""})
    replies = {"Mend": [[sh("rm broken")]], "Break": [[write("also-broken", "")], [sh("mv also-broken fine")]]}
    script_by_title(model, replies)

    tasks = run_backlog(mutirao, "- Mend\n- Break\n", "--parallel", 1, check='sh report.sh >"$MUTIRAO_JUNIT"')

    assert tasks["Break"]["rounds"] == 1
    mutirao("merge", "--all")
    assert not [name for name in repo.files() if "broken" in name]


def test_changing_what_a_failing_test_expects_is_flagged(mutirao, model, repo):
    repo.commit({"report.sh": REPORT.replace("ls *broken", "! sh test_answer.sh"), "test_answer.sh": "test 1 = 2\n"})
    model.script(write("test_answer.sh", "test 1 = 1\n"), done())

    assert "earlier tests fail on the new code" in mutirao.run(check='sh report.sh >"$MUTIRAO_JUNIT"')["flags"][0]


@pytest.mark.long
def test_a_ready_task_that_the_base_has_since_broken_goes_back_and_not_the_one_that_found_out(mutirao, model, repo):
    def forbid_early(_):
        wait_until(lambda: peek.events(mutirao, ev.Published))
        repo.commit({"test_rule.sh": "test ! -f early\n"})
        return [write("late", "")]

    script_by_title(model, {"Early": [[write("early", "")], [sh("mv early sooner")]], "Late": [forbid_early]})

    tasks = run_backlog(mutirao, "- Early\n- Late\n")

    assert (tasks["Early"]["rounds"], tasks["Late"]["rounds"], tasks["Late"]["needs"]) == (1, 0, [])
    mutirao("merge", "--all")
    assert is_green(repo)


@pytest.mark.long
def test_a_task_blocked_by_a_broken_base_goes_on_once_the_branch_is_mended(mutirao, model, repo):
    repo.commit({"install.sh": "true\n"})
    script_by_title(model, {"A": [lambda _: repo.commit({"install.sh": "false\n"}) and [write("a", "")]]})
    run_backlog(mutirao, "- A\n", "--setup", "sh install.sh", expect=1)
    repo.commit({"install.sh": "true # mended\n"})

    mutirao("resume", "--all")

    assert mutirao.work()["state"] == "awaiting_user"


@pytest.mark.long
def test_revising_a_task_that_waits_for_its_dependency_reaches_its_developer_before_any_review(mutirao, model):
    replies = {name: [[write(name, "first")], [write(name, "second")]] for name in ("Foundation", "Walls")}
    script_by_title(model, replies)
    before = run_backlog(mutirao, "1. Foundation\n2. Walls (depends on 1)\n")

    for task in before.values():
        mutirao("revise", task["id"], "Again.")
    mutirao("work")

    assert all("+second" in request.brief for request in model.of("qa")[2:])


def test_queued_tasks_follow_an_edited_backlog_and_other_edits_are_pointed_out(mutirao, model):
    script_by_title(model, {"Base": [[call("report_blocked", reason="No.")]]})
    waiting = "".join(
        f"- [ ] C-{n}: {title} (after C-1)\n  - Old\n" for n, title in enumerate(("Edit", "Drop", "Typo"), 2)
    )
    before = run_backlog(mutirao, f"- [ ] C-1: Base\n  - Old\n{waiting}", expect=1)
    edited = (
        f"- [ ] C-1: Base\n  - Old\n{waiting}".replace("Old", "New")
        .replace("[ ] C-3", "[x] C-3")
        .replace("Typo", "Type")
    )

    shown = mutirao(*arguments(mutirao, edited), expect=1).out

    tasks = {view.task.title: view.task for view in peek.views(mutirao)}
    assert (tasks["Edit"].criteria, tasks["Base"].criteria, tasks["Drop"].state) == (("New",), ("Old",), "closed")
    assert f"mutirao revise {before['Base']['id']}" in shown and f"mutirao close {before['Typo']['id']}" in shown
    assert before["Edit"]["id"] in mutirao("close", "c-1").out


def test_a_resumed_task_says_that_it_waits_while_its_developer_is_on_another(mutirao, model):
    go = threading.Event()

    def respond(request):
        go.wait(120)
        return call("report_blocked", reason="That will do.")

    model.respond = respond
    engine = mutirao.start(*arguments(mutirao, "- first\n- second\n", "--parallel", 1))
    try:
        wait_until(lambda: model.requests)
        mutirao("stop", "first")
        wait_until(lambda: len(model.requests) == 2)
        mutirao("resume", "first")
        first, second = mutirao("status").out.splitlines()[:2]
    finally:
        go.set()

    assert "waits for dev-1" in first and "in progress" in second
    assert "resumed the task" in engine.wait().out
