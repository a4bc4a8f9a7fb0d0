"""What Mutirão needs of a forge, beyond git."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Issue:
    number: int
    title: str
    body: str
    author: str
    is_open: bool
    updated_at: float


@dataclass(frozen=True, kw_only=True)
class Labelling:
    by: str
    at: float
    edited_since: bool  # true too where the forge cannot rule that out
    editors: tuple[str, ...] = ()  # who did, where others than the author and the writers can


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    commit: str
    base: str


@dataclass(frozen=True, kw_only=True)
class Remark:
    id: str  # unique within its pull request
    author: str
    text: str
    in_review: bool  # on a line, or in a review that does not approve
    place: str = ""  # as path:line


@dataclass(frozen=True, kw_only=True)
class FailedCheck:
    name: str
    detail: str


class Forge(ABC):
    """For one repository. Each method raises `Failed` with the forge's own words if it cannot be done."""

    @abstractmethod
    async def user(self) -> str:
        """Whose token it is."""

    @abstractmethod
    async def can_write(self, user: str) -> bool:
        """False for a stranger, and for someone who no longer exists."""

    @abstractmethod
    async def issue(self, number: int) -> Issue | None:
        """None if there is none, or that is a pull request's number."""

    @abstractmethod
    async def labelled(self, label: str) -> list[Issue]:
        """The open ones, oldest first. An unknown label has none."""

    @abstractmethod
    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """The last time that the label was added."""

    @abstractmethod
    async def find_pull(self, branch: str) -> PullRequest | None:
        """The open one from that branch of this repository, and never from a fork's."""

    @abstractmethod
    async def pull(self, number: int) -> PullRequest: ...

    @abstractmethod
    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    @abstractmethod
    async def describe_pull(self, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    async def retarget_pull(self, number: int, base: str) -> None: ...

    @abstractmethod
    async def close_pull(self, number: int) -> None: ...

    @abstractmethod
    async def merge_pull(self, number: int, commit: str) -> None:
        """Only if it is still at `commit`. With a merge commit, unless the repository allows only another way."""

    @abstractmethod
    async def remarks(self, number: int) -> list[Remark]:
        """What people have written on it. Drafts, approvals, and what bots or the forge itself wrote are left out."""

    @abstractmethod
    async def failed_checks(self, commit: str) -> list[FailedCheck]:
        """Those whose latest run on the commit has failed."""
