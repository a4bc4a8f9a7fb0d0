import json

import pytest

from mutirao.core.detection import Detected, detect

PIP, PYTEST, NPM = "python3 -m venv .venv && pip install -q", "python -m pytest", "npm install --no-package-lock"
PROJECT = "[project]\nname = 'a'\n"


def found(files):
    return detect(list(files), files)


def package(script):
    return {"package.json": json.dumps({"scripts": {"test": script}})}


@pytest.mark.parametrize(
    ("files", "installs"),
    [
        ({"test_a.py": ""}, "pytest"),
        ({"pyproject.toml": PROJECT}, "-e . pytest"),
        ({"pyproject.toml": PROJECT + "[project.optional-dependencies]\ndev = []\ntest = []"}, "-e '.[test]' pytest"),
        ({"setup.py": "setup(extras_require={'tests': []})"}, "-e '.[tests]' pytest"),
        ({"pyproject.toml": "[tool.poetry.group.dev.dependencies]\npytest = '*'\nmock = '*'"}, "-e . mock pytest"),
        ({"requirements.txt": "", "requirements-docs.txt": ""}, "-r requirements.txt pytest"),
        ({"requirements/dev.txt": ""}, "-r requirements/dev.txt pytest"),
        ({"pyproject.toml": "[broken", "tests/a.py": ""}, "pytest"),
    ],
)
def test_python_is_installed_with_its_test_dependencies(files, installs):
    assert found(files) == Detected("Python", f"{PIP} {installs}", PYTEST)


def test_a_dependency_group_is_installed_by_a_pip_that_knows_groups():
    setup = found({"pyproject.toml": PROJECT + "[dependency-groups]\ndev = ['mock']"}).setup

    assert setup.endswith("'pip>=25.1' && pip install -q -e . --group dev pytest")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"manage.py": "", "requirements.txt": ""}, ("Python", f"{PIP} -r requirements.txt", "python manage.py test")),
        (package("jest"), ("Node", NPM, "npm test")),
        (package("jest") | {"package-lock.json": ""}, ("Node", "(npm ci || npm install)", "npm test")),
        (package("jest") | {"yarn.lock": ""}, ("Node", "npx --yes yarn install", "npm test")),
        (package("jest") | {"pnpm-lock.yaml": ""}, ("Node", "npx --yes pnpm install --no-frozen-lockfile", "npm test")),
        (package('echo "Error: no test specified" && exit 1'), ("Node", NPM, "")),
        ({"package.json": "[1]"}, ("Node", NPM, "")),
        ({"package.json": "[" * 100_000}, ("Node", NPM, "")),
        ({"go.mod": "", "scripts/test_a.py": ""}, ("Go", "go mod download", "go test ./...")),
        ({"Cargo.toml": "", "Makefile": "test:\n"}, ("Rust", "cargo fetch", "cargo test --offline")),
        ({"Makefile": "deps:\n\ta\ncheck: all\n\tb\n"}, ("Make", "make deps", "make check")),
        ({"Makefile": "test:\n", "package.json": "{}"}, ("Node and Make", NPM, "make test")),
        ({"Makefile": "test := 1\nall:\n"}, ("", "", "")),
        ({"README.md": ""}, ("", "", "")),
        (
            package("jest") | {"setup.py": "", "test_a.py": ""},
            ("Python and Node", f"{PIP} -e . pytest && {NPM}", f"{PYTEST} && npm test"),
        ),
        (
            package("jest") | {"requirements.txt": ""},
            ("Python and Node", f"{PIP} -r requirements.txt && {NPM}", "npm test"),
        ),
    ],
)
def test_setup_and_check_follow_from_the_files(files, expected):
    assert found(files) == Detected(*expected)


@pytest.mark.parametrize(
    ("script", "asked"),
    [("node --test", True), ("vitest run", True), ("node --test --test-reporter tap", False), ("tsc && vitest", False)],
)
def test_a_plain_node_runner_is_asked_for_a_report(script, asked):
    assert ("$MUTIRAO_JUNIT" in found(package(script)).check) == asked
