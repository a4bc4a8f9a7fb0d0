"""Errors that a person is meant to read."""

from typing import Literal

from mutirao.core.values import Value

Origin = Literal["infra", "model", "code", "policy"]


class MutiraoError(Exception):
    """Shown as one line, without a traceback."""


class UsageError(MutiraoError):
    """The request itself is wrong, and nothing was changed."""


class Forbidden(MutiraoError):
    """The person's role does not allow it."""


class NotFound(UsageError):
    """There is no such thing, or none that this person may know of."""


class MissingExtra(UsageError):
    def __init__(self, what: str, extra: str) -> None:
        super().__init__(
            f"{what} needs the `{extra}` extra. In Mutirão's checkout, run `uv tool install '.[{extra}]'` or "
            f"`pipx install --force '.[{extra}]'`, naming your other extras too."
        )


class StillPaused(UsageError):
    """Resuming would change nothing until a budget is raised."""


class Failure(Value):
    origin: Origin
    reason: str
    advice: str


class Failed(MutiraoError):
    """Raised where a failure arises, since only that place knows its origin."""

    def __init__(self, origin: Origin, reason: str, advice: str) -> None:
        super().__init__(f"{reason} {advice}")
        self.failure = Failure(origin, reason, advice)


class RunnerAway(Failed):
    def __init__(self) -> None:
        advice = "Connect it with `mutirao runner`. Only the process of `mutirao up` reaches it, so use the web app."
        super().__init__("infra", "The project's runner is not connected.", advice)
