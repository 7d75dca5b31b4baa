"""Results as tables: aligned text in a terminal, and HTML in a notebook. Users' names stay text in both."""

import html
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


def format_cell(value: Any, digits: int = 4) -> str:
    """Return a value as one line. Floats get ``digits`` significant digits, or all of their whole part."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return "-"
        return f"{number:.0f}" if 10 ** (digits - 1) - 0.5 <= abs(number) < 1e15 else f"{number:#.{digits}g}"
    # Line breaks and terminal escape codes in a name are shown, not obeyed.
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))


def _width(text: str) -> int:
    """Return the number of terminal columns that ``text`` takes."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _pad(text: str, width: int, left: bool) -> str:
    spaces = " " * (width - _width(text))
    return text + spaces if left else spaces + text


@dataclass(frozen=True)
class Table:
    """Rows of cells, each shown by `format_cell`, with an optional ``header``, ``title`` above and ``note`` below.

    The first ``n_labels`` columns are aligned left, and the rest right. Without rows it is just its text.
    """

    rows: Sequence[Sequence[Any]] = ()
    header: Sequence[Any] = ()
    title: str = ""
    note: str = ""
    n_labels: int = 1

    def _cells(self) -> list[list[str]]:
        return [[format_cell(value) for value in row] for row in (self.header, *self.rows) if len(row)]

    def text(self) -> str:
        """Return the table as aligned lines."""
        cells = self._cells()
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        if len(self.header):
            cells.insert(1, ["-" * width for width in widths])
        lines = ["  ".join(_pad(cell, widths[j], j < self.n_labels) for j, cell in enumerate(row)) for row in cells]
        return "\n".join(line.rstrip() for line in (format_cell(self.title), *lines, format_cell(self.note)) if line)

    def html(self) -> str:
        """Return the table as HTML, with all of its text escaped."""
        lines = []
        for i, row in enumerate(self._cells()):
            tag = "th" if i == 0 and len(self.header) else "td"
            cells = (
                f'<{tag} style="text-align: {"left" if j < self.n_labels else "right"}">{html.escape(cell)}</{tag}>'
                for j, cell in enumerate(row)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        title, note = html.escape(format_cell(self.title)), html.escape(format_cell(self.note))
        parts = [
            f"<p><strong>{title}</strong></p>" if title else "",
            f"<table>{''.join(lines)}</table>" if lines else "",
            f"<p>{note}</p>" if note else "",
        ]
        # These classes keep MathJax from reading the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Report:
    """A result that shows itself as its `tables`. A dataclass that inherits this needs ``repr=False``."""

    def tables(self) -> list[Table]:
        """Return the tables to show, in order."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.html() for table in self.tables())
