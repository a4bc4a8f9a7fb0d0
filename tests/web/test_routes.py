"""Every route of the app, tried by everyone. A new route fails here until it is given a line in LEAST."""

import json
import re
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from support.web import populate, shared_server

from mutirao.store.tables import metadata
from mutirao.web.application import build

APP = build(SimpleNamespace(url="http://localhost")).app
ROUTES = [f"{method} {route.path}" for route in iter_route_contexts(APP.routes) for method in route.methods or ["GET"]]
ROUTES.remove("GET /runner")  # a WebSocket, which tests/containers/test_runner.py tries
RANKS = ["anyone", "token", "browser", "viewer", "developer", "maintainer", "owner", "admin"]
# P stands for /projects/{project}. `token` and `browser` are two ways in for someone who is no member of it.
_TABLE = {
    "anyone": """
        GET /healthz, GET /readyz, POST /login, POST /login/link, POST /login/invitation,
        POST /login/invitation/offer,
        GET /, GET /app/login, GET /app/join, GET /static""",
    "token": """
        GET /openapi.json, GET /me, GET /me/tokens, DELETE /me/tokens/{token}, GET /projects, GET /inbox, GET /stream,
        GET /app, GET /app/account""",
    "browser": "POST /logout, POST /me/invitations, PUT /me/password, POST /me/tokens",
    "viewer": """
        GET P, GET P/spend, GET P/agents, GET P/container, GET P/members, GET P/tasks, GET P/tasks/{task},
        GET P/tasks/{task}/diff, GET P/merge, GET P/threads/{thread}/events, GET P/approvals, GET P/ideas,
        GET P/ideas/{idea}/artifacts, GET P/events, GET P/stream,
        GET /appP, GET /appP/merge, GET /appP/tasks, GET /appP/tasks/{task}, GET /appP/tasks/{task}/diff,
        GET /appP/tasks/{task}/patch, GET /appP/threads/{thread}, GET /appP/artifacts, GET /appP/container,
        GET /appP/container/observed, GET /appP/spend, GET /appP/log""",
    "developer": """
        GET P/settings, GET P/permissions, POST P/resume, POST P/agents/{agent}/rearm, POST P/tasks,
        POST P/issues, POST P/backlog,
        POST P/tasks/{task}/revise, POST P/tasks/{task}/close,
        POST P/tasks/{task}/preview, DELETE P/tasks/{task}/preview,
        POST P/threads/{thread}/messages, DELETE P/threads/{thread}/messages/{message}, POST P/threads/{thread}/stop,
        POST P/threads/{thread}/resume, POST P/threads/{thread}/handoff,
        POST P/sessions/{session}/agents/{agent}/resume,
        POST P/approvals/{approval}/approve, POST P/approvals/{approval}/deny, POST P/approvals/{approval}/answer,
        POST P/ideas, POST P/ideas/{idea}/close, GET /appP/settings, GET /appP/settings/detected""",
    "maintainer": """
        PUT P/agents/{agent}/autonomy, POST P/container/{verb}, POST P/tasks/{task}/findings/{finding}/waive,
        POST P/merge""",
    "owner": """
        PATCH P/settings, PUT P/permissions, PUT P/hosts, PUT P/budget, PUT P/threads/{thread}/budget,
        PUT P/members/{person}, DELETE P/members/{person},
        GET P/invitations, POST P/invitations, DELETE P/invitations/{invitation}""",
    "admin": """
        GET /doctor, GET /model, PUT /model, DELETE /model/variables/{variable}, POST /projects, POST /ideas,
        GET /forges, PUT /forges, DELETE /forges,
        POST /demos/{demo_name}, GET /app/new, GET /app/installation, GET /app/installation/doctor""",
}
LEAST = {
    re.sub(r"P(?=/|$)", "/projects/{project}", route.strip()): rank
    for rank, routes in _TABLE.items()
    for route in routes.split(",")
}
# Bodies that fit, by the end of the route, so that nothing but an id can be the reason for a refusal.
BODIES = {
    "revise": {"text": "Again"},
    "messages": {"text": "Hello"},
    "answer": {"text": "Yes"},
    "{person}": {"role": "owner"},
    "{thread}/budget": {"max_usd": 7},
}
OWN, OTHER = "walrus", "zebra"
THINGS = ("task", "thread", "idea", "approval", "message", "invitation", "session", "person", "token")
NOT_THINGS = ("project", "agent", "finding", "verb", "variable", "demo_name")


