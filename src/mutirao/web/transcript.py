"""A thread's events as the entries that a person reads."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mutirao.core import events as ev
from mutirao.core.conversation import Call, Reasoning, Text
from mutirao.core.text import Span, clip
from mutirao.views import narration

_SPOKEN = (ev.Replied, ev.Told, ev.MessageQueued, ev.MessageCancelled, ev.QuestionAsked, ev.QuestionAnswered)
KINDS = tuple({*narration.KINDS, *_SPOKEN} - {ev.ActionCreated, ev.PlanRecorded})
_SHOWN_CHARACTERS = 6000
_TOLD = {"gate": "Correction from the gates", "handoff": "Handoff"}


@dataclass
class Entry:
    kind: Literal["person", "agent", "fold", "call", "milestone"]
    key: str
    record: ev.Record
    title: str = ""
    text: str = ""
    spans: Sequence[Span] = ()
    result: ev.ToolResult | None = None


def entries(records: Sequence[ev.Record]) -> list[Entry]:
    found: list[Entry] = []
    calls: dict[tuple[str, str], Entry] = {}
    cancelled = {record.event.id for record in records if isinstance(record.event, ev.MessageCancelled)}
    for record in records:
        key = f"e{record.seq}"
        match event := record.event:
            case ev.Replied():
                for number, part in enumerate(event.parts):
                    entry = _part(f"{key}-{number}", record, part)
                    found += filter(None, [entry])
                    if entry and isinstance(part, Call):
                        calls[record.actor, part.id] = entry
            case ev.ToolResult(origin="model"):
                if call := calls.get((record.actor, event.call)):
                    call.result = event
            case ev.ToolCalled(origin="model") | ev.MessagesDelivered() | ev.Told(source="person"):
                pass  # these are shown where they were written
            case ev.RunWaiting(waiting_for="approval" | "question"):
                pass
            case ev.MessageQueued(id=message_id) | ev.MessageCancelled(id=message_id) if message_id in cancelled:
                pass  # no agent read it
            case ev.RunStarted():
                found.append(Entry("fold", key, record, "Brief", clip(event.brief, 4 * _SHOWN_CHARACTERS)))
            case ev.Told():
                found.append(Entry("fold", key, record, _TOLD.get(event.source, "Note from the server"), event.text))
            case ev.QuestionAnswered() | ev.MessageQueued() if not isinstance(event, ev.CorrectionQueued):
                found.append(Entry("person", key, record, text=event.text))
            case ev.ActionDenied(reason=reason) if reason:
                found.append(Entry("person", key, record, text=reason))
            case ev.QuestionAsked():
                found.append(Entry("agent", key, record, text=event.text))
            case ev.TurnEnded(message=message, closing=closing):
                found += [Entry("agent", key, record, text=message)] if message else []
                found += [Entry("milestone", f"{key}-1", record, spans=[(closing, "yellow")])] if closing else []
            case _ if spans := narration.narrate(event):
                found.append(Entry("milestone", key, record, spans=spans))
    return found


def _part(key: str, record: ev.Record, part: Text | Reasoning | Call) -> Entry | None:
    if isinstance(part, Call):
        given = (f"{name}: {_plain(value)}" for name, value in part.arguments.items())
        return Entry("call", key, record, part.gist, clip("\n".join(given), _SHOWN_CHARACTERS))
    if not part.text.strip():
        return None
    return Entry("agent" if isinstance(part, Text) else "fold", key, record, "Reasoning", part.text)


def _plain(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return f"\n{text}" if "\n" in text else text
