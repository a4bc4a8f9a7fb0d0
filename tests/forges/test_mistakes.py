"""A forge's address or token, given wrongly."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def private():
    """The address of a server that asks everyone for a login."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.long
def test_a_token_that_is_not_sent_for_want_of_its_host_or_scheme_is_named(mutirao, private):
    host = private.removeprefix("http://")

    def refusal(**variables):
        return mutirao("run", "--repo", f"{private}/team/shop.git", "--issue", 1, env=variables, expect=1).err

    assert "There is no token" in refusal()
    assert f"set GITEA_HOST={private}" in refusal(GITEA_TOKEN="token")
    assert f"Give its host as {private}" in refusal(GITEA_TOKEN="token", GITEA_HOST=host)


def test_a_public_repositorys_issues_get_the_same_advice(mutirao, github):
    refused = mutirao("run", "--repo", github.source, "--issue", 1, env={"GH_ENTERPRISE_TOKEN": "token"}, expect=2)

    assert f"set GH_HOST={github.url}" in refused.err


@pytest.mark.long
def test_a_bare_host_that_has_no_tls_is_answered_with_its_plain_address(server, github):
    fields = {"kind": "github", "address": github.url.removeprefix("http://"), "token": github.token}

    assert f"start its address with {github.url}" in server.owner()("PUT /forges", **fields, expect=409)["detail"]
