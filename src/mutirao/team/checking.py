"""Running the project's check on a clean copy of one commit."""

import secrets
from shlex import quote

from mutirao.actions import dependencies
from mutirao.actions.proposals import authorize, performing
from mutirao.actions.sandboxes import CommandFailed, output_of
from mutirao.actions.workspace import Workspace
from mutirao.core import checks
from mutirao.core.actions import Action
from mutirao.core.evidence import CheckResult, CheckRun
from mutirao.core.journal import STEP
from mutirao.core.text import fingerprint
from mutirao.repo.mirror import Mirror
from mutirao.sandbox.sandbox import FileError
from mutirao.store.rows import Base, Baseline, PassedTree
from mutirao.store.runs import Run
from mutirao.team.team import Team

NO_CHECK = CheckResult(outcome="pass", summary="there is no check command", unchecked=True)
_MAX_REPORT_BYTES = 64 << 20
_OUTPUT_BYTES = 1 << 20


async def run_check(workspace: Workspace, on_behalf_of: str | None = None) -> CheckRun:
    """`on_behalf_of` names the commit that this one was derived from. One approval covers both."""
    recipe, judged = workspace.base.recipe, on_behalf_of or workspace.checkout.commit
    action, step = Action("terminal", recipe.check, {"commit": judged}), f"check:{judged}"
    authorize(workspace.run, STEP + step, action)
    await workspace.discard()  # an interrupted check may have left it unclean
    sandbox = await workspace.open()
    report = f"/tmp/junit-{secrets.token_hex(4)}.xml"
    # One broken module would otherwise stop pytest before it ran the tests that it could.
    pytest_options = quote(f"--junitxml={report} --continue-on-collection-errors")
    script = f'export MUTIRAO_JUNIT={report} PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{pytest_options}\n{recipe.check}'
    with performing(workspace.run, step, action):
        result = await sandbox.run(script, recipe.timeout, keep=_OUTPUT_BYTES)
        output = output_of(result, workspace.network, "the check")
    try:
        junit = await sandbox.read(report, _MAX_REPORT_BYTES)
    except FileError:
        junit = None
    await workspace.discard()
    return checks.read_run(result.exit_code, output, junit or b"")


async def try_commit(workspace: Workspace, on_behalf_of: str | None = None) -> CheckRun:
    """As `run_check`, where a commit that breaks setup or the services has simply failed."""
    await dependencies.on_base(workspace.run, workspace.base)  # a failure there is not the commit's
    try:
        return await run_check(workspace, on_behalf_of)
    except CommandFailed as error:
        return CheckRun(exit_code=1, output=error.output, passed=0, never_ran=error.headline)


async def judge_commit(
    team: Team, run: Run, base: Base, commit: str, start: str, *, merging: str | None = None, counts_tests: bool = False
) -> CheckResult:
    """Judge what `commit` adds to `start`. Only a test that fails on `start` itself is excused.

    `merging` names the gated commit that `commit` merges in. With `counts_tests`, a test that `start` has and the base
    lacks is missed too if it no longer runs, which costs a run of the check on `start`.
    """
    if not base.recipe.check:
        return NO_CHECK
    gated = commit if merging else start  # a merge holds nothing but gated work
    tried = await try_commit(await team.copy(run, base, commit, gated), merging)
    with run.db.read() as tx:
        baseline = stored.run if (stored := tx.find(Baseline, base.id)) else None
    is_stacked = start != base.commit
    may_hide_a_loss = counts_tests and is_stacked and checks.judge(tried, baseline, base.recipe.check).outcome == "pass"
    if may_hide_a_loss or (checks.failing(tried) and (is_stacked or baseline is None)):
        baseline = await try_commit(await team.copy(run, base, start, start), merging or commit)
    result = checks.judge(tried, baseline, base.recipe.check)
    if result.outcome == "pass" and not result.still_failing:
        key = await _tree_key(run, base, commit)
        with run.transaction() as tx:
            if not tx.find(PassedTree, run.project.id, key):
                tx.insert(PassedTree(project_id=run.project.id, key=key, summary=result.summary))
    return result


async def known_pass(run: Run, base: Base, commit: str) -> CheckResult | None:
    """Files that have passed together once need not be checked again."""
    key = await _tree_key(run, base, commit)
    with run.db.read() as tx:
        passed = tx.find(PassedTree, run.project.id, key)
    return CheckResult(outcome="pass", summary=passed.summary) if passed else None


async def _tree_key(run: Run, base: Base, commit: str) -> str:
    return fingerprint(await Mirror(run.folder.mirror).tree_of(commit), base.recipe)
