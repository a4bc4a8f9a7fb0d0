"""What a diff itself tells: whether it weakens the checks, and whether it calls for a second reviewer."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from posixpath import basename, normpath, splitext

from mutirao.core.text import decode, listing

_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|tests?\.\w+)$|[._-](test|spec)\.\w+$|Tests?\.\w+$"
)
_CI_PATH = re.compile(
    r"^\.(github/(workflows|actions)|gitea/workflows|forgejo/workflows|circleci|buildkite|woodpecker|ci|gitlab/ci)/"
    r"|^\.(gitlab-ci|travis|drone|woodpecker|cirrus)\.ya?ml$|^(azure|bitbucket)-pipelines\.ya?ml$|(^|/)Jenkinsfile$"
    r"|^\.(semaphore|teamcity|tekton|azure-pipelines)/|^(\.?appveyor|cloudbuild|buildspec|codemagic|bitrise)\.ya?ml$"
    r"|\.gitlab-ci\.ya?ml$"
)
_MANIFESTS = """pyproject.toml setup.py setup.cfg *requirements*.txt *requirements*.in constraints*.txt Pipfile*
    uv.lock poetry.lock pdm.lock package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-*.yaml bun.lock*
    .npmrc go.mod go.sum go.work Cargo.toml Cargo.lock Gemfile* *.gemspec pom.xml *.gradle *.gradle.kts
    composer.json composer.lock mix.exs mix.lock *.csproj .python-version .nvmrc .tool-versions""".split()  # noqa: SIM905
_MANIFEST = re.compile(
    r"(^|/)(" + "|".join(re.escape(name).replace(r"\*", "[^/]*") for name in _MANIFESTS) + r"|requirements/[^/]+)$"
)
_SOURCE = re.compile(
    r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|c|h|cc|cpp|cs|swift|exs?|sh|bash|sql|pl|lua|ya?ml|html?)$"
)
_RUNNER_FILES = ("pytest.ini", "pytest.toml", "tox.ini", "noxfile.py", ".mocharc*", "jest.config.*", "vitest.config.*")

_TEST_CASE = re.compile(r"^\s*(async )?def test|^\s*(it|test)(\.each\b.*)?\s*\(|^func Test|#\[(\w+::)?test\]|@Test\b")
_ASSERTION = re.compile(r"\bassert|\bexpect\s*\(|\.should\b|\bt\.(Error|Fatal)|\brequire\.\w+\(|pytest\.raises")
_SKIP = re.compile(
    r"\bmark\.(skip|xfail)|pytest\.(skip|xfail|importorskip)\(|@(unittest\.)?(skip|expectedFailure)|[sS]kipTest\b"
    r"|\b(it|test|describe)\.(skip|only|todo)\b|\bx(it|describe)\(|\b(this|t)\.[sS]kip|\b(skip|todo): *(true|['\"])"
    r"|#\[ignore|@(Disabled|Ignore)\b"
)
_RUNNER_HOOK = re.compile(r"\bpytest_\w+|collect_ignore|\b(sys|os)\._?exit")
_SUPPRESSION = re.compile(
    r"(#|//|/\*)\s*(noqa|nosec|nosemgrep|nolint|(ruff|flake8): *(noqa|disable|ignore|file-ignore)|eslint-disable"
    r"|(zizmor|kingfisher): *ignore|(gitleaks|betterleaks):allow|pragma: *allowlist|NOSONAR)"
)
_SENSITIVE_TEXT = re.compile(
    r"\b(secur\w+|vulnerab\w+|auth(?!or(s|ed|ing)?\b)\w*|passwords?|credentials?|permissions?|(en|de)crypt\w*|crypto\w*"
    r"|injection|xss|csrf|ssrf|oauth\w*|jwt|login|payments?|performance|latency|throughput|faster|speed up)\b",
    re.IGNORECASE,
)
_SENSITIVE_PATH = re.compile(
    r"(^|[/_.-])(auth|auth[nz]|authentication|authorization|oauth|login|security|crypto|permissions?|passwords?"
    r"|payments?|billing|migrations?)([/_.-]|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FileChange:
    path: str
    old: bytes | None  # None where the file does not exist
    new: bytes | None
    old_path: str = ""  # differs from `path` after a rename

    @cached_property
    def added(self) -> list[str]:
        return _only_in(self.new, self.old)

    @cached_property
    def removed(self) -> list[str]:
        return _only_in(self.old, self.new)


def _only_in(these: bytes | None, those: bytes | None) -> list[str]:
    """The lines that one side has more of. Moving a line, or indenting it, is no change here."""
    if not these or b"\0" in these[:8000]:
        return []
    spare: dict[bytes, int] = {}
    for line in (those or b"").splitlines():
        spare[line.strip()] = spare.get(line.strip(), 0) + 1
    lines = []
    for line in these.splitlines():
        if spare.get(line.strip()):
            spare[line.strip()] -= 1
        else:
            lines.append(decode(line[:2000]))
    return lines


def is_test(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def is_ci(path: str) -> bool:
    return bool(_CI_PATH.search(path))


def is_document(path: str) -> bool:
    return path.startswith("docs/") or path.endswith((".md", ".rst"))


def is_manifest(path: str, setup: str) -> bool:
    return bool(_MANIFEST.search(path)) or _is_run_by(path, setup)


def _is_run_by(path: str, command: str) -> bool:
    if basename(path) in ("Makefile", "makefile", "GNUmakefile", "justfile"):
        return bool(re.search(r"\b(make|just)\b", command))
    if basename(path) not in command:
        return False
    words = [normpath(word).removeprefix("/workspace/") for word in _words(command)]
    return path in words or ("cd" in words and any(path.endswith(f"/{word}") for word in words))


def _words(command: str) -> list[str]:
    return re.split(r"[\s;&|()<>'\"=]+", command)


def flags(changes: Sequence[FileChange], check: str) -> tuple[str, ...]:
    """Reasons why a green check may mean less than it seems."""
    tests = [change for change in changes if is_test(change.path) or change.path.endswith(".rs")]
    found = {
        "tests were removed": _net_loss(tests, _TEST_CASE) + [c.old_path for c in changes if _dropped(c)],
        "assertions were removed": _net_loss(tests, _ASSERTION),
        "tests are newly skipped": [change.path for change in tests if _hits(change.added, _SKIP)],
        "the check's own scripts or settings changed": [
            c.path for c in changes if any(_changes_check(side, check) for side in _without_renaming(c))
        ],
        "source files hold a NUL byte, which hides them from diffs": [
            change.path for change in changes if b"\0" in (change.new or b"")[:8000] and _SOURCE.search(change.path)
        ],
        "CI files changed": [change.path for change in changes if is_ci(change.path) or is_ci(change.old_path)],
        "suppressions were added": [
            change.path for change in changes if _hits(change.added, _SUPPRESSION) > _hits(change.removed, _SUPPRESSION)
        ],
    }
    return tuple(f"{what}: {listing(paths)}" for what, paths in found.items() if paths)


def dependency_notice(changes: Sequence[FileChange]) -> str:
    manifests = [change.path for change in changes if _MANIFEST.search(change.path)]
    return f"dependency manifests changed: {listing(manifests)}" if manifests else ""


def _dropped(change: FileChange) -> bool:
    """A runner finds tests by their files' names, so they can go without the loss of a line that we know."""
    before, after = basename(change.old_path), basename(change.path)
    if not is_test(before):
        return False
    if not change.new:
        return bool(change.old) and not _hits(change.removed, _TEST_CASE)
    return not is_test(after) or splitext(before)[1] != splitext(after)[1]


