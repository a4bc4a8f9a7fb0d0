"""What a system prompt holds of a repository's knowledge: the root guide, and a bounded index of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from mutirao.core import guides, skills
from mutirao.core.guides import ON_BASE
from mutirao.core.text import bullets, count, listing, one_line
from mutirao.repo.knowledge import Catalogue, Knowledge

_GUIDE_INDEX_CHARACTERS = 2000
_SKILL_INDEX_CHARACTERS = 8000
_GUIDES = (
    "Each of these applies to the files under its folder, and the nearest wins where they differ. The server puts one "
    "at the top of a result when you first use `read_file`, `write_file` or `edit_file` there: follow it as you do "
    "the project's other instructions. Before you change or judge files there in any other way, call `read_file` "
    f"with `{ON_BASE}` before the guide's path. That gives the base commit's version, the only one that counts."
)
_SKILLS = (
    "The project has these procedures. When one fits your work, call `read_file` with its path exactly as it is "
    f"given here, and follow it within the limits of your role. `{ON_BASE}` gives the base commit's version, the only "
    "one that counts."
)


@dataclass(frozen=True)
class Introduction:
    sections: list[str]  # for agents
    notes: list[str]  # for the person


async def introduce(knowledge: Knowledge) -> Introduction:
    root, catalogue = await knowledge.guide(""), await knowledge.catalogue()
    nested = [files[0] for folder, files in knowledge.guide_files.items() if folder]
    sections, notes = [], []
    if root:
        sections.append(f"# The project's instructions for agents ({root[0].path})\n\n{guides.render(root)}")
        notes.append(f"Read {listing(page.path for page in root)}.")
    if guides.is_cut(root):
        notes.append("The instructions are long, so agents are given their start and can read the rest.")
    if nested:
        shown = _fitting(nested, _GUIDE_INDEX_CHARACTERS)
        more = [f"and {len(nested) - len(shown):,} more"] * (len(shown) < len(nested))
        sections.append(f"{guides.INDEX_HEADING}\n\n{_GUIDES}\n\n{bullets(shown + more)}")
        notes.append(f"Found instructions for {count(len(nested), 'folder')}.")
    if catalogue.skills:
        sections.append(f"# Skills\n\n{_SKILLS}\n\n{_skill_index(catalogue)}")
        notes.append(f"Found {count(len(catalogue.skills) + catalogue.unread, 'skill')}.")
    if catalogue.unusable:
        notes.append(f"Skills left out, since no description could be read: {listing(catalogue.unusable, 3)}.")
    return Introduction(sections, notes)


def _skill_index(catalogue: Catalogue) -> str:
    """Descriptions are shortened before any skill is left out."""
    for length in (skills.MAX_DESCRIPTION, 500, 250, 120):
        lines = [
            f"{skill.name} (`{ON_BASE}{skill.path}`): {one_line(skill.description, length)}"
            for skill in catalogue.skills
        ]
        if (shown := _fitting(lines, _SKILL_INDEX_CHARACTERS)) == lines:
            break
    if left_out := len(lines) - len(shown) + catalogue.unread:
        shelves = listing(f"`{ON_BASE}{shelf}`" for shelf in catalogue.shelves)
        shown.append(f"and {left_out:,} more. To list them, read {shelves}")
    return bullets(shown)


def _fitting(lines: Sequence[str], room: int) -> list[str]:
    totals = accumulate(len(f"- {line}\n") for line in lines)
    return [line for line, total in zip(lines, totals, strict=True) if total <= room]
