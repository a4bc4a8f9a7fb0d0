import asyncio
import os
import shutil

import pytest

from mutirao.core.errors import Failed
from mutirao.repo import mirror as mirror_module
from mutirao.repo.mirror import ChangeTooLarge, Mirror
from mutirao.repo.trees import Tree
from mutirao.repo.upstream import Local, refresh

BASE_FILES = ["greeting.txt", "test_greeting.sh"]


class Bench:
    """A task's tree on the repository's tip."""

    def __init__(self, folder, repo):
        self.mirror, self.base = Mirror(folder / "mirror.git"), repo.git("rev-parse", "HEAD")
        asyncio.run(refresh(Local(str(repo.path)), self.mirror, "main", self.base))
        self.tree = Tree(folder / "trees" / "task", self.mirror)
        asyncio.run(self.create(self.tree, self.base))
        self.path = self.tree.workspace

    def create(self, tree, commit, dependencies=None):
        return tree.create(commit, head=self.base, branch="mutirao/task", dependencies=dependencies)

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content)

    def commit(self):
        self.snapshot = asyncio.run(self.tree.snapshot())
        return asyncio.run(self.mirror.commit(self.snapshot.tree, [self.base], "A change", 1e9))

    def changes(self):
        return {change.path: change.new for change in asyncio.run(self.mirror.changes(self.base, self.commit()))}


@pytest.fixture
def bench(tmp_path, repo):
    return Bench(tmp_path, repo)


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "note.txt").write_text("private")
    return folder


def test_a_snapshot_holds_edits_additions_deletions_and_modes(bench):
    bench.write({"greeting.txt": "HELLO\n", "a dir/-ação *\n.txt": "odd", "run.sh": "true"})
    (bench.path / "run.sh").chmod(0o755)
    (bench.path / "test_greeting.sh").unlink()

    assert bench.changes() == {
        "greeting.txt": b"HELLO\n",
        "a dir/-ação *\n.txt": b"odd",
        "run.sh": b"true",
        "test_greeting.sh": None,
    }
    assert asyncio.run(bench.mirror.entries(bench.commit()))["run.sh"].mode == "100755"


def test_a_file_may_become_a_folder_and_back(bench):
    (bench.path / "greeting.txt").unlink()
    bench.write({"greeting.txt/inner": "other"})
    assert bench.changes() == {"greeting.txt": None, "greeting.txt/inner": b"other"}

    shutil.rmtree(bench.path / "greeting.txt")
    bench.write({"greeting.txt": "back"})
    assert bench.changes() == {"greeting.txt": b"back"}


def test_dependencies_and_caches_are_left_out_with_no_ignore_file(bench):
    bench.write(dict.fromkeys(["node_modules/a/i.js", "web/node_modules/b.js", ".venv/bin/x", "a/__pycache__/b"], "x"))
    bench.write(dict.fromkeys(["target/CACHEDIR.TAG", "target/debug/a", "src/target/a.rs"], "x"))

    assert bench.changes() == {"src/target/a.rs": b"x"}


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_is_ignored_after_one_snapshot_leaves_the_next(bench, edited):
    bench.write({".env": "a"})
    assert ".env" in bench.changes()

    bench.write({".gitignore": ".env\n*.txt\n", "greeting.txt": "still tracked"} | ({".env": "bb"} if edited else {}))

    assert bench.changes() == {".gitignore": b".env\n*.txt\n", "greeting.txt": b"still tracked"}


def test_the_hooks_settings_and_filters_of_a_tree_never_run_on_the_host(bench, outside):
    mark = f"touch {outside}/ran"
    settings = f'[core]\nfsmonitor = {mark}\nworktree = {outside}\n[filter "f"]\nclean = {mark}\nsmudge = {mark}\n'
    hooks = {f".git/hooks/{name}": f"#!/bin/sh\n{mark}\n" for name in ("pre-commit", "post-index-change")}
    bench.write({".git/config": settings, ".gitattributes": "* filter=f -diff\n", "greeting.txt": "new\n", **hooks})
    for hook in hooks:
        (bench.path / hook).chmod(0o755)

    assert set(bench.changes()) == {".gitattributes", "greeting.txt"}
    assert b"+new" in asyncio.run(bench.mirror.diff(bench.base, bench.commit()))
    assert not (outside / "ran").exists()


