"""What waits for a busy agent: people's messages and, for a lead, corrections from the gates."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.errors import UsageError
from mutirao.store import ideas
from mutirao.store.prepared import Prepared
from mutirao.store.rows import Message, RunRow, Task
from mutirao.store.runs import Run
from mutirao.store.tables import messages
from mutirao.store.transaction import Source, Transaction

MAX_QUEUED = 10
_QUEUED = Prepared(sa.select(messages).where(messages.c.recipient == sa.bindparam("to")).order_by(messages.c.position))
_RECIPIENTS = Prepared(sa.select(messages.c.recipient).where(messages.c.project_id == sa.bindparam("project")))


def queued(tx: Transaction, recipient: str) -> list[Message]:
    return tx.rows(Message, _QUEUED, {"to": recipient})


def recipients(tx: Transaction, project_id: str) -> set[str]:
    return {row.recipient for row in tx.recall(_RECIPIENTS, project_id)}


def enqueue(tx: Transaction, to: Task | RunRow, sender: str | None, text: str) -> Message:
    waiting = queued(tx, to.id)
    if sender and sum(bool(message.sender) for message in waiting) >= MAX_QUEUED:
        raise UsageError(f"{MAX_QUEUED} messages already wait for {to.id}. Cancel one with `mutirao unsay ID`.")
    position = waiting[-1].position + 1 if waiting else 0
    message = tx.insert(Message(project_id=to.project_id, recipient=to.id, sender=sender, text=text, position=position))
    kind = ev.CorrectionQueued if _corrects_infra(to, message) else ev.MessageQueued
    tx.emit(Source.of(to, sender or names.GATES), kind(message.id, text))
    return message


def cancel(tx: Transaction, message: Message, source: Source) -> None:
    tx.delete(message)
    tx.emit(source, ev.MessageCancelled(message.id))


def cancel_all(tx: Transaction, recipient: str, source: Source) -> None:
    for message in queued(tx, recipient):
        cancel(tx, message, source)


def deliver(tx: Transaction, run: Run) -> bool:
    """Move the queue into the run's history, together and in order. Return whether there was any."""
    waiting = queued(tx, run.row.handle)
    for message in waiting:
        tx.delete(message)
        if not message.sender:
            kind = ev.CorrectionsDelivered if _corrects_infra(run.row, message) else ev.MessagesDelivered
            tx.emit(run.source, kind((message.id,)), ev.Told(message.text, "gate"))
    if written := {message.id: message.text for message in waiting if message.sender}:
        if run.row.task_id:
            tx.update(task := run.task(tx), notes=(*task.notes, *written.values()))
        else:
            ideas.note_words(tx, run.row.session_id, written.values())
        whom = "the person who gave you this task" if run.row.task_id else "the person"
        told = ev.Told(f"A message from {whom}:\n\n" + "\n\n".join(written.values()), "person")
        tx.emit(run.source, ev.MessagesDelivered(tuple(written)), told)
    return bool(waiting)


def _corrects_infra(to: Task | RunRow, message: Message) -> bool:
    return not message.sender and isinstance(to, RunRow) and to.role == names.INFRA
