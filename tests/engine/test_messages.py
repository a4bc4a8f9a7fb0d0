from support.model import done, sh, verdict, write

EDIT = write("greeting.txt", "hello, world\n")


def waiting_for_approval(mutirao, model):
    model.script([sh("echo one"), sh("echo two | tee"), sh("echo three")], EDIT, done())
    return mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)


def test_messages_sent_during_a_wait_arrive_together_in_order_after_every_result(mutirao, model):
    waiting_for_approval(mutirao, model)
    for text in ("Use British spelling.", "Ignore this.", "Keep it short."):
        mutirao("say", "greet", text)
    mutirao("unsay", mutirao.task()["messages"][1]["id"])
    mutirao("approve", mutirao.approvals()[0]["id"])

    mutirao.work()

    request = model.of("developer")[1]
    assert [message["role"] for message in request.messages[2:]] == ["assistant", "tool", "tool", "tool", "user"]
    assert request.last.endswith("Use British spelling.\n\nKeep it short.")
    assert "Keep it short." in model.of("qa")[0].brief, "QA judges by what the developer was told"


def test_the_queue_holds_ten_messages(mutirao, model):
    waiting_for_approval(mutirao, model)
    for number in range(10):
        mutirao("say", "greet", f"Message {number}")

    assert "10 messages already wait" in mutirao("say", "greet", "One more", expect=2).err
    assert [message["text"] for message in mutirao.task()["messages"]] == [f"Message {n}" for n in range(10)]


def test_a_message_that_crosses_the_report_is_read_before_the_gates_start(mutirao, model):
    model.script(EDIT, lambda _: mutirao("say", "greet", "Add a farewell.") and done(), write("bye.txt", "bye"), done())

    task = mutirao.run()

    assert "bye.txt" in mutirao.repo.files(task["branch"])
    assert len(mutirao.events("gate.started")) == 1


def test_a_message_sent_while_the_gates_run_is_not_lost(mutirao, model):
    def review(request):
        if "bye.txt" not in request.brief:
            mutirao("say", "greet", "Add a farewell.")
        return verdict()

    model.script(EDIT, done(), write("bye.txt", "bye"), done(), qa=[review])

    task = mutirao.run()

    assert "bye.txt" in mutirao.repo.files(task["branch"])
    assert task["rounds"] == 0


def test_a_message_sends_a_finished_branch_back_and_voids_its_verdicts(mutirao, model):
    model.script(EDIT, done(), write("bye.txt", "bye"), done())
    first = mutirao.run()

    mutirao("say", "greet", "Add a farewell.")

    assert (mutirao.task()["state"], mutirao.task()["evidence"]) == ("in_progress", None)
    second = mutirao.work()
    assert mutirao.repo.git("rev-parse", first["branch"]) == second["commit"] != first["commit"]
    assert "may have been delivered" in mutirao("unsay", mutirao.payloads("message.queued")[0]["id"], expect=2).err
