import json
import socket

import pytest
from support.boxes import BACKENDS, on

from mutirao.core.egress import Egress
from mutirao.core.permissions import Permissions

pytestmark = on(*BACKENDS)
CURL = "curl -sS --noproxy ''"


def listing(target):
    return Egress(permissions=Permissions.parse(json.dumps({"allow": [f"Network({target})"]}).encode(), ""))


@pytest.fixture
def lookups(monkeypatch):
    """Stands in for DNS, where every name leads to the loopback."""
    names, real = [], socket.getaddrinfo

    def resolve(host, *arguments, **options):
        names.append(host)
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.mark.parametrize("option", ["", "--proxytunnel"])
def test_a_listed_host_is_reached_and_large_bodies_pass_both_ways(start_box, site, option):
    box = start_box(listing(site.address))

    box.out(f"seq 500000 > sent; {CURL} {option} -H Expect: --data-binary @sent http://{site.address}/a?b | cmp - sent")

    assert [path for path, _ in site.requests] == ["/a?b"]
    assert box.decisions == [(site.address, "allow")]


def test_a_plain_request_names_the_host_that_was_judged(start_box, site):
    start_box(listing(site.address)).out(f"{CURL} -H 'Host: other.invalid' -H 'X-Kept: yes' http://{site.address}")

    ((_, headers),) = site.requests
    assert (headers["Host"], headers["X-Kept"]) == (site.address, "yes")
    assert "Proxy-Connection" not in headers


def test_an_unknown_name_is_refused_before_it_is_looked_up(box, lookups):
    plain, secure = box.run("curl -sS http://Refused.Invalid./"), box.run("curl -sS https://refused.invalid/")

    assert plain.output == "Mutirao refused refused.invalid:80: a sandbox starts with no hosts\n"
    assert not secure.ok and "403" in secure.output
    assert box.decisions == [("refused.invalid:80", "ask"), ("refused.invalid:443", "ask")]
    assert lookups == []


def test_a_name_that_leads_to_the_loopback_is_refused_even_for_setup(start_box, site, lookups):
    box, target = start_box(Egress(any_name=True)), f"site.invalid:{site.server_port}"

    assert "resolves to a loopback" in box.out(f"curl -sS http://{target}/")
    assert "only if the owner lists" in box.out(f"{CURL} http://{site.address}/")
    assert box.decisions == [(target, "deny"), (site.address, "deny")]
    assert site.requests == []


def test_a_name_is_looked_up_once_for_a_connection(start_box, site, lookups):
    target = f"site.invalid:{site.server_port}"

    assert start_box(listing(target)).out(f"curl -sS http://{target}/") == "from the site\n"
    assert lookups == ["site.invalid"]


def test_a_listed_host_that_is_down_is_a_bad_gateway(start_box):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{silent.getsockname()[1]}"

        assert start_box(listing(target)).out(f"{CURL} http://{target}/") == "The host could not be reached\n"


@pytest.mark.parametrize(
    "line", ["nonsense", "GET / HTTP/1.1", "CONNECT a.invalid:99999 HTTP/1.1", "GET ftp://a.invalid/ HTTP/1.1", r"\377"]
)
def test_a_malformed_request_is_turned_down(box, line):
    answer = box.out(rf"exec 3<>/dev/tcp/127.0.0.1/3128; printf '{line}\r\n\r\n' >&3; head -n 1 <&3")

    assert answer == "HTTP/1.1 400 Not a proxy request\r\n"
    assert box.decisions == []


def test_the_way_to_the_proxy_outlives_an_agent_that_kills_servers(start_box, site):
    box = start_box(listing(site.address))

    box.run("for p in $(grep -lsE 'serve[r]|per[l]' /proc/[0-9]*/cmdline | cut -d/ -f3); do kill $p; done")

    assert box.out(f"{CURL} --retry 5 --retry-connrefused http://{site.address}/ 2>/dev/null") == "from the site\n"
