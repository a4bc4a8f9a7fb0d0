"""What the gates found out about one commit. The server gathers it; no model can assert it."""

from typing import Literal

from mutirao.core.values import Value

GateOutcome = Literal["pass", "fail", "could_not_run"]
ReviewVerdict = Literal["approved", "changes_requested", "needs_user_decision"]
TestOutcome = Literal["passed", "failed", "skipped"]


class CheckRun(Value, kw_only=True):
    """One run of the project's check command."""

    exit_code: int | None  # None after a timeout
    output: str
    passed: int
    tests: dict[str, TestOutcome] | None = None  # only from a JUnit report
    never_ran: str = ""  # what failed before the check could start


class CheckResult(Value, kw_only=True):
    outcome: GateOutcome
    summary: str
    output: str = ""
    unchecked: bool = False
    still_failing: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


class CrossRuns(Value, kw_only=True):
    new_tests: str  # the change's tests, on the old code
    old_tests: str  # the tests as they were, on the new code
    flags: tuple[str, ...] = ()


class Review(Value, kw_only=True):
    reviewer: str
    verdict: ReviewVerdict
    summary: str
    findings: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    proofs: tuple[str, ...] = ()  # one for each acceptance criterion; empty where the reviewer gave none


class Finding(Value, kw_only=True):
    id: str  # stays the same while the rule, the file and the line's text do
    rule: str
    path: str
    line: int
    message: str
    secret: bool = False
    blocking: bool = True

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message} [{self.rule}, finding {self.id}]"


class ScanResult(Value, kw_only=True):
    outcome: GateOutcome
    findings: tuple[Finding, ...] = ()
    waived: tuple[str, ...] = ()
    unscanned: tuple[str, ...] = ()  # languages that were searched for secrets only
    error: str = ""

    @property
    def blocking(self) -> list[Finding]:
        return self.blocking_despite(self.waived)

    def blocking_despite(self, waived: tuple[str, ...]) -> list[Finding]:
        """A task's waivers may be newer than its scan."""
        return [finding for finding in self.findings if finding.blocking and finding.id not in waived]


class Evidence(Value, kw_only=True):
    commit: str
    summary: str  # the developer's own account, which proves nothing
    files: int = 0
    added: int = 0
    removed: int = 0
    change_flags: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()  # worth a look, but no reason to hold a merge back
    check: CheckResult | None = None
    cross_runs: CrossRuns | None = None
    reviews: tuple[Review, ...] = ()
    scan: ScanResult | None = None

    @property
    def unchecked(self) -> bool:
        return self.check is not None and self.check.unchecked

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.change_flags, *(flag for run in (self.check, self.cross_runs) if run for flag in run.flags))
