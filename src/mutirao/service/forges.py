"""The forges' tokens that the home keeps."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from mutirao.core.errors import Failed
from mutirao.core.text import listing
from mutirao.repo.forges import accounts
from mutirao.repo.forges.accounts import Account, Kind
from mutirao.service.app import App
from mutirao.store import vault

_HOSTS = {
    "GITEA_TOKEN": "GITEA_HOST",
    "FORGEJO_TOKEN": "FORGEJO_HOST",
    "GH_ENTERPRISE_TOKEN": "GH_HOST",
    "GITHUB_ENTERPRISE_TOKEN": "GH_HOST",
    "GITLAB_TOKEN": "GITLAB_HOST",
}
_NO_TLS = re.compile("wrong.version.number|record.layer.failure|unknown.protocol", re.IGNORECASE)  # OpenSSL's words


@dataclass(frozen=True)
class Known:
    kind: Kind
    url: str
    stored: bool  # or else it comes from the environment, which wins


def known(app: App) -> list[Known]:
    app.require_owner_of_home()
    origins = ((False, accounts.from_variables()), (True, accounts.stored()))
    return [Known(account.kind, account.url, stored) for stored, found in origins for account in found]


async def add(app: App, kind: Kind, address: str, token: str) -> str:
    """Nothing is stored unless the forge accepts the token. Return whose it is."""
    app.require_owner_of_home()
    account = Account.read(kind, address or {"github": "github.com", "gitlab": "gitlab.com"}.get(kind, ""), token)
    try:
        user = await accounts.connect(account, "").user()
    except Failed as error:
        if not _NO_TLS.search(error.failure.reason):
            raise
        plain = account.url.replace("https://", "http://")
        advice = f"If it serves plain HTTP, give its address as {plain}. The token then travels unencrypted."
        raise Failed("infra", f"{account.url} does not answer with TLS.", advice) from None
    _save(app, [*(other for other in accounts.stored() if other.url != account.url), account])
    return user


def remove(app: App, url: str) -> None:
    app.require_owner_of_home()
    _save(app, (account for account in accounts.stored() if account.url != url))


def _save(app: App, kept: Iterable[Account]) -> None:
    vault.save(app.db, {accounts.STORED: json.dumps([(one.kind, one.url, one.token) for one in kept])})


def why_no_token(source: str) -> str | None:
    """Why a repository that asks for a login is sent no token, and what to set. None if it is sent one."""
    if not source.startswith(("http://", "https://")) or accounts.account_for(source):
        return None
    parts = urlsplit(source)
    host = parts.netloc.rpartition("@")[2].lower()
    origin, tokens = f"{parts.scheme}://{host}", [*accounts.from_variables(), *accounts.stored()]
    for account in tokens:
        if urlsplit(account.url).netloc == host and not account.url.startswith(origin):
            return f"Your token is for {account.url}, and a bare host means https. Give its host as {origin}."
    for token, variable in _HOSTS.items():
        if os.environ.get(token) and not os.environ.get(variable) and host not in ("github.com", "gitlab.com"):
            return f"{token} is set but {variable} is not. If the token is for this server, set {variable}={origin}."
    others = f" Yours are for {listing(account.url for account in tokens)}." if tokens else ""
    return f"There is no token for {origin}.{others} Check the URL, and set a token or store one in the web app."
