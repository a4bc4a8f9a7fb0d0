import subprocess
import sys

import pytest

from mutirao.core.checks import describe_base, judge, read_run
from mutirao.core.evidence import CheckRun


@pytest.mark.parametrize(
    ("output", "passed"),
    [
        ("===== 12 passed, 1 skipped in 0.31s =====", 12),
        ("3 skipped in 0.01s", 0),
        ("1 xpassed in 0.01s", 0),
        ("Ran 5 tests in 0.002s\n\nOK (skipped=2)", 3),
        ("Ran 4 tests in 0.002s\n\nFAILED (failures=1, errors=1)", 2),
        ("Ran 0 tests in 0.000s\n\nOK", 0),
        ("Test Suites: 2 passed, 2 total\nTests:       7 passed, 7 total\nSnapshots:   9 passed, 9 total", 7),
        ("Test Suites: 1 passed, 1 total\nTests:       2 todo, 2 total", 0),
        (" Test Files  1 passed (1)\n      Tests  3 skipped (3)", 0),
        ("  4 passing (9ms)\n  1 pending", 4),
        ("ok 1 - adds\nok 2 - subtracts\n# tests 2\n# pass 2\n# fail 0", 2),
        ("\u2139 tests 6\n\u2139 pass 6\n\u2139 fail 0", 6),
        ("1..4\nok 1 adds\nok 2 later # SKIP\nnot ok 3 divides\nok 4 soon # TODO", 1),
        ("test result: ok. 3 passed; 0 failed\ntest result: ok. 2 passed; 0 failed\ntest result: ok. 0 passed;", 5),
        ("ok  \tshop/cart\t0.003s\nok  \tshop/tax\t(cached)\n?   \tshop/cmd\t[no test files]", 2),
        ("ok  \tshop/cart\t0.003s [no tests to run]", 0),
        ("--- PASS: TestA (0.00s)\n--- PASS: TestB (0.00s)\n--- SKIP: TestC (0.00s)\nok  \tshop\t0.1s", 2),
        ("5 examples, 0 failures, 2 pending", 3),
        ("3 runs, 0 assertions, 0 failures, 0 errors, 3 skips", 0),
        ("8 runs, 20 assertions, 1 failures, 0 errors, 0 skips", 7),
        ("[INFO] Tests run: 6, Failures: 0, Errors: 0, Skipped: 2, Time elapsed: 3.1 s", 4),
        ("OK (9 tests, 14 assertions)", 9),
        ("Passed!  - Failed:     0, Passed:    11, Skipped:     0", 11),
        ("100% tests passed, 0 tests failed out of 13", 13),
        ("0% tests passed, 10 tests failed out of 10", 0),
        ("All checks passed!", 0),
        ("", 0),
        pytest.param(f"Ran {'9' * 5000} tests in 1s\n\nOK", 0, id="an absurd number"),
    ],
)
def test_passing_tests_are_counted_from_what_a_runner_prints(output, passed):
    assert read_run(0, output, b"").passed == passed


PYTEST_MODULE = """
import pytest
def test_good(): pass
def test_bad(): assert False, "70 passed"
@pytest.mark.skip
def test_later(): pass
@pytest.fixture
def leaky():
    yield
    raise ValueError
def test_bad_twice(leaky): assert False
class TestGroup:
    @pytest.mark.parametrize("n", [1])
    def test_each(self, n): pass
"""


def test_the_report_of_real_pytest_is_read_test_by_test(tmp_path):
    (tmp_path / "test_a.py").write_text(PYTEST_MODULE)
    (tmp_path / "test_broken.py").write_text("import nothing_of_the_kind")
    options = ["--junitxml=report.xml", "--continue-on-collection-errors", "--rootdir=."]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env, capture_output=True)

    result = read_run(ran.returncode, ran.stdout.decode(), (tmp_path / "report.xml").read_bytes())

    assert result.passed == 2
    assert result.tests == {
        "test_broken": "failed",
        "test_a::test_good": "passed",
        "test_a::test_bad": "failed",
        "test_a::test_later": "skipped",
        "test_a::test_bad_twice": "failed",
        "test_a.TestGroup::test_each[1]": "passed",
    }


NODE_REPORT = b"""<testsuites>
<testcase name="adds" classname="test"/>
<testcase name="adds" classname="test" failure="x"><failure type="testCodeFailure"/></testcase>
<testcase name="soon" classname="test"><skipped type="todo"/><failure type="testCodeFailure"/></testcase>
<testsuite name="A"><testsuite name="in"><testcase name="same" classname="test"/></testsuite></testsuite>
<testsuite name="B"><testsuite name="in"><testcase name="same" classname="test"><failure/></testcase></testsuite>
</testsuite>
<testcase name="/workspace/test/broken.test.js" classname="test"><failure type="testCodeFailure"/></testcase>
<testcase name="/workspace/test/empty.test.js" classname="test"/>
</testsuites>"""


