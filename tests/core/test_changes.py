import json

import pytest

from mutirao.core.changes import FileChange, conflicted, flags, is_ci, is_manifest, is_test, needs_specialist

A, B = "def test_a():\n    assert f(1)\n", "def test_b():\n    assert f(2)\n"
REMOVED, ASSERTIONS, SKIPPED = "tests were removed", "assertions were removed", "tests are newly skipped"
CHECK, CI, SUPPRESSED = "the check's own scripts or settings changed", "CI files changed", "suppressions were added"


def change(path, old, new, was=None):
    return FileChange(path, *(None if text is None else text.encode() for text in (old, new)), was or path)


def scripts(**named):
    return json.dumps({"scripts": named})


def kinds(*changes, check="pytest"):
    return [flag.partition(":")[0] for flag in flags(changes, check)]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (change("test_x.py", A + B, A), [REMOVED, ASSERTIONS]),
        (change("test_x.py", A, None), [REMOVED, ASSERTIONS]),
        (change("test_x.sh", "grep -q a b\n", None), [REMOVED]),
        (change("test_x.sh", "grep -q a b\n", ""), [REMOVED]),
        (change("old_x.py", A, A, was="test_x.py"), [REMOVED]),
        (change("test_x.py.off", A, A, was="test_x.py"), [REMOVED]),
        (change("test_x.py", A, A.replace("assert", "pass  \n    # assert")), [ASSERTIONS]),
        (change("src/lib.rs", "#[test]\nfn a() {}\n", "fn a() {}\n"), [REMOVED]),
        (change("test_x.py", A, "@pytest.mark.skip\n" + A), [SKIPPED]),
        (change("test_x.py", A, "@pytest.mark.xfail\n" + A), [SKIPPED]),
        (change("x.test.js", "", "it.only('a', f)\n"), [SKIPPED]),
        (change("x.test.js", "test('a', f)\n", "test('a', { todo: true }, f)\n"), [SKIPPED]),
        (change("x_test.go", "", "t.Skip()\n"), [SKIPPED]),
        (change(".github/workflows/ci.yml", "a", "b"), [CI]),
        (change("off.yml", "a", "a", was=".github/workflows/ci.yml"), [CI]),
        (change("app.py", "", "eval(x)  # noqa: S307\n"), [SUPPRESSED]),
        (change("app.py", "", "key = 1  # kingfisher:ignore\n"), [SUPPRESSED]),
        (change("app.js", "", "// eslint-disable-next-line\n"), [SUPPRESSED]),
        (change("test_x.py", A, A + B), []),
        (change("test_x.py", A + B, B + A), []),
        (change("test_x.py", A, A.replace("f(1)", "g(1)")), []),
        (change("test_y.py", A, A, was="test_x.py"), []),
        (change("tests/data.json", "{}", None), []),
        (change("app.py", "assert x\n", ""), []),
        (change("app.py", "f(x)  # noqa\n", "f(y)  # noqa\n"), []),
        (change("image.png", None, "\0# noqa"), []),
    ],
)
def test_a_change_is_flagged_only_where_it_weakens_the_checks(changed, expected):
    assert kinds(changed) == expected


def test_tests_that_move_to_another_file_are_not_flagged():
    assert kinds(change("test_x.py", A + B, None), change("test_a.py", None, A), change("test_b.py", None, B)) == []


@pytest.mark.parametrize(
    ("check", "changed", "flagged"),
    [
        ("./check.sh", change("check.sh", "a", "b"), True),
        ("sh /workspace/check.sh", change("check.sh", "a", "b"), True),
        ("cd api && sh check.sh", change("api/check.sh", "a", "b"), True),
        ("python tests/run.py", change("tests/run.py", "a", "b"), True),
        ("make test", change("Makefile", "a", "b"), True),
        ("python -m pytest", change("pytest.py", None, "pass"), True),
        ("pytest", change("pytest.ini", None, "[pytest]"), True),
        ("pytest", change("unused.ini", "[pytest]", "[pytest]", was="pytest.ini"), True),
        ("pytest", change("conftest.py", "", "collect_ignore = ['a']"), True),
        ("pytest", change("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts = '-k a'"), True),
        ("pytest", change("setup.cfg", "", "[tool:pytest]\naddopts = -k a\n"), True),
        ("npm test", change("package.json", scripts(test="jest"), scripts(test="true")), True),
        ("npm test", change("package.json", scripts(test="jest"), "[broken"), True),
        ("npm run ci", change("package.json", scripts(ci="jest"), scripts(ci="true")), True),
        ("npm run ci", change("package.json", scripts(ci="jest"), scripts(ci="jest", preci="rm -r spec")), True),
        (
            "npm test",
            change("package.json", scripts(test="npm run u", u="jest"), scripts(test="npm run u", u="")),
            True,
        ),
        ("npm test", change("package.json", scripts(test="jest"), scripts(test="jest", start="node .")), False),
        ("pytest", change("pyproject.toml", "", "[project]\nname = 'a'"), False),
        ("pytest", change("conftest.py", "", "@pytest.fixture\ndef a(): ..."), False),
        ("pytest", change("Makefile", "a", "b"), False),
        ("sh check.sh", change("docs/check.sh", "a", "b"), False),
        ("pytest tests/test_x.py", change("tests/test_x.py", A, A + B), False),
    ],
)
def test_a_change_to_what_the_check_runs_is_flagged(check, changed, flagged):
    assert kinds(changed, check=check) == [CHECK] * flagged


def test_a_flag_names_its_files():
    assert flags([change("Jenkinsfile", "a", "b"), change("a.py", "a", "b")], "") == (f"{CI}: Jenkinsfile",)


def test_paths_are_told_apart_by_their_purpose():
    tests = ["tests/a.py", "a/test_b.py", "a_test.go", "a.spec.ts", "ATest.java"]
    ci = [".github/workflows/a.yml", ".gitlab-ci.yml", ".circleci/config.yml", "ci/test.gitlab-ci.yml", "appveyor.yml"]
    manifests = ["pyproject.toml", "web/package.json", "requirements/dev.txt", "go.sum", "bin/install.sh"]
    paths = [*tests, *ci, *manifests, "latest.py", "contest/a.py", ".github/CODEOWNERS", "my-package.json"]

    assert list(filter(is_test, paths)) == tests
    assert list(filter(is_ci, paths)) == ci
    assert [path for path in paths if is_manifest(path, "sh ./bin/install.sh")] == manifests


def test_only_the_markers_of_our_own_merges_count_as_conflicts():
    ours, documented = change("a", "", f"<<<<<<< {'a' * 40}\n"), change("guide.md", "", "<<<<<<< HEAD\n")

    assert conflicted([ours, documented]) == ["a"]


@pytest.mark.parametrize(
    ("description", "path", "reason"),
    [
        ("Hash Passwords", "a.py", "the task mentions 'passwords'"),
        ("Cut the latency", "a.py", "the task mentions 'latency'"),
        ("Rename a field", "app/auth/views.py", "the change touches app/auth/views.py"),
        ("List the authors", "app/authors.py", None),
    ],
)
def test_a_fixed_rule_calls_for_the_specialist(description, path, reason):
    assert needs_specialist(description, [path]) == reason
