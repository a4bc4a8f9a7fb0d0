"""What a project remembers between runs."""

from dataclasses import dataclass, field

from mutirao.core.policy import Profile


@dataclass(frozen=True, kw_only=True)
class ProjectSettings:
    """A command of None is detected from the repository; an empty one is turned off."""

    setup: str | None = None
    check: str | None = None
    services: str = ""
    env: dict[str, str] = field(default_factory=dict)
    setup_secrets: tuple[str, ...] = ()  # names of the engine's variables; their values are never stored
    command_timeout: int = 1800  # for setup and check
    policy: Profile = "sandboxed"
    parallel: int = 4
    daily_usd: float = 50.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one base commit is set up and checked. It is fixed before any agent starts."""

    setup: str = ""
    check: str = ""
    services: str = ""
    env: dict[str, str] = field(default_factory=dict)
    setup_secrets: tuple[str, ...] = ()
    timeout: int = 1800


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    default: str
    by_role: dict[str, str] = field(default_factory=dict)

    def of(self, role: str) -> str:
        """`qa` names both reviewers, and a reviewer's own name beats it."""
        return self.by_role.get(role) or self.by_role.get(role.partition("-")[0]) or self.default
