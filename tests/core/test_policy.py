from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.actions import Action, ActionType, Decision, Role
from mutirao.core.permissions import Pattern, Permissions
from mutirao.core.policy import Autonomy, Context, decide

REMOTE = {"remote": "ssh://example.org/repo.git"}
EVERYTHING = [str(Pattern(kind, ())) for kind in get_args(ActionType)]


def judge(action, *, role="owner", allow=(), ask=(), deny=(), **context):
    rules = Permissions(*(tuple(map(Pattern.parse, patterns)) for patterns in (allow, ask, deny)))
    action = Action("terminal", action) if isinstance(action, str) else action
    return decide(action, Context(role=role, permissions=rules, **context))


def commands(*texts):
    return [f"Terminal({text})" for text in texts]


@pytest.mark.parametrize(
    ("action", "sandboxed", "strict"),
    [
        (Action("terminal", "make"), "allow", "ask"),
        (Action("terminal", "$TOOL x"), "allow", "ask"),
        (Action("network", "example.org:443"), "ask", "ask"),
        (Action("git_commit", "mutirao/x"), "allow", "allow"),
        (Action("git_push", "mutirao/x"), "allow", "allow"),
        (Action("git_push", "main"), "ask", "ask"),
        (Action("git_push", "mutirao/x", REMOTE), "ask", "ask"),
    ],
)
def test_the_default_depends_on_the_profile(action, sandboxed, strict):
    assert (judge(action).verdict, judge(action, profile="strict").verdict) == (sandboxed, strict)


def test_an_action_that_no_stage_covers_asks():
    decision = judge(Action("container_stop", "project"))

    assert (decision.verdict, decision.rule) == ("ask", "no rule covers this action")


@pytest.mark.parametrize(
    ("kind", "roles"),
    [
        *((kind, ["developer", "maintainer", "owner"]) for kind in ("terminal", "git_commit")),
        *((kind, ["maintainer", "owner"]) for kind in ("git_push", "open_pull_request", "merge")),
        *((f"container_{verb}", ["maintainer", "owner"]) for verb in ("start", "start_via_runner", "stop", "remove")),
        ("raise_budget", ["owner"]),
    ],
)
def test_no_rule_makes_up_for_too_low_a_role(kind, roles):
    lenient = {"allow": EVERYTHING, "autonomy": (Autonomy("*", "allow"),)}
    decisions = {role: judge(Action(kind, "x"), role=role, **lenient) for role in (None, *get_args(Role))}

    assert [role for role, decision in decisions.items() if decision.verdict != "deny"] == roles
    assert decisions["viewer"] == Decision("deny", f"{kind} needs the {roles[0]} role", lacks_role=True)


@pytest.mark.parametrize(
    ("autonomy", "lists", "verdict", "stage"),
    [
        ("ask", [], "ask", "autonomy"),
        ("ask", ["allow"], "allow", "permissions"),
        ("allow", ["ask"], "ask", "permissions"),
        ("allow", ["allow", "ask"], "ask", "permissions"),
        ("allow", ["allow", "ask", "deny"], "deny", "permissions"),
        ("deny", ["allow"], "deny", "autonomy"),
    ],
)
def test_a_deny_wins_and_otherwise_the_later_stage_does(autonomy, lists, verdict, stage):
    decision = judge("make", autonomy=(Autonomy("*", autonomy),), **dict.fromkeys(lists, commands("make")))

    assert (decision.verdict, decision.rule.partition(":")[0]) == (verdict, stage)


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ([Autonomy("*", "allow")], "allow"),
        ([Autonomy("git_push", "allow")], "ask"),
        ([Autonomy("*", "allow"), Autonomy("terminal", "deny")], "deny"),
        ([Autonomy("*", "deny"), Autonomy("terminal", "allow")], "allow"),
        ([Autonomy("terminal", "allow", seeded=True)], "allow"),
        ([Autonomy("*", "ask"), Autonomy("terminal", "allow", seeded=True)], "ask"),
        ([Autonomy("*", "ask"), Autonomy("terminal", "deny", seeded=True)], "deny"),
    ],
)
def test_a_specific_autonomy_beats_the_wildcard_but_manual_suspends_seeded_approvals(rules, verdict):
    assert judge("make", profile="strict", autonomy=tuple(rules)).verdict == verdict


def test_autonomy_is_never_read_for_a_person():
    assert judge("make", by_agent=False, autonomy=(Autonomy("*", "deny"),)).verdict == "allow"