def test_a_report_in_the_shape_of_nodes_is_read_test_by_test():
    assert read_run(1, "", NODE_REPORT).tests == {
        "adds": "passed",
        "adds (2)": "failed",
        "soon": "skipped",
        "/workspace/test/broken.test.js": "failed",
        "A::in::same": "passed",
        "B::in::same": "failed",
    }


def test_a_test_file_with_no_test_in_it_is_not_a_passing_test():
    report = b'<testsuites><testcase name="/workspace/a.test.js" classname="test"/></testsuites>'

    assert read_run(0, "# pass 1", report).passed == 0


@pytest.mark.parametrize("report", [b"<testsuite><testcase", b"\xff\0", b'<?xml version="1.0" encoding="no"?><a/>'])
def test_an_unreadable_report_leaves_the_printed_count(report):
    result = read_run(0, "4 passed", report)

    assert (result.passed, result.tests) == (4, None)


def reported(exit_code, tests):
    return CheckRun(exit_code=exit_code, output="", passed=list(tests.values()).count("passed"), tests=tests)


def printed(exit_code, output=""):
    return read_run(exit_code, output, b"")


GREEN = reported(0, {"m::a": "passed", "m::b": "passed"})
RED = reported(1, {"m::a": "passed", "m::b": "failed"})


@pytest.mark.parametrize(
    ("run", "base", "outcome", "summary"),
    [
        (GREEN, RED, "pass", "2 tests passed"),
        (RED, RED, "pass", "1 test passed; 1 still failing as on the base: m::b"),
        (RED, GREEN, "fail", "1 test newly failing: m::b"),
        (RED, None, "fail", "1 test newly failing: m::b"),
        (reported(1, {"m::a": "failed", "m::b": "passed"}), RED, "fail", "1 test newly failing: m::a"),
        (reported(0, RED.tests), GREEN, "fail", "1 test newly failing: m::b"),
        (reported(2, RED.tests), RED, "fail", "the check exited with status 2"),
        (reported(1, GREEN.tests), RED, "fail", "the check exited with status 1"),
        (printed(1, "1 passed"), RED, "fail", "the check exited with status 1"),
        (printed(1), printed(1), "fail", "the check exited with status 1"),
        (printed(5), None, "fail", "the check exited with status 5"),
        (printed(None, "9 passed"), GREEN, "fail", "the check did not finish within its time limit"),
    ],
)
def test_a_run_is_judged_against_the_base(run, base, outcome, summary):
    result = judge(run, base, "pytest")

    assert (result.outcome, result.summary, result.unchecked, result.flags) == (outcome, summary, False, ())


@pytest.mark.parametrize("run", [printed(0, "fine"), printed(5, "no tests ran"), reported(0, {"m::a": "skipped"})])
def test_a_run_without_a_passing_test_is_unchecked(run):
    result = judge(run, None, "pytest")

    assert (result.outcome, result.unchecked) == ("pass", True)


LOST = "tests that ran before the change no longer run: "


@pytest.mark.parametrize(
    ("run", "base", "flags"),
    [
        (reported(0, {"m::a": "passed", "m::c": "passed"}), RED, (f"{LOST}m::b",)),
        (reported(0, {"m::a": "passed", "m::b": "skipped"}), RED, (f"{LOST}m::b",)),
        (printed(0, "2 passed"), GREEN, (f"{LOST}m::a, m::b",)),
        (GREEN, reported(1, {"other": "failed"}), (f"{LOST}other",)),
        (printed(0, "2 passed"), printed(0, "3 passed"), ("fewer tests pass than before the change (2, down from 3)",)),
        (GREEN, reported(0, {"m::gone": "skipped"}), ()),
        (GREEN, reported(1, {"m": "failed"}), ()),
        (GREEN, reported(1, {"/workspace/m.test.js": "failed"}), ()),
    ],
)
def test_tests_that_stop_running_are_flagged_but_a_mended_module_is_not(run, base, flags):
    assert judge(run, base, "pytest").flags == flags


@pytest.mark.parametrize(
    ("run", "command", "flagged"),
    [(RED, "pytest && npm test", True), (RED, "cd api && pytest", False), (GREEN, "pytest && npm test", False)],
)
def test_a_known_failure_that_hides_the_rest_of_the_check_is_flagged(run, command, flagged):
    assert any("may not have run" in flag for flag in judge(run, RED, command).flags) == flagged


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (None, "no check command"),
        (GREEN, "passes (2 tests)"),
        (RED, "1 test already failing (m::b)"),
        (printed(0), "no passing test"),
        (printed(2), "must make it pass"),
    ],
)
def test_the_state_of_the_base_is_put_in_words(run, words):
    assert words in describe_base(run)
