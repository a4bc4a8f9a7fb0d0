"""A task's evidence as labelled lines, for a terminal, a report or a pull request."""

from collections.abc import Iterator
from typing import NamedTuple

from mutirao.core.evidence import Evidence, Review
from mutirao.core.text import count, listing
from mutirao.store.rows import Task


class Fact(NamedTuple):
    label: str  # empty where it goes on from the line before
    text: str
    style: str = ""


def of_evidence(task: Task, evidence: Evidence) -> Iterator[Fact]:
    where = f"{task.branch} at " if task.published == evidence.commit else ""
    size = f"{count(evidence.files, 'file')}, +{evidence.added} -{evidence.removed}"
    yield Fact("change", f"{where}{evidence.commit[:12]}: {size}")
    if check := evidence.check:
        style = "red" if check.outcome != "pass" else "yellow" if check.unchecked else "green"
        yield Fact("check", ("unchecked: " if check.unchecked else "") + check.summary, style)
    if cross := evidence.cross_runs:
        yield Fact("tests", cross.new_tests)
        if cross.old_tests:
            yield Fact("", cross.old_tests)
    for review in evidence.reviews:
        yield from _review(task, review)
    if scan := evidence.scan:
        unscanned = f"; {listing(scan.unscanned)} scanned for secrets only" if scan.unscanned else ""
        blocking = scan.blocking_despite(task.waived)
        outcome = scan.error or count(len(blocking), "blocking finding")
        yield Fact("SecOps", outcome + unscanned, "green" if scan.outcome == "pass" else "red")
        for finding in scan.findings[:20]:
            weight = "waived" if finding.id in task.waived else "blocks" if finding.blocking else "advisory"
            yield Fact("", f"{weight}: {finding}")
        if task.failure and (waivable := [finding.id for finding in blocking if not finding.secret]):
            yield Fact("", f"If it is a false alarm: mutirao waive {task.id} {waivable[0]}")
    yield from (Fact("flag", flag, "yellow") for flag in evidence.flags)
    yield from (Fact("notice", notice, "yellow") for notice in evidence.notices)


def _review(task: Task, review: Review) -> Iterator[Fact]:
    style = "green" if review.verdict == "approved" else "red"
    yield Fact("QA", f"{review.verdict.replace('_', ' ')} by {review.reviewer}", style)
    yield Fact("", review.summary)
    for criterion, proof in zip(task.criteria, review.proofs, strict=False):
        yield Fact("", f"✓ {criterion}: {proof}") if proof else Fact("", f"? {criterion}: no proof was given", "yellow")
    yield from (Fact("", f"finding: {text}") for text in review.findings)
    yield from (Fact("", f"suggests: {text}") for text in review.suggestions)
