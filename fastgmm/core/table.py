"""Results as tables: aligned text in a terminal, and HTML in a notebook. Users' names stay text in both."""

import html
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

MOST_ROWS, MOST_COLUMNS, LINE = 40, 24, 100
"""The clusters and the columns of data that a report shows, and the characters in a line of their means."""


def format_cell(value: Any) -> str:
    """Return a value as one line. Floats get four significant digits, or all of their whole part."""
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
        return f"{number:.0f}" if 999.5 <= abs(number) < 1e15 else f"{number:#.4g}"
    # Line breaks and terminal escape codes in a name are shown, not obeyed.
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))


def format_count(count: float) -> str:
    """Return a total weight, with no decimals if it is whole."""
    return f"{count:.0f}" if count % 1 == 0 and count < 1e15 else format_cell(count)


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Return "1 column" or "2 columns"."""
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def format_estimate(mean: float, deviation: float) -> str:
    """Return "mean (deviation)", with three digits of the deviation and the mean to the same place."""
    if not (0 < deviation < math.inf and math.isfinite(mean)):
        return f"{mean:.6g} ({deviation:.3g})"
    place = math.floor(math.log10(deviation)) - 2
    if place >= -8 and max(abs(mean), deviation) < 1e10:
        return f"{mean:z.{max(0, -place)}f} ({deviation:.{max(0, -place)}f})"
    digits = min(16, max(0, math.floor(math.log10(abs(mean) or deviation)) - place))
    return f"{mean:.{digits}e} ({deviation:.2e})"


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


def heaviest(weights: np.ndarray) -> np.ndarray:
    """Return the positions of the clusters to show, in order: all, or the heaviest if there are very many."""
    return np.sort(np.argsort(-weights, kind="stable")[:MOST_ROWS])


def moments_tables(
    kind: str, names: Sequence[Any], columns: Sequence[str] | None, means: np.ndarray, deviations: np.ndarray
) -> list[Table]:
    """Lay out the ``means`` and ``deviations`` (K, d) of clusters of some ``kind``, in tables that fit on a line."""
    d = means.shape[1]
    titles = (list(columns) if columns else [f"column {j}" for j in range(d)])[:MOST_COLUMNS]
    cells = [[title, *map(format_estimate, means[:, j], deviations[:, j])] for j, title in enumerate(titles)]
    grid = [[kind, *names], *cells]  # a list for each column of the table
    if len(titles) > max(4, len(names)):  # a long table reads better than a wide one
        grid = [["", *titles], *([f"{kind} {name}", *row] for name, *row in list(zip(*grid, strict=True))[1:])]
    widths = [2 + max(_width(format_cell(cell)) for cell in column) for column in grid]
    parts: list[list[int]] = []
    for j in range(1, len(grid)):
        if not parts or sum(widths[i] for i in parts[-1]) + widths[j] > LINE:
            parts.append([0])
        parts[-1].append(j)
    tables: list[Table] = []
    for part in parts:
        header, *rows = zip(*(grid[j] for j in part), strict=True)
        title = "" if tables else "Means (standard deviations)"
        note = f"The first {len(titles)} of {d} columns are shown." if len(titles) < d and part is parts[-1] else ""
        tables.append(Table(rows, header, title, note))
    return tables