@pytest.fixture(scope="module")
def world(tmp_path_factory, shared_database_url):
    with shared_server(tmp_path_factory.mktemp("routes"), shared_database_url) as server:
        admin = server.owner()
        own, other = populate(server, admin, OWN, OTHER)
        people = {role: server.member(admin, own.path, role) for role in RANKS[3:-1]}
        outsider = server.member(admin, other.path, "owner", f"{OTHER}-keeper")
        people |= {"anyone": server.anonymous(), "token": outsider.with_token(OTHER), "browser": outsider}
        own.ids.update(person="a-viewer")
        other.ids.update(person=f"{OTHER}-keeper", token=outsider("GET /me/tokens")[0]["id"])
        yield SimpleNamespace(server=server, own=own, other=other, people=people | {"admin": admin})


def send(client, route, ids, body=None, **options):
    """The status and text of the answer. An id that is not given is one of nothing."""
    method, path = route.split(" ")
    path = re.sub(r"\{(\w+)\}", lambda name: ids.get(name[1], "nothing"), path)
    with client.stream(method, path, json=None if method == "GET" else body, **options) as response:
        endless = response.headers.get("content-type", "").startswith("text/event-stream")
        text = next(response.iter_text()) if endless else response.read().decode()
    to_login = response.headers.get("location", "").startswith("/app/login?")
    return 401 if to_login else response.status_code, text


def rows(server):
    files = {path: path.read_text() for path in server.mutirao.home.glob("projects/*/permissions.json")}
    stored = {table: server.mutirao.sql(f"SELECT * FROM {table}") for table in metadata.tables}
    stored["preferences"] = [row for row in stored["preferences"] if row[0] != "home"]  # a node keeps renewing that
    return stored | files


def test_each_route_has_a_least_role_and_each_of_its_ids_is_of_a_known_kind():
    assert sorted(ROUTES) == sorted(LEAST)
    assert set(re.findall(r"\{(\w+)\}", " ".join(ROUTES))) == {*THINGS, *NOT_THINGS}


def test_each_route_refuses_everyone_below_its_least_role_and_admits_that_role(world):
    before, wrong = rows(world.server), []
    misfit = ["a body that fits no route"]  # so that a route's own check must refuse it, not a later one
    for route, least in LEAST.items():
        for rank in RANKS[: RANKS.index(least)]:
            is_stranger = "{project}" in route and rank in ("token", "browser")
            expected = 401 if rank == "anyone" else 404 if is_stranger else 403
            status, text = send(world.people[rank], route, world.own.ids, misfit)
            if status != expected or (rank in RANKS[:3] and OWN in text):
                wrong.append(f"{route} answers {status} to {rank}")
        if route != "POST /logout":
            ids = world.own.ids if route.startswith("GET") else {"project": world.own.ids["project"]}
            quick = {"doctor": {"verify": True}, "patch": {"commit": ids.get("commit")}}.get(route.rpartition("/")[2])
            status, text = send(world.people[least], route, ids, misfit, params=quick)
            if status in (401, 403) or status >= (400 if "GET /" in route and route != "GET /static" else 500):
                wrong.append(f"{route} answers {status} to {least}: {text[:200]}")
    assert wrong == []
    assert rows(world.server) == before


def test_each_change_made_with_a_cookie_needs_the_csrf_token_of_that_session(world):
    another = world.people["owner"].headers["X-CSRF-Token"]
    for route in ROUTES:
        if not route.startswith("GET") and LEAST[route] != "anyone":
            for token in ("", another):
                status, text = send(world.people["admin"], route, world.own.ids, [], headers={"X-CSRF-Token": token})
                assert (status, "own page" in text) == (403, True), route


def test_nothing_that_a_member_can_read_shows_another_project(world):
    marks = [OTHER, *(value for name, value in world.other.ids.items() if name != "agent")]
    seen = {}
    for route in ROUTES:
        if route.startswith("GET") and LEAST[route] != "admin":
            for thread in ("thread", "lead", "task") if "{thread}" in route else ("thread",):
                ids = world.own.ids | {"thread": world.own.ids[thread]}
                commit = {"commit": ids["commit"]} if route.endswith(("diff", "patch")) else None
                seen[route, thread] = send(world.people["owner"], route, ids, params=commit)[1]

    assert [(route, mark) for route, text in seen.items() for mark in marks if mark in text] == []
    assert all(value in "".join(seen.values()) for value in world.own.ids.values())
    totals = json.loads(seen["GET /inbox", "thread"])["totals"]
    assert (totals["approvals"], totals["ready"]) == (2, 1)


