"""What is wrong with an artifact, in words that tell its author how to mend it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from mutirao.core import artifacts as art
from mutirao.core import forms
from mutirao.core.backlog.tickets import normal
from mutirao.core.errors import UsageError
from mutirao.core.images import check_image
from mutirao.core.text import bullets, clip, listing, one_line

_ID = re.compile(r"\w[\w./-]{0,39}")
_PATH = re.compile(r"[\w.@+-]{1,100}(/[\w.@+-]{1,100}){0,20}")
_ALL = 200


def problems(artifact: art.Artifact, known: art.Artifacts, said: Sequence[str]) -> list[str]:
    """`said` is everything that the person has written."""
    match artifact:
        case art.ProductBrief():
            found = _blank("The brief", title=artifact.title, problem=artifact.problem, scope=artifact.scope)
        case art.BusinessRules():
            found = _rules(artifact.rules, said)
        case art.Stories():
            found = _stories(artifact.stories, known)
        case art.ModuleMap():
            found = _modules(artifact.modules)
        case art.ModuleRouting():
            found = _routes(artifact.routes, known)
        case art.ProjectImage():
            found = _unknown("The project's image", [artifact.image], [r.image for r in known.routes], "candidate")
        case art.C4Diagram():
            found = _outsiders((*artifact.people, *artifact.outside_systems), known)
        case art.DecisionRecords():
            found = _decisions(artifact.decisions)
        case art.Commands():
            found = _blank("The project", check=artifact.check)
        case art.ExecutionPlan():
            found = _plan(artifact, known)
        case _:
            found = iter(())
    return list(found)


def path_problem(path: str) -> str | None:
    if not _PATH.fullmatch(path) or {".", "..", ".git"} & {*path.lower().split("/")}:
        return f"{one_line(path)!r} is not a plain path inside the repository, such as `src/app.py` or `Dockerfile`."
    return None


def _repeated(names: Iterable[str], what: str) -> Iterator[str]:
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        yield f"Each {what} must be used once, but these repeat: {listing(twice, _ALL)}."


def _ids(ids: Sequence[str], what: str) -> Iterator[str]:
    yield from _repeated(ids, what)
    if odd := [repr(one_line(name, 50)) for name in ids if not _ID.fullmatch(name)]:
        yield f"A {what} is up to 40 letters, digits and dashes, with no space. These are not: {listing(odd)}."


def _unknown(who: str, cited: Iterable[str], known: Collection[str], what: str) -> Iterator[str]:
    if unknown := [name for name in cited if name not in known]:
        choices = listing(dict.fromkeys(known), _ALL) or "none yet"
        yield f"{who} names {listing(map(repr, unknown))}, which is no {what}. The {what}s are: {choices}."


def _uncovered(wanted: Iterable[str], cited: Collection[str], lacking: str) -> Iterator[str]:
    if left := [name for name in wanted if name not in cited]:
        yield f"{lacking}: {listing(left, _ALL)}."


def _blank(who: str, **fields: str | Sequence[str]) -> Iterator[str]:
    if empty := [name for name, value in fields.items() if not "".join(value).strip()]:
        yield f"{who} has no {' and no '.join(empty)}."


def _cycle(graph: Mapping[str, Sequence[str]], advice: str) -> Iterator[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"There is a cycle: {' -> '.join(reversed(error.args[1]))}. {advice}"


def _rules(rules: Sequence[art.Rule], said: Sequence[str]) -> Iterator[str]:
    yield from _ids([rule.id for rule in rules], "rule id")
    for rule in rules:
        yield from _blank(rule.id, text=rule.text)
    if unsaid := [rule.id for rule in rules if not _was_said(normal(rule.quote), said)]:
        yield (
            f"The person never wrote the quote of {listing(unsaid, _ALL)}. Copy one unbroken piece of their words, "
            "untranslated. What they have not said is an assumption for the brief, or a question. They wrote:\n"
            + clip(bullets(said), 4000)
        )


def _was_said(quote: str, said: Sequence[str]) -> bool:
    """A form's question is the lead's own text, so it counts only together with its answer."""
    whole = forms.ARROW in quote
    return bool(quote) and any(quote in normal(forms.persons_words(text, with_questions=whole)) for text in said)


def _stories(stories: Sequence[art.Story], known: art.Artifacts) -> Iterator[str]:
    rules = [rule.id for rule in known.rules]
    yield from _ids([story.id for story in stories], "story id")
    for story in stories:
        yield from _blank(story.id, title=story.title, criteria=story.criteria, tasks=story.tasks)
        yield from _unknown(story.id, story.rules, rules, "rule")
    yield from _uncovered(rules, {rule for story in stories for rule in story.rules}, "No story covers these rules")


def _modules(modules: Sequence[art.Module]) -> Iterator[str]:
    names = [module.name for module in modules]
    yield from _ids(names, "module name")
    for module in modules:
        yield from _blank(module.name, path=module.path, responsibility=module.responsibility)
        yield from _unknown(module.name, [use.module for use in module.uses], names, "module")
        for use in module.uses:
            yield from _blank(f"The use of {use.module} by {module.name}", contract=use.contract)
    graph = {module.name: [use.module for use in module.uses] for module in modules}
    yield from _cycle(graph, "Move what they share into a module beneath them, or pass it in as an argument.")


def _routes(routes: Sequence[art.Route], known: art.Artifacts) -> Iterator[str]:
    modules, routed = [module.name for module in known.modules], [route.module for route in routes]
    yield from _repeated(routed, "module")
    yield from _unknown("The routing", routed, modules, "module")
    yield from _uncovered(modules, routed, "These modules have no image")
    for image in dict.fromkeys(route.image for route in routes):
        try:
            check_image(image)
        except UsageError as refusal:
            yield str(refusal)


def _outsiders(outsiders: Sequence[art.Outsider], known: art.Artifacts) -> Iterator[str]:
    for outsider in outsiders:
        yield from _blank(outsider.name.strip() or "One of them", name=outsider.name, modules=outsider.modules)
        yield from _unknown(outsider.name, outsider.modules, [module.name for module in known.modules], "module")


def _decisions(records: Sequence[art.DecisionRecord]) -> Iterator[str]:
    yield from _repeated([normal(record.title) for record in records], "title")
    for number, record in enumerate(records, 1):
        yield from _blank(f"Record {number}", title=record.title, decision=record.decision)


def _plan(plan: art.ExecutionPlan, known: art.Artifacts) -> Iterator[str]:
    ids, stories = [task.id for task in plan.tasks], [story.id for story in known.stories]
    foundation = {task.id for task in plan.tasks if task.foundation}
    yield from _ids(ids, "task id")
    for task in plan.tasks:
        yield from _blank(task.id, title=task.title, description=task.description, criteria=task.criteria)
        yield from _unknown(task.id, task.needs, ids, "task")
        yield from _unknown(task.id, task.stories, stories, "story id")
        if known.modules:
            yield from _unknown(task.id, [task.module], [module.name for module in known.modules], "module")
    cited = {story for task in plan.tasks for story in task.stories}
    yield from _uncovered(stories, cited, "No task builds these stories")
    if late := [task.id for task in plan.tasks if task.foundation and set(task.needs) & set(ids) - foundation]:
        yield f"Foundation tasks come first, so they can need only each other. These need others: {listing(late)}."
    else:
        yield from _cycle(plan.needs(), "Split one of these tasks, or drop a need.")
