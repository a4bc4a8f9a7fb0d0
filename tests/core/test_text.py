import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutirao.core.text import clip, decode, fenced, one_line, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J", "\\x1b[2J"),
        ("a\rb\x08\x9b", "a\\rb\\x08\\x9b"),
        ("a\u202eb\u2066", "a\\u202eb\\u2066"),
        ("a\u200bb\U000e0041", "a\\u200bb\\U000e0041"),
        ("ação\t世界 👩\u200d💻\n", "ação\t世界 👩\u200d💻\n"),
    ],
)
def test_characters_that_redraw_reorder_or_hide_are_spelled_out(text, shown):
    assert printable(text) == shown


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp"])))
def test_no_control_character_is_printed_but_tab_and_newline(text):
    assert {c for c in printable(text) if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} <= {"\t", "\n"}


def test_any_bytes_become_text_that_can_be_stored():
    assert decode(b"a\x00b\xff") == "a\ufffdb\ufffd"


def test_clipping_keeps_both_ends_and_counts_the_rest():
    assert clip("0123456789", 6) == "01\n[... 4 characters left out ...]\n6789"
    assert clip("012345", 6) == "012345"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a\n  b", "a b"),
        ("0123456789x", "012345678…"),
        pytest.param("ls" + " " * 500 + "; rm x", "ls ; rm x", id="words after a long gap"),
    ],
)
def test_a_shortened_line_never_drops_words_without_saying_so(text, line):
    assert one_line(text, 10) == line


def test_nothing_in_a_fenced_block_can_close_it():
    assert fenced("a\n````\nb") == "`````\na\n````\nb\n`````"
