import asyncio
import re
from itertools import combinations
from types import SimpleNamespace

import pytest
from markupsafe import Markup

from mutirao.core import artifacts as art
from mutirao.repo.mirror import Mirror
from mutirao.store.rows import Budget
from mutirao.views import facts
from mutirao.web import diffs, drawings
from mutirao.web.templates import environment


def patch(*rows, path="a.txt", hunk="@@ -1 +1 @@"):
    return path, path, "\n".join([f"diff --git a/{path} b/{path}", "--- a", "+++ b", hunk, *rows, ""]).encode()


def shown(file):
    return [(kind, old, new, Markup(re.sub("<[^>]*>", "", html)).unescape()) for kind, old, new, html in file.lines]


def test_each_kind_of_change_that_git_reports_is_named_and_counted(repo):
    before = {"moved": "1\n2\n3\n", "image": b"\0a", "script": "x\n", "tool": "y\n", "link": "z\n", "gone": "g\n"}
    repo.write(before | {"dos": "a\n", "unix": "b\r\n", "cut": "c\n"})
    (repo.path / "tool").chmod(0o755)
    old = repo.commit({})
    repo.git("mv", "moved", "arrived")
    repo.git("rm", "link", "gone")
    (repo.path / "link").symlink_to("cut")
    (repo.path / "script").chmod(0o755)
    (repo.path / "tool").chmod(0o644)
    new = repo.commit({"image": b"\0b", "dos": "a\r\n", "unix": "b\n", "cut": "c", "empty": ""})

    files = {file.path: file for file in diffs.read(asyncio.run(Mirror(repo.path / ".git").patches(old, new)))}

    assert {path: (file.notes, file.added, file.removed) for path, file in files.items()} == {
        "arrived": (["was moved"], 0, 0),
        "image": (["binary"], 0, 0),
        "script": (["executable"], 0, 0),
        "tool": (["no longer executable"], 0, 0),
        "link": (["type changed", "symbolic link"], 1, 1),
        "gone": (["deleted"], 0, 1),
        "empty": (["new"], 0, 0),
        "dos": (["adds CRLF"], 1, 1),
        "unix": (["removes CRLF"], 1, 1),
        "cut": ([], 1, 1),
    }
    assert shown(files["dos"])[1:] == [("removed", 1, None, "a"), ("added", None, 1, "a")]
    assert shown(files["cut"])[-1] == ("hunk", None, None, "\\ No newline at end of file")


def test_lines_are_numbered_from_each_hunk_even_where_they_look_like_headings():
    rows = " same", "--- old", "+++ new", "+diff --git a b", "@@ -20,2 +30 @@ def f():", "-gone", " end"

    (file,) = diffs.read([patch(*rows, hunk="@@ -5,2 +7,3 @@")])

    assert [line for line in shown(file) if line[0] != "hunk"] == [
        ("same", 5, 7, "same"),
        ("removed", 6, None, "-- old"),
        ("added", None, 8, "++ new"),
        ("added", None, 9, "diff --git a b"),
        ("removed", 20, None, "gone"),
        ("same", 21, 30, "end"),
    ]


@pytest.mark.parametrize("path", ["a.py", "a.html", "a.md", "unknown"])
def test_highlighting_keeps_every_character_and_lets_no_markup_through(path):
    code = ['\ufeff"""<script>alert(1)</script>', "", "\t&amp; \x1b[2J\u202e\rx", '""" <b onclick="x">']

    (file,) = diffs.read([patch(*(f"+{row}" for row in code), path=path, hunk="@@ -0,0 +1,4 @@ <i>")])

    assert [text for *_, text in shown(file)[1:]] == [*code[:2], "\t&amp; \\x1b[2J\\u202e\\rx", code[3]]
    assert not re.search(r'<(?!span class="\w">|/span>)', "".join(line.html for line in file.lines))


def test_each_side_of_a_diff_is_highlighted_by_itself():
    (file,) = diffs.read([patch('-"""', "+import os", path="a.py")])

    assert file.lines[-1].html == '<span class="k">import</span> os'


