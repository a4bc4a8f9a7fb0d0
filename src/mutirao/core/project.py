"""What a project remembers between runs."""

from dataclasses import field

from mutirao.core import names
from mutirao.core.images import Backend
from mutirao.core.policy import Profile
from mutirao.core.values import Value


class ModelChoice(Value, kw_only=True):
    default: str
    by_role: dict[str, str] = field(default_factory=dict)

    def of(self, role: str) -> str:
        """`qa` names both reviewers and `leads` all the leads. A role's own name beats its group's."""
        group = "qa" if role in names.REVIEWERS else "leads" if role in (*names.LEADS, names.WORKFLOWS) else role
        return self.by_role.get(role) or self.by_role.get(group) or self.default


class ProjectSettings(Value, kw_only=True):
    """A command of None is detected from the repository; an empty one is turned off."""

    setup: str | None = None
    check: str | None = None
    start: str = ""  # runs the app, for a preview
    setup_is_proposed: bool = False  # by an agent, so it gets no secret, and no host without an approval
    commands_need: str | None = None  # the unmerged task that brings the files which setup and check rely on
    services: str = ""
    env: dict[str, str] = field(default_factory=dict)
    setup_secrets: tuple[str, ...] = ()  # names of the engine's variables; their values are never stored
    command_timeout: int = 1800  # for setup and check
    sandbox: Backend | None = None  # settled when the project is first given work
    image: str = ""
    on_runner: bool = False
    label: str = ""  # issues that are given it become tasks
    label_base: str = ""  # the branch that those start from, if not the default
    policy: Profile = "sandboxed"
    parallel: int = 4
    daily_usd: float = 50.0
    models: dict[str, str] = field(default_factory=dict)  # by role, or as `default`

    def changed_from(self, before: ProjectSettings) -> list[str]:
        return [name for name, value in vars(self).items() if value != getattr(before, name)]


class Recipe(Value, kw_only=True):
    """How one base commit is set up and checked. It is fixed before any agent starts."""

    setup: str = ""
    check: str = ""
    services: str = ""
    env: dict[str, str] = field(default_factory=dict)
    setup_secrets: tuple[str, ...] = ()
    timeout: int = 1800
    asks_for_hosts: bool = False


class Consent(Value):
    """One of a person's three decisions on an idea."""

    by: str
    to: str  # a fingerprint of what they read
