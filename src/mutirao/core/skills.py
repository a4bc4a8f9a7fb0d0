"""Agent Skills: where a repository keeps them, and what a SKILL.md says of itself."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from mutirao.core.text import one_line, storable
from mutirao.core.values import Value

FILE = "SKILL.md"
MAX_DESCRIPTION = 1024
_MAX_NAME = 64
_MAX_FRONT_MATTER = 32_000
_OWNERS = (".agents", ".claude", ".github", ".codex", ".cursor", ".gemini")  # in the order in which they win a name
_SHELF = re.compile(rf"((?:[^/]+/)*?)({'|'.join(map(re.escape, _OWNERS))})/skills(?=/|$)")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)", re.DOTALL)
_KEY = re.compile(r"""["']?([\w-]+)["']?[ \t]*:(.*)""")


@dataclass(frozen=True, order=True)
class Shelf:
    """A folder of skills. Those nearest to the root sort first."""

    depth: int
    package: str
    rank: int
    path: str


class Skill(Value):
    path: str
    name: str
    description: str
    for_people: bool  # its author lets only a person start it


def shelf_of(path: str) -> Shelf | None:
    found = _SHELF.match(path) if "/skills" in path else None
    if not found or "node_modules/" in found[1]:
        return None
    return Shelf(found[1].count("/"), found[1], _OWNERS.index(found[2]), found[0])


def parse(path: str, text: str) -> Skill:
    fields = _front_matter(text)
    return Skill(
        path,
        name=one_line(fields.get("name") or path.split("/")[-2], _MAX_NAME),
        description=one_line(fields.get("description", ""), MAX_DESCRIPTION),
        for_people=fields.get("disable-model-invocation", "").lower() in ("true", "yes", "on"),
    )


def _front_matter(text: str) -> dict[str, str]:
    """Its top-level values. A YAML parser would refuse many real skills, for a colon in a description."""
    found = _FRONT_MATTER.match(text[:_MAX_FRONT_MATTER])
    lines = found[1].split("\n") if found else []
    margin = next((len(line) - len(line.lstrip()) for line in lines if _KEY.match(line.lstrip())), 0)
    values: dict[str, list[str]] = {}
    value: list[str] = []
    for line in lines:
        if not line[:margin].strip() and (key := _KEY.match(line[margin:])):
            value = values[key[1].lower()] = [key[2]]
        elif not line.startswith("#"):
            value.append(line)
    return {key: _scalar(value) for key, value in values.items()}


def _scalar(lines: list[str]) -> str:
    if re.fullmatch(r"[|>][-+\d]*(\s+#.*)?", lines[0].strip()):
        return " ".join(lines[1:]).strip()
    text = "\n".join(line.strip() for line in lines).strip()
    if found := re.fullmatch(r"'((?:[^']|'')*)'(\s+#.*)?", text):
        return found[1].replace("''", "'")
    if found := re.fullmatch(r'("(?:[^"\\]|\\[\s\S])*")(\s+#.*)?', text):
        with suppress(ValueError):
            return storable(json.loads(found[1].replace("\\\n", ""), strict=False))
        return found[1][1:-1]
    return re.sub(r"(?m)(^|\s)# .*", "", text).strip()  # "fixes #12" is meant as text
