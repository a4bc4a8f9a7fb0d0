import signal
from functools import partial

import pytest
from outlets.receiving import SECRET_PATH, receiving, take_log, without_the_extras
from support import backlogs
from support.harness import wait_until
from support.model import call, done, sh, write
from support.web import Server

from mutirao.outlets.notices import Notice
from mutirao.outlets.receivers import fold

ASK = {"ask": ["Terminal(printf)"]}
ADDRESS = "https://team.example.org"
FLUSH_FOR_LONG = partial(exec, "from mutirao.outlets import configured; configured.FLUSH_SECONDS = 600", {})
CHANGE = write("greeting.txt", "hello world\n")


def test_a_waiting_decision_is_announced_once_and_outlasts_a_receiver_that_is_down(mutirao, model, receiver):
    model.script(sh("printf -p hunter2"))
    with receiving() as down:
        down.status = 500
        mutirao.env |= {"MUTIRAO_NOTIFY": f"{receiver.url}, {down.url}", "MUTIRAO_URL": ADDRESS}
        result = mutirao(*mutirao.run_arguments(permissions=ASK, task="Greet @everyone"), expect=3)

        (message,), (approval,) = receiver.messages, mutirao.approvals()
        assert message["title"] == "Mutirão: a decision waits"
        assert message["message"].splitlines() == [
            "repo, Greet (at)everyone: dev-1 asks for approval (terminal): printf …",
            f"{ADDRESS}/app",
            f"mutirao approvals, then mutirao approve {approval['id']}",
        ]
        log = take_log(mutirao)
        assert "receiver 2 (JSON)" in log and "receiver 2 (JSON)" in result.err
        kept = "".join(file.name + file.read_text() for file in (mutirao.home / "cursors").iterdir())
        assert SECRET_PATH.rpartition("/")[2] not in log + result.out + result.err + kept

        down.status = 200
        mutirao.work(expect=3)
        assert down.messages == receiver.messages == [message]


@pytest.mark.long
def test_history_is_not_replayed_and_needs_neither_library(mutirao, model, receiver):
    model.script(sh("printf one"))
    switched_on = {"MUTIRAO_NOTIFY": receiver.url}
    mutirao("work", env=switched_on)
    assert mutirao(*mutirao.run_arguments(permissions=ASK), expect=3, prepare=without_the_extras).err == ""
    mutirao("work", env=switched_on, expect=3)
    assert receiver.asked == 0


def test_a_test_message_says_which_receivers_took_it(mutirao, receiver):
    with receiving() as down:
        down.status = 404
        result = mutirao("notify", env={"MUTIRAO_NOTIFY": f"{down.url} {receiver.url}"}, expect=1)
    assert "✗ receiver 1 (JSON)" in result.out and "✓ receiver 2 (JSON)" in result.out
    assert [message["title"] for message in receiver.messages] == ["Mutirão: a test"]
    assert "Set MUTIRAO_NOTIFY" in mutirao("notify", expect=2).err


def test_bad_settings_are_refused_before_work_is_queued(mutirao, receiver):
    def complaint(env, **options):
        return mutirao(*mutirao.run_arguments(), env=env, expect=2, **options).err

    unknown = complaint({"MUTIRAO_NOTIFY": f"{receiver.url} nosuch://hunter2"})
    assert "URL 2 in MUTIRAO_NOTIFY" in unknown and "hunter2" not in unknown
    assert "MUTIRAO_URL" in complaint({"MUTIRAO_NOTIFY": receiver.url, "MUTIRAO_URL": "team.example.org"})
    assert "'.[notifications]'" in complaint({"MUTIRAO_NOTIFY": receiver.url}, prepare=without_the_extras)
    assert not mutirao.home.exists()


def test_a_burst_is_one_short_message():
    burst = [Notice("work has stalled", f"Task {number}", "/task", "mutirao resume") for number in range(50)]
    title, body = fold([*burst, Notice("a backlog has finished", "The end", "/all", "mutirao report")], ADDRESS)
    assert title == "Mutirão: work has stalled; a backlog has finished"
    firsts = [block.splitlines()[0] for block in body.split("\n\n")]
    assert firsts == ["Task 0", "Task 1", "Task 2", "The end", "And 47 more."]


def text_of(receiver):
    return "\n\n".join(message["message"] for message in receiver.messages)


