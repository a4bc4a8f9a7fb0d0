"""Reading a commit's guides and skills from the mirror, which no agent can write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mutirao.core import guides, skills
from mutirao.core.guides import Page
from mutirao.core.skills import Shelf, Skill
from mutirao.repo.mirror import SYMLINK, Mirror, TreeEntry

MAX_BYTES = 8 << 20  # read in one go
_MAX_HOPS = 5
_MAX_MENTIONS = 200
_MAX_PAGES = 20
_MAX_SKILLS = 300
_MAX_LINKED_SHELVES = 10


@dataclass(frozen=True)
class Catalogue:
    skills: list[Skill]
    unusable: list[str]  # paths
    unread: int
    shelves: list[str]


class Knowledge:
    def __init__(self, mirror: Mirror, commit: str, entries: Mapping[str, TreeEntry]) -> None:
        self.mirror, self.commit = mirror, commit
        self.guide_files = guides.by_folder(entries)
        self._shelved = {path: entry for path, entry in entries.items() if skills.shelf_of(path)}
        self._guides: dict[str, list[Page]] = {}

    async def guide(self, folder: str) -> list[Page]:
        """Its files and their imports, less any text that it or a folder above it has already given."""
        if folder in self.guide_files and folder not in self._guides:
            above = guides.folders_above(folder) if folder else []
            given = {page.text for parent in above for page in await self.guide(parent)}
            self._guides[folder] = await self._gather(self.guide_files[folder], given)
        return self._guides.get(folder, [])

    async def _gather(self, paths: list[str], given: set[str]) -> list[Page]:
        pages: list[Page] = []
        tried = set(paths)
        for _ in range(1 + _MAX_HOPS):
            mentioned: list[str] = []
            for path, text in (await self._texts(paths)).items():
                page = Page(path, "[This file is too large to show.]" if text is None else text)
                if page.text not in given and len(pages) < _MAX_PAGES:
                    mentioned += guides.imports(page)
                    if not guides.only_points(page):
                        given.add(page.text)
                        pages.append(page)
            paths = [path for path in dict.fromkeys(mentioned) if path not in tried][:_MAX_MENTIONS]
            tried.update(paths)
        return pages

    async def catalogue(self) -> Catalogue:
        places = await self._skill_files()
        texts = await self._texts([path for _, path in places[:_MAX_SKILLS]])
        named: dict[tuple[str, str], Skill] = {}
        unusable, seen = [], set()
        for shelf, path in places[:_MAX_SKILLS]:
            text = texts.get(path, "")
            if path not in texts or (text and text in seen):  # a link that leads nowhere, or to one that we have
                continue
            seen.add(text)
            skill = skills.parse(path, text or "")
            if skill.description:
                named.setdefault((shelf.package, skill.name), skill)
            else:
                unusable.append(path)
        offered = [skill for skill in named.values() if not skill.for_people]
        shelves = list(dict.fromkeys(shelf.path for shelf, _ in places))
        return Catalogue(offered, unusable, len(places[_MAX_SKILLS:]), shelves)

    async def _skill_files(self) -> list[tuple[Shelf, str]]:
        """A shelf, or one skill's folder on it, is often a link to where another tool keeps it."""
        entries = {path: entry for path, entry in self._shelved.items() if guides.is_nameable(path)}
        links = [path for path, entry in entries.items() if entry.mode == SYMLINK and path.endswith("/skills")]
        del links[_MAX_LINKED_SHELVES:]
        for link, target in zip(links, await self.mirror.locate(self.commit, links), strict=True):
            if target and target.is_folder:
                entries |= {f"{link}/{path}": entry for path, entry in (await self.mirror.entries(target.id)).items()}
        places = set()
        for path, entry in entries.items():
            folder, _, name = path.rpartition("/")
            if (shelf := skills.shelf_of(path)) and guides.is_nameable(path):
                if name == skills.FILE:
                    places.add((shelf, path))
                elif entry.mode == SYMLINK and folder == shelf.path:
                    places.add((shelf, f"{path}/{skills.FILE}"))
        return sorted(places)

    async def _texts(self, paths: Sequence[str]) -> dict[str, str | None]:
        """Those that are files, with None for any that there is no room to read."""
        blobs: dict[str, str | None] = {}
        wanted: dict[str, None] = {}
        room = MAX_BYTES
        for path, found in zip(paths, await self.mirror.locate(self.commit, paths), strict=True):
            if found and not found.is_folder:
                if found.id not in wanted and found.size <= room:
                    wanted[found.id] = None
                    room -= found.size
                blobs[path] = found.id if found.id in wanted else None
        contents = await self.mirror.read(list(wanted))
        texts = {blob: guides.text_of(content or b"") for blob, content in zip(wanted, contents, strict=True)}
        return {path: texts[blob] if blob else None for path, blob in blobs.items()}
