"""Finding the incomplete rows, and grouping them by the columns that they observe."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgmm.core.rows import Rows


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 8, 9, 16])
def test_incomplete_rows_are_found(d, order):
    X = np.ones((2_400_000 // d, d), np.float32, order)  # several blocks
    X[np.random.default_rng(d).random(X.shape) < 0.02] = np.nan
    positions, observed = Rows(X, missing=True).incomplete
    assert_array_equal(positions, np.flatnonzero(np.isnan(X).any(1)))
    assert_array_equal(observed, np.packbits(~np.isnan(X[positions]), axis=1))


def test_patterns_hold_each_row_once_and_keep_the_rare_ones_together():
    X = np.ones((9, 3))
    X[[1, 4, 8], 0] = X[2, 1] = X[5] = np.nan
    complete, common, rare = Rows(X, missing=True).patterns(fewest=2)
    assert [group.index.tolist() for group in (complete, common)] == [[0, 3, 6, 7], [1, 4, 8]]
    assert (complete.columns, common.columns.tolist(), sorted(rare.index)) == (None, [1, 2], [2, 5])
    assert [group.missing for group in (complete, common, rare)] == [False, False, True]
