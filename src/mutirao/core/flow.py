"""The way from an idea to code. Its order is declared here alone."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from mutirao.core import artifacts as art
from mutirao.core import names
from mutirao.core.actions import ActionType
from mutirao.core.values import Value


class Stage(Value):
    lead: str
    title: str
    makes: tuple[type[art.Artifact], ...]
    decision: ActionType | None = None  # the person's, which also accepts the handoffs up to the next one
    creates_repository: bool = False


STAGES = (
    Stage(names.CREATIVE, "Creative", (art.ProductBrief, art.BusinessRules), "approve_brief"),
    Stage(names.PRODUCT_OWNER, "Product Owner", (art.Stories,)),
    Stage(
        names.ARCHITECT,
        "Architect",
        (art.ModuleMap, art.ModuleRouting, art.ProjectImage, art.C4Diagram, art.DecisionRecords),
        "approve_architecture",
        creates_repository=True,
    ),
    Stage(names.INFRA, "Infra lead", (art.Commands,)),
    Stage(names.DEV_LEAD, "Dev lead", (art.ExecutionPlan,), "approve_plan", creates_repository=True),
)
STAGE_OF = {stage.lead: stage for stage in STAGES}
DECISIONS = tuple(stage.decision for stage in STAGES if stage.decision)
_NEXT = {stage.lead: following.lead for stage, following in pairwise(STAGES)}


def after(lead: str) -> str | None:
    return _NEXT.get(lead)


def up_to(lead: str) -> tuple[Stage, ...]:
    return STAGES[: STAGES.index(STAGE_OF[lead]) + 1]


def decision_behind(lead: str) -> ActionType | None:
    """The decision that accepts a handoff from this lead."""
    return next((stage.decision for stage in reversed(up_to(lead)) if stage.decision), None)


def elect_image(routes: Sequence[art.Route]) -> tuple[str, str]:
    """The candidate of the most modules, the first on a tie, and why."""
    image, modules = Counter(route.image for route in routes).most_common(1)[0]
    return image, f"The server chose the Architect's candidate for {modules} of {len(routes)} modules."


def subject_of(decision: str) -> str:
    return decision.removeprefix("approve_")
