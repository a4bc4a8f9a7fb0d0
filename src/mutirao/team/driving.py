"""Moving any run forward, and settling what it leaves behind."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import Failed, Failure, RunnerAway, UsageError
from mutirao.store import runs
from mutirao.store.rows import Container, RunRow
from mutirao.store.runs import Fenced, Run, Suspended
from mutirao.store.storage import StorageError
from mutirao.team import bases, developing, gates, lifecycle, reviewing
from mutirao.team.leads import branches, turns, workflows
from mutirao.team.team import Team
lazy from mutirao.runner.link import is_up

_WORK: dict[str, Callable[[Team, Run], Awaitable[None]]] = {
    names.SETUP: bases.prepare,
    names.DEVELOPER: developing.develop,
    **dict.fromkeys(names.LEADS, turns.take_turn),
    names.WORKFLOWS: workflows.write,
    names.COURIER: branches.relay,
    names.GATES: gates.run_gates,
    **dict.fromkeys(names.REVIEWERS, reviewing.review),
}


async def drive(team: Team, row: RunRow) -> None:
    """Advance a run until it ends, waits or fails."""
    run = Run(team.db, row, before=team.last_seen(row.id))
    with suppress(Suspended, Fenced):
        if failure := await _attempt(team, run):
            await team.release(run.id)
            await keep_work(run)
            with run.transaction() as tx:
                lifecycle.block(tx, row, failure)


async def _attempt(team: Team, run: Run) -> Failure | None:
    try:
        team.refresh_keys()
        await _WORK[run.row.role](team, run)
    except Suspended, Fenced, StorageError:
        raise
    except RunnerAway as error:
        await _wait_for_runner(team, run, error.failure)
    except Failed as error:
        return error.failure
    except UsageError as error:  # a model that this engine cannot load, or a permissions file gone bad
        return Failure("infra", str(error), "Mend that where the engine runs, then resume.")
    except OSError as error:
        return host_failure(error)
    except Exception as error:
        logging.getLogger("mutirao").exception("run %s failed", run.id)
        reason = f"Mutirão itself failed: {type(error).__name__}: {error}."
        return Failure("infra", reason, f"Please report it with {team.db.home.log}, then resume.")
    return None


def host_failure(error: OSError) -> Failure:
    return Failure("infra", f"The host failed: {error}.", "Mend that, then resume.")


async def _wait_for_runner(team: Team, run: Run, failure: Failure) -> NoReturn:
    """A call that was in flight has no outcome, which the loop finds when the run is woken."""
    await team.release(run.id)
    with run.transaction() as tx:
        tx.emit(run.source, ev.AgentError(failure.origin, failure.reason, "It goes on once the runner is back."))
        container = tx.get(Container, run.project.id)
        moved = run.db.storage.is_shared and container.reachable and container.node not in (None, run.db.node)
        if moved or is_up(run.project.id):
            runs.move(tx, run.row, "ready")
        else:
            runs.park(tx, run.row, "runner", failure.reason)
    raise Suspended


async def keep_work(run: Run) -> None:
    """The tree stays either way, so a commit that cannot be made loses nothing."""
    with suppress(Failed, OSError):
        await developing.preserve(run)


async def settle(team: Team, run_id: str) -> None:
    """Give up what a run that is no longer moving holds."""
    with team.db.read() as tx:
        row = tx.get(RunRow, run_id)
    if team.may_keep(row):
        await team.linger(run_id)
    else:
        await team.release(run_id, ended=row.state == "done")
