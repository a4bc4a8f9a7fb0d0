from support.model import done, write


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
