"""Where state lives, and the settings that come from the environment."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self, get_args

lazy from platformdirs import user_data_dir

from mutirao.core.errors import UsageError
from mutirao.core.images import Backend
from mutirao.core.permissions import MAX_BYTES, Permissions
from mutirao.core.text import fingerprint

MACHINE = fingerprint(socket.gethostname())[:6]  # tells this machine's sandboxes and drafts from another node's


@dataclass(frozen=True, kw_only=True)
class Home:
    root: Path
    database_url: str | None = field(default=None, repr=False)
    model_timeout: float = 600  # seconds of silence from a provider
    context_window: int | None = None  # tokens, for models whose window the provider library does not know
    auto_resumes: int = 1
    resume_window: float = 900
    sandbox: Backend | None = None  # for projects that have none yet
    pull_timeout: float = 600
    forge_poll: float = 30
    concurrency: int = 32  # the runs that one node of several takes at once
    node_timeout: float = 10  # seconds without a heartbeat, after which a node's runs are taken over
    drain_timeout: float = 25

    @classmethod
    def from_environment(cls) -> Self:
        root = os.environ.get("MUTIRAO_HOME")
        if not root:
            root = user_data_dir("mutirao")
        return cls(
            root=absolute(root, "MUTIRAO_HOME"),
            database_url=os.environ.get("MUTIRAO_DATABASE_URL", "").strip() or None,
            model_timeout=_number("MUTIRAO_MODEL_TIMEOUT", 600),
            context_window=_number("MUTIRAO_CONTEXT_WINDOW", 0) or None,
            auto_resumes=_number("MUTIRAO_AUTO_RESUMES", 1),
            resume_window=_number("MUTIRAO_RESUME_WINDOW", 900),
            sandbox=_backend("MUTIRAO_SANDBOX"),
            forge_poll=max(1, _number("MUTIRAO_FORGE_POLL", 30)),
            pull_timeout=_number("MUTIRAO_PULL_TIMEOUT", 600),
            concurrency=_number("MUTIRAO_CONCURRENCY", 32, least=1),
            node_timeout=_number("MUTIRAO_NODE_TIMEOUT", 10, least=1),
            drain_timeout=_number("MUTIRAO_DRAIN_TIMEOUT", 25),
        )

    @property
    def database(self) -> Path:
        return self.root / "mutirao.db"

    @property
    def exists(self) -> bool:
        return bool(self.database_url) or self.database.exists() or self.mark.exists()

    @property
    def log(self) -> Path:
        return self.root / "engine.log"

    @property
    def mark(self) -> Path:
        """It pairs the home with a PostgreSQL database."""
        return self.root / "database.mark"

    @property
    def cursors(self) -> Path:
        return self.root / "cursors"

    def folder(self, project_id: str) -> ProjectFolder:
        return ProjectFolder(self.root / "projects" / project_id)

    @property
    def vault_key(self) -> Path:
        return self.root / "vault.key"

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """Yield whether the lock is held. The kernel frees it when the process dies."""
        with (self.root / f"{name}.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
            except BlockingIOError:
                held = False
            yield held


def write_whole(path: Path, text: str) -> None:
    """A reader, or a crash, finds the old text or the new."""
    draft = path.with_suffix(".draft")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def absolute(path: str, what: str) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError:  # a ~ before an unknown user
        raise UsageError(f"{what} is {path!r}, which leads to no folder.") from None


def _backend(variable: str) -> Backend | None:
    known: dict[str, Backend | None] = {"": None, **{name: name for name in get_args(Backend)}}
    if (text := os.environ.get(variable, "").strip()) not in known:
        raise UsageError(f"{variable} must be bubblewrap, docker or podman, not {text!r}.")
    return known[text]


def _number(variable: str, default: int, least: int = 0) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal():
        raise UsageError(f"{variable} must be a whole number, not {text!r}.")
    if int(text) < least:
        raise UsageError(f"{variable} must be at least {least}.")
    return int(text)


@dataclass(frozen=True)
class ProjectFolder:
    root: Path

    @property
    def mirror(self) -> Path:
        return self.root / "mirror.git"

    @property
    def trees(self) -> Path:
        return self.root / "trees"

    @property
    def prepared(self) -> Path:
        return self.root / "prepared"

    @property
    def permissions_file(self) -> Path:
        return self.root / "permissions.json"

    def permissions(self) -> Permissions:
        """Read on every decision, so that an edit takes effect at once."""
        try:
            return read_permissions(self.permissions_file)
        except FileNotFoundError:
            return Permissions()

    def save_permissions(self, permissions: Permissions) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        write_whole(self.permissions_file, permissions.to_json())


_parse_permissions = lru_cache(maxsize=16)(Permissions.parse)


def read_permissions(path: Path) -> Permissions:
    with path.open("rb") as file:
        return _parse_permissions(file.read(MAX_BYTES + 1), str(path))
