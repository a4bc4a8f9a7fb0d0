"""Providers' keys and addresses, which are stored once they have reached a model."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from mutirao.agent.model import ModelFault, Models
from mutirao.core import events as ev
from mutirao.core.errors import MutiraoError, UsageError
from mutirao.core.journal import Journal
from mutirao.service.app import App
from mutirao.store import vault
from mutirao.store.rows import Preference
lazy from mutirao.agent.provider import ProviderModel

_TEST_SECONDS = 60


@dataclass(frozen=True)
class Provider:
    title: str
    key: str | None
    address: str | None = None


PROVIDERS = {
    "anthropic": Provider("Anthropic", "ANTHROPIC_API_KEY"),
    "openai": Provider("OpenAI", "OPENAI_API_KEY"),
    "google": Provider("Google", "GOOGLE_API_KEY"),
    "openrouter": Provider("OpenRouter", "OPENROUTER_API_KEY"),
    "ollama": Provider("Ollama", None, "OLLAMA_BASE_URL"),
    "openai-chat": Provider("Any server with OpenAI's chat API", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
}
VARIABLES = tuple(dict.fromkeys(name for one in PROVIDERS.values() for name in (one.key, one.address) if name))


def variables(app: App) -> dict[str, Literal["environment", "stored"]]:
    """Where each that is set comes from. A value is never given out."""

    app.require_owner_of_home()
    stored = vault.read(app.db)
    known = [name for name in VARIABLES if name in stored or name in vault.inherited()]
    return {name: "environment" if name in vault.inherited() else "stored" for name in known}


async def set_default_model(app: App, models: Models, name: str, key: str, address: str) -> None:
    """Nothing is stored unless the model answers one small request."""

    app.require_owner_of_home()
    if not (provider := PROVIDERS.get(name.partition(":")[0])):
        raise UsageError(f"The model's name must start with one of {', '.join(PROVIDERS)}, and a colon.")
    given = {
        variable: value for variable, value in ((provider.key, key), (provider.address, address)) if variable and value
    }
    if address and not address.startswith(("http://", "https://")):
        raise UsageError("The address must start with https:// or http://.")
    for variable in given:
        if variable in vault.inherited():
            raise UsageError(f"{variable} is set where Mutirão was started, and that wins. Unset it to enter one here.")
    if provider.address in given and provider.key in vault.inherited():
        raise UsageError(f"The environment's {provider.key} would be sent to that address. Unset it first.")
    stored = {found: value for found, value in vault.read(app.db).items() if found not in vault.inherited()}
    _check_destination(provider, stored, given)
    await _try(app, name, given)
    vault.save(app.db, given)
    with app.db.write() as tx:
        tx.put(Preference(name="model", value=name))
    models.forget()


def _check_destination(provider: Provider, stored: dict[str, str], given: dict[str, str]) -> None:
    """A key goes only to the address that it was entered for. Two providers share one key's variable."""
    for address in (one.address for one in PROVIDERS.values() if one.key == provider.key and one.address):
        if address != provider.address and address in stored:
            raise UsageError(
                f"The key would be sent to the stored {address}, not to {provider.title}. Remove that first."
            )
        if address in given and given[address] != stored.get(address) and provider.key in stored.keys() - given.keys():
            raise UsageError("The stored key is for another address. Enter the key for this one, or remove that one.")


async def _try(app: App, name: str, given: dict[str, str]) -> None:
    stored = vault.read(app.db)
    try:
        vault.export(stored | given)
        model = ProviderModel(name, app.home)  # which takes its key now, so no other model can meet it
    finally:
        vault.export(stored)
    try:
        async with asyncio.timeout(_TEST_SECONDS):
            await model.open("This tests a key.", []).ask(Journal([ev.RunStarted("", "", "Say OK.")]), None)
    except TimeoutError:
        raise MutiraoError(f"{name} did not answer within {_TEST_SECONDS} s. Nothing was saved.") from None
    except ModelFault as fault:
        message = fault.message
        for variable, value in given.items():
            message = message.replace(value, f"[{variable}]")
        raise MutiraoError(f"{name} did not answer: {message.rstrip('.')}. Nothing was saved.") from None


def remove_variable(app: App, models: Models, variable: str) -> None:
    """An address takes its key with it, which would otherwise go to the default address."""
    app.require_owner_of_home()
    its_keys = (provider.key for provider in PROVIDERS.values() if provider.address == variable and provider.key)
    vault.save(app.db, dict.fromkeys((variable, *its_keys)))
    models.forget()
