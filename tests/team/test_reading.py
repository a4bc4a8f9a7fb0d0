import re

from support.model import done, write


def changed_lines(patch):
    return re.findall(r"(?m)^[+-](?![+-]{2} ).*", patch)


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
        assert f"differs from {first['commit'][:12]}" in shown.err

    assert [event["commit"] for event in mutirao.payloads("task.change_shown")] == [first["commit"], task["commit"]]
    mutirao("merge", task["id"])
    assert repo.git("rev-parse", "main") == task["commit"]


def test_what_is_new_leaves_out_a_moved_base_and_shows_how_a_conflict_was_resolved(mutirao, model, repo):
    model.script([write("greeting.txt", "hello, moon\n"), write("moon.txt", "moon\n"), done()])
    task = mutirao.run()
    mutirao("diff", task["id"])
    repo.commit({"greeting.txt": "hello, world\n", "theirs.txt": "theirs\n"})
    mutirao("merge", task["id"], expect=1)
    model.script([write("greeting.txt", "hello, both\n"), done()])
    mutirao.work()

    lines = changed_lines(re.sub(r"([<>]{7}) .*", r"\1", mutirao("diff", task["id"], "--new").out))

    assert lines == ["-<<<<<<<", "-hello, world", "-=======", "-hello, moon", "->>>>>>>", "+hello, both"]
