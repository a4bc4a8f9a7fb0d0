"""Completing the ids that a model cut short when it cited them."""

from collections.abc import Collection
from dataclasses import replace

from mutirao.core import artifacts as art

_SHORTEST = 4


def completed(draft: art.Artifact, known: art.Artifacts) -> art.Artifact:
    """Module names are left alone: `web` is more likely a forgotten module than a short `webhooks`."""
    match draft:
        case art.Stories():
            rules = {rule.id for rule in known.rules}
            return replace(draft, stories=tuple(replace(one, rules=_whole(one.rules, rules)) for one in draft.stories))
        case art.ExecutionPlan():
            stories, ids = {story.id for story in known.stories}, {task.id for task in draft.tasks}
            tasks = (replace(t, stories=_whole(t.stories, stories), needs=_whole(t.needs, ids)) for t in draft.tasks)
            return replace(draft, tasks=tuple(tasks))
    return draft


def _whole(cited: tuple[str, ...], ids: Collection[str]) -> tuple[str, ...]:
    def one(start: str) -> str:
        fitting = [name for name in ids if name.startswith(start)]
        if len(start) < _SHORTEST or len(fitting) != 1 or fitting[0][len(start) - 1 :].isdigit():
            return start  # `task-1` is not short for `task-12`
        return fitting[0]

    return tuple(map(one, cited))
