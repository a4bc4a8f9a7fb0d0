"""People's messages to a busy agent, which wait here until it can take them."""

import sqlalchemy as sa

from mutirao.core import events as ev
from mutirao.core.errors import UsageError
from mutirao.store.rows import Message, Task
from mutirao.store.runs import Run
from mutirao.store.tables import messages
from mutirao.store.transaction import Source, Transaction

MAX_QUEUED = 10
_QUEUED = sa.select(messages).where(messages.c.task_id == sa.bindparam("task")).order_by(messages.c.position)


def queued(tx: Transaction, task_id: str | None) -> list[Message]:
    return [Message(**row._asdict()) for row in tx.execute(_QUEUED, {"task": task_id})]


def enqueue(tx: Transaction, task: Task, sender: str, text: str) -> Message:
    waiting = queued(tx, task.id)
    if len(waiting) >= MAX_QUEUED:
        raise UsageError(f"{MAX_QUEUED} messages already wait for {task.id}. Cancel one with `mutirao unsay ID`.")
    position = waiting[-1].position + 1 if waiting else 0
    message = tx.insert(Message(task_id=task.id, sender=sender, text=text, position=position))
    tx.emit(Source.of(task, sender), ev.MessageQueued(message.id, text))
    return message


def deliver(tx: Transaction, run: Run) -> bool:
    """Move the queue into the run's history, together and in order. Return whether there was any."""
    waiting = queued(tx, run.row.task_id)
    if not waiting:
        return False
    for message in waiting:
        tx.delete(message)
    texts = [message.text for message in waiting]
    task = run.task(tx)
    tx.update(task, notes=(*task.notes, *texts))
    told = ev.Told("A message from the person who gave you this task:\n\n" + "\n\n".join(texts), "person")
    tx.emit(run.source, ev.MessagesDelivered(tuple(message.id for message in waiting)), told)
    return True
