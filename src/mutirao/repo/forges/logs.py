"""The part of a CI job's log that is passed on. A job may print secrets that its forge was never told to mask."""

import re

from mutirao.core.text import SECRET_REMOVED

_KEY_MARK = r"-----{} [A-Z ]*PRIVATE KEY[A-Z ]*-----"
_PRIVATE_KEY = re.compile(rf"(?s){_KEY_MARK.format('BEGIN')}.*?(?:{_KEY_MARK.format('END')}|\Z)")
# These have no shape that a scanner knows: only what stands before them tells.
_LABELLED = re.compile(
    r"""(?x) ( (?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)|_PASS|CREDENTIALS?|[_I]KEY) (?:_[A-Z\d_]{0,40})?
               ["']? (?:=|:[ ]) )
             (?: "[^"\n]+" | '[^'\n]+' | [^\s=]\S* )
           | ( (?i:authorization:[ ]\w{1,20}[ ]) ) \S+
           | ( ://[^\s/:@]{0,200}: ) [^\s/@]+ (?=@)
    """
)


def ending(log: str, characters: int) -> str:
    """Masked before it is cut, and cut between words, since a scanner would not know half of a secret."""
    log = _LABELLED.sub(
        lambda found: found[found.lastindex or 0] + SECRET_REMOVED, _PRIVATE_KEY.sub(SECRET_REMOVED, log)
    )
    return log if len(log) <= characters else re.sub(r"\A\S*\s?", "", log[-characters - 1 :])
