"""Artifacts as Markdown: what later roles read, what the person approves, and what goes into docs/."""

from collections.abc import Iterable, Sequence

from mutirao.core import artifacts as art
from mutirao.core.text import bullets, fenced

_MERMAID_SAFE = str.maketrans({'"': "'", "`": "'", "<": "(", ">": ")", "%": "#37;", "#": "#35;"})


def _line(text: str) -> str:
    return " ".join(text.split())


def _page(*sections: str) -> str:
    return "\n\n".join(section.strip() for section in sections if section.strip())


def _list(heading: str, lines: Iterable[str]) -> str:
    return f"{heading}\n\n{items}" if (items := bullets(map(_line, lines))) else ""


def brief(known: art.Artifacts) -> str:
    if not (found := known.get(art.ProductBrief)):
        return ""
    return _page(
        f"# {_line(found.title)}",
        found.problem,
        f"## Who it is for\n\n{found.users}",
        _list("## In scope", found.scope),
        _list("## Out of scope", found.out_of_scope),
        _list("## Business rules", (f'{rule.id}: {rule.text} (from "{rule.quote}")' for rule in known.rules)),
        _list("## Assumptions", found.assumptions),
    )


def story(found: art.Story, level: str = "##") -> str:
    return _page(
        f"{level} {found.id}: {_line(found.title)}",
        found.story + (f" (Rules: {', '.join(found.rules)})" if found.rules else ""),
        _list("Acceptance criteria:", found.criteria),
    )


def stories(known: art.Artifacts) -> str:
    pages = [_page(story(found), _list("Work:", found.tasks)) for found in known.stories]
    return _page("# Stories", *pages) if pages else ""


def module(found: art.Module, level: str = "##") -> str:
    return _page(
        f"{level} {found.name}",
        f"In `{_line(found.path)}`; {_line(found.technology)}. {found.responsibility}",
        *(f"Its contract with {use.module}:\n\n{use.contract}" for use in found.uses),
    )


def architecture(known: art.Artifacts, *, drawn: bool = False) -> str:
    if not (found := known.get(art.ModuleMap)):
        return ""
    context, image = known.get(art.C4Diagram), known.get(art.ProjectImage)
    outsiders = (*context.people, *context.outside_systems) if context else ()
    return _page(
        "# Architecture",
        found.overview,
        fenced(c4(context, found.modules), "mermaid") if context and drawn else "",
        *map(module, found.modules),
        _list("## Around it", (f"{one.name}: {one.description} ({', '.join(one.modules)})" for one in outsiders)),
        _list("## Images", (f"{route.module}: `{route.image}`" for route in known.routes)),
        f"The project's image is `{image.image}`. {image.rationale}" if image else "",
    )


def c4(context: art.C4Diagram, modules: Sequence[art.Module]) -> str:
    """Drawn from the module map, so that the two cannot disagree."""

    def shape(kind: str, keys: str, *labels: str) -> str:
        quoted = ('"' + _line(label).translate(_MERMAID_SAFE) + '"' for label in labels)
        return f"{kind}({', '.join((keys, *quoted))})"

    key = {found.name: f"module{number}" for number, found in enumerate(modules)}
    people = {f"person{number}": person for number, person in enumerate(context.people)}
    systems = {f"outside{number}": system for number, system in enumerate(context.outside_systems)}
    links = [(one, key[name]) for one, person in people.items() for name in person.modules if name in key]
    links += [(key[found.name], key[use.module]) for found in modules for use in found.uses]
    links += [(key[name], one) for one, system in systems.items() for name in system.modules if name in key]
    lines = [
        *(shape("Person", one, person.name, person.description) for one, person in people.items()),
        *(shape("System_Ext", one, system.name, system.description) for one, system in systems.items()),
        shape("System_Boundary", "system", context.system) + " {",
        *("  " + shape("Container", key[m.name], m.name, m.technology, m.responsibility) for m in modules),
        "}",
        *(shape("Rel", f"{source}, {target}", "uses") for source, target in links),
    ]
    return "\n  ".join(["C4Container", *lines])


def decision(record: art.DecisionRecord) -> str:
    return _page(
        f"# {_line(record.title)}",
        f"## Context\n\n{record.context}",
        f"## Decision\n\n{record.decision}",
        f"## Consequences\n\n{record.consequences}",
    )


def decisions(known: art.Artifacts) -> str:
    records = found.decisions if (found := known.get(art.DecisionRecords)) else ()
    return _list("# Decisions", (f"{record.title}: {record.decision} {record.consequences}" for record in records))


def running(known: art.Artifacts) -> str:
    if not (found := known.get(art.Commands)):
        return ""
    commands = {"Set up": found.setup, "Check": found.check, "Start, on the port in `PORT`": found.start}
    blocks = (f"{what}:\n\n{fenced(command, 'sh')}" for what, command in commands.items() if command)
    return _page("# Running it", *blocks, found.instructions)


def replaced(commands: art.Commands, setup: str, check: str, start: str) -> str:
    """What approving them would undo."""
    pairs = {"setup": (setup, commands.setup), "check": (check, commands.check), "start": (start, commands.start)}
    lost = [
        f"The {name} command is {'replaced' if new else 'removed'}. It is now:\n\n{fenced(old, 'sh')}"
        for name, (old, new) in pairs.items()
        if old and old != new
    ]
    return "\n\n" + _page("# What this replaces", *lost) if lost else ""


def plan(known: art.Artifacts) -> str:
    if not (found := known.get(art.ExecutionPlan)):
        return ""
    pages, needs = ["# Plan"], found.needs()
    for task in sorted(found.tasks, key=lambda task: not task.foundation):
        facts = {"Module": [task.module], "Stories": task.stories, "After": needs[task.id]}
        pages += [
            f"## {task.id}: {_line(task.title)}" + " (foundation)" * task.foundation,
            " ".join(f"{what}: {', '.join(names)}." for what, names in facts.items() if any(names)),
            task.description,
            _list("Acceptance criteria:", task.criteria),
        ]
    return _page(*pages)


PAGES = {
    "brief": brief,
    "stories": stories,
    "architecture": architecture,
    "decisions": decisions,
    "running": running,
    "plan": plan,
}
_DECIDED = {"approve_brief": ("brief",), "approve_architecture": ("stories", "architecture", "decisions")}


def pages(known: art.Artifacts, names: Iterable[str] = PAGES) -> str:
    return _page(*(PAGES[name](known) for name in names))


def to_decide(decision: str, known: art.Artifacts) -> str:
    """Everything that was made since the decision before."""
    return pages(known, _DECIDED.get(decision, ("running", "plan")))


def for_developer(task: art.PlannedTask, known: art.Artifacts) -> str:
    """A task with the part of the design that binds it."""
    told = [found for found in known.stories if found.id in task.stories]
    rules = [rule for rule in known.rules if any(rule.id in found.rules for found in told)]
    promised = [
        f"What {user.name} relies on from it:\n\n{use.contract}"
        for user in known.modules
        for use in user.uses
        if use.module == task.module
    ]
    own = [module(found, "## Its module:") for found in known.modules if found.name == task.module]
    return _page(
        f"{_line(task.title)}\n\n{task.description}",
        f"## The system\n\n{system.overview}" if (system := known.get(art.ModuleMap)) else "",
        *own,
        *promised,
        "## The stories that it serves, of which other tasks may build the rest" if told else "",
        *(story(found, "###") for found in told),
        _list("Business rules:", (f"{rule.id}: {rule.text}" for rule in rules)),
        "The whole design is under docs/. It describes what is wanted; this task is to build that in code.",
    )
