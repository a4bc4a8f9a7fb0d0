"""The states of tasks, runs and containers, and the moves between them."""

from typing import Literal

from mutirao.core.errors import UsageError
from mutirao.core.values import Value

TaskState = Literal[
    "todo", "in_progress", "awaiting_qa", "awaiting_secops", "awaiting_user", "merged", "blocked", "closed"
]
WORKING: tuple[TaskState, ...] = ("todo", "in_progress", "awaiting_qa", "awaiting_secops")
FINISHED: tuple[TaskState, ...] = ("merged", "closed")
DELIVERED: tuple[TaskState, ...] = ("awaiting_user", *FINISHED)  # a task that needs one of these may start

RunState = Literal["ready", "running", "waiting", "done"]

# What a waiting run waits for. "colleague" is another run of the same work; a timer ends by itself.
Wait = Literal[
    "approval", "question", "budget", "provider", "stop", "resume", "timer", "colleague", "dependency",
    "plan", "container", "message", "runner",
]  # fmt: skip
RESUMABLE: tuple[Wait, ...] = ("stop", "resume", "provider", "budget")
# A developer's change, or a lead's branch.
TaskKind = Literal["code", "documents", "infrastructure"]

ContainerState = Literal["provisioning", "running", "stopped", "failed", "removed"]
_CONTAINER_MOVES: dict[ContainerState | None, tuple[ContainerState, ...]] = {
    None: ("provisioning",),
    "provisioning": ("running", "failed", "removed"),
    "running": ("stopped", "failed", "removed"),
    "stopped": ("running", "failed", "removed"),
    "failed": ("provisioning",),
    "removed": ("provisioning",),
}


def check_container_move(current: ContainerState | None, target: ContainerState) -> None:
    if target not in _CONTAINER_MOVES[current]:
        raise UsageError(f"The container is {current or 'not registered'}, so it cannot become {target}.")


class Resources(Value):
    cpus: int = 2
    memory_mib: int = 4096
    processes: int = 512
    network: Literal["none"] = "none"
