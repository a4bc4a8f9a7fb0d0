"""Writing to a terminal. Whatever a model or a repository wrote stays plain text."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

lazy from rich.console import Console
lazy from rich.text import Text

from mutirao.core.text import Span, printable


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self._file = sys.stderr if stderr else sys.stdout
        self.is_live = self._file.isatty()

    @cached_property
    def console(self) -> Console:
        return Console(file=self._file, markup=False, emoji=False, highlight=False)

    def line(self, text: str = "", style: str = "") -> None:
        self.spans((text, style))

    def spans(self, *spans: Span, end: str = "\n") -> None:
        if self.is_live:
            self.console.print(styled(spans), end=end, soft_wrap=True)
        else:
            text = printable("".join(span if isinstance(span, str) else span[0] for span in spans))
            self._file.write(text.encode(self._file.encoding, "replace").decode(self._file.encoding) + end)
            self._file.flush()

    def field(self, label: str, text: str, style: str = "") -> None:
        """A labelled value. Its later lines are indented, so none can pass for a line of ours."""
        self.spans((f"  {label:<9} ", "dim"), (text.replace("\n", "\n" + " " * 12), style))

    def table(self, rows: Sequence[Sequence[Span]]) -> None:
        cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
        widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
        spans: list[Span] = []
        for *others, last in cells:
            spans += [(text.ljust(width + 2), style) for (text, style), width in zip(others, widths, strict=False)]
            spans += last, "\n"
        self.spans(*spans, end="")

    @contextmanager
    def busy(self, text: str) -> Iterator[None]:
        if self.is_live:
            with self.console.status(styled([text])):
                yield
        else:
            yield


def styled(spans: Sequence[Span]) -> Text:
    pairs = ((span, "") if isinstance(span, str) else span for span in spans)
    return Text.assemble(*((printable(text), style) for text, style in pairs))
