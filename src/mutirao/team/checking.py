"""Running the project's check on a clean copy of one commit."""

import secrets
from shlex import quote

from mutirao.actions.proposals import authorize, performing
from mutirao.actions.workspace import SetupFailed, Workspace
from mutirao.core import checks
from mutirao.core.actions import Action
from mutirao.core.errors import Failed
from mutirao.core.evidence import CheckResult, CheckRun
from mutirao.core.journal import STEP
from mutirao.sandbox.sandbox import FileError

_MAX_REPORT_BYTES = 64 << 20
_OUTPUT_BYTES = 1 << 20


async def run_check(workspace: Workspace) -> CheckRun:
    recipe = workspace.base.recipe
    action, step = Action("terminal", recipe.check, {"commit": workspace.commit}), f"check:{workspace.commit}"
    authorize(workspace.run, STEP + step, action)
    await workspace.discard()  # an interrupted check may have left it unclean
    sandbox = await workspace.open()
    report = f"/tmp/junit-{secrets.token_hex(4)}.xml"
    # One broken module would otherwise stop pytest before it ran the tests that it could.
    pytest_options = quote(f"--junitxml={report} --continue-on-collection-errors")
    script = f'export MUTIRAO_JUNIT={report} PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{pytest_options}\n{recipe.check}'
    with performing(workspace.run, step, action):
        result = await sandbox.run(script, recipe.timeout, keep=_OUTPUT_BYTES)
        if result.exit_code is None and not result.timed_out:
            raise Failed("infra", "The sandbox stopped while the check was running.", "Resume the task.")
    try:
        junit = await sandbox.read(report, _MAX_REPORT_BYTES)
    except FileError:
        junit = None
    refused = [host for host, decision in workspace.network.take().items() if decision.verdict != "allow"]
    output = result.output + "".join(f"\n[The sandbox refused a connection to {host}.]" for host in refused)
    await workspace.discard()
    return checks.read_run(result.exit_code, output, junit or b"")


async def judge_commit(workspace: Workspace, baseline: CheckRun | None) -> CheckResult:
    if not workspace.base.recipe.check:
        return CheckResult(outcome="pass", summary="there is no check command", unchecked=True)
    await workspace.dependencies()  # a failure on the base is not the change's
    try:
        return checks.judge(await run_check(workspace), baseline, workspace.base.recipe.check)
    except SetupFailed as error:
        return CheckResult(outcome="fail", summary="setup failed with the changed manifests", output=error.output)
