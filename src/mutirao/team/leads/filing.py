"""Where each document goes in the repository. None replaces a file that a person wrote or has edited."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from posixpath import basename

from mutirao.core import artifacts as art
from mutirao.core import documents
from mutirao.core.text import decode, fingerprint, words
from mutirao.repo.mirror import Mirror
from mutirao.store.rows import Idea

_MARK = "\n\n<!-- Written by Mutirão, which keeps it current unless you edit it. {} -->\n"
_CODE_OR_MARKUP = re.compile(r"(?<!`)(`++).*?(?<!`)\1(?!`)|(<|!(?=\[))", re.DOTALL)


def of_design(idea: Idea, known: art.Artifacts) -> dict[str, str]:
    pages = {f"{_folder(idea)}/{name}.md": documents.pages(known, [name]) for name in ("brief", "stories", "plan")}
    pages["docs/architecture.md"] = documents.architecture(known, drawn=True)
    for record in found.decisions if (found := known.get(art.DecisionRecords)) else ():
        name = "-".join([*words(record.title)[:6], fingerprint(idea.id, record.title)[:4]])
        pages[f"docs/decisions/{name}.md"] = documents.decision(record)
    return pages


def of_infra(known: art.Artifacts) -> dict[str, str]:
    return {"docs/running.md": documents.running(known)}


async def place(mirror: Mirror, commit: str, idea: Idea, pages: Mapping[str, str]) -> dict[str, str]:
    """The files to write on top of `commit`. A page whose place is taken goes into the idea's own folder.

    Where `docs` is a link or a file, the pages go beside it.
    """
    files, entries = {}, await mirror.entries(commit)
    for wanted, text in pages.items():
        spare = f"{_folder(idea)}/{basename(wanted)}"
        places = [wanted, spare, spare.replace(".md", f"-{fingerprint(text)[:6]}.md"), f"design-{spare}"]
        places = [path for path in places if not any(str(folder) in entries for folder in PurePosixPath(path).parents)]
        contents = dict(zip(places, await mirror.read([f"{commit}:{path}" for path in places]), strict=True))
        free = (path for path in places if path not in entries or _is_untouched(decode(contents[path] or b"")))
        if text and (path := next(free, None)):
            files[path] = _marked(_CODE_OR_MARKUP.sub(lambda found: f"\\{found[2]}" if found[2] else found[0], text))
    return files


def _folder(idea: Idea) -> str:
    return f"docs/ideas/{idea.id}"


def _marked(text: str) -> str:
    return text + _MARK.format(fingerprint(text)[:12])


def _is_untouched(content: str) -> bool:
    content = content.replace("\r\n", "\n")
    return content == _marked(content.rpartition(_MARK[:10])[0])
