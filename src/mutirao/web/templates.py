"""Rendering pages. Whatever a person, a model or a command wrote stays text."""

import asyncio
import re
import time
from collections import Counter
from functools import lru_cache
from html import unescape
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markupsafe import Markup

from mutirao.core import flow, names, text
from mutirao.core.actions import MINIMUM_ROLE
from mutirao.core.names import GATES, REVIEWERS
from mutirao.service import overview
from mutirao.store.rows import Budget
from mutirao.team.lifecycle import MAX_ROUNDS
from mutirao.views import facts
from mutirao.web.access import Member, Visitor
from mutirao.web.api.events import cursor_text


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Not with underscores, nor with stars inside a word: `__init__` and `2*3*4` would say something else."""
    if literal := _NOT_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else literal[0]
        state.pos = literal.end()
        return True
    return emphasis.tokenize(state, silent)


_NOT_EMPHASIS = re.compile(r"_+|(?<=\w)\*++(?=\w)")
_MAX_MARKDOWN = 60_000
# A link's text could hide where it leads, and an image would be fetched, so both stay as they were written.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink", "reference"])
_MARKDOWN.inline.ruler.at("emphasis", _emphasis)
_MARKDOWN.add_render_rule("th_open", lambda *_: "<th>")  # without the inline style, which the CSP forbids
_MARKDOWN.add_render_rule("td_open", lambda *_: "<td>")
_LANGUAGE, _TAG = re.compile(r"(?m)(```|~~~) ?\S{1,16}$"), re.compile("<[^>]*>")
_TITLES = {stage.lead: stage.title for stage in flow.STAGES} | {
    names.DEVELOPER: "Developer",
    names.QA: "QA",
    names.SPECIALIST: "Security QA",
    names.GATES: "Gates",
    names.WORKFLOWS: "Workflows",
    "gate": "Gates",
    "server": "Server",
}


@lru_cache(maxsize=512)
def _markdown(source: str) -> Markup:
    source = text.printable(source.replace("\r\n", "\n"))
    if len(source) <= _MAX_MARKDOWN:
        html = _MARKDOWN.render(source)
        # Markdown drops a row's extra cells, words after a fence and deep nesting. An agent would still read them.
        if _letters(_LANGUAGE.sub("", source)) <= _letters(_TAG.sub("", html)):
            return Markup(text.printable(html))  # an entity can spell a control too
    return Markup("<pre>{}</pre>").format(source)


def _letters(html: str) -> Counter[str]:
    return Counter(filter(str.isalpha, unescape(html)))


def _visible(value: object) -> object:
    return text.printable(value.replace("\r\n", "\n")) if type(value) is str else value


def _ago(at: float) -> str:
    seconds = time.time() - at
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def _money(spent: Budget) -> str:
    return f"{spent.unpriced_tokens:,} tokens" if spent.unpriced_tokens and not spent.usd else f"${spent.usd:,.2f}"


environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("html")),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.filters |= {
    "markdown": _markdown,
    "ago": _ago,
    "money": _money,
    "agent": lambda name: _TITLES.get(name, name),
    "counted": text.count,
    "one_line": text.one_line,
    "clip": text.clip,
}
environment.globals |= {
    "facts": facts,
    "flow": flow,
    "minimum_role": MINIMUM_ROLE,
    "max_rounds": MAX_ROUNDS,
    "gate_roles": (GATES, *REVIEWERS),
}


def render(name: str, request: Request, who: Visitor | None, *, status: int = 200, **context: Any) -> HTMLResponse:
    waiting: Counter[str] = Counter()
    for _, project_id, number in overview.waiting(who.app, who.projects) if who else ():
        waiting[project_id] += number
    page = environment.get_template(f"{name}.html").render(
        who=who,
        project=getattr(who, "project", None),
        page=name,
        scripted=isinstance(who, Member) and overview.is_scripted(who.app, who.project.id),
        waiting=waiting,
        # Read before the page's own data, so that the page's stream can miss nothing.
        cursor=cursor_text(who.cursors) if who else "",
        theme=request.cookies.get("theme", ""),
        **context,
    )
    return HTMLResponse(page, status)


async def render_prose(name: str, request: Request, who: Visitor, **context: Any) -> HTMLResponse:
    """In a thread, since a model's Markdown can take seconds and the engine shares this loop."""
    return await asyncio.to_thread(render, name, request, who, **context)