@pytest.mark.parametrize("profile", ["sandboxed", "strict"])
@pytest.mark.parametrize(
    "command",
    [
        "git clean",
        "git fetch && git clean -fd",
        "env git clean",
        "sh -c 'git clean'",
        "/usr/bin/git clean",
        "git -C sub --no-pager clean",
        "git 2>/dev/null clean",
        "'git' \"cl\"ean",
        "echo $(git clean)",
        "x=`git clean`",
        "tidy() { git clean; }; tidy",
        "time { git clean; }",
        "coproc git clean",
        "ls | xargs -I{} git clean {}",
        "echo 'git clean' | bash",
        "bash <<END\ngit clean\nEND",
        "verb=clean; git $verb",
        "verb=clean; git -C sub $verb",
        "tool=git; $tool clean",
        "git clean 'never closed",
    ],
)
def test_a_denied_command_is_denied_wherever_it_stands(command, profile):
    decision = judge(command, profile=profile, allow=EVERYTHING, deny=commands("git clean"))

    assert decision == Decision("deny", "permissions: deny Terminal(git clean)")


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "make clean && git status",
        "echo git clean",
        "grep -r 'git push' .",
        "git commit -m clean",
        "git stash push",
        "git add *.py && git commit -m 'clean up the push button'",
        "git diff $(git merge-base main HEAD) && make clean",
        "cat > notes.md <<'END'\nRun `git clean`, then `sudo make`.\nEND",
        "$TOOL status",
        "npm run publish-docs",
    ],
)
def test_a_command_that_only_mentions_a_restricted_one_runs(command):
    assert judge(command, deny=commands("git clean")).verdict == "allow"


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("cd x && git diff 2>/dev/null | head", "allow"),
        ("git diff > out.txt 2>&1", "allow"),
        ("CI=1 git diff", "allow"),
        ("find . -name '*.py' | head -n 3", "allow"),
        ("sed -n 1,5p file", "allow"),
        ("git diff | wc", "ask"),
        ("head $(make)", "ask"),
        ("git log", "ask"),
        ("./git diff", "ask"),
        ("env git diff", "ask"),
        ("PATH=. git diff", "ask"),
        ("find . -delete", "ask"),
        ("find . $OPTION", "ask"),
        ("find . -exec head {} +", "ask"),
        ("git diff --output=file", "ask"),
        ("git diff --output-indicator-new=+", "allow"),
        ("git grep -Oeditor word", "ask"),
        ("git grep --open=editor word", "ask"),
        ("sed -ni s/a/b/ file", "ask"),
        ("sed --in-pl s/a/b/ file", "ask"),
        ("sort --out=file file", "ask"),
        ("sort -rn --key=2 file", "allow"),
        ("git diff 'never closed", "ask"),
        ("> file", "ask"),
    ],
)
def test_strict_runs_a_script_only_when_every_part_is_allowed(command, verdict):
    allowed = commands("cd", "git diff", "git grep", "head", "find", "sed", "sort")

    assert judge(command, profile="strict", allow=allowed).verdict == verdict


def test_a_rule_allows_a_risky_option_by_naming_it():
    assert judge("sed -i s/a/b/ file", profile="strict", allow=commands("sed -i")).verdict == "allow"


def test_a_denied_host_is_denied_on_every_port_and_among_others():
    action = Action("network", "a.example:443 b.example:8443")

    assert judge(action, allow=["Network()"], deny=["Network(b.example)"]).verdict == "deny"
    assert judge(action, allow=["Network(a.example)"]).verdict == "ask"


@pytest.mark.parametrize(
    "action",
    [
        *(Action(kind, "x") for kind in ("merge", "container_remove", "raise_budget", "raise_parallelism")),
        Action("git_push", "mutirao/x", REMOTE | {"ci_files": "ci.yml"}),
        "git push",
        "git -C sub push origin main",
        "make && sudo make install",
        "bash -c 'npm publish'",
        "kubectl --context live apply -f x.yml",
        "python3 -m twine upload dist/*",
        "uv run twine upload dist/*",
        "npx vercel@latest deploy",
        "docker image push app:1",
        "git subtree push --prefix site origin pages",
        "mvn clean deploy",
        "./gradlew publish",
        "echo 'git push' | sh",
    ],
    ids=str,
)
def test_nothing_lifts_a_ceiling(action):
    decision = judge(action, allow=EVERYTHING, autonomy=(Autonomy("*", "allow"),))

    assert (decision.verdict, decision.rule.partition(":")[0], decision.always) == ("ask", "ceiling", ())


def test_a_deny_beats_a_ceiling():
    assert judge("git push", deny=commands("git push")).verdict == "deny"


@pytest.mark.parametrize(
    ("action", "stored"),
    [
        ("npm test -- --watch", commands("npm test")),
        ("ls -la", commands("ls")),
        ("cd src && make all | tail -1", commands("make all", "tail")),
        ("python3 -m pytest -q", commands("python3 -m pytest")),
        ("sh build.sh now", commands("sh build.sh")),
        ("git --no-pager log -3", commands("git --no-pager log -3")),
        ("git $VERB", []),
        ("find . -delete", []),
        ("$TOOL x", []),
        ("rm file", []),
        ("cat '*'", commands("cat")),
        (Action("network", "example.org:443"), ["Network(example.org:443)"]),
        (Action("git_push", "mutirao/x", REMOTE), ["GitPush()"]),
    ],
    ids=str,
)
def test_always_stores_the_verb_and_subcommand_where_that_would_settle_it(action, stored):
    assert list(judge(action, profile="strict", allow=commands("cd"), ask=commands("rm")).always) == stored


PIECES = "git npm find sh env xargs python -c -m -exec test push x && | ; ( ) $( ` ' \" $x * > \\ é {} <<E"


@given(st.lists(st.sampled_from([*PIECES.split(), "\n"]), max_size=8).map(" ".join))
def test_whatever_the_text_strict_asks_and_what_always_offers_settles_it(command):
    decision = judge(command, profile="strict")

    assert decision.verdict == "ask"
    assert judge(command, profile="strict", allow=decision.always).verdict == ("allow" if decision.always else "ask")
