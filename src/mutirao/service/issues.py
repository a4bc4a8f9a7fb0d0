"""Reading a forge's issues as tickets. An issue's text is taken once, and its comments never."""

from collections.abc import Sequence

from mutirao.core.backlog.tickets import Ticket
from mutirao.core.errors import UsageError
from mutirao.core.pull_requests import as_shown
from mutirao.core.states import FINISHED
from mutirao.core.text import one_line
from mutirao.repo.forges.forge import Forge, Issue
from mutirao.service import projects
from mutirao.service.app import MAX_TEXT_BYTES, App
from mutirao.store.rows import Task, new_id
from mutirao.store.tables import tasks


class Unvouched(UsageError):
    """Nobody who may write to the repository is known to have asked for this text."""


def tasks_by_issue(app: App, source: str) -> dict[int, Task]:
    """The latest for each."""
    if not (project := projects.known(app, source)):
        return {}
    with app.db.read() as tx:
        found = tx.select(Task, tasks.c.project_id == project.id, tasks.c.key.startswith("issue:"), order="created_at")
    return {task.issue: task for task in found if task.issue}


async def by_number(forge: Forge, numbers: Sequence[int], earlier: dict[int, Task]) -> list[Ticket]:
    """Whoever names an issue vouches for it as it is now."""
    tickets = []
    for number in dict.fromkeys(numbers):
        if not (issue := await forge.issue(number)) or not issue.is_open:
            raise UsageError(
                f"Issue #{number} is closed." if issue else f"There is no issue #{number}, or that is a pull request."
            )
        tickets.append(_ticket(issue, earlier.get(number), new_id()))
    return tickets


async def by_label(forge: Forge, issue: Issue, label: str, earlier: Task | None) -> Ticket | None:
    """None where this labelling has already had its task."""
    if earlier and earlier.state not in FINISHED:
        return _ticket(issue, earlier, "")
    labelling = await forge.labelling(issue, label)
    if not labelling or not await forge.can_write(labelling.by):
        raise Unvouched(f"#{issue.number} is left out: nobody with write access gave it the label.")
    ticket = _ticket(issue, None, f"{labelling.at:.0f}")
    if earlier and (earlier.key == ticket.key or earlier.created_at > labelling.at):
        return None
    now = await forge.issue(issue.number)  # the labelling was judged after the text was read
    changed = labelling.edited_since or not now or (now.title, now.body) != (issue.title, issue.body)
    if changed and not all([await forge.can_write(name) for name in (issue.author, *labelling.editors)]):
        raise Unvouched(f"#{issue.number} is left out: it may have changed since it was labelled. Label it again.")
    return ticket


def _ticket(issue: Issue, earlier: Task | None, occasion: str) -> Ticket:
    if len(issue.body.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise Unvouched(f"#{issue.number} is over the limit of 1 MB.")
    under_way = earlier.key if earlier and earlier.state not in FINISHED else None
    return Ticket(
        title=one_line(as_shown(issue.title), 300) or f"Issue {issue.number}",
        description=as_shown(issue.body),
        reference=f"#{issue.number}",
        identity=under_way or f"issue:{issue.number}:{occasion}",
    )
