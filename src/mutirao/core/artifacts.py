"""What the leads produce. Each version of an artifact is an event, so these too are a stored format."""

from collections.abc import Iterable
from dataclasses import replace

from mutirao.core.events import Event
from mutirao.core.values import Value


class Artifact(Event):
    version: int


class ProductBrief(Artifact, name="artifact.product_brief"):
    title: str
    problem: str
    users: str
    scope: tuple[str, ...]
    out_of_scope: tuple[str, ...]
    assumptions: tuple[str, ...]


class Rule(Value):
    id: str
    text: str
    quote: str  # the person's own words that it rests on


class BusinessRules(Artifact, name="artifact.business_rules"):
    rules: tuple[Rule, ...]


class Story(Value):
    id: str
    title: str
    story: str
    criteria: tuple[str, ...]
    tasks: tuple[str, ...]
    rules: tuple[str, ...] = ()


class Stories(Artifact, name="artifact.stories"):
    stories: tuple[Story, ...]


class Use(Value):
    module: str
    contract: str


class Module(Value):
    name: str
    path: str
    technology: str
    responsibility: str
    uses: tuple[Use, ...] = ()


class ModuleMap(Artifact, name="artifact.module_map"):
    overview: str
    modules: tuple[Module, ...]


class Route(Value):
    module: str
    image: str


class ModuleRouting(Artifact, name="artifact.module_routing"):
    routes: tuple[Route, ...]


class ProjectImage(Artifact, name="artifact.project_image"):
    image: str
    rationale: str
    decided_by: str


class Outsider(Value):
    name: str
    description: str
    modules: tuple[str, ...]  # those that a person uses, or that use an outside system


class C4Diagram(Artifact, name="artifact.c4_diagram"):
    system: str
    people: tuple[Outsider, ...]
    outside_systems: tuple[Outsider, ...]


class DecisionRecord(Value):
    title: str
    context: str
    decision: str
    consequences: str


class DecisionRecords(Artifact, name="artifact.decision_records"):
    decisions: tuple[DecisionRecord, ...]


class Commands(Artifact, name="artifact.commands"):
    setup: str
    check: str
    start: str
    instructions: str


class PlannedTask(Value):
    id: str
    title: str
    description: str
    module: str
    criteria: tuple[str, ...]
    stories: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    foundation: bool = False


class ExecutionPlan(Artifact, name="artifact.execution_plan"):
    tasks: tuple[PlannedTask, ...]

    def needs(self) -> dict[str, tuple[str, ...]]:
        """What each task waits for: those that it names and, unless it is one of them, the foundation."""
        foundation = [task.id for task in self.tasks if task.foundation]
        return {
            task.id: tuple(dict.fromkeys((*([] if task.foundation else foundation), *task.needs)))
            for task in self.tasks
        }


# These describe the whole project, so the next idea starts from them.
STANDING: tuple[type[Artifact], ...] = (ModuleMap, ModuleRouting, ProjectImage, C4Diagram)


def name_of(kind: type[Artifact]) -> str:
    return kind.type.removeprefix("artifact.")


class Artifacts:
    """The latest version of each."""

    def __init__(self, versions: Iterable[Artifact] = ()) -> None:
        self.latest = {type(artifact): artifact for artifact in versions}

    def get[A: Artifact](self, kind: type[A]) -> A | None:
        found = self.latest.get(kind)
        return found if isinstance(found, kind) else None

    def next_version[A: Artifact](self, draft: A) -> A | None:
        """None where the draft changes nothing."""
        known = self.get(type(draft))
        if known and replace(draft, version=known.version) == known:
            return None
        return replace(draft, version=known.version + 1 if known else 1)

    @property
    def by_name(self) -> dict[str, Artifact]:
        return {name_of(kind): artifact for kind, artifact in self.latest.items()}

    @property
    def rules(self) -> tuple[Rule, ...]:
        return found.rules if (found := self.get(BusinessRules)) else ()

    @property
    def stories(self) -> tuple[Story, ...]:
        return found.stories if (found := self.get(Stories)) else ()

    @property
    def modules(self) -> tuple[Module, ...]:
        return found.modules if (found := self.get(ModuleMap)) else ()

    @property
    def routes(self) -> tuple[Route, ...]:
        return found.routes if (found := self.get(ModuleRouting)) else ()
