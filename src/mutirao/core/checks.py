"""Reading a test run, and judging it against the same run on the base."""

import re
from xml.etree import ElementTree

from mutirao.core.evidence import CheckResult, CheckRun, TestOutcome
from mutirao.core.text import clip, count, listing, storable

_NO_TESTS_EXIT = 5  # from pytest, and from unittest since Python 3.12
_PASS_COUNTS = re.compile(
    r"(?<![\w.])(\d+) (?:tests? )?pass(?:ed|ing)\b"  # pytest, Jest, Vitest, Mocha, Cargo, AVA
    r"|^[#\u2139] pass +(\d+)"  # TAP and Node's runner
    r"|^(\d+) (?:examples?|tests?|runs?), (?:\d+ assertions, )?0 failures"  # RSpec, ExUnit, minitest
    r"|^OK \((\d+) tests?"  # PHPUnit, JUnit
    r"|Tests run: (\d+), Failures: 0"  # Maven
    r"|\bPassed: +(\d+)"  # .NET
    r"|0 tests failed out of (\d+)",  # CTest
    re.MULTILINE,
)
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n+(?:OK|FAILED)(.*)", re.MULTILINE)
_PASS_LINES = re.compile(r"^ok +\d+\b(?!.*# (?i:skip))|^ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests)", re.MULTILINE)


def read_run(exit_code: int | None, output: str, junit: bytes) -> CheckRun:
    tests = _read_junit(junit)
    passed = list(tests.values()).count("passed") if tests else _count_passes(output)
    return CheckRun(exit_code=exit_code, output=clip(output, 8000), passed=passed, tests=tests)


def _read_junit(report: bytes) -> dict[str, TestOutcome] | None:
    try:
        # Expat bounds entity expansion, and ElementTree fetches no external entity.
        root = ElementTree.fromstring(report)
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    tests: dict[str, TestOutcome] = {}
    for suite in root.iter():
        for case in suite.findall("testcase"):
            # Node's runner gives every case one class name, and tells them apart by suite.
            group = suite.get("name") if case.get("classname") == "test" else case.get("classname")
            name = unique = storable("::".join(filter(None, (group, case.get("name")))))
            repeat = 1
            while unique in tests:
                unique = f"{name} ({(repeat := repeat + 1)})"
            tags = {child.tag for child in case}
            tests[unique] = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
    return tests


def _count_passes(output: str) -> int:
    """The count that a runner printed, for those that wrote no report."""
    passed = 0
    for ran, rest in _UNITTEST.findall(output):
        passed += max(0, int(ran) - sum(map(int, re.findall(r"=(\d+)", rest))))
    stated = [int(found[found.lastindex or 0][:9]) for found in _PASS_COUNTS.finditer(output)]
    return passed + (max(stated) if stated else len(_PASS_LINES.findall(output)))


def failing(run: CheckRun | None) -> list[str]:
    return [name for name, outcome in ((run and run.tests) or {}).items() if outcome == "failed"]


def _found_no_tests(run: CheckRun) -> bool:
    return run.exit_code == _NO_TESTS_EXIT and bool(re.search("no tests ran", run.output, re.IGNORECASE))


def describe_base(run: CheckRun | None) -> str:
    if run is None:
        return "there is no check command, so changes will be labelled unchecked"
    if run.exit_code == 0 or _found_no_tests(run):
        return f"the check passes ({count(run.passed, 'test')})" if run.passed else "the check runs no passing test"
    if known := failing(run):
        return f"{count(len(known), 'test')} already failing ({listing(known)}); a change must add no new failure"
    return f"the check fails (exit {run.exit_code}) with no per-test report, so a change must make it pass"


def judge(run: CheckRun, base: CheckRun | None) -> CheckResult:
    failed, known = failing(run), set(failing(base))
    new = [name for name in failed if name not in known]
    if run.exit_code is None:
        problem = "the check did not finish within its time limit"
    elif new:
        problem = f"{count(len(new), 'test')} newly failing: {listing(new, 20)}"
    elif run.exit_code == 0 or _found_no_tests(run) or (failed and base and run.exit_code == base.exit_code):
        problem = ""
    else:
        problem = f"the check exited with status {run.exit_code}"
    if problem:
        return CheckResult(outcome="fail", summary=problem, output=run.output)

    summary = f"{count(run.passed, 'test')} passed" if run.passed else "the check showed no passing test"
    if failed:
        summary += f"; {len(failed)} still failing as on the base: {listing(failed)}"
    return CheckResult(outcome="pass", summary=summary, unchecked=not run.passed, flags=_lost_tests(run, base))


def _lost_tests(run: CheckRun, base: CheckRun | None) -> tuple[str, ...]:
    if base is None:
        return ()
    if base.tests:
        now = run.tests or {}
        # A module that pytest could not import is listed as one failing case, which a mend makes vanish.
        modules = {name.partition("::")[0] for name in now}
        lost = [
            name
            for name, outcome in base.tests.items()
            if outcome != "skipped"
            and now.get(name, "skipped") == "skipped"
            and not ("::" not in name and any(f"{module}.".startswith(f"{name}.") for module in modules - {name}))
        ]
        return (f"tests that ran on the base no longer run: {listing(lost)}",) if lost else ()
    if run.passed < base.passed:
        return (f"fewer tests pass than on the base ({run.passed}, down from {base.passed})",)
    return ()
