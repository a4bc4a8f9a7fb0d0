import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from types import SimpleNamespace

import pytest
from support import peek
from support.harness import Repo
from support.model import slow_model
from support.web import Server, adopt, listening, shared_server

from mutirao.core import events as ev
from mutirao.store.transaction import Source


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_database_url):
    with shared_server(tmp_path_factory.mktemp("streams"), shared_database_url) as server:
        owner = server.owner()
        first, second = (adopt(owner, Repo(server.mutirao.folder / name)) for name in ("first", "second"))
        yield SimpleNamespace(server=server, owner=owner, first=first, second=second)


def id_of(project):
    return project.rpartition("/")[2]


def end_of(server, project):
    return server.mutirao.sql("SELECT last_seq FROM projects WHERE id = :id", id=id_of(project))[0][0]


def write_events(server, project, *batches):
    """From this process, so the server is not told."""
    with peek.app_of(server.mutirao) as app:
        for size in batches:
            with app.db.write() as tx:
                tx.emit(Source(id_of(project), "owner"), *[ev.ProjectConfigured(("check",))] * size)


def seqs(events, count):
    return [event["data"]["seq"] for event in islice(events, count)]


def test_a_reader_that_keeps_reconnecting_gets_each_event_once_however_far_behind_it_is(site):
    server, project, batches = site.server, site.first, [1, 150, 3, 201, 1, 200, 450, *[1] * 20]
    write_events(server, project, 700)
    total, got = end_of(server, project) + sum(batches), []

    with ThreadPoolExecutor() as pool:
        for count in (1, 450, end_of(server, project) - 452, 300, 2, 500, total):
            with listening(site.owner, f"{project}/stream?after=0", got[-1]["id"] if got else None) as events:
                if count == 300:
                    writing = pool.submit(write_events, server, project, *batches)
                got += islice(events, min(count, total - len(got)))
        writing.result()

    assert [event["id"] for event in got] == [str(seq) for seq in range(1, total + 1)]
    assert [event["data"] for event in got[:200]] == site.owner(f"GET {project}/events?limit=200")["items"]


def test_a_stream_starts_from_now_and_carries_what_the_server_and_the_command_line_do(site):
    server, owner, project = site.server, site.owner, site.second
    end = end_of(server, project)
    with listening(owner, f"{project}/stream") as events, listening(owner, f"{project}/stream", "999999") as ahead:
        owner(f"PATCH {project}/settings", check="true")
        assert seqs(events, 1) == [end + 1]
        server.mutirao("config", "--check", "false", cwd=server.mutirao.folder / "second")
        assert seqs(events, 1) == [end + 2]
        assert seqs(ahead, 2) == [end + 1, end + 2]
    for path in ("/stream", f"{project}/stream"):
        assert owner.get(path, headers={"Last-Event-ID": "-1"}).status_code == 400


def test_the_stream_of_all_projects_resumes_each_and_takes_in_a_new_one(site):
    server, owner = site.server, site.owner
    ends = {id_of(project): end_of(server, project) for project in (site.first, site.second)}
    with listening(owner, "/stream?brief=true") as events:
        write_events(server, site.first, 250)
        write_events(server, site.second, 250)
        got = list(islice(events, 100))
    with listening(owner, "/stream?brief=true", got[-1]["id"]) as events:
        got += islice(events, 250)
    with listening(owner, "/stream?brief=true", got[-1]["id"]) as events:
        got += islice(events, 150)
        third = adopt(owner, server.mutirao.repo)
        assert [(event["data"]["project_id"], event["data"]["seq"]) for event in islice(events, 2)] == [
            (id_of(third), 1),
            (id_of(third), 2),
        ]

    for project_id, end in ends.items():
        theirs = [event["data"]["seq"] for event in got if event["data"]["project_id"] == project_id]
        assert theirs == list(range(end + 1, end + 251))


def test_a_stream_ends_with_its_token_its_session_or_its_membership(site):
    server, owner, project = site.server, site.owner, site.second
    member, leaving = server.member(owner, project, "viewer", "reader"), server.owner()
    script = member.with_token()

    for client, path, end in (
        (script, "/stream", lambda: member(f"DELETE /me/tokens/{member('GET /me/tokens')[0]['id']}")),
        (leaving, f"{project}/stream", lambda: leaving("POST /logout")),
        (member, f"{project}/stream", lambda: owner(f"DELETE {project}/members/reader")),
    ):
        with listening(client, path) as events:
            write_events(server, project, 1)
            next(events)
            end()
            write_events(server, project, 1)
            assert next(events, None) is None

    # With no project left there is still a place to resume from, or what came before reconnecting would be missed.
    with member.stream("GET", "/stream") as response:
        last_id = next(line for line in response.iter_lines() if line.startswith("id:"))[3:].strip()
    member("POST /me/invitations", secret=owner(f"POST {project}/invitations", role="viewer")["url"].partition("#")[2])
    with listening(member, "/stream", last_id) as events:
        write_events(server, project, 1)
        assert seqs(events, 1) == [1]


def test_stopping_ends_open_streams_in_order_and_they_resume_after_a_restart(site):
    server, owner, project = site.server, site.owner, site.first
    end = end_of(server, project)
    with ExitStack() as stack:
        streams = [stack.enter_context(listening(owner, path)) for path in (f"{project}/stream", "/stream")]
        write_events(server, project, 1)
        last_ids = [next(events)["id"] for events in streams]
        stopped = server.stop()
        assert [list(events) for events in streams] == [[], []]  # a stream that was cut off would raise
    assert stopped.code == 128 + signal.SIGTERM
    assert "Nothing is lost" in stopped.err

    write_events(server, project, 2)
    server.start()

    with listening(owner, f"{project}/stream", last_ids[0]) as one, listening(owner, "/stream", last_ids[1]) as every:
        write_events(server, project, 1)
        assert seqs(one, 3) == seqs(every, 3) == [end + 2, end + 3, end + 4]


def test_a_reply_is_sent_as_it_is_written_only_to_who_follows_its_thread_and_is_not_stored(mutirao, repo):
    with slow_model("Let me ", "think \x1b[31m") as (address, turns):
        server = Server(mutirao, env={"OPENAI_BASE_URL": address})
        owner = server.owner()
        project, other = adopt(owner, repo), adopt(owner, Repo(mutirao.folder / "other"))
        task = owner(f"POST {project}/tasks", text="Ponder")["thread"]
        with (
            listening(owner, f"{project}/stream?thread={task}") as events,
            listening(owner, f"{project}/stream?after=0") as plain,
            listening(owner, f"{other}/stream?thread={task}") as foreign,
        ):
            drafts = (event for event in events if event.get("event") == "draft")
            turns.release()
            assert next(drafts) == {"event": "draft", "data": {"thread": task, "agent": "dev-1", "text": "Let me "}}
            turns.release()
            text = next(drafts)["data"]["text"]
            assert text.startswith("Let me think ")
            assert "\x1b" not in text
            server.stop()
            assert "Let me" not in json.dumps(list(plain))
            assert list(foreign) == []
