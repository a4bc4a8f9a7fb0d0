"""One sandbox's way out: what it may reach, and the record of what it tried."""

from collections.abc import Iterable

from mutirao.core import events as ev
from mutirao.core.actions import Decision
from mutirao.core.egress import Egress
from mutirao.store.runs import Run

_MAX_HOSTS_A_COMMAND = 100


class Network:
    def __init__(self, run: Run, *, hosts: Iterable[str] = (), any_name: bool = False) -> None:
        self.run = run  # replaced when a sandbox outlives a wait
        self._hosts, self._any_name = frozenset(hosts), any_name
        self.unreachable: set[str] = set()  # allowed hosts that did not answer
        self.wanted: set[str] = set()  # refused hosts that a person could open
        self._decisions: dict[str, Decision] = {}

    def egress(self) -> Egress:
        hosts = self._hosts | self.run.journal.open_hosts
        return Egress(permissions=self.run.folder.permissions(), hosts=hosts, any_name=self._any_name)

    def log(self, target: str, decision: Decision) -> None:
        """Once for each host and command. An install opens hundreds of connections to the same one."""
        if self._decisions.get(target) == decision:
            return
        if len(self._decisions) >= _MAX_HOSTS_A_COMMAND:
            raise OverflowError("too many hosts")
        self.run.record(ev.NetworkDecided(target, decision.verdict == "allow", decision.rule))
        self._decisions[target] = decision
        if decision.verdict == "ask":
            self.wanted.add(target)

    def take(self) -> dict[str, Decision]:
        """The decisions since they were last taken."""
        decisions, self._decisions = self._decisions, {}
        return decisions
