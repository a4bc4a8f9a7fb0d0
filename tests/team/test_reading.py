import re

import pytest
from support.model import done, write


def changed_lines(patch):
    return re.findall(r"(?m)^[+-](?![+-]{2} ).*", patch)


@pytest.mark.long
def test_what_is_new_stays_the_same_however_often_it_is_read_and_lets_the_merge_through(mutirao, model, repo):
    model.script([write("greeting.txt", "hello, world\n"), done()])
    first = mutirao.run()
    assert changed_lines(mutirao("diff", first["id"], "--new").out) == ["-hello", "+hello, world"]
    for name in ("unread", "last"):
        mutirao("revise", first["id"], "Add a file.")
        model.script([write(f"{name}.txt", f"{name}\n"), done()])
        task = mutirao.work()
    assert f"mutirao diff {task['id']} --new" in mutirao("merge", task["id"], expect=1).err

    for _ in range(2):
        shown = mutirao("diff", task["id"], "--new")
        assert changed_lines(shown.out) == ["+last", "+unread"]
        assert f"differs from {first['commit'][:8]}" in shown.err

    assert [event["commit"] for event in mutirao.payloads("task.change_shown")] == [first["commit"], task["commit"]]
    mutirao("merge", task["id"])
    assert repo.git("rev-parse", "main") == task["commit"]


def test_what_is_new_leaves_out_a_base_that_has_moved(mutirao, model, repo):
    model.script([write("greeting.txt", "hello, moon\n"), done()])
    task = mutirao.run()
    mutirao("diff", task["id"])
    repo.commit({"test_sun.sh": "test -f sun.txt\n"})
    mutirao("merge", task["id"], expect=1)
    model.script([write("sun.txt", "sun\n"), done()])
    mutirao.work()

    assert changed_lines(mutirao("diff", task["id"], "--new").out) == ["+sun"]


@pytest.mark.long
def test_after_a_conflict_that_leaves_no_markers_the_whole_change_is_new(mutirao, model, repo):
    repo.commit({"legacy.txt": "old\n"})
    model.script([write("legacy.txt", "old\nmine\n"), done()])
    task = mutirao.run()
    mutirao("diff", task["id"])
    repo.git("rm", "--quiet", "legacy.txt")
    repo.commit({"other.txt": "other\n"})
    mutirao("merge", task["id"], expect=1)
    model.script(done())
    mutirao.work()

    shown = mutirao("diff", task["id"], "--new")

    assert changed_lines(shown.out) == ["+old", "+mine"]
    assert "the whole change, since what you read conflicts with other work in legacy.txt" in shown.err
