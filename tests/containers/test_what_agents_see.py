"""Whole tasks on each back end, whose developer looks for what it must not find."""

import pytest
from support.model import done, sh, write


@pytest.fixture
def look(mutirao, model, repo, site, tmp_path):
    """Give it a function that takes a task to its end, and more paths to look for."""
    (user := tmp_path / "user").mkdir()
    (user / "diary").write_text("private")
    repo.write({"uncommitted.txt": "private"})

    def look(work, home, *more):
        model.script(write("first.txt", "the first task's\n"), done())
        work("First")
        other_tree = next(home.glob("**/trees/first*/workspace/first.txt"))
        hidden = [user / "diary", repo.path / "uncommitted.txt", other_tree, *mutirao.home.iterdir(), *more]
        assert all(path.exists() for path in hidden) and mutirao.home / "mutirao.db" in hidden
        model.script(
            [
                sh(f'for path in {" ".join(map(str, hidden))}; do test -e "$path" && echo "$path"; done; ls'),
                sh(r"env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\0' '\n' | sort -u"),
                sh(f"curl -s http://{site.address}/; echo $?; curl -s --noproxy '' http://{site.address}/"),
            ],
            [write("second.txt", ""), done()],
        )

        work("Second")

        files, variables, network = model.results
        assert files == "greeting.txt\ntest_greeting.sh\n[exit status 0]"
        assert "HOME=/home/agent" in variables
        assert "key-of-the-test" not in variables and "token-of-the-user" not in variables
        assert network.startswith("7\nMutirao refused") and site.requests == []
        return variables

    mutirao.env |= {"HOME": str(user), "SOME_TOKEN": "token-of-the-user"}
    return look


def test_under_bubblewrap(look, mutirao):
    look(lambda task: mutirao.run(task=task), mutirao.home)


def test_on_an_engine(look, mutirao, engine):
    look(lambda task: mutirao.run("--image", engine.image(), task=task), mutirao.home, *engine.folder.iterdir())


def test_on_a_runner(look, runners):
    runners.connect()

    def work(task):
        runners.task_when(runners.submit(task), state="awaiting_user")

    assert runners.token not in look(work, runners.home, runners.home / "runners", runners.clone.path)
