"""Reading a test run, and judging it against the same run on the base."""

import re
from collections import Counter
from xml.etree import ElementTree

from mutirao.core.evidence import CheckResult, CheckRun, TestOutcome
from mutirao.core.text import clip, count, listing, storable

_NO_TESTS_EXIT = 5  # from pytest, and from unittest since Python 3.12
_NOT_TESTS = re.compile(r"^ *(?:Test Suites:|Test Files |Snapshots:).*", re.MULTILINE)  # Jest, Vitest
_PASS_COUNTS = re.compile(
    r"(?<![\w.])(\d{1,9}) (?:tests? )?pass(?:ed|ing)\b"  # pytest, Jest, Vitest, Mocha, AVA
    r"|^[#\u2139] pass +(\d{1,9})"  # TAP and Node's runner
    r"|^OK \((\d{1,9}) tests?"  # PHPUnit, JUnit
    r"|\bPassed: +(\d{1,9})"  # .NET
    r"|\b0 tests failed out of (\d{1,9})",  # CTest
    re.MULTILINE,
)
# RSpec, ExUnit, minitest and Maven state a total, and then how much of it did not pass.
_TOTALS = re.compile(
    r"(?:^(\d{1,9}) (?:examples?|tests?|runs?),(?: \d+ assertions,)?(?= \d+ failure)|Tests run: (\d{1,9}),)([\w ,:]*)",
    re.MULTILINE,
)
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in .*\n+(?:OK|FAILED)(.*)", re.MULTILINE)
_CARGO = re.compile(r"^test result: \w+\. (\d{1,9}) passed", re.MULTILINE)  # a line for each test binary
_PASS_LINES = re.compile(r"^ok +\d+\b(?!.*# (?i:skip|todo))|^--- PASS: ", re.MULTILINE)  # TAP, `go test -v`
_GO_PACKAGES = re.compile(r"^ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests)", re.MULTILINE)
# Node's runner lists a file as a case when it held no test or could not be loaded.
_NODE_FILE = re.compile(r"/\S*\.[cm]?[jt]s")
# A runner itself as the last command. Anything else may hold steps that a failing test cuts off.
_ENDS_WITH_RUNNER = re.compile(r"(\b(pytest|vitest|node --test)\b|MUTIRAO_JUNIT)[^&|;\n]*$")


def read_run(exit_code: int | None, output: str, junit: bytes) -> CheckRun:
    tests = _read_junit(junit)
    passed = list(tests.values()).count("passed") if tests is not None else _count_passes(output)
    return CheckRun(exit_code=exit_code, output=clip(output, 8000), passed=passed, tests=tests)


def _read_junit(report: bytes) -> dict[str, TestOutcome] | None:
    try:
        # Expat bounds entity expansion, and ElementTree fetches no external entity.
        root = ElementTree.fromstring(report)
    except ElementTree.ParseError, ValueError, LookupError:
        return None
    tests: dict[str, TestOutcome] = {}
    seen: Counter[str] = Counter()
    suites = [(root, "")]
    while suites:
        suite, path = suites.pop()
        path += f"{suite.get('name', '')}::" if suite.tag == "testsuite" else ""
        suites += [(child, path) for child in reversed(suite) if child.tag != "testcase"]
        for case in suite.findall("testcase"):
            # Node's runner gives every case one class name, and tells them apart by suite.
            group = path.removesuffix("::") if case.get("classname") == "test" else case.get("classname")
            name, outcome = storable("::".join(filter(None, (group, case.get("name"))))), _outcome(case)
            if outcome == "passed" and _NODE_FILE.fullmatch(name):
                continue
            if tests.get(name) == "failed" and case.find("error") is not None:
                continue  # pytest lists a failed test again when its teardown fails too
            seen[name] += 1
            tests[name if seen[name] == 1 else f"{name} ({seen[name]})"] = outcome
    return tests


def _outcome(case: ElementTree.Element) -> TestOutcome:
    if case.find("skipped[@type='todo']") is not None:  # Node runs these, and expects them to fail
        return "skipped"
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def _count_passes(output: str) -> int:
    """The count that a runner printed, for those that wrote no report."""
    passed = sum(_less(ran, rest) for ran, rest in _UNITTEST.findall(output)) + sum(map(int, _CARGO.findall(output)))
    output = _NOT_TESTS.sub("", _CARGO.sub("", output))
    stated = [int(found[found.lastindex or 0]) for found in _PASS_COUNTS.finditer(output)]
    stated += [_less(total or maven, rest.partition(", Time")[0]) for total, maven, rest in _TOTALS.findall(output)]
    return passed + (max(stated) if stated else len(_PASS_LINES.findall(output) or _GO_PACKAGES.findall(output)))


def _less(total: str, others: str) -> int:
    return max(0, int(total) - sum(map(int, re.findall(r"\d{1,9}", others))))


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


def judge(run: CheckRun, base: CheckRun | None, command: str, most_named: int = 20) -> CheckResult:
    failed, known = failing(run), set(failing(base))
    new = [name for name in failed if name not in known]
    if run.never_ran:
        problem = run.never_ran[0].lower() + run.never_ran[1:]
    elif run.exit_code is None:
        problem = "the check did not finish within its time limit"
    elif new:
        problem = f"{count(len(new), 'test')} newly failing: {listing(new, most_named)}"
    elif run.exit_code == 0 or _found_no_tests(run) or (failed and base and run.exit_code == base.exit_code):
        problem = ""
    else:
        problem = f"the check exited with status {run.exit_code}"
    if problem:
        return CheckResult(outcome="fail", summary=problem, output=run.output)

    summary = f"{count(run.passed, 'test')} passed" if run.passed else "the check showed no passing test"
    if failed:
        summary += f"; {len(failed)} still failing as on the base: {listing(failed)}"
    flags = _lost_tests(run, base)
    if run.exit_code and not _ENDS_WITH_RUNNER.search(command.strip()):
        flags += (f"the check exited with status {run.exit_code}, so steps after its tests may not have run",)
    return CheckResult(
        outcome="pass", summary=summary, unchecked=not run.passed, still_failing=tuple(failed), flags=flags
    )


def _lost_tests(run: CheckRun, base: CheckRun | None) -> tuple[str, ...]:
    if base is None:
        return ()
    if base.tests:
        now = run.tests or {}
        # A module that could not be loaded is listed as one failing case, which a mend makes vanish.
        modules = {name.partition("::")[0] for name in now if "::" in name}
        lost = [
            name
            for name, outcome in base.tests.items()
            if outcome != "skipped"
            and now.get(name, "skipped") == "skipped"
            and not _NODE_FILE.fullmatch(name)
            and not ("::" not in name and any(f"{module}.".startswith(f"{name}.") for module in modules))
        ]
        return (f"tests that ran before the change no longer run: {listing(lost)}",) if lost else ()
    if run.passed < base.passed:
        return (f"fewer tests pass than before the change ({run.passed}, down from {base.passed})",)
    return ()
