"""What `mcp.json` and the patterns of `permissions.json` mean."""

import json

import pytest

from mutirao.agent.mcp import config
from mutirao.core.actions import Action
from mutirao.core.errors import UsageError
from mutirao.core.permissions import Pattern, Permissions
from mutirao.core.policy import Context, decide
from mutirao.core.project import ProjectSettings
from mutirao.store.rows import Project


def judge(subject, **lists):
    permissions = Permissions.parse(json.dumps(lists).encode(), "permissions.json")
    return decide(Action("mcp", subject), Context(role="developer", permissions=permissions))


@pytest.mark.parametrize(
    ("lists", "verdict"),
    [
        ({}, "ask"),
        ({"allow": ["Mcp(tracker get_issue)"]}, "allow"),
        ({"allow": ["Mcp(tracker get_*)"]}, "allow"),
        ({"allow": ["Mcp(tracker)"]}, "allow"),
        ({"allow": ["Mcp(tracker get)", "Mcp(track)", "Mcp(wiki get_issue)", "Terminal()"]}, "ask"),
        ({"allow": ["Mcp(tracker)"], "ask": ["Mcp(tracker get_issue)"]}, "ask"),
        ({"allow": ["Mcp()"], "deny": ["Mcp(* get_*)"]}, "deny"),
    ],
)
def test_a_pattern_names_a_server_and_then_a_tool(lists, verdict):
    assert judge("tracker get_issue", **lists).verdict == verdict


@pytest.mark.parametrize("tool", ["get", "get issue", "it's; odd"])
def test_always_allows_that_tool_alone(tool):
    always = judge(f"tracker {tool}").always
    assert judge(f"tracker {tool}", allow=always).verdict == "allow"
    assert judge(f"tracker {tool} more", allow=always).verdict == "ask"


@pytest.mark.parametrize("text", ["Mcp(tracker get issue)", "Mcp(mcp__tracker__get)"])
def test_a_pattern_that_could_never_match_is_refused(text):
    with pytest.raises(ValueError, match="a server and at most one tool"):
        Pattern.parse(text)


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ("{", "line 1"),
        ("[]", "must be an object like"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', "'a' appears twice"),
        ('{"../a": {"command": "x"}}', "must be up to 64 letters"),
        ('{"a": "x"}', "a must be an object"),
        ('{"a": {}}', "either a `command` or a `url`"),
        ('{"a": {"url": "x", "env": {"A": "b"}}}', "go with a `command`"),
        ('{"a": {"command": "x", "project": ["shop"]}}', "a.project: there is no such key"),
        ('{"a": {"command": "x", "roles": ["qa"]}}', "'qa' is not one of developer, qa-automation"),
        ('{"a": {"command": "x", "env": ["KEY=private"]}}', "a.env: Input should be a valid dictionary.$"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, servers, message):
    (file := tmp_path / "mcp.json").write_text(f'{{"mcpServers": {servers}}}')
    with pytest.raises(UsageError, match=message):
        config.read(file)


@pytest.mark.parametrize(
    ("projects", "served"),
    [(None, True), (["shop"], True), (["p1"], True), (["/srv/shop/"], True), (["/srv"], False), ([], False)],
)
def test_a_project_is_named_by_its_name_id_or_source(projects, served):
    project = Project(id="p1", name="shop", source="/srv/shop", settings=ProjectSettings())
    assert config.Server(command="x", projects=projects).serves("developer", project) == served
