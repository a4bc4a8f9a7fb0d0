import shlex

import pytest
from support.model import Reply, done, verdict, write

PRICED = ("--model", "openai-chat:gpt-4o")
EDIT = write("greeting.txt", "hello, world\n")


def using(output_tokens, call):
    return Reply([call], usage={"prompt_tokens": 1, "completion_tokens": output_tokens})


def costing(usd, call):
    return using(round(usd * 100_000), call)  # ten dollars for a million


def follow_the_advice(mutirao, task):
    assert "That frees 1 paused task" in mutirao(*shlex.split(task["next"])[1:]).out
    return mutirao.work()


@pytest.mark.parametrize(
    ("flags", "first", "note"),
    [
        (("--max-steps", "1"), EDIT, "The task has used its 1 step."),
        (PRICED, costing(5, EDIT), "The task has spent its $5.00."),
        ((), using(10_000_000, EDIT), "The task has used its 10,000,000 tokens of unknown price."),
        ((*PRICED, "--budget", "0.5"), costing(0.6, EDIT), "This run has spent its $0.50."),
    ],
    ids=["steps", "dollars", "tokens", "run"],
)
def test_a_limit_pauses_before_the_next_call_and_raising_it_goes_on_from_there(mutirao, model, flags, first, note):
    model.script(first, done())

    task = mutirao.run(*flags, check="", expect=3)

    assert (task["state"], task["waiting_for"]) == ("in_progress", "budget")
    assert task["note"].startswith(note)
    assert len(model.requests) == 1
    assert follow_the_advice(mutirao, task)["state"] == "awaiting_user"
    assert [request.step for request in model.of("developer")] == [0, 1]


def test_raising_one_of_two_limits_brings_advice_on_the_other(mutirao, model):
    model.script(costing(0.6, EDIT), done())
    task = mutirao.run(*PRICED, "--max-steps", "1", "--budget", "0.5", check="", expect=3)

    assert "frees" not in mutirao(*shlex.split(task["next"])[1:]).out

    assert mutirao.task()["next"] == f"mutirao budget {task['id']} --run 2"


def test_reviewers_spend_from_the_tasks_budget_and_pause_without_a_verdict(mutirao, model):
    model.script(costing(2, EDIT), costing(3, done()), qa=[costing(0.25, verdict())])

    task = mutirao.run(*PRICED, check="", expect=3)

    assert (task["state"], task["waiting_for"], model.of("qa")) == ("awaiting_qa", "budget", [])
    assert "frees" not in mutirao("budget", task["id"], "--usd", "4").out
    cost = follow_the_advice(mutirao, task)["cost"]
    assert (cost["usd"], cost["steps"], cost["unpriced_tokens"]) == (pytest.approx(5.25, abs=0.001), 3, 0)


def test_the_days_limit_covers_every_task_unless_a_run_has_its_own(mutirao, model):
    model.script(costing(1, done()))
    mutirao("config", "--check", "")
    mutirao("budget", "--day", "0.5")
    mutirao.run(*PRICED, check=None)

    paused = mutirao.run(*PRICED, check=None, expect=3)
    exempt = mutirao.run(*PRICED, "--budget", "3", check=None)

    assert paused["note"].startswith("The project has spent today's $0.50.")
    assert (paused["cost"]["steps"], exempt["cost"]["steps"]) == (0, 1)
    assert mutirao("budget", "--json").json()[0]["usd"] == pytest.approx(2, abs=0.001)

    mutirao.sql("UPDATE budgets SET scope = 'day:2001-01-01' WHERE scope LIKE 'day:%'")
    mutirao("resume", paused["id"])
    mutirao("work")

    assert mutirao("budget", "--json").json()[0]["usd"] == pytest.approx(1, abs=0.001)


def test_the_default_limits_are_on_and_a_budget_of_nothing_pays_for_no_call(mutirao, model):
    model.script(done())

    task = mutirao.run("--budget", "0", check="", expect=3)

    assert model.requests == []
    limits = [(row["max_usd"], row["max_steps"], row["max_tokens"]) for row in mutirao("budget", "--json").json()]
    assert limits == [(50, None, None), (5, 200, 10_000_000), (0, None, None)]
    assert follow_the_advice(mutirao, task)["state"] == "closed"
