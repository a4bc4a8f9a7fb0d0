"""A person's words to the agent that has a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from mutirao.core.errors import UsageError
from mutirao.core.states import FINISHED
from mutirao.core.text import storable
from mutirao.service.app import App, checked_text, starts_with
from mutirao.service.resuming import resume_task
from mutirao.service.steering import refuse_during_merge
from mutirao.store import messages, runs
from mutirao.store.rows import Message, RunRow, Task
from mutirao.store.tables import messages as message_table
from mutirao.store.transaction import Source, Transaction
from mutirao.team import lifecycle


@dataclass(frozen=True)
class Comment:
    path: str
    line: int
    code: str  # the line's text, since its number may change before the developer reads this
    text: str
    removed: bool = False  # then its number is the old one


def review_text(summary: str, comments: Sequence[Comment]) -> str:
    def remark(one: Comment) -> str:
        place = f"a removed line, once {one.line}" if one.removed else f"line {one.line}"
        return f"{one.path}, {place}:\n{indent(one.code, '> ')}\n{one.text}"

    return "\n\n".join([summary, *map(remark, comments)]).strip()


async def revise(app: App, name: str, text: str) -> Task:
    """A person's review: a message that takes the task from the gates at once, or sets it going again."""
    task, _ = say(app, name, text)
    with app.changing(task.id) as (tx, task):
        if task.state in ("awaiting_qa", "awaiting_secops"):
            lifecycle.reopen(tx, tx.update(task, rounds=0, evidence=None), by=app.person)
            return task
    if task.state == "blocked" or task.waiting_for in ("stop", "resume"):
        await resume_task(app, task, None)
    return task


def say(app: App, name: str, text: str) -> tuple[Task, Message]:
    """The developer gets the message before its next model call. A finished branch goes back to it."""
    text = checked_text(text, "message")
    with app.changing(name) as (tx, task):
        if task.state in FINISHED:
            raise UsageError(f"{task.id} is {task.state}, so nobody would read that.")
        refuse_during_merge(tx, app, task)
        message = pass_on(tx, task, app.person, text)
        return tx.get(Task, task.id), message


def pass_on(tx: Transaction, task: Task, sender: str, text: str) -> Message:
    message = messages.enqueue(tx, task, sender, text)
    if task.state == "awaiting_user":
        lifecycle.reopen(tx, tx.update(task, rounds=0, evidence=None), by=sender)
    elif task.kind != "code" and task.state == "in_progress":  # its courier takes this to the lead too
        runs.wake(tx, lifecycle.developer_run(tx, task))
    return message


def unsay(app: App, name: str) -> Message:
    with app.db.write() as tx:
        found = tx.select(Message, starts_with(message_table.c.id, storable(name)), limit=2) if name else []
        if len(found) != 1:
            raise UsageError(f"No one waiting message is named {name!r}. It may have been delivered already.")
        message = found[0]
        if message.sender != app.person:
            raise UsageError("Only its sender can cancel a message.")
        recipient = tx.find(Task, message.recipient) or tx.get(RunRow, message.recipient)
        messages.cancel(tx, message, Source.of(recipient, app.person))
    return message