@pytest.mark.long
def test_a_backlog_is_announced_at_its_end_and_a_blocked_task_by_name(mutirao, model, receiver):
    gives_up = call("report_blocked", reason="Ask <!channel> for token=hunter2")
    replies = {"Add one": [[write("one", "1")]], "Add two": [[write("two", "2")]], "Add three": [[gives_up]]}
    backlogs.script_by_title(model, replies)
    mutirao.env["MUTIRAO_NOTIFY"] = receiver.url
    tasks = backlogs.run_backlog(mutirao, "".join(f"- [ ] {title}\n" for title in replies), expect=1)

    blocked, finished = text_of(receiver).split("\n\n")
    assert "Add three: blocked (model)" in blocked and blocked.endswith(f"mutirao resume {tasks['Add three']['id']}")
    assert "channel" in blocked and "<!" not in blocked and "hunter2" not in blocked
    assert finished == "repo: of 3 tasks, 2 ready to merge, 1 blocked.\nmutirao report"


@pytest.mark.long
def test_queued_work_that_cannot_start_is_announced(mutirao, model, receiver):
    model.script(call("report_blocked", reason="No."))
    mutirao.env["MUTIRAO_NOTIFY"] = receiver.url
    backlogs.run_backlog(mutirao, "".join(f"- [ ] Add {word}\n" for word in "bcde"), "--parallel", 1, expect=1)
    assert "1 task cannot start: every developer was stopped" in text_of(receiver)
    assert "backlog has finished" not in str(receiver.messages)


@pytest.mark.long
def test_a_budget_is_announced_near_its_end_and_at_it(mutirao, model, receiver):
    def once_warned(_):
        wait_until(lambda: receiver.messages)
        return sh("true 8")

    model.script(*(sh(f"true {step}") for step in range(8)), once_warned, sh("true 9"))
    task = mutirao.run("--max-steps", 10, env={"MUTIRAO_NOTIFY": receiver.url}, expect=3)

    warning, stall = receiver.messages
    assert (warning["title"], warning["type"]) == ("Mutirão: a budget nears its end", "warning")
    assert "8 of 10 steps used" in warning["message"]
    assert stall["message"].endswith(f"has run out of budget.\nmutirao budget {task['id']} --steps 20")


@pytest.mark.long
def test_a_decision_that_was_made_meanwhile_is_not_announced_and_an_unchecked_result_is_called_so(
    mutirao, model, receiver
):
    model.script(sh("printf one"), CHANGE, done())
    mutirao.env["MUTIRAO_NOTIFY"], receiver.status = receiver.url, 500
    mutirao.run(permissions=ASK, check="", expect=3)
    take_log(mutirao)
    mutirao("approve", mutirao.approvals()[0]["id"])
    receiver.status = 200
    mutirao.work()
    assert [message["title"] for message in receiver.messages] == ["Mutirão: ready to merge"]
    assert "it has passed its gates, unchecked." in text_of(receiver)


@pytest.mark.long
def test_a_receiver_that_hangs_holds_up_no_work_and_only_briefly_the_exit(mutirao, model, receiver):
    model.script(sh("printf one"), CHANGE, done())
    mutirao.env["MUTIRAO_NOTIFY"] = f"{receiver.url}?rto=600"  # Apprise would give up after 4 s
    receiver.answering.clear()
    first = mutirao.start(*mutirao.run_arguments(permissions=ASK), prepare=FLUSH_FOR_LONG)
    wait_until(lambda: receiver.asked)
    mutirao("approve", mutirao.approvals()[0]["id"])

    second = mutirao.start("work").wait(60)

    assert second.code == 0 and model.of("qa") and first.process.is_alive()
    assert "Not everything has reached receiver 1" in second.err
    receiver.status = 500
    receiver.answering.set()
    first.wait()
    take_log(mutirao)


@pytest.mark.long
def test_the_web_app_links_to_itself_and_a_kill_loses_nothing(mutirao, model, receiver):
    model.script(CHANGE, done())
    receiver.answering.clear()
    server = Server(mutirao, env={"MUTIRAO_NOTIFY": receiver.url, "MUTIRAO_URL": ADDRESS})
    task = mutirao.run()
    wait_until(lambda: receiver.asked)
    server.stop(signal.SIGKILL)
    receiver.answering.set()
    server.start()

    (message,) = wait_until(lambda: receiver.messages)
    link = message["message"].splitlines()[1]
    assert link.startswith(server.url) and link.endswith(task["id"])
    assert "Greet the world" in server.owner().get(link).text
    server.stop()


@pytest.mark.long
def test_a_leads_decision_is_announced(founder, mutirao, receiver):
    mutirao.env["MUTIRAO_NOTIFY"] = receiver.url
    founder.new()
    assert "creative asks you to approve the brief" in text_of(receiver)
