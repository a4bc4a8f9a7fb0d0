import json
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mutirao.core.backlog.reading import MAX_BYTES, read
from mutirao.core.backlog.tickets import MAX_TICKETS, BacklogError, in_order


def load(kind, content, earlier=()):
    text = content if isinstance(content, str) else json.dumps(content)
    return in_order(read(f"backlog.{kind}", text.encode()), earlier)


def outline(tickets):
    titles = {ticket.key: ticket.title for ticket in tickets}
    return [(ticket.title, [titles[key] for key in ticket.needs], list(ticket.criteria)) for ticket in tickets]


def jira(key, summary, **fields):
    return {"id": "10001", "key": key, "fields": {"summary": summary, **fields}}


def node(kind, *content):
    return {"type": kind, "content": [{"type": "text", "text": c} if isinstance(c, str) else c for c in content]}


BLOCKS = {"name": "Blocks", "inward": "is blocked by", "outward": "blocks"}
RICH = node(
    "doc",
    node("heading", "Acceptance ", "criteria"),
    node("bulletList", node("listItem", node("paragraph", "It ", "works"))),
)
BODY = "After: fast\r\n\r\nThis depends on #1.\r\n## Acceptance criteria\r\n\r\n- [ ] It works\r\n## More\r\n- x"
RELATIONS = {"nodes": [{"type": "blocks", "issue": {"identifier": "E-1"}}, {"type": "related", "issue": {"id": "9"}}]}


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("md", "1. Schema\n2. Login (depends on 1)\n  - It works"),
        ("md", "1. Schema\n\x1b[32m2. Login (needs 1)\x1b[0m\n  - It works"),
        ("md", "1.Schema\n2.Login (after 1)\n - It works"),
        ("md", "1) Schema\n2) Login - depends on Schema\n\t* It\n\t  works"),
        ("md", "1. Schema\n2. Login *(module: auth, depends on 1)*\n   AC: It works"),
        ("md", "- Login\n  - **Depends on:** Schema.\n  - It works\n- Schema"),
        ("md", "- Schema\n  Blocks: Login\n- Login\n  Acceptance criteria:\n  It works\n\n  More words."),
        ("md", "- Schema\n- Login\n  - Depends on:\n    - Schema\n  - It works"),
        ("md", "- [ ] **A-1: Schema**\n- [ ] **A-2:** Login (blocked by [A-1](https://x.example/1))\n  - [ ] It works"),
        ("md", "- #1 Schema\n- #2 Login\n  Depends on #1 (the tables)\n  - It works"),
        ("md", "[x] Old\n[ ] Schema\n[ ] Login (depends on Old, and Schema)\n  - It works"),
        ("md", "- ~~Old~~\n- Schema\n- Login\n  Depends on: Old,\n  Schema\n  - It works\n## Done\n- Older"),
        ("md", "---\ntags:\n- a\n---\n# One\n- Schema\n# Two\n  - Login (needs: Schema)\n    - It works"),
        ("md", "- Schema\n  ````\n```\n- code\n| a |\n  ````\n<!--\n- Hid\n-->\n- Login [deps: Schema]\n  - It works"),
        ("md", "|Task|\n|-|\n|**Schema**|\n\n|AC|Title|Needs|\n|-|-|-|\n|It works<br>|Login|Schema|"),
        ("csv", "sep=;\nReport\n\nID;Title;Depends on;Blocked by;AC\n1.0;Schema;-;;\n;;\n2;Login;;#01;It works"),
        (
            "csv",
            "Title\tIssue ID\tState\tDescription\nSchema\t1\tOpen\nOld\t3\tClosed\n"
            'Login\t2\tOpen\t"Blocked by #1\nAC: It works"',
        ),
        ("csv", "title,completed,deps,ac\nOld,2024-01-02,,\nSchema,0,,\nLogin,,Schema,It works"),
        (
            "csv",
            "Summary,Issue key,Issue id,Outward issue link (Blocks),Outward issue link (Blocks),"
            "Custom field (Acceptance Criteria)\nSchema,A-1,7,B-9,A-2,\nLogin,A-2,8,,,* It works",
        ),
        ("json", [{"id": "I_k", "number": 2, "title": "Login", "body": BODY}, {"number": 1, "title": "Schema"}]),
        ("json", [[{"iid": 1, "title": "Schema"}], [{"id": 1, "iid": 2, "title": "Login", "description": BODY}]]),
        ("jsonl", '{"title": "Schema"}\n{"title": "Login", "dependsOn": ["Schema"], "criteria": ["It works"]}'),
        (
            "json",
            {
                "issues": [
                    jira("A-0", "Old", status={"name": "Shipped", "statusCategory": {"key": "done"}}),
                    jira("A-1", "Schema", issuelinks=[{"type": BLOCKS, "outwardIssue": {"key": "B-2"}}]),
                    jira(
                        "A-2", "Login", description=RICH, issuelinks=[{"type": BLOCKS, "inwardIssue": {"key": "A-1"}}]
                    ),
                ]
            },
        ),
        (
            "json",
            {
                "data": {
                    "issues": {
                        "nodes": [
                            {"identifier": "E-1", "title": "Schema", "state": {"name": "Todo"}},
                            {"title": "Login", "description": "AC: It works", "inverseRelations": RELATIONS},
                        ],
                        "pageInfo": {"hasNextPage": False},
                    }
                }
            },
        ),
    ],
)
def test_each_form_gives_the_same_tasks_dependencies_and_criteria(kind, content):
    assert outline(load(kind, content)) == [("Schema", [], []), ("Login", ["Schema"], ["It works"])]


