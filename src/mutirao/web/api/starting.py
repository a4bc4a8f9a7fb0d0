"""Turning a request's body into work for the team."""

from mutirao.core import names
from mutirao.service import founding, importing, intake, models
from mutirao.service.projects import Changes
from mutirao.store.budgets import TASK_UNPRICED_TOKENS
from mutirao.web.access import Visitor
from mutirao.web.api.shapes import Limits, Started


def request(
    who: Visitor, repo: str, limits: Limits, *, text: str | None = None, backlog: importing.Upload | None = None
) -> intake.Request:
    return intake.Request(
        text=text,
        backlog=backlog,
        repo=repo,
        models=models.choose(who.app, repo, limits.model, {}),
        changes=Changes(),
        base=limits.base or None,
        max_steps=limits.max_steps,
        budget_usd=limits.budget_usd,
    )


async def tasks(who: Visitor, wanted: intake.Request) -> Started:
    accepted = await intake.submit(who.app, who.site.team.models, wanted)
    added = f"{accepted.tally}."
    if accepted.added or accepted.known:
        added += (
            f" If the model's price is known, what is unfinished can cost {accepted.limit}. "
            f"If not, no dollar limit applies, and a task stops at {TASK_UNPRICED_TOKENS:,} tokens."
        )
    return Started(
        accepted.project.id, accepted.added, accepted.task.id if accepted.task else None, [added, *accepted.notes]
    )


async def idea(who: Visitor, wanted: intake.Request, branches: tuple[str, ...]) -> Started:
    founded = await founding.found(who.app, who.site.team.models, wanted, new_branches=branches)
    return Started(founded.project.id, [], founded.idea.run_of(names.CREATIVE), list(founded.notes))