def test_a_tree_cannot_pick_a_filter_from_the_users_own_settings(bench, outside, monkeypatch):
    (outside / "config").write_text(f'[filter "f"]\nclean = touch {outside}/ran\nsmudge = touch {outside}/ran\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(outside / "config"))
    bench.write({".gitattributes": "* filter=f\n", "greeting.txt": "new\n"})

    asyncio.run(bench.create(bench.tree, bench.commit()))

    assert (bench.path / "greeting.txt").read_text() == "new\n"
    assert not (outside / "ran").exists()


def test_a_git_file_that_points_at_the_users_repository_redirects_nothing(bench, repo):
    shutil.rmtree(bench.path / ".git")
    bench.write({".git": f"gitdir: {repo.path}/.git\n", "new.txt": "new"})

    assert bench.changes() == {"new.txt": b"new"}
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["vendor", "greeting.txt"])
def test_a_nested_repository_is_reported_and_never_entered(bench, repo, outside, name):
    repo.git("config", "core.fsmonitor", f"touch {outside}/ran")
    (bench.path / name).unlink(missing_ok=True)
    shutil.copytree(repo.path, bench.path / name)

    assert not any(bench.changes().values())
    assert bench.snapshot.nested_repositories == (f"{name}/",)
    assert not (outside / "ran").exists()


def test_a_symlink_is_stored_as_a_link_and_never_followed(bench, outside):
    bench.write({"docs/note.txt": "ours"})
    bench.commit()
    shutil.rmtree(bench.path / "docs")
    (bench.path / "docs").symlink_to(outside)
    (bench.path / "AGENTS.md").symlink_to(outside / "note.txt")

    assert bench.changes() == {"docs": bytes(outside), "AGENTS.md": bytes(outside / "note.txt")}
    names = [f"{bench.commit()}:{name}" for name in ("AGENTS.md", "missing", "greeting.txt")]
    assert asyncio.run(bench.mirror.read(names)) == [None, None, b"hello\n"]

    asyncio.run(bench.tree.remove())
    assert (outside / "note.txt").read_text() == "private"


def test_a_checkout_never_writes_through_a_symlink_that_setup_left(bench, outside):
    bench.write({"docs/note.txt": "ours"})
    prepared = Tree(bench.tree.folder.with_name("prepared"), bench.mirror)
    prepared.workspace.mkdir(parents=True)
    (prepared.workspace / "docs").symlink_to(outside)

    asyncio.run(bench.create(bench.tree, bench.commit(), prepared))

    assert (bench.path / "docs/note.txt").read_text() == "ours"
    assert (outside / "note.txt").read_text() == "private"


@pytest.mark.parametrize("name", [".gitignore", ".gitattributes"])
def test_a_named_pipe_does_not_hold_up_a_snapshot(bench, name):
    os.mkfifo(bench.path / name)
    bench.write({"new.txt": "new"})

    asyncio.run(asyncio.wait_for(bench.tree.snapshot(), 20))

    assert bench.changes() == {"new.txt": b"new"}


def test_eight_trees_made_at_once_are_all_whole(bench):
    trees = [Tree(bench.tree.folder.with_name(f"task-{number}"), bench.mirror) for number in range(8)]

    async def make_all():
        await asyncio.gather(*(bench.create(tree, bench.base) for tree in trees))

    asyncio.run(make_all())

    assert [sorted(path.name for path in tree.workspace.iterdir()) for tree in trees] == [[".git", *BASE_FILES]] * 8


def test_a_tree_that_could_not_be_made_leaves_nothing_behind(bench):
    with pytest.raises(Failed, match="read-tree failed"):
        asyncio.run(bench.create(Tree(bench.tree.folder.with_name("other"), bench.mirror), "1" * 40))

    assert list(bench.tree.folder.parent.iterdir()) == [bench.tree.folder]


def test_a_submodule_survives_a_snapshot(tmp_path, repo):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    repo.git("commit", "--quiet", "--message", "Add a submodule")
    bench = Bench(tmp_path, repo)
    bench.write({"new.txt": "new"})

    assert bench.changes() == {"new.txt": b"new"}


def test_a_change_too_large_to_scan_names_its_largest_file(bench, monkeypatch):
    monkeypatch.setattr(mirror_module, "MAX_CHANGE_BYTES", 100)
    bench.write({"small": "x", "dump.bin": "x" * 200})

    with pytest.raises(ChangeTooLarge, match=r"the largest is dump\.bin"):
        bench.changes()
