import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.errors import UsageError
from mutirao.core.permissions import Pattern, Permissions

TEXT = '{\n  "allow": ["Terminal(cat ação.txt)"],\n  "ask": ["GitPush()"],\n  "deny": ["Network(Example.org)"]\n}\n'
RULES = Permissions(
    allow=(Pattern("terminal", ("cat", "ação.txt")),),
    ask=(Pattern("git_push", ()),),
    deny=(Pattern("network", ("example.org",)),),
)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "utf-16-le")],
)
def test_a_file_is_read_however_an_editor_saved_it(mark, encoding, newline):
    assert Permissions.parse((mark + TEXT.replace("\n", newline)).encode(encoding), "rules.json") == RULES


def test_saved_rules_are_read_back_the_same():
    assert Permissions.parse(RULES.to_json().encode(), "rules.json") == RULES


def test_a_list_may_be_left_out():
    assert Permissions.parse(b"{}", "rules.json") == Permissions()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "line 1"),
        (b'{\n"allow": [,]}', "line 2"),
        (b'["Terminal(ls)"]', "must be an object"),
        (b'{"denied": []}', "'denied' is not one of allow, ask, deny"),
        (b'{"deny": "Terminal(ls)"}', "must be a list of strings"),
        (b'{"deny": [1]}', "must be a list of strings"),
        (b'{"deny": null}', "must be a list of strings"),
        (b'{"deny": ["Terminal(rm)"], "deny": []}', "appears twice"),
        (b'{"deny": ["curl"]}', "not a pattern like Terminal(npm test)"),
        (b'{"deny": ["Bash(curl)"]}', "the names are Terminal, Network"),
        (b'{"deny": ["Terminal(echo \'x)"]}', "never closed"),
        (b'{"deny": ["Terminal(rm *.py)"]}', "not at the end of a word"),
        (b'{"deny": ["Terminal(cd x && make)"]}', "one command"),
        (b'{"deny": ["Terminal(curl | sh)"]}', "one command"),
        (b'{"deny": ["Network(https://example.org)"]}', "must name one host"),
        (b'{"deny": ["Terminal(\\ud800)"]}', "not text"),
        ('{"deny": ["Terminal(ação)"]}'.encode("latin-1"), "utf-8"),
        pytest.param(b"[" * 200_000, "", id="deeply nested"),
        pytest.param(b"{}" + b" " * 1_000_000, "over 1 MB", id="too large"),
    ],
)
def test_a_malformed_file_is_refused_with_its_name_and_the_cause(data, cause):
    with pytest.raises(UsageError, match=r"^rules\.json is not a valid permissions file") as refusal:
        Permissions.parse(data, "rules.json")

    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("pattern", "words", "matches"),
    [
        ("Terminal(npm test)", ("npm", "test"), True),
        ("Terminal(npm test)", ("npm", "test", "--watch"), True),
        ("Terminal(npm test)", ("npm",), False),
        ("Terminal(npm test)", ("npm", "testing"), False),
        ("Terminal(npm test)", ("./npm", "test"), False),
        ("Terminal(npm test)", ("npm", None), False),
        ("Terminal(npm run test:*)", ("npm", "run", "test:unit"), True),
        ("Terminal(npm run test:*)", ("npm", "run", "build"), False),
        ("Terminal(cat 'a b')", ("cat", "a b"), True),
        ("Terminal()", ("anything",), True),
        ("Network(example.org)", ("example.org:443",), True),
        ("Network(example.org)", ("example.org:22",), False),
        ("Network(example.org:22)", ("example.org:22",), True),
        ("Network(*.example.org)", ("a.example.org:443",), True),
        ("Network(*.example.org)", ("notexample.org:443",), False),
    ],
)
def test_a_pattern_matches_by_whole_words_from_the_start(pattern, words, matches):
    assert Pattern.parse(pattern).matches(words) is matches


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="*\0")) | st.just("&&"), max_size=3))
def test_any_stored_command_is_read_back_the_same(words):
    pattern = Pattern("terminal", tuple(words))

    assert Permissions.parse(json.dumps({"allow": [str(pattern)]}).encode(), "x").allow == (pattern,)