@pytest.mark.parametrize(
    "title", ["Fail (after 3 retries)", "UTF-8 support", "Fix parse() [urgent]", "**A** or **B**", "Needs 2 servers"]
)
def test_a_title_that_only_resembles_a_field_is_kept(title):
    assert outline(load("md", f"- {title}\n  - State: saved on the disk")) == [
        (title, [], ["State: saved on the disk"])
    ]


def test_a_task_keeps_its_id_module_and_description():
    [ticket] = load("md", "- A-1: Go\n  Module: auth\n  One\n\n  ```\n  if x:\n      - y\n\n  ```")
    assert (ticket.reference, ticket.module) == ("A-1", "auth")
    assert ticket.description == "One\n\n```\nif x:\n    - y\n\n```"


def test_text_from_json_can_be_stored():
    assert load("json", [{"title": "a\0\ud800"}])[0].title == "a\ufffd\ufffd"


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("md", "1. A\n2. B (depends on 9)", "line 2: the dependency '9' is no"),
        ("md", "1. A (after 2)\n2. B (after 1)", r"line \d: .* cycle: \d -> \d -> \d"),
        ("md", "- A\n- a", "line 2: 'a' is on line 1 too"),
        ("md", "- [ ] A\n- B", "line 2: .* no checkbox"),
        ("md", "1. A\n- detail\n2. B", "line 2: .* a task or a detail"),
        ("md", "- A\nAcceptance criteria:\n- detail", "line 3: .* a task or a detail"),
        ("md", "- A\n## Notes\n- detail", "line 3: .* a task or a detail"),
        ("md", "- A\n- B\n\nDepends on: A", "line 4: .* indented"),
        ("md", "## A-1: Login\n- detail", "line 1: each task must be an item"),
        ("md", "## Login\n### Acceptance criteria\n- detail", "line 2: each task must be an item"),
        ("md", "- A\n  ```\n- B", "line 2: .* never closed"),
        ("md", "- A\n<!--\n- B", "line 2: .* never closed"),
        ("md", "- A\n\n|title|\n|B|", "line 3: .* a table and a list"),
        ("csv", 'title,id\n"A,1\nB,2', "line 2: a quotation mark"),
        ("csv", "title,id\nA,1\nB,1", "line 3: the id 1 is on line 2"),
        ("csv", "title,deps\nA,1,2", "line 2: .* more fields"),
        ("csv", "title,id,notes\nA,1,\nExported today", "line 3: .* no separator"),
        ("csv", "title,id,notes\nA,1,\nid,title,notes\n2,B,", "line 3: .* second header"),
        ("csv", "title,Dependency IDs\nA,\nB,A", "line 3: rename 'Dependency IDs'"),
        ("csv", "id,title,deps\n1,A,\n2,A,\n3,B,A", "line 4: .* several tasks"),
        ("json", '[\n{"title": "A",}]', "line 2: .* not valid JSON"),
        ("json", '[\n{"title": "A", "subtasks": ["B"]}]', "line 2: .* holds other tasks"),
        ("json", [{"title": "A", "criteria": [{"given": "x"}]}], "line 1: 'criteria' must be"),
        ("json", {"tasks": [{"title": "A"}], "bugs": [{"title": "B"}]}, "any of: tasks, bugs"),
        pytest.param("json", '{"title": ' + "[" * 5000 + "]" * 5000 + "}", "nested too deeply", id="deep"),
        pytest.param("json", "[" * 1_000_000, "nested too deeply", id="deeper than the stack"),
        ("xlsx", "", "a backlog is a"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line_and_cause(kind, content, message):
    with pytest.raises(BacklogError, match=message):
        load(kind, content)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("b.md", "7. **Fix Zoë's page**\r\n   Soon.\r\n".encode("utf-16")),
        ("b.MD", "* [ ] Fix Zoe\u0308\u2019s\xa0page\r  Soon.".encode("utf-8-sig")),
        ("b.csv", "Title;Notes\r\nFix Zoë\u2019s page;Soon.\r\n".encode("cp1252")),
        ("b.json", json.dumps({"title": "Fix Zoë's page ", "body": "Soon.\r\n"}).encode()),
    ],
)
def test_a_key_survives_saving_and_renumbering(name, data):
    assert read(name, data)[0].key == load("md", "1. Fix Zoë's page\n   Soon.")[0].key


