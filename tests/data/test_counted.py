"""Rows that count for nothing are left out of a data set, whatever its source."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from large_cases import assert_close, assert_same_stats, blobs, estimator, ragged
from numpy.testing import assert_array_equal

from fastgmm import GaussianMixture, cluster_stats
from fastgmm.data import stream
from fastgmm.data.dataset import Reading, fingerprint
from fastgmm.data.sampling import everything, sample
from fastgmm.data.sources import open_data

X, WEIGHTS, CLUSTERS = blobs()
STORES = {"memory": lambda X: X, "function": ragged, "dask": lambda X: da.from_array(X, (200, 3))}
every_store = pytest.mark.parametrize("store", STORES.values(), ids=STORES)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", 600)


@every_store
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_harmful_rows_of_weight_zero_are_dropped(store, value):
    spoilt, kept = X.copy(), WEIGHTS > 0
    spoilt[~kept, 1] = value
    data = open_data(store(spoilt), Reading(), WEIGHTS, CLUSTERS)
    doubled = data.changed(lambda rows: replace(rows, labels=2 * rows.labels))
    counted = doubled.counted().changed(lambda rows: replace(rows, labels=rows.labels + 1))
    expected = open_data(X[kept], Reading(), WEIGHTS[kept], 2 * CLUSTERS[kept] + 1)
    assert (counted.n_rows, data.n_rows) == (kept.sum(), len(X))
    assert fingerprint(counted) == fingerprint(expected)


@every_store
def test_fits_scores_and_statistics_ignore_nan_in_a_row_of_weight_zero(store):
    spoilt, resp = store(np.where(WEIGHTS[:, None] > 0, X, np.nan)), np.eye(3)[CLUSTERS]
    model, expected = (estimator(GaussianMixture).fit(rows, sample_weight=WEIGHTS) for rows in (spoilt, X))
    assert_close(model, expected)
    assert model.score(spoilt, sample_weight=WEIGHTS) == pytest.approx(model.score(X, sample_weight=WEIGHTS), 1e-12)
    for stats in (cluster_stats(spoilt, CLUSTERS, WEIGHTS), cluster_stats(spoilt, None, WEIGHTS, resp=resp)):
        assert_same_stats(stats, cluster_stats(X, CLUSTERS, WEIGHTS))


@every_store
def test_rows_with_no_value_are_dropped(store):
    holed, kept = X.copy(), WEIGHTS > 0
    holed[~kept], holed[::5, 0] = np.nan, np.nan
    counted, expected = (open_data(rows, Reading(missing=True)).counted() for rows in (store(holed), holed[kept]))
    assert_array_equal(everything(counted).X, holed[kept])
    assert_array_equal(sample(counted, 50, seed=1).X, sample(expected, 50, seed=1).X)
    with pytest.raises(ValueError, match="No row counts"):
        everything(open_data(store(X * np.nan), Reading(missing=True)).counted())


@every_store
def test_ordinary_rows_of_weight_zero_keep_their_place(store):
    data = open_data(store(X), Reading(missing=True), WEIGHTS)
    assert fingerprint(data.counted()) == fingerprint(data)
    assert (plain := open_data(store(X), Reading())).counted() is plain


@every_store
def test_an_error_counts_the_rows_that_were_dropped(store):
    spoilt = X.copy()
    spoilt[WEIGHTS == 0], spoilt[2345, 2] = np.nan, np.nan
    with pytest.raises(ValueError, match=r"NaN .* in row 2345 .* column 2"):
        open_data(store(spoilt), Reading(), WEIGHTS).counted().fold(lambda rows: [rows.check_finite()])
