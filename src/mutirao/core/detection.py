"""Working out a repository's setup and check commands from its files."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from mutirao.core.changes import is_test
from mutirao.core.values import Value

FILES_TO_READ = ("pyproject.toml", "setup.py", "setup.cfg", "package.json", "Makefile", ".gitattributes")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = re.compile(
    r"(tests?/)?((dev|tests?)[-_])?requirements([-_/](dev|tests?|testing|base))?\.txt", re.IGNORECASE
)


class Detected(Value):
    kind: str
    setup: str
    check: str


def detect(paths: Collection[str], files: Mapping[str, str]) -> Detected:
    """Every ecosystem at the root is set up and checked. A Makefile's check serves where none has one."""
    found = [result for detector in (_python, _node, _go, _rust) if (result := detector(paths, files))]
    if not any(result.check for result in found) and (make := _make(files)):
        found.append(make)
    return Detected(
        " and ".join(result.kind for result in found),
        " && ".join(result.setup for result in found if result.setup),
        " && ".join(result.check for result in found if result.check),
    )


def _table(text: str, parse: Callable[[str], Any], *keys: str) -> dict[str, Any]:
    """A nested table of a manifest. A broken manifest is left for its own tool to complain about."""
    try:
        value = parse(text)
        for key in keys:
            value = value[key]
    except ValueError, KeyError, TypeError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _python(paths: Collection[str], files: Mapping[str, str]) -> Detected | None:
    def table(*keys: str) -> dict[str, Any]:
        return _table(files.get("pyproject.toml", ""), tomllib.loads, *keys)

    requirements = sorted(path for path in paths if _REQUIREMENTS.fullmatch(path))
    has_tests = any(path.endswith(".py") and is_test(path) for path in paths)
    package = bool(table("project") or table("tool", "poetry")) or "setup.py" in paths
    other_ecosystem = not {"package.json", "go.mod", "Cargo.toml"}.isdisjoint(paths) or _make(files)
    if not (package or requirements or (has_tests and not other_ecosystem)):
        return None
    # With nothing to run, pytest would end the check before the other ecosystem's tests.
    check = "python -m pytest" if has_tests or not other_ecosystem else ""
    if check and "manage.py" in paths and "pytest" not in "".join(files.values()) and "pytest.ini" not in paths:
        check = "python manage.py test"

    wanted = [f"-r {shlex.quote(path)}" for path in requirements]
    if package:
        legacy = files.get("setup.py", "") + files.get("setup.cfg", "")
        declared = {*table("project", "optional-dependencies")}
        if "extras_require" in legacy:
            declared.update(re.findall(r"""(\w+)["']? *[:=]""", legacy.partition("extras_require")[2]))
        extra = next((name for name in _TEST_GROUPS if name in declared), None)
        wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
    groups = table("dependency-groups")
    if group := next((name for name in _TEST_GROUPS if name in groups), None):
        # Reading the group at setup time keeps a developer's additions to it in force.
        wanted.append(f"--group {group}")
    poetry_groups = [table("tool", "poetry", "group", name, "dependencies") for name in _TEST_GROUPS]
    wanted += [shlex.quote(name) for dependencies in poetry_groups for name in dependencies if name != "pytest"]
    if "pytest" in check:
        wanted.append("pytest")
    upgrade = " && pip install -q 'pip>=25.1'" if group else ""
    return Detected("Python", f"python3 -m venv .venv{upgrade} && pip install -q {' '.join(wanted)}", check)


def _node(paths: Collection[str], files: Mapping[str, str]) -> Detected | None:
    if "package.json" not in paths:
        return None
    if "pnpm-lock.yaml" in paths:
        setup = "npx --yes pnpm install --no-frozen-lockfile"
    elif "yarn.lock" in paths:
        setup = "npx --yes yarn install"
    elif "package-lock.json" in paths or "npm-shrinkwrap.json" in paths:
        # `npm ci` refuses once a developer has added to package.json, and `install` then updates the lock.
        setup = "(npm ci || npm install)"
    else:
        setup = "npm install --no-package-lock"
    script = str(_table(files.get("package.json", ""), json.loads, "scripts").get("test", ""))
    if not script or "no test specified" in script:
        return Detected("Node", setup, "")
    if re.fullmatch(r"vitest( run)?", script):
        return Detected("Node", setup, 'npm test -- --reporter=default --reporter=junit --outputFile="$MUTIRAO_JUNIT"')
    if re.fullmatch(r"node --test( [\w./*'\"-]+)*", script) and "--test-reporter" not in script:
        reporters = "--test-reporter=spec --test-reporter-destination=stdout --test-reporter=junit"
        return Detected(
            "Node", setup, f'NODE_OPTIONS="{reporters} --test-reporter-destination=$MUTIRAO_JUNIT" npm test'
        )
    return Detected("Node", setup, "npm test")


def _go(paths: Collection[str], files: Mapping[str, str]) -> Detected | None:
    return Detected("Go", "go mod download", "go test ./...") if "go.mod" in paths else None


def _rust(paths: Collection[str], files: Mapping[str, str]) -> Detected | None:
    return Detected("Rust", "cargo fetch", "cargo test --offline") if "Cargo.toml" in paths else None


def _make(files: Mapping[str, str]) -> Detected | None:
    targets = re.findall(r"^([\w-]+)\s*:(?!=)", files.get("Makefile", ""), re.MULTILINE)
    check = next((f"make {name}" for name in ("test", "check") if name in targets), "")
    setup = next((f"make {name}" for name in ("setup", "deps", "bootstrap") if name in targets), "")
    return Detected("Make", setup, check) if check else None
