"""The home's `mcp.json`: which servers there are, and who may use each."""

import json
import os
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from mutirao.core import names
from mutirao.core.errors import UsageError
from mutirao.core.text import one_line, storable, without_repeats
from mutirao.store.rows import Project

_ROLES = (names.DEVELOPER, *names.REVIEWERS, *names.LEADS, names.WORKFLOWS)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")  # it names a folder, and is one word of a pattern
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("auth|cookie|credential|key|pass|secret|token", re.IGNORECASE)
_SHORTEST_SECRET = 8


class Server(BaseModel):
    # A misspelt `projects` must not open a server to every project.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    description: str = ""
    disabled: bool = False
    roles: list[str] = [names.DEVELOPER]
    projects: list[str] | None = None
    tools: list[str] | None = None
    timeout: float = Field(120, gt=0, le=3600)
    start_timeout: float = Field(30, gt=0, le=3600, alias="startTimeout")

    @field_validator("roles")
    @classmethod
    def _known_roles(cls, roles: list[str]) -> list[str]:
        if unknown := [role for role in roles if role not in _ROLES]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(_ROLES)}")
        return roles

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("it needs either a `command` or a `url`")
        if self.command and (self.headers or self.type not in (None, "stdio")):
            raise ValueError("a `command` takes no `headers`, and no `type` but stdio")
        if self.url and (self.args or self.env or self.cwd or self.type == "stdio"):
            raise ValueError("`args`, `env`, `cwd` and the type stdio go with a `command`, not a `url`")
        return self

    def serves(self, role: str, project: Project) -> bool:
        if self.disabled or role not in self.roles:
            return False
        return self.projects is None or any(_names(entry, project) for entry in self.projects)

    def offers(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    @property
    def launch(self) -> tuple[object, ...]:
        """What a live connection cannot follow a change of."""
        return self.type, self.command, self.args, self.env, self.cwd, self.url, self.headers

    def expanded(self) -> Self:
        """With each ${VARIABLE} filled in. Raises KeyError for one that is unset and has no default."""
        return self.model_copy(
            update={
                **{field: _expand(getattr(self, field)) for field in ("command", "cwd", "url")},
                "args": list(map(_expand, self.args)),
                "env": {name: _expand(value) for name, value in self.env.items()},
                "headers": {name: _expand(value) for name, value in self.headers.items()},
            }
        )

    def redact(self, text: str) -> str:
        """Servers quote their credentials in errors, and no prompt or event may hold one."""
        given = [*self.env.items(), *self.headers.items()]
        written = " ".join([self.url, *self.args, *(value for _, value in given)])
        given += [(name, os.environ.get(name, "")) for name, _ in _VARIABLE.findall(written)]
        values = [value for name, value in given if _SECRET_NAME.search(name)]
        secrets = {secret for value in values for secret in (value, *value.split()[-1:])}  # also without "Bearer"
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return storable(text)


def _expand(text: str) -> str:
    return _VARIABLE.sub(
        lambda found: os.environ[found[1]] if found[2] is None else os.environ.get(found[1]) or found[2], text
    )


def _names(entry: str, project: Project) -> bool:
    if entry.startswith(("/", "~/")):
        return os.path.realpath(Path(entry).expanduser()) == project.source
    return entry in (project.id, project.name, project.source)


def read(file: Path) -> dict[str, Server]:
    try:
        content = json.loads(file.read_bytes(), object_pairs_hook=without_repeats)
        entries = content.get("mcpServers") if isinstance(content, dict) else None
        if not isinstance(entries, dict):
            raise ValueError('it must be an object like {"mcpServers": {"NAME": {"command": "..."}}}')
        return {name: _server(name, entry) for name, entry in entries.items()}
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(storable(f"{file} is not valid: {error}.")) from None


def _server(name: str, entry: object) -> Server:
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name {one_line(name)!r} must be up to 64 letters, digits, dots, dashes or underscores")
    if not isinstance(entry, dict):
        raise ValueError(f"{name} must be an object")
    try:
        return Server.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]  # whose input is left out, as it may be a token
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            keys = (field.alias or key for key, field in Server.model_fields.items())
            problem = f"there is no such key; the keys are {', '.join(keys)}"
        raise ValueError(f"{'.'.join(map(str, (name, *first['loc'])))}: {problem}") from None
