"""Offering a published branch on its forge, and merging it there."""

from dataclasses import replace

from mutirao.actions.proposals import performing
from mutirao.core import events as ev
from mutirao.core.actions import Action
from mutirao.core.errors import Failed
from mutirao.core.pull_requests import PullLink, in_markdown, inert
from mutirao.core.text import clip
from mutirao.repo.forges.forge import Forge, PullRequest
from mutirao.repo.upstream import upstream_of
from mutirao.store import dependencies
from mutirao.store.database import Database
from mutirao.store.rows import Project, Task
from mutirao.store.runs import Run
from mutirao.team.secrets import SecretScanner
from mutirao.team.testimony import of_evidence

_MAX_BODY = 60_000  # GitHub takes 65,536 characters


async def offer(forge: Forge, run: Run, task: Task, secrets: SecretScanner) -> None:
    """Safe to repeat: one that is open for the branch is brought up to date."""
    assert task.evidence
    base, (title, body) = await target_of(run.db, task), await _describe(task, secrets)
    with performing(run, "pull_request", Action("open_pull_request", task.branch, {"commit": task.evidence.commit})):
        if pull := await _open_one(forge, task):
            await forge.describe_pull(pull.number, title, body)
            if pull.base != base and (is_stacked(pull) or pull.base == task.base_branch):
                await forge.retarget_pull(pull.number, base)
        else:
            pull = await forge.open_pull(task.branch, base, title, body)
    with run.transaction() as tx:
        if not (link := run.task(tx).pull_request) or link.number != pull.number:
            tx.update(task, pull_request=PullLink(pull.number, pull.url), followed=True)
            tx.emit(run.source, ev.PullRequestOpened(pull.number, pull.url))


def is_stacked(pull: PullRequest) -> bool:
    """Any other base is the task's own, or a person's choice."""
    return pull.base.startswith("mutirao/")


async def require_wanted(forge: Forge, task: Task) -> None:
    """Before a push, which would otherwise follow a merged or closed pull request with another."""
    pull = await forge.pull(task.pull_request.number) if task.pull_request else None
    if pull and pull.state != "open" and not is_stacked(pull):
        raise Failed("policy", f"Its pull request was {pull.state} on the forge.", "Reopen that, or close the task.")


async def _open_one(forge: Forge, task: Task) -> PullRequest | None:
    known = await forge.pull(task.pull_request.number) if task.pull_request else None
    return known if known and known.state == "open" else await forge.find_pull(task.branch)


async def target_of(db: Database, task: Task) -> str:
    """The branch of the one unmerged task that it stands on, so that its diff is its own. Otherwise the base."""
    with db.read() as tx:
        source = tx.get(Project, task.project_id).source
        needs = [need for need in dependencies.needs(tx, task.id) if need.state != "merged"]
    beneath = next((need for need in needs if need.published == task.start), None)
    return beneath.branch if beneath and await upstream_of(source).tip(beneath.branch) else task.base_branch


async def _describe(task: Task, secrets: SecretScanner) -> tuple[str, str]:
    """Secrets are taken out before escaping could disguise them."""
    assert task.evidence
    facts = list(of_evidence(replace(task, failure=None), task.evidence))
    texts = [task.title, task.evidence.summary, *(fact.text for fact in facts)]
    title, summary, *cells = await secrets.redact(*texts)
    rows = (f"| {fact.label} | {in_markdown(clip(cell, 2000))} |" for fact, cell in zip(facts, cells, strict=True))
    sections = [
        *([f"Closes #{task.issue}."] if task.issue else []),
        "### The developer's summary",
        "\n".join(f"> {in_markdown(line)}" for line in clip(summary, 8000).splitlines()),
        "### Evidence, gathered by Mutirão",
        "\n".join(["| Gate | Result |", "|---|---|", *rows]),
        "For changes, review this or start a comment with `mutirao`. That needs write access.",
    ]
    return inert(title), "\n\n".join(sections)[:_MAX_BODY]


async def merge(forge: Forge, run: Run, task: Task, secrets: SecretScanner) -> None:
    """By the forge's own merge, so that its rules for the branch hold."""
    assert task.published
    pull = await forge.pull(task.pull_request.number) if task.pull_request else None
    if pull is None:  # it was published before there was a token
        await offer(forge, run, task, secrets)
        pull = await forge.find_pull(task.branch)
    if pull and pull.state == "merged" and pull.base == task.base_branch:
        return
    if not pull or pull.state != "open":
        raise Failed("policy", "Its pull request is no longer open.", "Reopen that, or close the task.")
    if pull.base != task.base_branch:
        await forge.retarget_pull(pull.number, task.base_branch)
    if await upstream_of(run.project.source).tip(task.branch) != task.published:
        raise Failed("policy", f"{task.branch} has commits that the gates never saw.", "Merge it on the forge.")
    await forge.merge_pull(pull.number, task.published)