def test_a_diff_says_what_it_leaves_out_and_still_counts_it():
    long, many = patch("+" + "x" * 2999), patch(*["+x"] * diffs.MAX_LINES)

    files = diffs.read([long, many, *[patch("+y")] * diffs.MAX_FILES])

    assert len(files) == diffs.MAX_FILES
    assert sum(len(file.lines) for file in files) == diffs.MAX_LINES
    assert files[0].lines[-1].html.endswith("x [1,000 more characters]")
    assert (files[1].added, files[1].notes) == (diffs.MAX_LINES, ["3 more lines are only in the patch"])
    assert (files[2].added, files[2].notes) == (1, ["2 more lines are only in the patch"])


@pytest.mark.parametrize(
    ("source", "visible"),
    [
        ("<!-- hidden -->", "&lt;!-- hidden --&gt;"),
        ("[unused]: /hidden", "[unused]: /hidden"),
        ("&#x202e;", "\\u202e"),
        ("```sh hidden <words>\nls\n```", "hidden &lt;words&gt;"),
        (f"{'> ' * 200}hidden", "hidden"),
        ("|a|\n|-|\n|b|hidden|", "hidden"),
        ("<b>" * 30_000, "<pre>&lt;b&gt;"),
        ("**Keeps** __init__, _a_ and 2*3*4", "<strong>Keeps</strong> __init__, _a_ and 2*3*4"),
    ],
    ids=["comment", "reference", "entity", "fence", "nesting", "extra cell", "huge", "code"],
)
def test_markdown_hides_nothing_from_the_person_who_approves_it(source, visible):
    assert visible in environment.filters["markdown"](source)


def test_ordinary_markdown_is_set_as_such():
    html = environment.filters["markdown"]("# Plan\n\n1. *One* &amp; `two`\n2. x\n\n```sh\nls\n```\n\n|a|\n|-:|\n|b|")

    assert all(tag in html for tag in ("<h1>", "<ol>", "<em>", "<code", "<td>"))


def test_projects_of_one_name_are_told_apart():
    sources = ("/srv/a/shop", "/srv/b/shop", "https://git.invalid/a/shop", "/srv/a/blog")
    projects = [SimpleNamespace(id=source, name=source[-4:], source=source) for source in sources]

    assert list(facts.project_names(projects).values()) == [
        "shop (srv/a)",
        "shop (b)",
        "shop (git.invalid/a)",
        "blog",
    ]


def test_a_budget_promises_no_dollar_limit_where_the_price_is_unknown():
    spent = Budget(project_id="", scope="", max_usd=5, max_steps=200, max_tokens=1000, unpriced_tokens=7)

    assert "1,000 tokens" in facts.allowance(spent) and "$" not in facts.allowance(spent)


def modules(**uses):
    return [art.Module(name, name, "sh", "", tuple(art.Use(one, "") for one in used)) for name, used in uses.items()]


def test_a_module_is_drawn_above_those_it_uses_and_inside_the_system():
    context = art.C4Diagram(1, "Shop", (art.Outsider("P", "", ("a", "unknown")),), (art.Outsider("O", "", ("c",)),))

    drawing = drawings.system(modules(c="", a="bc", b="c"), context)

    top, height, name = drawing.boundary
    assert [box.node.name for box in sorted(drawing.boxes, key=lambda box: box.y)] == list("PabcO")
    assert [box.node.name for box in drawing.boxes if top < box.y < top + height] == list("abc")
    assert (name, len(drawing.arrows)) == ("Shop", 5)


def test_a_wide_architecture_wraps_and_no_box_covers_another_or_an_arrow():
    people = tuple(art.Outsider(f"P{number}", "", ("z",)) for number in range(5))
    context = art.C4Diagram(1, "", people, (art.Outsider("O", "", ("a",)),))

    drawing = drawings.system(modules(a="bcdefghz", **dict.fromkeys("bcdefgh", "z"), z=""), context)

    def covers(box, x, y):
        return box.x <= x <= box.x + drawings.WIDTH and box.y <= y <= box.y + drawings.HEIGHT

    assert drawing.width < 1000
    assert not any(covers(one, other.x, other.y) for one, other in combinations(drawing.boxes, 2))
    lanes = re.findall(r"([\d.]+),(\d+) V(\d+)", " ".join(drawing.arrows))
    assert len(lanes) > 5
    for x, start, end in lanes:
        assert 0 < float(x) < drawing.width
        assert not any(covers(box, float(x), y) for box in drawing.boxes for y in range(int(start), int(end), 20))
