"""A tree that a sandbox on another machine may still be writing to."""

import asyncio
import os

import pytest

from mutirao.core.errors import Failed
from mutirao.repo import leftovers


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(leftovers, "_SECONDS_FOR_ITS_OWNER", 0)
    for name in ("workspace", "home", "tmp", "run/elsewhere"):
        (tmp_path / "tree" / name).mkdir(parents=True)
    (tmp_path / "tree" / "workspace" / "work.txt").write_text("kept")
    return tmp_path / "tree"


def test_the_files_move_to_folders_that_it_does_not_have(tree):
    mounted = os.open(tree / "workspace", os.O_RDONLY)

    asyncio.run(leftovers.kill_leftovers(tree))

    assert not os.path.samestat(os.fstat(mounted), (tree / "workspace").stat())
    os.close(mounted)
    assert (tree / "workspace" / "work.txt").read_text() == "kept"
    assert sorted(path.name for path in tree.rglob("*")) == ["home", "run", "tmp", "work.txt", "workspace"]


def test_a_copy_that_is_killed_replaces_nothing(tree, tmp_path, monkeypatch):
    (tmp_path / "cp").write_text('#!/bin/sh\nmkdir "$4"; kill -9 $$\n')
    (tmp_path / "cp").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    with pytest.raises(Failed, match="cut short"):
        asyncio.run(leftovers.kill_leftovers(tree))

    assert (tree / "workspace" / "work.txt").read_text() == "kept"


def test_a_move_that_was_interrupted_between_its_renames_is_finished(tree):
    (tree / "workspace").rename(tree / "workspace.new")

    asyncio.run(leftovers.kill_leftovers(tree))

    assert (tree / "workspace" / "work.txt").read_text() == "kept"
