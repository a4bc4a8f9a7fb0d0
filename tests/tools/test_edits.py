import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.edits import EditRefused, lines_of, replace


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (codecs.BOM_UTF8 + b"a\r\n", "a", "é", codecs.BOM_UTF8 + "é\r\n".encode()),
        (b"\xe9 one \xff", "one", "two", b"\xe9 two \xff"),
        ("\ufeffa\r\nb".encode("utf-16-le"), "a\nb", "é\nb", "\ufeffé\r\nb".encode("utf-16-le")),
        ("\ufeffa".encode("utf-16-be"), "a", "b", "\ufeffb".encode("utf-16-be")),
        (b"f(a.*)", "(a.*)", r"\1\g<0>", rb"f\1\g<0>"),
    ],
)
def test_an_edit_keeps_the_encoding_and_the_line_endings(before, old, new, after):
    assert replace(before, old, new).content == after


@given(st.binary().filter(lambda data: b"MARK" not in data), st.binary().filter(lambda data: b"MARK" not in data))
def test_no_byte_outside_the_match_changes(before, after):
    assert replace(b" " + before + b"MARK" + after, "MARK", "new").content == b" " + before + b"new" + after


@pytest.mark.parametrize(
    ("content", "old", "new", "refusal"),
    [
        (b"x\ny\nx\n", "x", "z", "occurs 2 times, at lines 1, 3"),
        (b"x\nx\nx\n", "x\nx", "z", "occurs 2 times, at lines 1, 2"),
        (b"x\n" * 30, "x", "z", "occurs 30 times, at lines 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and later"),
        (b"x", "", "z", "is empty"),
        (b"x", "x", "x", "nothing to change"),
        (b"x\r\ny", "x\r\ny", "x\ny", "nothing to change"),
        (b"apples\n", "0123", "z", "nothing there resembles it"),
        (b"", "x", "z", "nothing there resembles it"),
    ],
)
def test_an_edit_that_is_not_clear_is_refused_with_the_reason(content, old, new, refusal):
    with pytest.raises(EditRefused, match=refusal):
        replace(content, old, new)


def test_a_near_miss_shows_the_nearest_region():
    content = b"filler\n" * 50 + b"def total(items):\n\treturn sum(items)\n" + b"filler\n" * 50

    with pytest.raises(EditRefused) as raised:
        replace(content, "def total(items):\n    return sum(items)", "")

    assert "\n51\tdef total(items):\n52\t\treturn sum(items)\n" in str(raised.value)
    assert str(raised.value).count("filler") == 4


def test_every_occurrence_is_replaced_on_request():
    edit = replace(b"y\nx x\r\nx\n", "x", "a\nb", everywhere=True)

    assert (edit.content, edit.line, edit.replaced) == (b"y\na\r\nb a\r\nb\r\na\nb\n", 2, 3)


@pytest.mark.parametrize(("occurrences", "new"), [(1_000_000, "y"), (5000, "y" * 5000)], ids=["places", "text"])
def test_an_edit_too_large_for_the_engine_to_hold_is_refused(occurrences, new):
    with pytest.raises(EditRefused, match="too large"):
        replace(b"x\n" * occurrences, "x", new, everywhere=True)


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"", []),
        (b"\n", [""]),
        (b"\xef\xbb\xbfa\r\nb\r\n", ["a", "b"]),
        (b"a\x0cb\nc", ["a\x0cb", "c"]),
        (b"a\0", None),
    ],
)
def test_lines_are_counted_as_git_counts_them(content, lines):
    assert lines_of(content) == lines