def test_an_id_from_another_project_is_treated_as_unknown_even_for_someone_who_owns_both(world):
    own, other, admin = world.own.ids, world.other.ids, world.people["admin"]
    before, wrong = rows(world.server), []

    def refused(route, ids, body=None, **options):
        status, text = send(admin, route, ids, body, **options)
        if status != 404 or (OTHER in text and " /app" not in route):  # the admin's pages list all projects
            wrong.append(f"{route} answers {status} with {ids.items() - own.items()} {body} {options}")

    for route in ROUTES:
        named = [name for name in THINGS if f"{{{name}}}" in route]
        body = next((body for end, body in BODIES.items() if route.endswith(end)), {})
        for foreign in {*((name,) for name in named), tuple(named)} - {()}:
            refused(route, own | {name: other[name] for name in foreign}, body)
        if "thread" in named:
            refused(route, own | {"thread": other["lead"]}, body)
    refused("POST /projects/{project}/merge", own, {"commits": {other["task"]: other["commit"]}})
    refused("POST /projects/{project}/merge", own, {"commits": {ids["task"]: ids["commit"] for ids in (own, other)}})
    refused("GET /projects/{project}/tasks", own, params={"after": other["task"]})
    refused("GET /app/projects/{project}/tasks", own, params={"after": other["task"]})
    refused("GET /projects/{project}/approvals", own, params={"after": other["approval"]})
    refused("GET /app/projects/{project}/artifacts", own, params={"idea": other["idea"]})
    refused("DELETE /me/tokens/{token}", {"token": own["invitation"]})

    assert wrong == []
    assert rows(world.server) == before


def test_a_cursor_cannot_bring_another_project_into_a_stream(world):
    own, other, viewer = world.own.ids["project"], world.other.ids["project"], world.people["viewer"]
    ((end,),) = world.server.mutirao.sql("SELECT last_seq FROM projects WHERE id = :id", id=own)
    for path, cursor in (("/stream", f"{other}:0,{own}:0"), (f"{world.own.path}/stream", f"0,{other}:0")):
        with viewer.stream("GET", path, headers={"Last-Event-ID": cursor}) as response:
            text, chunks = "", response.iter_text()
            while f'"seq":{end},' not in text:
                text += next(chunks)
        assert OWN in text
        assert OTHER not in text
        assert other not in text


def test_a_developer_cannot_use_a_field_to_do_what_needs_a_higher_role(world):
    own, developer, before = world.own, world.people["developer"], rows(world.server)

    developer(f"POST {own.path}/approvals/{own.ids['approval']}/approve", always=True, expect=403)
    developer(f"POST {own.path}/tasks", text="Spend", budget_usd=1000, expect=403)
    developer(f"POST {own.path}/tasks", text="Spend", max_steps=10**6, expect=403)
    developer(f"DELETE {own.path}/threads/{own.ids['thread']}/messages/{own.ids['message']}", expect=400)
    world.people["owner"](f"PATCH {own.path}/settings", setup_secrets=["HOME"], expect=403)

    assert rows(world.server) == before


def test_pages_of_any_size_add_up_to_the_whole_list(world):
    own, viewer = world.own, world.people["viewer"]
    lists = {"tasks": "after", "approvals": "after", "events": "after"}
    lists |= {f"threads/{own.ids[thread]}/events": "before" for thread in ("task", "lead")}
    for name, cursor in lists.items():
        whole = viewer(f"GET {own.path}/{name}?limit=200")
        assert whole["next"] is None
        assert len(whole["items"]) > 1
        for limit in (len(whole["items"]) // 2, len(whole["items"]) - 1):
            pages = [viewer(f"GET {own.path}/{name}?limit={limit}")]
            while following := pages[-1]["next"]:
                pages.append(viewer(f"GET {own.path}/{name}?limit={limit}&{cursor}={following}"))
            assert [item for page in pages for item in page["items"]] == whole["items"]
            assert len(pages[0]["items"]) == limit
        for limit in (0, 201):
            viewer(f"GET {own.path}/{name}?limit={limit}", expect=422)
    assert [task["id"] for task in viewer(f"GET {own.path}/tasks?state=awaiting_user")["items"]] == [own.ids["task"]]
