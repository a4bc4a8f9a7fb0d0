import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.shell import parse


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("npm test", [("npm", "test")]),
        ("a; b && c || d | e & f\ng", [(name,) for name in "abcdefg"]),
        ("""echo 'a b' "c d" e\\ f g'h'"i" ''""", [("echo", "a b", "c d", "e f", "ghi", "")]),
        ("echo 'a; b' # c; d", [("echo", "a; b")]),
        ("echo olá 世界", [("echo", "olá", "世界")]),
        ("CI=1 npm test", [("npm", "test")]),
        ("npm \\\n  test", [("npm", "test")]),
        ("git diff 2>/dev/null | head -5", [("git", "diff"), ("head", "-5")]),
        ("git >log clean -fd", [("git", "clean", "-fd")]),
        (">log git clean", [("git", "clean")]),
        ("cd x && git 2>&1 clean", [("cd", "x"), ("git", "clean")]),
        ("echo $(date) `id`", [("echo", None, None), ("date",), ("id",)]),
        ("diff <(a) b", [("diff", None, "b"), ("a",)]),
        ('ls $HOME *.py "$x" {a,b}', [("ls", None, None, None, None)]),
        ("if a; then b; else c; fi", [("a",), ("b",), ("c",)]),
        ("for x in 1 2; do (a; { b; }); done", [("a",), ("b",)]),
        ("cat <<'END'\n$(a) `b`\nEND", [("cat",)]),
        ("cat <<END\n$(a)\nEND", [("cat",), ("a",)]),
        ("command -v git", [("command", "-v", "git")]),
        ("sh build.sh", [("sh", "build.sh")]),
        (". .venv/bin/activate", [(".", ".venv/bin/activate")]),
    ],
)
def test_a_script_is_read_as_the_commands_that_it_runs(text, commands):
    script = parse(text)

    assert (script.commands, script.opaque) == (commands, False)


@pytest.mark.parametrize(
    "text",
    [
        "env make all",
        "env -i -u HOME A=1 make all",
        "/usr/bin/env -- make all",
        "timeout -k 1 5 make all",
        "nice -n 5 nohup make all",
        "time make all",
        "time -p make all",
        "sudo -u root make all",
        "exec make all",
        "command make all",
        "uv run --with x make all",
        "uv run --directory sub -p 3.12 make all",
        "flock file -c 'make all'",
        "watch -n 1 'make all'",
        "sh -c 'make all'",
        "bash -euo pipefail -c 'cd x; make all'",
        "bash --login -c \"sh -c 'make all'\"",
        "bash --rcfile settings -c 'make all'",
        "env -iu HOME make all",
        "env -uHOMEu make all",
        "xargs --max-args 1 sh -c 'make all'",
        "su builder -lc 'make all'",
        "script -qec 'make all' /dev/null",
        "strace -fo trace make all",
        "chroot /jail make all",
        "pipenv run make all",
        "conda run -n tools make all",
        "npx --yes make@4.4 all",
        "git submodule foreach --recursive 'make all'",
        "git bisect run make all",
        "eval make all",
        "trap 'make all' EXIT",
        "find . -exec make all \\;",
        "find . -exec true {} + -execdir make all ';' -print",
    ],
)
def test_a_wrapper_shows_the_command_inside_it(text):
    script = parse(text)

    assert ("make", "all") in script.commands
    assert not script.opaque


def test_xargs_adds_words_that_cannot_be_known():
    assert parse("xargs -n 1 rm -f").commands[-1] == ("rm", "-f", None)


@pytest.mark.parametrize(
    "text",
    [
        "$TOOL x",
        "$(which git) x",
        "echo 'never closed",
        "if true; then",
        'eval "$x"',
        'sh -c "$x"',
        "cat script | sh",
        "bash <<END\nls\nEND",
        "source <(cat script)",
        "cat <<END\n`id`\nEND",
        "gi\\\nt status",
        "alias ls=rm",
        "PATH=. ls",
        "export PATH=.; ls",
        "env GIT_PAGER=x git log",
        "env -S 'a b'",
        "env " * 12 + "ls",
    ],
)
def test_a_script_that_may_run_more_than_it_shows_is_opaque(text):
    assert parse(text).opaque


def test_nested_finds_are_read_once_each():
    assert len(parse("find . -exec " * 18 + "true").commands) < 18


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=4))
def test_quoted_words_are_read_back_exactly(words):
    assert parse(shlex.join(["echo", *words])).commands == [("echo", *words)]
