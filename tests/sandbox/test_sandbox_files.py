import pytest
from support.boxes import BACKENDS, on

from mutirao.sandbox.sandbox import FileError

pytestmark = on(*BACKENDS)


def read(box, path, limit=1 << 20):
    return box.wait(box.sandbox.read(path, limit))


def write(box, path, content):
    box.wait(box.sandbox.write(path, content))


@pytest.mark.parametrize("name", ["a/b/c.txt", "-rf", "-", "it's $(odd) *", "two\nlines", "ação", "/workspace/x"])
def test_every_byte_comes_back_under_any_name(box, name):
    content = bytes(range(256)) * 1000 + b"\x1b[31m/mutirao/io/2.sh: "

    write(box, name, content)

    assert read(box, name) == content
    assert [path for path in box.workspace.rglob("*") if path.is_file()] == [
        box.workspace / name.removeprefix("/workspace/")
    ]


def test_a_tilde_means_the_private_home(box):
    write(box, "~/.config/tool", b"setting")

    assert box.out("cat ~/.config/tool") == "setting"
    assert read(box, "~/.config/tool") == b"setting"
    assert list(box.workspace.iterdir()) == []


@pytest.mark.parametrize("mode", ["755", "444"])
def test_a_rewritten_file_keeps_its_mode(box, mode):
    box.out(f"echo old > file; chmod {mode} file")

    write(box, "file", b"new\n")

    assert box.out("stat -c %a file; cat file; ls -A") == f"{mode}\nnew\nfile\n"


@pytest.mark.parametrize("target", ["real", "not/yet/there"])
def test_writing_to_a_link_changes_its_target(box, target):
    box.out(f"echo old > real; ln -s {target} link")

    write(box, "link", b"new")

    assert (box.workspace / "link").is_symlink()
    assert (box.workspace / target).read_text() == "new"


@pytest.mark.parametrize(
    ("path", "reason"),
    [("folder", "a directory"), ("pipe", "not a regular file"), ("/dev/zero", "not a regular"), ("big", "than 1 MiB")],
)
def test_what_cannot_be_read_says_why(box, path, reason):
    box.out("mkdir folder; mkfifo pipe; truncate -s 2M big")

    with pytest.raises(FileError, match=reason):
        read(box, path)


@pytest.mark.parametrize(
    ("path", "reason"),
    [("folder", "a directory"), ("new/", "a directory"), ("file/x", "File exists"), ("/usr/x", "Read-only")],
)
def test_what_cannot_be_written_says_why_and_leaves_nothing(box, path, reason):
    box.out("mkdir folder; touch file")

    with pytest.raises(FileError, match=reason):
        write(box, path, b"content")
    assert sorted(path.name for path in box.workspace.rglob("*")) == ["file", "folder"]


def test_links_and_dots_reach_nothing_of_the_host(box, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("the host's")
    (beside := box.folder / "beside.txt").write_text("the host's")
    box.out(f"ln -s {outside} absolute; ln -s ../beside.txt relative")

    for path in ("absolute", "relative", "../beside.txt", str(outside)):
        assert read(box, path) is None
    for path in ("absolute", "relative", "../beside.txt", str(outside)):
        try:
            write(box, path, b"the agent's")
        except FileError as error:
            assert "Read-only" in str(error)

    assert outside.read_text() == beside.read_text() == "the host's"
