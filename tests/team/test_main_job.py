from support.model import call, done, sh, write


def test_a_task_becomes_a_reviewed_branch_that_a_person_merges(mutirao, model, repo):
    model.script(write("greeting.txt", "hello, world\n"), done("Greets the world."))

    task = mutirao.run()

    assert task["state"] == "awaiting_user"
    assert repo.git("rev-parse", task["branch"]) == task["commit"]
    assert (repo.path / "greeting.txt").read_text() == "hello\n"
    assert "+hello, world" in mutirao("diff", task["id"]).out

    mutirao("merge", task["id"])

    assert (repo.path / "greeting.txt").read_text() == "hello, world\n"
    assert mutirao.task()["state"] == "merged"
    mutirao("doctor", "--verify")


def test_a_branch_holds_one_commit_with_the_title_and_the_summary(mutirao, model, repo):
    model.script(write("greeting.txt", "hello, world\n"), done("Greets everyone."))

    task = mutirao.run()

    assert repo.git("log", "--format=%B", f"main..{task['branch']}") == "Greet the world\n\nGreets everyone."


def test_a_developer_may_give_its_commit_a_subject(mutirao, model, repo):
    model.script(
        write("greeting.txt", "hello, world\n"), call("report_done", title="Widen\nthe greeting", summary="Why.")
    )

    assert repo.git("log", "-1", "--format=%B", mutirao.run()["branch"]) == "Widen the greeting\n\nWhy."


def test_a_closed_tasks_unfinished_work_outlives_its_tree(mutirao, model):
    model.script(write("greeting.txt", "hello, world\n"), sh("tee"))
    mutirao.run(permissions={"ask": ["Terminal(tee)"]}, expect=3)

    mutirao("close", "greet")

    assert mutirao.work()["state"] == "closed"
    assert mutirao.approvals() == []
    assert list(mutirao.home.glob("projects/*/trees/*")) == []
    assert "+hello, world" in mutirao("diff", "greet").out
    mutirao("doctor", "--verify")
