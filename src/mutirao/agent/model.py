"""What the loop needs of a model, whoever provides it."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal, Protocol

from mutirao.agent.tools.tool import Signature
from mutirao.core.conversation import Part, Usage
from mutirao.core.journal import Journal
from mutirao.store import vault
from mutirao.store.database import Database
from mutirao.store.home import Home
lazy from mutirao.agent.provider import ProviderModel
lazy from mutirao.agent.scripted import ScriptedModel

SCRIPTED = "scripted:"


@dataclass(frozen=True)
class Response:
    parts: Sequence[Part]
    usage: Usage
    cut_off: bool = False


@dataclass
class ModelFault(Exception):
    # passing: worth a retry. account: a key, credit or name that a person must mend. overflow: too long.
    kind: Literal["passing", "unreachable", "account", "overflow", "rejected"]
    message: str
    retry_after: float | None = None


class Conversation(Protocol):
    async def ask(self, journal: Journal, note: str | None) -> Response:
        """`note` is a system message for this request alone."""

    def draft(self) -> str:
        """The reply that is being written, as far as it has come."""


class Model(Protocol):
    name: str

    @property
    def window(self) -> int: ...

    def accepts(self, tool: Signature) -> bool:
        """Whether its schema can be put in a request."""

    def open(self, system: str, tools: Sequence[Signature]) -> Conversation: ...


@contextmanager
def _uncollected() -> Iterator[None]:
    """For imports, whose many objects live as long as the process. No collection need ever walk them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class Models:
    """One client for each model, made on first use because a provider's library is slow to import."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._models: dict[str, Model] = {}

    def forget(self) -> None:
        """After a key has changed."""
        self._models.clear()

    def get(self, name: str) -> Model:
        if name not in self._models:
            if name.startswith(SCRIPTED):
                self._models[name] = ScriptedModel(name)
            else:
                self._export_keys()
                with nullcontext() if "pydantic_ai" in sys.modules else _uncollected():
                    self._models[name] = ProviderModel(name, self._home)
        return self._models[name]

    def _export_keys(self) -> None:
        if self._home.vault_key.exists():
            with closing(Database(self._home)) as db:
                vault.load(db)
