"""Which forge a repository is on, and the token for it. A token belongs to one address, and goes to no other."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from mutirao.core.errors import UsageError
from mutirao.core.text import listing

if TYPE_CHECKING:
    from mutirao.repo.forges.forge import Forge

Kind = Literal["github", "gitlab", "gitea"]
TITLES: dict[Kind, str] = {"github": "GitHub", "gitlab": "GitLab", "gitea": "Gitea"}
STORED = "MUTIRAO_FORGES"  # the accounts that were entered in the web app, as JSON
# For each kind: its tokens' variables, the one that names their host, and the host where that is not set.
_USUAL: tuple[tuple[Kind, tuple[str, ...], str, str], ...] = (
    ("github", ("GH_TOKEN", "GITHUB_TOKEN"), "", "github.com"),
    ("github", ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), "GH_HOST", ""),
    ("gitea", ("GITEA_TOKEN",), "GITEA_HOST", ""),
    ("gitea", ("FORGEJO_TOKEN",), "FORGEJO_HOST", ""),
    ("gitlab", ("GITLAB_TOKEN",), "GITLAB_HOST", "gitlab.com"),
)
VARIABLES = (STORED, *(name for _, names, _, _ in _USUAL for name in names))
_HELPER = '!f() { test "$1" = get && printf "username=x-access-token\\npassword=%s\\n" "$MUTIRAO_FORGE_TOKEN"; }; f'


@dataclass(frozen=True)
class Account:
    kind: Kind
    url: str
    token: str = field(repr=False)

    @staticmethod
    def read(kind: Kind, host: str, token: str) -> Account:
        url, token = host.strip().rstrip("/"), token.strip()
        url = url if "://" in url else f"https://{url}"
        if not re.fullmatch(r"https?://[\w.-]+(:[0-9]{1,5})?(/[\w.-]+)*", url, re.ASCII):
            raise UsageError(f"The address of your {kind} should look like git.example.org or https://example.org/git.")
        if not re.fullmatch("[!-~]+", token):
            raise UsageError(f"The token for {url} is empty, or holds a character that no token has. Set it again.")
        parts = urlsplit(url)
        return Account(kind, f"{parts.scheme}://{parts.netloc.lower()}{parts.path}", token)

    def path_of(self, source: str) -> str | None:
        """Such as owner/name, if the repository is on this forge."""
        host = re.escape(urlsplit(self.url).hostname or "")
        starts = rf"{re.escape(self.url)}/|ssh://(?:[\w.-]+@)?{host}(?::[0-9]+)?/|[\w.-]+@{host}:/?"
        found = re.fullmatch(rf"(?i:{starts})((?:\.?[\w-][\w.-]*/)+\.?[\w-][\w.-]*?)(?:\.git)?", source, re.ASCII)
        return found[1] if found else None

    def for_git(self) -> dict[str, str]:
        """In variables, which no process list shows. The user's own helpers are left out, or they would store it."""
        parts = urlsplit(self.url)
        key = f"credential.{parts.scheme}://{parts.netloc}.helper"
        settings = {"KEY_0": key, "VALUE_0": "", "KEY_1": key, "VALUE_1": _HELPER, "COUNT": "2"}
        return {f"GIT_CONFIG_{name}": value for name, value in settings.items()} | {"MUTIRAO_FORGE_TOKEN": self.token}


def from_variables() -> Iterator[Account]:
    for kind, names, host_variable, default in _USUAL:
        token = next(filter(None, map(os.environ.get, names)), "")
        if token and (host := os.environ.get(host_variable) or default):
            yield Account.read(kind, host, token)


def stored() -> list[Account]:
    return [Account.read(*fields) for fields in json.loads(os.environ.get(STORED) or "[]")]


def account_for(source: str) -> Account | None:
    if source.startswith("/"):
        return None
    return next((account for account in (*from_variables(), *stored()) if account.path_of(source)), None)


def forge_of(source: str) -> Forge | None:
    """None for a folder, and for a remote that there is no token for."""
    account = account_for(source)
    return connect(account, account.path_of(source) or "") if account else None


def require_forge(source: str) -> Forge:
    if forge := forge_of(source):
        return forge
    if source.startswith("/"):
        raise UsageError("Issues come from a forge, so give --repo its URL and not a folder.")
    raise UsageError(why_no_token(source))


def why_no_token(source: str) -> str:
    """For a remote that no account is for: the likeliest mistake, and what to set."""
    known, lack = [account.url for account in (*from_variables(), *stored())], f"There is no token for {source}"
    if source.startswith(("http://", "https://")):
        parts = urlsplit(source)
        host = parts.netloc.rpartition("@")[2].lower()
        origin = f"{parts.scheme}://{host}"
        for url in known:
            if urlsplit(url).netloc == host and not url.startswith(origin):
                return f"{lack}: yours is for {url}, and a bare host means https. Give its host as {origin}."
        for _, names, variable, _ in _USUAL:
            name = next(filter(os.environ.get, names), "")
            if name and variable and not os.environ.get(variable) and host not in ("github.com", "gitlab.com"):
                return f"{lack}. If {name} is for this server, set {variable}={origin}."
    if known:
        return f"{lack}: a token goes only to its own address, and yours are for {listing(known)}."
    return (
        f"{lack}. Check the URL, and store a token in the web app, or set GITHUB_TOKEN or GITLAB_TOKEN or, for a "
        "server of your own, GH_HOST and GH_ENTERPRISE_TOKEN, GITLAB_HOST and GITLAB_TOKEN, or GITEA_HOST and "
        "GITEA_TOKEN."
    )


@cache
def connect(account: Account, path: str) -> Forge:
    """Kept, since it remembers answers for its conditional requests."""
    kind = getattr(import_module(f"mutirao.repo.forges.{account.kind}"), TITLES[account.kind])
    forge: Forge = kind(account, path)
    return forge
