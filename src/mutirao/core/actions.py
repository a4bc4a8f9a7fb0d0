"""What can be proposed, and the least role that may do it."""

from dataclasses import field
from typing import Literal, get_args

from mutirao.core.values import Value

Role = Literal["viewer", "developer", "maintainer", "owner"]
Verdict = Literal["allow", "ask", "deny"]
ActionType = Literal[
    "terminal",
    "network",
    "git_commit",
    "scan",
    "git_push",
    "open_pull_request",
    "close_pull_request",
    "mcp",
    "merge",
    "container_start",
    "container_start_via_runner",
    "container_stop",
    "container_remove",
    "raise_budget",
    "raise_parallelism",
    "create_repository",
    "open_infra_pr",
    "approve_brief",
    "approve_architecture",
    "approve_plan",
]

MINIMUM_ROLE: dict[ActionType, Role] = {
    "terminal": "developer",
    "network": "developer",
    "git_commit": "developer",
    "scan": "developer",
    "git_push": "maintainer",
    "open_pull_request": "maintainer",
    "close_pull_request": "maintainer",
    "mcp": "developer",
    "merge": "maintainer",
    "container_start": "maintainer",
    "container_start_via_runner": "maintainer",
    "container_stop": "maintainer",
    "container_remove": "maintainer",
    "raise_budget": "owner",
    "raise_parallelism": "owner",
    "create_repository": "developer",
    "open_infra_pr": "maintainer",
    "approve_brief": "developer",
    "approve_architecture": "developer",
    "approve_plan": "maintainer",
}


def has_role(role: Role | None, minimum: Role) -> bool:
    ranks = get_args(Role)
    return role is not None and ranks.index(role) >= ranks.index(minimum)


class Action(Value):
    """An approval binds to every field, so the details hold whatever makes this effect this one."""

    type: ActionType
    subject: str  # what permission patterns match: a command, some hosts, a branch
    details: dict[str, str] = field(default_factory=dict)


class Decision(Value):
    verdict: Verdict
    rule: str
    always: tuple[str, ...] = ()  # the patterns that "always allow" would store, where that would help
    lacks_role: bool = False
