"""Generated requests, against a real server that holds real work."""

import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.harness import MODEL
from support.web import populate

EXAMPLES = 100  # for each operation
# The streams never end, the demos bring their own model and commands, and the machine's check takes no input.
LEFT_OUT = ("/stream", "/logout", "/me/password", "/demos/{demo_name}", "/doctor", "/forges")
# Every field is in one of these sets or is pinned, so a new one is never sent before someone has thought about it.
FREE = {
    *("text", "note", "reason", "label", "password", "secret", "answers", "always", "role", "verdict", "action"),
    *("comments", "path", "line", "code", "commits", "gitflow", "name", "key", "policy", "parallel"),
    *("max_steps", "max_tokens", "max_usd", "run_usd", "budget_usd", "daily_usd", "command_timeout"),
    *("after", "before", "limit", "state", "days", "number", "ask", "deny"),
}
LAST = ("close", "merge", "approve", "deny", "{message}", "{invitation}")  # these use up what the others work on


def pins(server, model):
    return {
        "repo": str(server.mutirao.repo.path),
        "dir": str(server.mutirao.folder / "founded"),
        "base": "main",
        "sandbox": "bubblewrap",
        "image": "",
        "on_runner": False,
        "provider": "openai-chat",
        "address": "",  # the server's environment has the scripted model's
        "model": MODEL,
        "models": {"qa": MODEL},
        "hosts": [model.origin.removeprefix("http://")],
        **{name: [] for name in ("allow", "env", "setup_secrets")},
        **dict.fromkeys(("setup", "check", "start", "services"), ""),
    }


def fields_of(document, operation):
    found = document["paths"][operation.path][operation.method]
    content = found.get("requestBody", {}).get("content", {}).get("application/json")
    body = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]] if content else {}
    query = {parameter["name"] for parameter in found.get("parameters", []) if parameter["in"] == "query"}
    return {"body": set(body.get("properties", ())), "query": query}


@pytest.mark.timeout(1500)
@pytest.mark.long
def test_no_generated_request_is_answered_with_a_server_error(server, model):
    import requests
    import schemathesis  # slow, and every worker would pay for it on collection

    browser = server.owner()
    (project,) = populate(server, browser, "walrus")
    model.respond = lambda _: "OK"
    document, pinned, statuses = browser("GET /openapi.json"), pins(server, model), Counter()
    document["paths"] = {path: item for path, item in document["paths"].items() if not path.endswith(LEFT_OUT)}
    schema = schemathesis.openapi.from_dict(document)
    schema.config.generation.update(with_security_parameters=False)
    login = {"headers": {"X-CSRF-Token": browser.headers["X-CSRF-Token"]}, "cookies": dict(browser.cookies)}

    @schema.hook
    def map_case(context, case):
        """Even a field that was left out is set, as its default may lie elsewhere."""
        for place, names in fields_of(document, case.operation).items():
            assert names <= FREE | pinned.keys()
            fixed = {name: pinned[name] for name in names & pinned.keys()}
            if isinstance(values := getattr(case, place), dict):
                setattr(case, place, values | fixed | ({"name": MODEL} if "provider" in names else {}))
            elif fixed:  # raw bytes could spell anything
                setattr(case, place, fixed if place == "query" else [])
        went_through_hook.add(case.id)
        return case

    def fuzz(operation):
        modes = [schemathesis.GenerationMode.POSITIVE, schemathesis.GenerationMode.NEGATIVE]
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])
        names = re.findall(r"\{(\w+)\}", operation.path)

        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(cases, st.sampled_from([*[None] * 4, "lead", *names]))
        def answers(case, odd):
            assert case.id in went_through_hook
            # With generated ids alone, hardly a request would get past a 404.
            ids = project.ids | {"person": "owner", "thread": project.ids["lead" if odd == "lead" else "thread"]}
            case.path_parameters |= {name: ids[name] for name in names if name in ids and name != odd}
            response = case.call(server.url, session=session, **login)
            statuses[response.status_code] += 1
            assert response.status_code < 500

        answers()

    went_through_hook, operations = set(), [found.ok() for found in schema.get_all_operations()]
    with requests.Session() as session:
        session.trust_env = False
        for operation in sorted(operations, key=lambda operation: operation.path.endswith(LAST)):
            fuzz(operation)

    print(f"{len(operations)} operations, {statuses.total()} cases: {dict(statuses)}")
    assert sum(count for status, count in statuses.items() if status < 300) > statuses.total() / 5
