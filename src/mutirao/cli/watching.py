"""Live progress: a line for each thing that happens and, on a terminal, a panel of what is happening now."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

lazy from rich.console import Group, RenderableType
lazy from rich.live import Live
lazy from rich.spinner import Spinner

from mutirao.cli.prompts import Decider
from mutirao.cli.terminal import Terminal, styled
from mutirao.core import events as ev
from mutirao.core import names
from mutirao.core.text import one_line
from mutirao.service import decisions, status
from mutirao.service.app import App
from mutirao.service.working import Focus
from mutirao.store.rows import Approval
from mutirao.views import facts, narration

_PANEL_ROWS = 8


@dataclass
class Activity:
    agent: str = ""
    doing: str = ""
    plan: ev.PlanRecorded | None = None


class Watcher:
    def __init__(
        self,
        app: App,
        out: Terminal,
        focus: Focus,
        decide: Decider | None,
        since: dict[str, int] | None = None,
    ) -> None:
        self.app, self.out, self.focus, self._decide = app, out, focus, decide
        self._task_ids = focus.task_ids
        self.seen: set[str] = set()
        self._cursors = status.cursors(app) | (since or {})
        self._active: dict[str | None, Activity] = {}
        self._asked: set[str] = set()
        self._may_be_asked = True
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if self.out.is_live:
            self._live = Live(console=self.out.console, transient=True, auto_refresh=False)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    async def watch(self) -> bool:
        for record in status.news(self.app, self._cursors, narration.KINDS, self.focus.project_id):
            if self._concerns_us(record.task_id, record.actor):
                self._note(record)
        if self._live:
            self._draw(self._live)
        return await self._ask()

    def _concerns_us(self, task_id: str | None, agent: str) -> bool:
        if self._task_ids is None:
            return True
        return task_id in self._task_ids if task_id else agent not in (*names.LEADS, names.WORKFLOWS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """With the panel out of the way of a prompt."""
        self.__exit__()
        yield
        self.__enter__()

    def _note(self, record: ev.Record) -> None:
        several = self._task_ids is not None and len(self._task_ids) > 1
        hushed = isinstance(record.event, narration.STEPS) and record.task_id and (several or len(self._active) > 1)
        if not hushed and (spans := narration.narrate(record.event)):
            task = [(f"{record.task_id}  ", "dim")] if record.task_id and (several or self._task_ids is None) else []
            self.out.spans((f"{record.actor:<13} ", "cyan"), *task, *spans)
        self.seen.update(filter(None, [record.task_id]))
        activity = self._active.setdefault(record.task_id, Activity())
        if record.actor != activity.agent and isinstance(
            record.event, (ev.ToolCalled, ev.ActionCreated, ev.RunStarted)
        ):
            activity.agent, activity.plan = record.actor, None
        match record.event:
            case ev.PlanRecorded():
                activity.plan = record.event
            case ev.ToolCalled(gist=gist):
                activity.doing = gist
            case ev.ActionCreated(action=action):
                activity.doing = f"{action.type} {action.subject}"
            case ev.ToolResult() | ev.RunStarted():
                activity.doing = "thinking"
            case ev.RunWaiting(waiting_for="timer"):
                activity.doing = "waiting for the provider"
            case ev.HandoffAccepted():
                activity.agent, activity.doing = record.event.target, "thinking"
            case ev.TurnEnded() | ev.LeadBlocked() | ev.ExecutionActivated():
                del self._active[record.task_id]
            case ev.RunWaiting() | ev.BaseReady() | ev.TaskBlocked() | ev.TaskMoved(state="awaiting_user" | "closed"):
                self._may_be_asked = True
                del self._active[record.task_id]

    def _draw(self, live: Live) -> None:
        active = [(task_id, activity) for task_id, activity in self._active.items() if activity.doing][:_PANEL_ROWS]
        spent = status.spent_on(self.app, [task_id for task_id, _ in active if task_id])
        rows: list[RenderableType] = []
        for task_id, activity in active:
            cost = facts.cost(spent[task_id]) if task_id else "on the base commit" * (activity.agent == names.SETUP)
            doing = f"{task_id}: {activity.doing}" if task_id and len(active) > 1 else activity.doing
            width = max(20, self.out.console.width - len(cost) - len(activity.agent) - 8)
            text = styled([(f"{activity.agent}  ", "bold cyan"), one_line(doing, width), (f"  {cost}", "dim")])
            spinner = Spinner("dots", text)
            spinner.start_time = 0
            rows.append(spinner)
            if activity.plan and len(active) == 1:
                rows += [styled(["  ", facts.plan_step(step)]) for step in activity.plan.steps]
        live.update(Group(*rows), refresh=True)

    async def _ask(self) -> bool:
        if self._decide is None or not self._may_be_asked:
            return False
        approval = next((found for found in self._pending() if found.id not in self._asked), None)
        if approval is None:
            self._may_be_asked = False
            return False
        self._asked.add(approval.id)
        with self.paused():
            asking = asyncio.ensure_future(self._decide(self.app, self.out, approval))
            try:
                while not (await asyncio.wait([asking], timeout=0.5))[0]:
                    if not status.is_pending(self.app, approval.id):
                        self.out.line("\nIt was decided elsewhere.", "dim")
                        break
                else:
                    asking.result()
            finally:
                asking.cancel()
        return True

    def _pending(self) -> list[Approval]:
        return [
            found
            for found in decisions.pending(self.app)
            if self.focus.project_id in (None, found.project_id) and self._concerns_us(found.task_id, found.agent)
        ]
