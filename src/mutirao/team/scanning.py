"""SecOps: what the scanners find in a change that they did not find before it."""

import asyncio
import hashlib
import json
import re
import sysconfig
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from mutirao.core.changes import FileChange, is_test
from mutirao.core.evidence import Finding, ScanResult
from mutirao.core.text import one_line
from mutirao.repo.git import execute
from mutirao.team.secrets import SecretScanner

_SECONDS = 120
_BLOCKING_PYTHON = frozenset(
    ("S102", "S201", "S307", "S323", "S501", "S502", "S505", "S506", "S507", "S602", "S605", "S701")
)
_RUFF_OPTIONS = """--isolated --no-cache --ignore-noqa --exit-zero --no-respect-gitignore --target-version=py315
    --select=S --ignore=S101,S105,S106,S107,S110,S112,S311,S603,S607 --output-format=json"""  # the ignored are noisy
_UNREADABLE_WORKFLOW = re.compile("no inputs collected|failed to load <stdin>")
_WORKFLOW = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
_PASSWORD = re.compile(
    r"""(?i)(?:password|passwd|secret|secret_?key|api_?key|access_?key|token)["']?(?:: *str)? *[:=]+ *"""
    r"""["'](?=[^"']*\d)(?=[^"']*[a-z])([^\s"'{}<>$]{8,200})["']"""
)
_PLACEHOLDER = re.compile(r"(?i)example|change|dummy|fake|test|sample|your|xxx|placeholder|://")
_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "JavaScript": ".js .jsx .mjs .cjs",
        "TypeScript": ".ts .tsx",
        "Go": ".go",
        "Rust": ".rs",
        "Java": ".java",
        "Kotlin": ".kt",
        "Ruby": ".rb",
        "PHP": ".php",
        "C and C++": ".c .h .cc .cpp .hpp",
        "C#": ".cs",
        "Swift": ".swift",
        "Elixir": ".ex .exs",
        "shell": ".sh .bash",
        "SQL": ".sql",
        "Terraform": ".tf",
    }.items()
    for suffix in suffixes.split()
}

Sighting = tuple[Finding, str]  # with the text that it is about


class ScannerFault(Exception):
    pass


def scanner_program(name: str) -> Path:
    """The copy that was installed with us, never one that PATH happens to offer."""
    beside, user = (
        Path(sysconfig.get_path("scripts", scheme), name) for scheme in (sysconfig.get_default_scheme(), "posix_user")
    )
    return user if user.exists() and not beside.exists() else beside


async def scan(
    files: Sequence[FileChange],
    secrets: SecretScanner,
    on_base: Callable[[str], Awaitable[bool]],
    waived: tuple[str, ...],
) -> ScanResult:
    kept = [file for file in files if file.new]
    try:
        found, python, workflows = await asyncio.gather(secrets.scan(kept), _python(files), _workflows(kept))
        findings = [
            _finding(secret.rule, secret.path, secret.line, secret.value, "a credential is in the change", secret=True)
            for secret in found
            if not await on_base(max(secret.value.splitlines(), key=len))
        ]
        reported = {(finding.path, finding.line) for finding in findings}
        findings += [
            finding
            for finding, value in _passwords(kept)
            if (finding.path, finding.line) not in reported and not await on_base(value)
        ]
    except Exception as error:  # whatever stopped a scanner, the gate must not pass
        return ScanResult(outcome="could_not_run", error=one_line(str(error) or type(error).__name__, 300))
    findings += python + workflows
    result = ScanResult(
        outcome="pass",
        findings=tuple(findings),
        waived=tuple(finding.id for finding in findings if finding.id in waived and not finding.secret),
        unscanned=tuple(
            sorted({_LANGUAGES[s] for file in kept if (s := PurePosixPath(file.path).suffix) in _LANGUAGES})
        ),
    )
    return replace(result, outcome="fail") if result.blocking else result


def _finding(
    rule: str, path: str, line: int, text: str, message: str, *, secret: bool = False, blocking: bool = True
) -> Finding:
    identity = hashlib.sha256(ascii((rule, path, text.strip())).encode()).hexdigest()[:8]
    return Finding(id=identity, rule=rule, path=path, line=line, message=message, secret=secret, blocking=blocking)


