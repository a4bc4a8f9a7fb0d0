"""A reviewer's work on one commit."""

from mutirao.actions.proposals import ask
from mutirao.core import events as ev
from mutirao.core.evidence import Review
from mutirao.store.rows import Base
from mutirao.store.runs import Run
from mutirao.store.transaction import Source
from mutirao.team import lifecycle
from mutirao.team.playing import play
from mutirao.team.team import Team


async def review(team: Team, run: Run) -> None:
    with team.db.read() as tx:
        task, base = run.task(tx), tx.get(Base, run.row.base_id)
    assert task.evidence
    verdict = (await play(team, await team.copy(run, base, task.evidence.commit, task.start))).arguments
    proofs = {given["criterion"]: given["proof"] for given in verdict["proofs"]}
    with run.transaction() as tx:
        if verdict["verdict"] == "needs_user_decision":
            # The answer continues this same review, which then gives a verdict of its own.
            ask(tx, run, "\n- ".join([verdict["summary"], *verdict["findings"]]))
            return
        result = Review(
            reviewer=run.row.role,
            verdict=verdict["verdict"],
            summary=verdict["summary"],
            findings=tuple(verdict["findings"]),
            suggestions=tuple(verdict["suggestions"]),
            proofs=tuple(proofs.get(number, "") for number, _ in enumerate(task.criteria, 1)),
        )
        tx.emit(Source.of(lifecycle.report_back(tx, run.row)), ev.DelegationCompleted(result))
