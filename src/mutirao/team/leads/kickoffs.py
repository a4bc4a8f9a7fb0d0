"""Everything that the server writes for a lead to read, other than role prompts and tool results."""

from collections.abc import Mapping, Sequence

from mutirao.core import artifacts as art
from mutirao.core import documents, flow
from mutirao.core.text import bullets, clip, fenced
from mutirao.store.rows import Handoff, Idea, Task

_NEW = "# The project\n\nIt is new: its repository holds no code, so there is nothing to read in it yet."
_EXISTING = (
    "This idea changes a project that already exists. Its code is in /workspace, and is the truth wherever a "
    "document differs. Read what the idea touches before you record anything, and keep what works as it is."
)
_MAX_EARLIER = 20_000


def context(idea: Idea, of_base: str, earlier: Sequence[art.Artifacts]) -> str:
    if idea.new_branches:
        return _NEW
    history = "\n\n".join(documents.pages(known, ("brief", "decisions")) for known in earlier)
    past = [f"# The ideas that came before\n\n{fenced(clip(history, _MAX_EARLIER), 'markdown')}"] if history else []
    return "\n\n".join([of_base, _EXISTING, *past])


def kickoff(idea: Idea, known: art.Artifacts, handoffs: Sequence[Handoff], facts: Sequence[str], *, again: bool) -> str:
    sections = ["# What the person has written, the idea first", *map(fenced, idea.said)]
    if recorded := documents.pages(known):
        sections.append(f"# What the team has recorded\n\n{fenced(recorded, 'markdown')}")
    if facts:
        sections.append(f"# From the server\n\n{bullets(facts)}")
    for handoff in handoffs:
        if handoff.note and (stage := flow.STAGE_OF.get(handoff.sender)):
            sections.append(f"# From the {stage.title}\n\n{handoff.note}")
    if not handoffs:
        sections.append("The idea has not been handed to you yet. The person wants to talk: answer them.")
    elif again:
        sections.append("The idea is yours again. Bring your work in line with the above, and hand it in.")
    else:
        sections.append("The idea is now yours.")
    return "\n\n".join(sections)


def toolchains(found: Sequence[str] | None) -> str:
    if found is None:
        return (
            "Agents build and test every module in one container, on the project's image and with no root. "
            "So that image must have all the toolchains, and should have git."
        )
    named = "; ".join(found) or "only a shell"
    return f"The project's image serves only its Dockerfile. Agents build and test with these toolchains alone: {named}"


def progress(tasks: Sequence[Task]) -> str:
    states = ", ".join(f"{(task.key or '').rpartition(':')[2]} ({task.state})" for task in tasks)
    return f"The approved plan's tasks stand so: {states}. Only those still `todo` can be changed or dropped."


def for_workflows(idea: Idea, known: art.Artifacts, files: Mapping[str, str], request: str) -> str:
    sections = [
        f"# The idea\n\n{fenced(clip(idea.said[0], 4000))}",
        f"Work is merged into `{idea.base_branch}`.",
        documents.running(known),
        f"The project's image is `{image.image}`." if (image := known.get(art.ProjectImage)) else "",
        *(f"Infra's `{path}`:\n\n{fenced(clip(text, 6000))}" for path, text in files.items() if text),
        f"# What the Infra lead asks\n\n{request or 'Write the CI.'}",
    ]
    return "\n\n".join(filter(None, sections))


def sent_back(reason: str) -> str:
    return f"The person did not approve, and wrote:\n\n{reason}\n\nChange what that calls for, and hand in again."


def overtaken(gaps: Sequence[str]) -> str:
    return f"What you handed in no longer fits what has been recorded since:\n{bullets(gaps)}\n\nMend it and hand in."


def correction(task: Task, told: Sequence[str]) -> str:
    shared = "If this concerns a page that another lead records, tell the person which lead to ask."
    return "\n\n".join([f"Your branch {task.branch} came back.", *told, *([shared] * (task.kind == "documents"))])


def infra_task(idea: Idea, known: art.Artifacts) -> str:
    return (
        "Prepare the repository so that developers can build this idea on it: the manifests, setup and check, "
        "a Dockerfile, CI and run instructions, as far as it lacked them.\n\n"
        "The idea itself is built by later tasks, so its features, and the entry point that the start command and "
        "the Dockerfile name, need not exist yet. No image can be built in the sandbox, and CI cannot run there: "
        "judge those by reading. CI files are always flagged, and this task calls for them.\n\n"
        f"The idea:\n\n{fenced(clip(idea.said[0], 2000))}\n\n"
        + (f"The design:\n\n{fenced(system.overview)}" if (system := known.get(art.ModuleMap)) else "")
    )
