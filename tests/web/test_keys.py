"""Keys that are entered in the web app. Every address here is the scripted model's."""

import json

import pytest
from support.model import Raw, done, sh, write
from support.web import Server, adopt

KEY = "a-key-that-was-typed-in"
UNSET = {"MUTIRAO_MODEL": None, "OPENAI_API_KEY": None, "OPENAI_BASE_URL": None}


@pytest.fixture
def bare(mutirao):
    return Server(mutirao, env=UNSET)


@pytest.fixture
def choice(model):
    return {"provider": "openai-chat", "name": "chosen", "key": KEY, "address": f"{model.origin}/v1"}


def quote_the_key(request):
    return Raw(401, json.dumps({"error": {"message": f"Bad key: {request.headers['authorization']}"}}))


def test_a_key_is_stored_only_if_it_works_and_then_reaches_the_model_and_nothing_else(bare, mutirao, model, choice):
    owner, answers = bare.owner(), []
    owner.event_hooks["response"] = [lambda response: answers.append(response.read())]
    project = adopt(owner, mutirao.repo)
    model.respond = quote_the_key
    assert "Bad key" in owner("PUT /model", **choice, expect=409)["detail"]
    for bad in ({"key": f"{KEY}\né"}, {"address": f"{model.origin}x"}, {"provider": "nobody"}):
        owner("PUT /model", **choice | bad, expect=400)
    assert owner("GET /model") == {"model": "", "variables": {}}

    model.respond = lambda _: "OK"
    owner("PUT /model", **choice)
    stored = {"OPENAI_API_KEY": "stored", "OPENAI_BASE_URL": "stored"}
    assert owner("GET /model") == {"model": "openai-chat:chosen", "variables": stored}
    assert (mutirao.home / "vault.key").stat().st_mode & 0o077 == 0
    owner(f"PATCH {project}/settings", setup_secrets=["OPENAI_API_KEY"], expect=400)

    model.script(sh("env; cat /proc/*/environ"), quote_the_key)
    task = owner(f"POST {project}/tasks", text="Look around")["thread"]
    assert "Bad key" in json.dumps(owner.task_when(project, task, waiting_for="provider"))
    assert "PATH=" in model.requests[-1].results[0]
    for path in ("/app/installation", "/app/new", f"/app{project}/log", f"{project}/events?limit=200"):
        assert owner.get(path).is_success
    bare.stop()
    assert "openai-chat:chosen" in mutirao("doctor", env=UNSET, expect=None).out

    model.script([write("greeting.txt", "hello, world\n"), done()])
    assert mutirao.run(env=UNSET)["state"] == "awaiting_user"
    assert {(sent.headers["authorization"], sent.body["model"]) for sent in model.requests} == {
        (f"Bearer {KEY}", "chosen")
    }
    files = [file.read_bytes() for file in mutirao.folder.rglob("*") if file.is_file()]
    assert not any(KEY.encode() in content for content in (*answers, *files))
    assert KEY not in str([sent.body for sent in model.requests])


def test_a_key_goes_only_to_the_address_that_it_was_entered_for(bare, mutirao, model, choice):
    owner = bare.owner()
    owner("PUT /model", **choice)

    assert "key" in owner("PUT /model", **choice | {"key": "", "address": f"{model.origin}/v2"}, expect=400)["detail"]
    refusal = owner("PUT /model", provider="openai", name="big", key="meant-for-openai", expect=400)
    assert "OPENAI_BASE_URL" in refusal["detail"]
    assert len(model.requests) == 1
    owner("PUT /model", **choice | {"key": "", "name": "another"})

    # Loading an Ollama model sends nothing, but gives the address a default, which must not pass for the person's.
    owner(f"PATCH {adopt(owner, mutirao.repo)}/settings", models={"qa": "ollama:small"})
    owner("PUT /model", provider="ollama", name="small", address=f"{model.origin}/v3")
    assert model.requests[-1].path == "/v3/chat/completions"
    owner("DELETE /model/variables/OPENAI_BASE_URL")
    assert owner("GET /model")["variables"] == {"OLLAMA_BASE_URL": "stored"}


def test_the_environment_beats_a_stored_key_and_a_damaged_vault_key_is_explained(bare, mutirao, model, choice):
    bare.owner()("PUT /model", **choice)
    bare.stop()
    owner = Server(mutirao, env=UNSET | {"OPENAI_API_KEY": "from-the-environment"}).owner()

    assert owner("GET /model")["variables"] == {"OPENAI_API_KEY": "environment", "OPENAI_BASE_URL": "stored"}
    assert "that wins" in owner("PUT /model", **choice, expect=400)["detail"]
    assert "would be sent" in owner("PUT /model", **choice | {"key": ""}, expect=400)["detail"]
    owner("PUT /model", provider="openai-chat", name="chosen")
    assert model.requests[-1].headers["authorization"] == "Bearer from-the-environment"

    (mutirao.home / "vault.key").write_text("cut sho")
    assert "vault.key" in owner("GET /model", expect=409)["detail"]
