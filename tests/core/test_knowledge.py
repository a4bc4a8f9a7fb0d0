"""Guides and skills, as people really save them."""

import pytest

from mutirao.core import guides, skills
from mutirao.core.guides import Page

SKILL = ".agents/skills/folder/SKILL.md"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_endings_give_the_same_skill(encoding, ending):
    saved = "---\nname: ação\ndescription: >\n  Ship\n  it.\n---\nBody\n".replace("\n", ending).encode(encoding)

    assert skills.parse(SKILL, guides.text_of(saved)) == skills.Skill(SKILL, "ação", "Ship it.", for_people=False)


@pytest.mark.parametrize(
    ("front_matter", "description"),
    [
        ("description: Use when: it fails", "Use when: it fails"),
        ("description: |-  # why\n  One: a\n\n  # Two\nlicense: MIT", "One: a # Two"),
        ("description:\n  On the\n  next lines", "On the next lines"),
        ("description: 'It''s # here' # not this", "It's # here"),
        ('description: "Say \\"hi\\"\n  \\u00e9\\ud800"', 'Say "hi" é\ufffd'),
        ('description: "C:\\path"', "C:\\path"),
        ('description: "Deploy" or "ship"', '"Deploy" or "ship"'),
        ("description: Fixes #12 # not this\n# nor this", "Fixes #12"),
        ("description: Outer\nmetadata:\n  description: Inner", "Outer"),
        ("  Description : Indented\n  license: MIT", "Indented"),
        ("description: " + "x" * 5000, "x" * 1023 + "…"),
        ("metadata:\n  description: Inner", ""),
    ],
    ids=lambda value: value[:30],
)
def test_odd_front_matter_is_read_as_it_was_meant(front_matter, description):
    skill = skills.parse(SKILL, f"\n--- \n{front_matter}\n---\ndescription: In the body\n---")

    assert (skill.name, skill.description) == ("folder", description)


def test_front_matter_must_open_the_file_and_be_closed():
    for text in ("Title\n---\ndescription: No\n---", "---\ndescription: No"):
        assert skills.parse(SKILL, text).description == ""


def test_guides_belong_to_their_folders_shallowest_first():
    paths = ["a/b/CLAUDE.md", "a/b/AGENTS.md", "z/.claude/CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"]

    found = guides.by_folder([*paths, "NOT_AGENTS.md", "two\nlines/AGENTS.md", "bad\udcff/AGENTS.md"])

    assert list(found.items()) == [
        ("", ["AGENTS.md", ".claude/CLAUDE.md"]),
        ("z", ["z/.claude/CLAUDE.md"]),
        ("a/b", ["a/b/AGENTS.md", "a/b/CLAUDE.md"]),
    ]


def test_imports_are_mentions_outside_code_that_stay_in_the_repository():
    text = (
        "@AGENTS.md\nSee @../docs/style.md#names, (@my\\ notes.md) and **@./last.md**.\n"
        "Not me@example.com, `a @span.md`, @/etc/passwd or @../../outside.md\n"
        "````\n```\n@fenced.md\n````\n@after.md"
    )

    found = guides.imports(Page("web/CLAUDE.md", text))

    assert found == ["web/AGENTS.md", "docs/style.md", "web/my notes.md", "web/last.md", "web/after.md"]


def test_a_cut_guide_says_where_each_file_goes_on():
    text = guides.render([Page("AGENTS.md", "one\ntwo\nthree"), Page("CLAUDE.md", "four")], room=10)

    assert text.startswith("one\ntwo\n[Cut here") and "three" not in text and "four" not in text
    assert "`base:AGENTS.md` with offset=3" in text and "`base:CLAUDE.md` with offset=1" in text
