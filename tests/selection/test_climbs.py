"""The climbs of a sweep give, from arrays, what each search gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import select
from fastgmm.fitting.search.candidates import Candidate
from fastgmm.fitting.search.search import Search
from fastgmm.selection import climbs, exploration

pytestmark = pytest.mark.filterwarnings("ignore:The best number of components")


def table(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70, 3)) + 4 * np.eye(3)[np.arange(70) % 3]
    if kind == "outliers":
        X[:2] = [[300, 0, 0], [0, -200, 50]]
    if kind == "uneven steps":
        X[:, 0] = np.log(np.r_[[1] * 8, [2] * 8, [3] * 8, rng.integers(10, 25, 46)])
    return X


@pytest.mark.parametrize("kind", ["plain", "outliers", "uneven steps"])
def test_faults_are_those_that_a_candidate_finds_itself(kind, monkeypatch):
    seen, keep_best = [], Search.keep_best
    monkeypatch.setattr(Search, "keep_best", lambda self, found: seen.extend(found) or keep_best(self, found))
    select(table(kind), random_state=0)
    assert len(seen) > 100 and any(each.has_faults for each in seen)
    assert kind != "outliers" or any(each.outlying.any() for each in seen)
    assert kind != "uneven steps" or any(each.sample.rounding.collapses(each.mixture).any() for each in seen)
    for each in seen:
        alone = Candidate(each.mixture, each.bound, each.model, each.ridge, each.sample)
        assert_array_equal(each.faulty, alone.faulty)
        assert_allclose(each.distances, alone.distances, rtol=1e-9)
        assert each.merit == pytest.approx(alone.merit)


@pytest.mark.parametrize("batch_numbers", [climbs.BATCH_NUMBERS, 500])
@pytest.mark.parametrize("kind", ["plain", "outliers"])
def test_the_table_is_that_of_searches_that_climb_alone(kind, batch_numbers, monkeypatch):
    def alone(search, origins, n_passes, resume=False):
        resumed = [search.best.mixture] if resume else []
        return search.take_best([*origins, *resumed], n_passes)

    options = {"covariance_types": ["EII", "VEI", "VVI", "EEE", "VEV", "VVV"], "random_state": 0}
    monkeypatch.setattr(climbs, "BATCH_NUMBERS", batch_numbers)
    ours = select(table(kind), range(1, 6), **options).results_
    monkeypatch.setattr(exploration, "take_best", alone)
    expected = select(table(kind), range(1, 6), **options).results_
    assert_array_equal(ours["status"], expected["status"])
    assert_allclose(ours["bic"], expected["bic"], rtol=1e-6)
