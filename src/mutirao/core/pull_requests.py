"""Text that goes to a forge or comes from one."""

import re

from mutirao.core.text import printable, storable
from mutirao.core.values import Value

_JOINER = "\u2060"  # unseen by a reader, and the end of a name or a number to a forge
_ACTIVE = re.compile(
    r"""(?imx) @(?=\w)                                     # a mention
      | [#!&%](?=\d) | \bGH-(?=\d) | /(?:issues|pulls?|merge_requests|work_items)/(?=\d)  # a reference
      | \b(?:clos|fix|resolv|implement)(?=[a-z]*:?\s+(?:issues?\s+)?[a-z]\w*-\d)          # to another tracker
      | \[(?:issue|work_item|epic):
      | ^[ \t]*/(?=[a-z])                                  # a quick action
    """
)
_CODE_OR_HIDDEN = re.compile(
    r"""(?msx) (?P<code> ^[ ]{0,3}(?P<fence>```|~~~) [^`\n]*\n .*? (?:^[ ]{0,3}(?P=fence)|\Z) | `[^`\n]+` )
      | ^[ ]{0,3}<!-- .*? (?:-->|\Z) | <!-- .*? (?:-->|(?P<unclosed>\Z))
      | ^[ ]{0,3}\[[^\]\n]*\]:[ \t]*(?:\#|<>)[^\n]*       # a link that leads nowhere, which people use as a comment
    """
)
_ADDRESSED = re.compile(r"(?i)\s*[@/]?mutir[aã]o\b")


class PullLink(Value):
    number: int
    url: str
    heard: tuple[str, ...] = ()  # the remarks and red commits that have been dealt with


def inert(text: str) -> str:
    """It reads the same, but mentions nobody, closes nothing and gives no command."""
    return _ACTIVE.sub(lambda found: found[0] + _JOINER, text)


def in_markdown(text: str) -> str:
    """As plain text, within one cell of a table."""
    return re.sub(r"[\\`*_\[\]<>|~$&:]", r"\\\g<0>", inert(" ".join(printable(text).split())))


def as_shown(text: str) -> str:
    """Without the comments that a forge's page hides, since whoever vouched for the text never saw those."""

    def kept(found: re.Match[str]) -> str:
        return found[0] if found["code"] or found["unclosed"] is not None else ""

    return printable(_CODE_OR_HIDDEN.sub(kept, storable(text).replace("\r\n", "\n"))).strip()


def is_addressed_to_us(comment: str) -> bool:
    return bool(_ADDRESSED.match(comment))