def test_different_tasks_have_different_keys():
    assert len(load("md", "- Support C\n- Support C#\n- A-1: Test\n- A-2: Test")) == 4


def test_an_id_may_name_an_earlier_import_but_a_list_number_may_not():
    assert load("md", "1. A (after X-1)", [("X-1", "key")])[0].needs == ("key",)
    with pytest.raises(BacklogError, match="'2' is no task"):
        load("md", "1. A (after 2)", [("2", "key")])


def chain(kind, size):
    rows = [(n, f"Task {n}", n + 1 if n < size else "") for n in range(1, size + 1)]
    if kind == "json":
        return [{"id": n, "title": title, "needs": needs} for n, title, needs in rows]
    form = "{}. {}\n   Depends on: {}\n" if kind == "md" else "{},{},{}\n"
    return "id,title,needs\n" + "".join(form.format(*row) for row in rows)


@pytest.mark.parametrize("kind", ["md", "csv", "json"])
@pytest.mark.long
def test_a_chain_may_be_as_long_as_the_limit_and_no_longer(kind):
    assert [int(ticket.reference) for ticket in load(kind, chain(kind, MAX_TICKETS))] == [*range(MAX_TICKETS, 0, -1)]
    with pytest.raises(BacklogError, match="10,000"):
        load(kind, chain(kind, MAX_TICKETS + 1))


def test_a_task_may_need_thousands_of_others():
    others = [f"T-{n}" for n in range(5000)]
    text = f"- All (depends on {', '.join(others)})\n" + "".join(f"- {name}: Part\n" for name in others)
    assert len(load("md", text)[-1].needs) == 5000


@pytest.mark.parametrize("filler", [" ", "0", "*", "(", "[", "`", "- ", "(a) ", "#1 ", "depends on ", '" '])
def test_a_long_line_does_not_take_quadratic_time(filler):
    long, start = filler * (100_000 // len(filler)) + "!", time.process_time()
    for kind, text in (("md", f"{long}\n- a {long}\n  {long}\n  Needs: {long}"), ("csv", f"title,id\n{long},{long}")):
        with suppress(BacklogError):
            load(kind, text)
    assert time.process_time() - start < 5


def test_an_oversize_file_is_refused():
    with pytest.raises(BacklogError, match="MiB"):
        read("b.md", bytes(MAX_BYTES + 1))


WORDS = ["title", "id", "needs", "AC", "fields", "issuelinks", "type", "content", "nodes", "paragraph", "Depends on"]
PIECES = st.sampled_from([*WORDS, *'\n\n,:|"()[]{}#1', "\n- ", "\n  ", "\n1. ", "```", "**", "<!--"]) | st.text(
    max_size=3
)
VALUES = st.recursive(
    st.none() | st.integers() | PIECES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=150, deadline=None)
@given(st.lists(PIECES, max_size=40).map("".join) | VALUES.map(json.dumps))
def test_any_text_is_read_or_refused(text):
    for kind in ("md", "csv", "json"):
        with suppress(BacklogError):
            load(kind, text)
