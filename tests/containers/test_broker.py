"""What the broker refuses. None of it gets as far as an engine."""

import asyncio
import json

import pytest

from mutirao.core.errors import Failed
from mutirao.sandbox import broker_socket
from mutirao.sandbox.broker import Environment, LocalBroker, SandboxId
from mutirao.store.home import Home

TOKEN = "t" * 20
GOOD = SandboxId("abc", "trees", "tree", "1")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("MUTIRAO_BROKER_TOKEN", TOKEN)
    folder = Home(root=tmp_path).folder("abc")
    for place in ("trees/tree/workspace", "trees/tree/home", "trees/tree/tmp", "mirror.git/objects"):
        (folder.root / place).mkdir(parents=True)
    return Home(root=tmp_path)


def broker_of(home, image="tools:1"):
    return LocalBroker(home, {"abc": Environment("docker", image)}.get)


def refusal(call):
    with pytest.raises(Failed) as raised:
        asyncio.run(call)
    return raised.value.failure


def test_good_ids_get_as_far_as_the_engine(home):
    assert refusal(broker_of(home).start(GOOD)).reason == "docker is not installed."


@pytest.mark.parametrize("image", ["--privileged", "-v/:/host:1", "a b:1", "a:1\n--privileged", "a", "a:latest", ""])
def test_an_image_that_is_no_pinned_name_is_refused(home, image):
    assert refusal(broker_of(home, image).start(GOOD)).origin == "policy"
    assert refusal(broker_of(home, image).pull("abc", print)).origin == "policy"


@pytest.mark.parametrize(
    "ids",
    [("other", "trees", "tree", "1"), ("abc", "..", "abc", "1"), ("abc", "trees", "../..", "1"),
     ("abc", "trees", "/", "1"), ("abc", "trees", "tree", "--all"), ("abc", "trees", "absent", "1")],
)  # fmt: skip
def test_ids_that_name_no_tree_of_the_project_are_refused(home, ids):
    assert refusal(broker_of(home).start(SandboxId(*ids))).origin == "policy"


def test_a_tree_that_is_a_link_to_somewhere_else_is_refused(home):
    (workspace := home.folder("abc").trees / "tree/workspace").rmdir()
    workspace.symlink_to(home.root)

    assert "leads out" in refusal(broker_of(home).start(GOOD)).reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [({}, "not installed"), ({"token": "x"}, "refused the token"), ({"verb": "run"}, "no such request"),
     ({"image": "other:1"}, "no such request"), ({"mounts": ["/"]}, "no such request")],
)  # fmt: skip
def test_its_socket_takes_the_token_five_verbs_and_ids(home, monkeypatch, change, reason):
    monkeypatch.chdir(home.root)

    async def ask():
        async with await broker_socket.serve(broker_of(home), "broker.sock"):
            reader, writer = await asyncio.open_unix_connection("broker.sock")
            writer.write(json.dumps({"token": TOKEN, "verb": "start", "sandbox": vars(GOOD)} | change).encode() + b"\n")
            answer = await reader.read()
            writer.close()
            return json.loads(answer)

    assert reason in asyncio.run(ask())["failure"]["reason"]
