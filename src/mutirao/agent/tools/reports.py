"""Tools that only speak: a plan, and the reports that end a run."""

from typing import Literal

from pydantic import Field

from mutirao.actions.workspace import Workspace
from mutirao.agent.tools.tool import Answer, Arguments, Tool
from mutirao.core import events as ev
from mutirao.core.conversation import PlanStep
from mutirao.core.evidence import ReviewVerdict
from mutirao.core.text import count


class Step(Arguments):
    text: str = Field(min_length=1, max_length=300)
    state: Literal["pending", "in_progress", "done", "dropped"] = "pending"


class RecordPlan(Tool):
    """Record your goal and steps, replacing the previous plan.

    The person sees it live, and you get it back after an interruption. Send it along with other calls,
    when the work has several steps and again when the plan changes.
    """

    name = "record_plan"
    uses_sandbox = False
    goal: str = Field(min_length=1, max_length=500)
    steps: list[Step] = Field(min_length=1, max_length=12)

    async def run(self, workspace: Workspace) -> Answer:
        plan = ev.PlanRecorded(self.goal, tuple(PlanStep(step.text, step.state) for step in self.steps))
        return Answer(f"Recorded a plan of {count(len(plan.steps), 'step')}.", events=(plan,))


class Report(Tool):
    uses_sandbox = False
    finishes = True

    async def run(self, workspace: Workspace) -> Answer:
        return Answer("Received.")


class ReportDone(Report):
    """Hand in your work. The server commits /workspace as it stands and sends it through the gates."""

    name = "report_done"
    title: str | None = Field(None, description="The commit's subject, in under 72 characters; default the task's.")
    summary: str = Field(
        min_length=1,
        max_length=8000,
        description="The commit message's body: what the whole change does and why, and anything left undone.",
    )


class ReportBlocked(Report):
    """Stop, because something that only a person can settle keeps you from finishing. Your work is kept."""

    name = "report_blocked"
    reason: str = Field(min_length=1, max_length=8000, description="What is in the way, and what would unblock you.")


class Proof(Arguments):
    criterion: int = Field(ge=1, description="Its number.")
    proof: str = Field(max_length=2000, description="The test, or what you ran and saw.")


class SubmitVerdict(Report):
    """End your review."""

    name = "submit_verdict"
    verdict: ReviewVerdict
    summary: str = Field(
        min_length=1,
        max_length=8000,
        description="What you ran and saw. For needs_user_decision, the question to put to the person.",
    )
    findings: list[str] = Field(
        [], max_length=30, description="Blocking problems: where, how to reproduce, what is right."
    )
    suggestions: list[str] = Field([], max_length=30, description="Improvements that do not block.")
    proofs: list[Proof] = Field([], max_length=200, description="One for each numbered acceptance criterion.")
