"""What becomes of a run that is marked as running when nobody is running it."""

import time
from contextlib import suppress

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import Failed, Failure
from mutirao.repo.leftovers import kill_leftovers
from mutirao.store import log, runs
from mutirao.store.rows import RunRow
from mutirao.store.runs import Fenced, Run
from mutirao.store.transaction import Transaction
from mutirao.team import lifecycle
from mutirao.team.driving import host_failure, keep_work
from mutirao.team.team import Team, trees_of

GATE_WINDOW_SECONDS = 2 * 3600


def awaits_resume(tx: Transaction, run: RunRow) -> bool:
    """Whether its latest outcome is an interruption, as against a failure or a stop."""
    if run.waiting_for != "resume":
        return False
    latest = log.last_of_run(tx, run.id, ev.AgentError, ev.TurnResumed, ev.RunWoken)
    return isinstance(latest, ev.AgentError) and latest.interrupted


async def clear_trees(team: Team, row: RunRow) -> bool:
    """No sandbox from before may be on them. Return whether that is so; the run is blocked otherwise."""
    await team.evict(row.id)
    try:
        for folder in trees_of(team.db.home.folder(row.project_id), row):
            await kill_leftovers(folder)
    except (Failed, OSError) as error:
        with suppress(Fenced), Run(team.db, row).transaction() as tx:
            lifecycle.block(tx, row, error.failure if isinstance(error, Failed) else host_failure(error))
        return False
    return True


async def recover(team: Team, row: RunRow) -> None:
    """Resume it once and only while it is fresh, since a crash may well be its own doing."""
    home, idle = team.db.home, time.time() - row.active_at
    if not await clear_trees(team, row):
        return
    run = Run(team.db, row)
    with suppress(Fenced):
        await keep_work(run)
        with run.transaction() as tx:
            counted = tx.get(RunRow, row.parent_id or row.id)  # a delegate's crash counts against its parent
            gating = row.role in (names.GATES, *names.REVIEWERS)
            window = GATE_WINDOW_SECONDS if gating or row.role == names.SETUP else home.resume_window
            if counted.auto_resumes >= home.auto_resumes:
                refusal = "it has used its automatic resume"
            elif idle > window:
                refusal = f"it had been idle for {idle / 60:.0f} minutes"
            else:
                refusal = ""

            advice = "Resume it when you are ready." if refusal else "It resumes by itself."
            tx.emit(
                run.source,
                ev.AgentError("infra", "The engine stopped in the middle of this work.", advice, interrupted=True),
            )
            reason = f"The engine stopped in the middle of this work, and {refusal}."
            if not refusal:
                tx.update(counted, auto_resumes=counted.auto_resumes + 1)
                tx.emit(run.source, ev.TurnResumed(automatic=True))
                runs.move(tx, row, "ready")
            elif not gating:
                lifecycle.block(tx, row, Failure("infra", reason, advice))
            else:
                tx.emit(run.source, ev.RescueParked(reason))
                runs.park(tx, row, "resume", reason)
