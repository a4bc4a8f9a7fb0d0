"""Getting in, and what is checked of a request before any route sees it."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.web import PASSWORD, adopt, shared_server

from mutirao.store.tables import metadata

MIB = 1 << 20


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_database_url):
    with shared_server(tmp_path_factory.mktemp("accounts"), shared_database_url) as server:
        owner = server.owner()
        yield SimpleNamespace(server=server, owner=owner, project=adopt(owner, server.mutirao.repo))


def secret_of(link):
    return link.strip().partition("#")[2]


def age(server, seconds, kind, person):
    moved = "expires_at = expires_at - :seconds, created_at = created_at - :seconds"
    server.mutirao.sql(
        f"UPDATE credentials SET {moved} WHERE kind = :kind AND person = :who", seconds=seconds, kind=kind, who=person
    )


def coming_from(server, address):
    """As a proxy on the same machine reports it. Limits are by address, and the tests share a server."""
    return server.anonymous(headers={"X-Forwarded-For": address})


def test_a_link_signs_in_once_and_for_fifteen_minutes(site):
    server, visitor = site.server, site.server.anonymous()
    printed = secret_of(re.search(r"\S+#\S+", server.command.out)[0])
    age(server, 14 * 60, "link", "owner")
    server.anonymous(headers={"Authorization": f"Bearer {printed}"})("GET /me", expect=401)

    cookie = visitor.post("/login/link", json={"secret": printed}).headers["set-cookie"]

    assert visitor("GET /me") == {"name": "owner", "is_admin": True}
    assert {"httponly", "samesite=lax"} <= set(cookie.lower().split("; "))
    visitor("POST /login/link", secret=printed, expect=401)
    late = secret_of(server.link())
    age(server, 15 * 60, "link", "owner")
    visitor("POST /login/link", secret=late, expect=401)
    assert "no account" in server.mutirao("login", "nobody", expect=2).err


def test_a_password_is_hashed_and_changing_it_needs_the_old_one_and_ends_other_sessions(site):
    server, new = site.server, "ünïcode " * 100
    ana, elsewhere = server.member(site.owner, site.project, "viewer", "Ana"), server.anonymous()
    elsewhere("POST /login", name="ANA", password=PASSWORD)

    ana("PUT /me/password", current="not the password", new=new, expect=403)
    assert "12 characters" in ana("PUT /me/password", current=PASSWORD, new="eleven char", expect=400)["detail"]
    ana("PUT /me/password", current=PASSWORD, new=new)

    assert ana("GET /me") == {"name": "ana", "is_admin": False}
    elsewhere("GET /me", expect=401)
    wrong = elsewhere("POST /login", name="ana", password=PASSWORD, expect=401)
    assert elsewhere("POST /login", name="nobody", password=PASSWORD, expect=401) == wrong
    assert "hunter" not in str(elsewhere("POST /login", name="ana", password="hunter" * 200_000, expect=422))
    elsewhere("POST /login", name="ana", password=new)
    assert server.mutirao.sql("SELECT password_hash FROM people WHERE name = 'ana'")[0][0].startswith("$argon2id$")
    age(server, 30 * 24 * 3600, "session", "ana")
    ana("GET /me", expect=401)


def test_guessing_locks_a_name_but_a_fresh_link_still_mends_its_password(site):
    server, guesser, bia = site.server, coming_from(site.server, "guesser"), site.server.anonymous()
    server.member(site.owner, site.project, "viewer", "bia")
    with ThreadPoolExecutor(4) as pool:
        guesses = pool.map(lambda n: guesser.post("/login", json={"name": "bia", "password": str(n)}), range(14))
        assert sorted(guess.status_code for guess in guesses) == [401] * 10 + [429] * 4
    locked = coming_from(server, "elsewhere").post("/login", json={"name": "bia", "password": PASSWORD})
    assert locked.status_code == 429
    assert 200 < int(locked.headers["Retry-After"]) <= 300

    bia("POST /login/link", secret=secret_of(server.mutirao("login", "bia").out))
    bia.read_csrf_token()("PUT /me/password", new="a password that is new")

    age(server, 15 * 60, "session", "bia")
    bia("PUT /me/password", new="and yet another one", expect=403)


def test_thirty_failures_lock_one_address_and_no_other(site):
    guesser, body = coming_from(site.server, "busy"), {"name": "eve", "password": PASSWORD}
    for number in range(30):
        guesser("POST /login/invitation", secret=f"guess {number}", **body, expect=404)

    guesser("POST /login", **body, expect=429)
    coming_from(site.server, "calm")("POST /login/invitation", secret="guess", **body, expect=404)


def test_an_invitation_gives_its_role_once_unless_it_is_withdrawn_or_late_or_its_maker_is_demoted(site):
    server, owner, project = site.server, site.owner, site.project
    caio = coming_from(server, "invited")

    def invite(role, by=owner):
        return secret_of(by(f"POST {project}/invitations", role=role)["url"])

    def register(secret, name="dora", password=PASSWORD, **expected):
        return caio("POST /login/invitation", secret=secret, name=name, password=password, **expected)

    first = invite("developer")
    assert caio("POST /login/invitation/offer", secret=first) == {"project": "repo", "role": "developer", "by": "owner"}
    caio("POST /login/link", secret=first, expect=401)
    for name in ("owner", "architect", "gate", "dev-1", "x", "two words"):
        register(first, name, expect=400)
    register(first, password="short", expect=400)
    register(first, "caio")
    register(first, expect=404)
    assert caio.read_csrf_token()(f"GET {project}")["role"] == "developer"

    lower = invite("viewer")
    assert "taken" in register(lower, "caio", expect=400)["detail"]
    caio("POST /me/invitations", secret=lower, expect=400)
    (waiting,) = owner(f"GET {project}/invitations")
    owner(f"DELETE {project}/invitations/{waiting['id']}")
    register(lower, expect=404)

    late = invite("viewer")
    age(server, 7 * 24 * 3600, "invitation", "owner")
    register(late, expect=404)

    caio("POST /me/invitations", secret=invite("owner"))
    theirs = invite("owner", by=caio)
    caio(f"DELETE {project}/members/owner", expect=400)
    owner(f"PUT {project}/members/caio", role="maintainer")
    register(theirs, expect=404)
    owner(f"DELETE {project}/members/caio")
    assert caio("GET /projects") == []


def test_a_token_acts_as_its_maker_until_it_is_revoked_and_no_secret_is_stored(site):
    server, browser = site.server, site.server.owner()
    script = browser.with_token("nightly")
    token, ((cookie, session),) = script.headers["Authorization"].split()[1], browser.cookies.items()

    script(f"PUT {site.project}/budget", daily_usd=5)
    (listed,) = script("GET /me/tokens")
    assert listed["label"] == "nightly"
    assert token not in str(listed) + browser.get("/app/account").text
    stored = str([server.mutirao.sql(f"SELECT * FROM {table}") for table in metadata.tables]).encode()
    assert b"nightly" in stored
    assert not any(secret.encode() in stored for secret in (token, session, PASSWORD))
    server.anonymous(cookies={cookie: token})("GET /me", expect=401)
    assert browser.get("/me", headers={"Authorization": f"Bearer {session}"}).status_code == 401

    browser(f"DELETE /me/tokens/{listed['id']}")
    script("GET /me", expect=401)
    browser("POST /logout")
    server.anonymous(cookies={cookie: session})("GET /me", expect=401)


def test_another_host_name_or_origin_is_refused_and_every_answer_is_hardened(site):
    server, owner, budget = site.server, site.owner, f"{site.project}/budget"
    for host in ("evil.example", "localhost.evil.example", "preview-1.localhost", "[", ""):
        assert owner.get("/app/login", headers={"Host": host}).status_code == 421
        for probe in ("/healthz", "/readyz"):
            assert server.anonymous().get(probe, headers={"Host": host}).json() == {"status": "ok"}
    for origin in ("https://evil.example", "null", "http://localhost:1", f"http://preview-1.localhost:{server.port}"):
        assert owner.put(budget, json={"daily_usd": 1}, headers={"Origin": origin}).status_code == 403
        assert owner.post("/login/link", json={"secret": ""}, headers={"Origin": origin}).status_code == 403
    assert owner.put(budget, json={"daily_usd": 1}, headers={"Origin": server.url}).status_code == 204

    for response in (owner.get("/app"), owner.get("/nothing"), owner.get("/me", headers={"Host": "evil.example"})):
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["x-content-type-options"] == "nosniff"


def begin_request(site, line, framing):
    ((cookie, session),) = site.owner.cookies.items()
    login = f"Cookie: {cookie}={session}\r\nX-CSRF-Token: {site.owner.headers['X-CSRF-Token']}"
    connection = socket.create_connection(("127.0.0.1", site.server.port), timeout=10)
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\n{login}\r\nContent-Type: application/json\r\n{framing}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_a_body_over_the_limit_is_refused_without_waiting_for_its_end(site):
    backlog = f"{site.project}/backlog?name=tickets.md"
    for line, limit in {
        "POST /login": 4 * MIB,
        f"PUT {site.project}/members/backlog": 4 * MIB,
        f"POST {backlog}": 32 * MIB,
    }.items():
        with begin_request(site, line, f"Content-Length: {limit + 1}") as declared:
            assert declared.recv(12) == b"HTTP/1.1 413"
        with begin_request(site, line, "Transfer-Encoding: chunked") as chunked:
            chunked.sendall(b"%x\r\n" % (2 * limit) + b" " * (limit + 1))
            assert chunked.recv(12) == b"HTTP/1.1 413"

    padded = b'{"secret": "none"}'.ljust(4 * MIB)
    assert (
        site.owner.post("/login/link", content=padded, headers={"Content-Type": "application/json"}).status_code == 401
    )
    assert site.owner.post(backlog.replace(".md", ".json"), content=b"[" * (4 * MIB + 1)).status_code == 400


def test_an_upload_that_is_abandoned_imports_nothing_and_is_no_fault_of_the_server(site):
    line = f"POST {site.project}/backlog?name=tickets.md"
    with begin_request(site, line, "Content-Length: 1000\r\nExpect: 100-continue") as upload:
        assert upload.recv(100).startswith(b"HTTP/1.1 100")
        upload.sendall(b"- [ ] Half a ticket\n")
        upload.shutdown(socket.SHUT_WR)
        assert upload.recv(100) == b""

    assert site.owner(f"GET {site.project}/tasks")["items"] == []
    assert not (site.server.mutirao.home / "engine.log").exists()


def test_settings_come_back_as_they_were_set_and_a_refusal_changes_nothing(site):
    owner, project = site.owner, site.project
    wanted = {"setup": "", "check": "make test", "start": "make run", "services": "db &", "command_timeout": 9}
    wanted |= {"parallel": 6, "setup_secrets": ["NPM_TOKEN"], "models": {"qa": "openai-chat:another"}}
    owner(f"PATCH {project}/settings", **wanted, env=["A=1", "B=x=y"])
    owner(f"PUT {project}/budget", daily_usd=12.5)
    settings = owner(f"GET {project}/settings")
    assert (wanted | {"env": {"A": "1", "B": "x=y"}, "daily_usd": 12.5}).items() <= settings.items()

    for bad in ({"env": ["no name"]}, {"models": {"chef": "openai-chat:x"}}, {"models": {"qa": "nonsense"}}):
        owner(f"PATCH {project}/settings", check="lost", **bad, expect=400)
    assert "NAME=VALUE" in owner(f"PATCH {project}/settings", env=["FOO"], expect=400)["detail"]
    owner(f"PATCH {project}/settings", sandbox="bubblewrap")
    settings["sandbox"] = "bubblewrap"
    assert "takes no image" in owner(f"PATCH {project}/settings", image="python:3.12", expect=400)["detail"]
    assert "<option selected>bubblewrap" in owner.get(f"/app{project}/settings").text
    owner(f"PATCH {project}/settings", colour="blue", expect=422)
    owner(f"PATCH {project}/settings", check="auto", env=["B=2"])
    assert owner(f"GET {project}/settings") == settings | {"check": None, "env": {"B": "2"}}

    rules = {"allow": ["Terminal(npm test)", "Network(a.invalid)"], "ask": ["GitPush()"], "deny": ["Terminal('a b')"]}
    owner(f"PUT {project}/permissions", **rules)
    assert owner(f"GET {project}/permissions") == rules
    owner(f"PUT {project}/hosts", hosts=["b.invalid:8443", ""])
    owner(f"PUT {project}/permissions", allow=["npm test"], expect=400)
    owner(f"PUT {project}/hosts", hosts=["two hosts"], expect=400)
    # Saved, these would be over the size at which the file is read again.
    owner(f"PUT {project}/hosts", hosts=[f"{number}{'a' * 2000}.invalid" for number in range(500)], expect=400)
    assert owner(f"GET {project}/permissions") == rules | {"allow": ["Terminal(npm test)", "Network(b.invalid:8443)"]}

    for verdict, manual in (("ask", ["dev-2"]), ("default", [])):
        owner(f"PUT {project}/agents/dev-2/autonomy", verdict=verdict)
        assert [agent["name"] for agent in owner(f"GET {project}/agents") if agent["manual"]] == manual
