"""Which hosts a sandbox may reach."""

import ipaddress
import re
from dataclasses import field

from mutirao.core.actions import Decision
from mutirao.core.permissions import Pattern, Permissions
from mutirao.core.values import Value

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.){0,20}[a-z0-9_-]{1,63}")
_NUMERIC = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")  # resolvers read 2130706433 and 0x7f.1 as addresses
_BRACKETED = re.compile(r"^\[(.*:.*)\]")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Cloud metadata services that live outside the link-local ranges.
_METADATA = frozenset(map(ipaddress.ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")))


class Egress(Value, kw_only=True):
    permissions: Permissions = field(default_factory=Permissions)
    hosts: frozenset[str] = frozenset()  # as host:port
    any_name: bool = False  # only for setup on the base commit
    local_targets: frozenset[str] | None = None  # on a runner, the only addresses that the owner's list can open

    def judge_name(self, host: str, port: int) -> Decision:
        """Asked before resolving, since a DNS query would already carry data out."""
        target = f"{host}:{port}"
        for pattern in self.permissions.of("deny", "network"):
            if _bare(pattern).catches((target,)):
                return Decision("deny", f"permissions: deny {pattern}")
        if self._listed(target):
            return self._unless_asking(target, Decision("allow", f"permissions: allow Network({target})"))
        if not _NAME.fullmatch(host) or _NUMERIC.search(host) or host.rpartition(".")[2] == "localhost":
            return Decision("deny", "an address is reached only if the owner lists its host and port")
        for pattern in self.permissions.of("allow", "network"):
            if pattern.matches((target,)):
                return self._unless_asking(target, Decision("allow", f"permissions: allow {pattern}"))
        if target in self.hosts:
            return Decision("allow", "the host was opened for this sandbox")
        if self.any_name:
            return self._unless_asking(target, Decision("allow", "setup on the base commit reaches hosts by name"))
        return Decision("ask", "a sandbox starts with no hosts")

    def permits_address(self, host: str, port: int, resolved: str) -> bool:
        """Private ranges pass, because company mirrors live there."""
        address = ipaddress.ip_address(resolved)
        if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
            address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        local = address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast
        return not (local or address in _METADATA) or self._listed(f"{host}:{port}")

    def _listed(self, target: str) -> bool:
        if self.local_targets is not None and target not in self.local_targets:
            return False
        return any(_bare(pattern).tokens == (target,) for pattern in self.permissions.of("allow", "network"))

    def _unless_asking(self, target: str, allowed: Decision) -> Decision:
        for pattern in self.permissions.of("ask", "network"):
            if target not in self.hosts and _bare(pattern).catches((target,)):
                return Decision("ask", f"permissions: ask {pattern}")
        return allowed


def _bare(pattern: Pattern) -> Pattern:
    """People write an IPv6 address in brackets, and the proxy names it without."""
    return Pattern(pattern.type, tuple(_BRACKETED.sub(r"\1", token) for token in pattern.tokens))