def _new(before: Sequence[Sighting], after: Sequence[Sighting]) -> list[Finding]:
    """Each earlier finding excuses one like it: in its own file if there is one, or else where the code moved."""
    in_place = {finding.id for finding, _ in before}
    spare = Counter((finding.rule, finding.blocking, text.strip()) for finding, text in before)
    added = []
    for finding, text in sorted(after, key=lambda sighting: sighting[0].id not in in_place):
        spare[key := (finding.rule, finding.blocking, text.strip())] -= 1
        if spare[key] < 0:
            added.append(finding)
    return added


def _passwords(files: Sequence[FileChange]) -> list[Sighting]:
    """A password in plain sight has no shape that Kingfisher knows."""
    message = "a password or key is written into the source"
    return [
        (_finding("plain-password", file.path, number, line, message), found[1])
        for file in files
        if file.new and b"\0" not in file.new[:8000] and not is_test(file.path)
        for number, line in enumerate(file.new.decode(errors="replace").split("\n"), 1)
        if (found := _PASSWORD.search(line)) and not _PLACEHOLDER.search(found[1])
        if found[1].encode() not in (file.old or b"")
    ]


async def _run(program: str, *arguments: str, cwd: Path | None = None, stdin: bytes = b"") -> Any:
    result = await execute([scanner_program(program), *arguments], cwd=cwd, stdin=stdin, env={}, timeout=_SECONDS)
    if result.code:
        raise ScannerFault(f"{program} failed: {result.complaint or f'exit status {result.code}'}")
    return json.loads(result.stdout)


async def _python(files: Sequence[FileChange]) -> list[Finding]:
    sources = [file for file in files if file.path.endswith(".py")]
    if not any(file.new for file in sources):
        return []
    # Under names of our own, and with no settings, so that nothing in the change can steer the scanner.
    versions = {
        f"{side}_{index}.py": (side, path, content)
        for index, file in enumerate(sources)
        for side, path, content in (("old", file.old_path or file.path, file.old), ("new", file.path, file.new))
        if content and path.endswith(".py")
    }
    with TemporaryDirectory() as folder:
        for name, (_, _, content) in versions.items():
            Path(folder, name).write_text(content.decode(errors="replace"), newline="")
        reports = await _run("ruff", "check", *_RUFF_OPTIONS.split(), cwd=Path(folder))
    lines = {name: content.splitlines() for name, (_, _, content) in versions.items()}
    found: dict[str, list[Sighting]] = {"old": [], "new": []}
    for report in reports:
        name, row, rule = Path(report["filename"]).name, report["location"]["row"], report["code"]
        side, path, _ = versions[name]
        blocking = rule in _BLOCKING_PYTHON and not is_test(path) and "seems safe" not in report["message"]
        text = b"".join(lines[name][row - 1 : row]).decode(errors="replace")
        found[side].append((_finding(rule, path, row, text, report["message"], blocking=blocking), text))
    return _new(found["old"], found["new"])


async def _workflows(files: Sequence[FileChange]) -> list[Finding]:
    findings = []
    for file in files:
        if _WORKFLOW.fullmatch(file.path):
            old = file.old if _WORKFLOW.fullmatch(file.old_path or file.path) else None
            findings += _new(await _audit(file.path, old), await _audit(file.path, file.new))
    return findings


async def _audit(path: str, content: bytes | None) -> list[Sighting]:
    if not content:
        return []
    options = ("--offline", "--no-config", "--no-ignores", "--no-exit-codes", "--format=json-v1", "--quiet")
    try:
        reports = await _run("zizmor", *options, "-", stdin=content.decode(errors="replace").encode())
    except ScannerFault as fault:
        if not _UNREADABLE_WORKFLOW.search(str(fault)):
            raise
        return [
            (_finding("invalid-workflow", path, 1, "", "this is not a valid workflow, so it cannot be audited"), "")
        ]
    findings = []
    for report in reports:
        place = next(place for place in report["locations"] if place["symbolic"]["kind"] == "Primary")["concrete"]
        certain = report["determinations"]["severity"] == report["determinations"]["confidence"] == "High"
        # Pinning actions by hash is a team's choice, not a flaw that the change made.
        blocking = certain and not report["ident"].startswith("unpinned")
        line, text = place["location"]["start_point"]["row"] + 1, place["feature"]
        findings.append((_finding(report["ident"], path, line, text, report["desc"], blocking=blocking), text))
    return findings
