"""Two more runs of the check that tell what a change's tests are worth."""

from mutirao.core import checks
from mutirao.core.changes import is_test
from mutirao.core.evidence import CheckResult, CheckRun, CrossRuns
from mutirao.repo.mirror import Mirror
from mutirao.store.rows import Base
from mutirao.store.runs import Run
from mutirao.team import checking
from mutirao.team.team import Team


async def cross_run(team: Team, run: Run, base: Base, start: str, commit: str, own: CheckResult) -> CrossRuns:
    """Both are compared with `own`, the change's own result: a test that fails there too says nothing."""
    mirror = Mirror(run.folder.mirror)
    changed = await mirror.changed_entries(start, commit)
    tests = [path for path in changed if is_test(path)]

    async def check(code: str, tests_from: str, most_named: int) -> CheckResult:
        tree = await mirror.graft(code, tests_from, tests)
        mixed = await mirror.commit(tree, [start], "A cross run", run.row.created_at)
        tried = await checking.try_commit(await team.copy(run, base, mixed, start), on_behalf_of=commit)
        excused = CheckRun(
            exit_code=tried.exit_code, output="", passed=0, tests=dict.fromkeys(own.still_failing, "failed")
        )
        return checks.judge(tried, excused, base.recipe.check, most_named)

    if not tests:
        return CrossRuns(new_tests="the change adds or edits no test file", old_tests="")
    if len(tests) == len(changed):
        new_tests = "only test files changed"
    elif (result := await check(start, commit, 3)).outcome == "pass":
        new_tests = "its tests pass on the old code too, so they do not prove the change"
    else:
        new_tests = f"its tests fail on the old code, as they should ({result.summary})"

    if all(changed[path].is_new for path in tests):
        return CrossRuns(new_tests=new_tests, old_tests="no earlier test file was changed")
    if (result := await check(commit, start, 20)).outcome == "pass":
        return CrossRuns(new_tests=new_tests, old_tests="the earlier tests still pass on the new code")
    problem = f"the earlier tests fail on the new code ({result.summary})"
    return CrossRuns(new_tests=new_tests, old_tests=problem, flags=(problem,))
