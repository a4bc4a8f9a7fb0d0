"""The forges' tokens that the home keeps."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from mutirao.repo.forges import accounts
from mutirao.repo.forges.accounts import Account, Kind
from mutirao.service.app import App
from mutirao.store import vault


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
    user = await accounts.connect(account, "").user()
    _save(app, [*(other for other in accounts.stored() if other.url != account.url), account])
    return user


def remove(app: App, url: str) -> None:
    app.require_owner_of_home()
    _save(app, (account for account in accounts.stored() if account.url != url))


def _save(app: App, kept: Iterable[Account]) -> None:
    vault.save(app.db, {accounts.STORED: json.dumps([(one.kind, one.url, one.token) for one in kept])})