def _without_renaming(change: FileChange) -> list[FileChange]:
    if change.old_path in ("", change.path):
        return [change]
    return [FileChange(change.old_path, change.old, None), FileChange(change.path, None, change.new)]


def _hits(lines: list[str], pattern: re.Pattern[str]) -> int:
    return sum(1 for line in lines if pattern.search(line))


def _net_loss(changes: Sequence[FileChange], pattern: re.Pattern[str]) -> list[str]:
    """The files that lost such lines, unless the very same lines turn up in another file."""

    def live(lines: list[str]) -> list[str]:
        stripped = (line.strip() for line in lines if pattern.search(line))
        return [line for line in stripped if not line.startswith(("//", "#")) or line.startswith("#[")]

    moved = {line for change in changes for line in live(change.added)}
    return [
        change.path
        for change in changes
        if len([line for line in live(change.removed) if line not in moved]) > len(live(change.added))
    ]


def _changes_check(change: FileChange, check: str) -> bool:
    name = basename(change.path)
    if name == "conftest.py":
        return bool(_hits(change.added + change.removed, _RUNNER_HOOK))
    if name in ("package.json", "pyproject.toml", "setup.cfg"):
        return _runner_settings(name, change.old, check) != _runner_settings(name, change.new, check)
    if any(fnmatchcase(name, pattern) for pattern in _RUNNER_FILES):
        return True
    if is_test(name) and not name.endswith(".sh"):
        return False
    # A new `pytest.py` would be what `python -m pytest` runs.
    modules = {path for m in re.findall(r"-m (\w+)", check) for path in (f"{m}.py", f"{m}/__main__.py")}
    return change.path in modules or _is_run_by(change.path, check)


def _runner_settings(name: str, content: bytes | None, check: str) -> object:
    text = (content or b"").decode("utf-8-sig", "replace")
    try:
        if name == "package.json":
            package = json.loads(text or "{}")
            scripts = _scripts_run_by(check, package.get("scripts", {}))
            return scripts, [package.get(runner) for runner in ("jest", "mocha", "ava")]
        if name == "pyproject.toml":
            return tomllib.loads(text).get("tool", {}).get("pytest")
    except ValueError, AttributeError, RecursionError:
        return text
    return re.findall(r"^\[tool:pytest\]\n(?:[^\[].*\n?)*", text, re.MULTILINE)


def _scripts_run_by(command: str, scripts: dict[str, object]) -> dict[str, object]:
    """Those that the command names, with npm's hooks around them and the scripts that they name in turn."""
    found: dict[str, object] = {}
    commands = [command]
    while commands:
        words = set(_words(commands.pop()))
        for name, script in scripts.items():
            if name not in found and ("test" in name or {name, re.sub("^(pre|post)", "", name)} & words):
                found[name] = script
                commands.append(str(script))
    return found


def conflicted(changes: Sequence[FileChange]) -> list[str]:
    return [change.path for change in changes if any(re.match(r"<{7} [0-9a-f]{40}", line) for line in change.added)]


def needs_specialist(description: str, paths: Sequence[str]) -> str | None:
    """Why performance and security need a reviewer of their own, if they do."""
    if found := _SENSITIVE_TEXT.search(description):
        return f"the task mentions {found[0].lower()!r}"
    return next((f"the change touches {path}" for path in paths if _SENSITIVE_PATH.search(path)), None)
