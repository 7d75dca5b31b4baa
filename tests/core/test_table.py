from xml.etree import ElementTree

import numpy as np
import pytest

from fastgmm.core.table import Report, Table, format_cell


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "0.5000"),
        (np.float32(12.3456), "12.35"),
        (999.96, "1000"),
        (-1234567.8, "-1234568"),
        (1.5e-7, "1.500e-07"),
        (np.int64(7), "7"),
        (np.True_, "yes"),
        (np.nan, "-"),
        (-np.inf, "-inf"),
        (None, ""),
        ("a\nb\x1b[2J", "a\\nb\\x1b[2J"),
    ],
)
def test_cells(value, text):
    assert format_cell(value) == text


def test_text_is_aligned_with_wide_characters_too():
    table = Table([["身長", 1.5], ["x", 20]], ["column", "mean"], "Title", "Note")
    assert table.text().splitlines() == [
        "Title",
        "column   mean",
        "------  -----",
        "身長    1.500",
        "x          20",
        "Note",
    ]


def test_names_stay_text_in_html():
    name = '<b>a & "b"</b>'

    class Result(Report):
        def tables(self):
            return [Table([[name]], [name], name, name)]

    page = ElementTree.fromstring(Result()._repr_html_())
    assert list(page.itertext()) == [name] * 4
    assert repr(Result()).count(name) == 4
