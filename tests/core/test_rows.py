"""Indices that leave few rows out, and the search for incomplete rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgmm.core.all_but import AllBut
from fastgmm.core.rows import Rows


def test_all_but_some_rows_is_cut_as_its_array_is():
    index, want = AllBut(2, 14, np.array([2, 3, 7, 9, 10, 13])), np.array([4, 5, 6, 8, 11, 12])
    assert len(index) == len(want)
    for which in [slice(a, b) for a in range(8) for b in range(8)] + [slice(None, None, 2), np.array([5, 0, -2])]:
        assert_array_equal(index[which], want[which])
        assert_array_equal(index[which][1:], want[which][1:])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 8, 9, 16])
def test_incomplete_rows_are_found(d, order):
    X = np.ones((2_400_000 // d, d), np.float32, order)  # several blocks
    X[np.random.default_rng(d).random(X.shape) < 0.02] = np.nan
    positions, observed = Rows(X, missing=True).incomplete
    assert_array_equal(positions, np.flatnonzero(np.isnan(X).any(1)))
    assert_array_equal(observed, np.packbits(~np.isnan(X[positions]), axis=1))
