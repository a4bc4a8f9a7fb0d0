import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.egress import Egress
from mutirao.core.permissions import Permissions


def egress(hosts=(), any_name=False, **rules):
    lists = {verdict: [f"Network({pattern})"] for verdict, pattern in rules.items()}
    return Egress(
        permissions=Permissions.parse(json.dumps(lists).encode(), ""), hosts=frozenset(hosts), any_name=any_name
    )


@pytest.mark.parametrize(
    ("rules", "port", "verdict"),
    [
        ({}, 443, "ask"),
        ({"allow": "a.example.org"}, 443, "allow"),
        ({"allow": "A.Example.org"}, 80, "allow"),
        ({"allow": "a.example.org"}, 22, "ask"),
        ({"allow": "a.example.org:22"}, 22, "allow"),
        ({"allow": "a.example.org:22"}, 443, "ask"),
        ({"allow": "example.org"}, 443, "ask"),
        ({"allow": "*.example.org"}, 443, "allow"),
        ({"allow": "a.example.org:443", "ask": "*.org"}, 443, "ask"),
        ({"allow": "a.example.org:22", "deny": "a.example.org"}, 22, "deny"),
        ({"hosts": ["a.example.org:443"]}, 443, "allow"),
        ({"hosts": ["a.example.org:443"]}, 80, "ask"),
        ({"hosts": ["a.example.org:443"], "ask": "*"}, 443, "allow"),
        ({"hosts": ["a.example.org:443"], "deny": "*.org"}, 443, "deny"),
        ({"any_name": True}, 8443, "allow"),
        ({"any_name": True, "ask": "*.org"}, 443, "ask"),
        ({"any_name": True, "deny": ""}, 443, "deny"),
    ],
)
def test_a_name_is_judged_by_the_rules_and_by_what_was_opened(rules, port, verdict):
    assert egress(**rules).judge_name("a.example.org", port).verdict == verdict


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "10.0.0.1", "::1", "2130706433", "0x7f.1", "127.1", "localhost", "a.localhost", "a b", "a..b"]
)
def test_no_wildcard_approval_or_setup_opens_an_address(host):
    assert egress([f"{host}:80"], any_name=True, allow="*").judge_name(host, 80).verdict == "deny"


@given(st.ip_addresses())
def test_no_address_is_taken_for_a_name(address):
    assert egress(any_name=True).judge_name(str(address), 443).verdict == "deny"


@pytest.mark.parametrize(("host", "listed"), [("127.0.0.1",) * 2, ("localhost",) * 2, ("::1", "[::1]")])
def test_an_address_opens_only_on_the_port_that_the_owner_listed(host, listed):
    rules = egress(allow=f"{listed}:8080")

    assert [rules.judge_name(host, port).verdict for port in (8080, 8081)] == ["allow", "deny"]
    assert [rules.permits_address(host, port, "127.0.0.1") for port in (8080, 8081)] == [True, False]
    assert egress(allow=listed).judge_name(host, 80).verdict == "deny"
    assert egress(allow=f"{listed}:8080", deny=listed).judge_name(host, 8080).verdict == "deny"


@pytest.mark.parametrize(
    "address",
    [
        *("127.8.8.8", "0.0.0.0", "169.254.169.254", "224.0.0.1", "100.100.100.200"),
        *("::1", "::", "fe80::1%eth0", "fd00:ec2::254", "::ffff:127.0.0.1", "64:ff9b::a9fe:a9fe"),
    ],
)
def test_an_allowed_name_may_not_lead_to_a_local_address(address):
    assert not egress(any_name=True, allow="example.org").permits_address("example.org", 443, address)


@pytest.mark.parametrize("address", ["10.1.2.3", "192.168.0.9", "fd12::1", "203.0.113.5", "::ffff:10.1.2.3"])
def test_a_name_may_lead_to_a_private_or_public_address(address):
    assert egress().permits_address("mirror.example.org", 443, address)
