"""The search's estimate of what a merge would lose, against the loss that the judge measures."""

import numpy as np
import pytest

from fastgmm import GaussianMixture
from fastgmm.core.backend import get_backend
from fastgmm.core.rows import Rows
from fastgmm.estimators.attributes import attributes
from fastgmm.families.gaussian.family import Gaussian
from fastgmm.families.gaussian.merges import merged
from fastgmm.fitting.plans import carry_out
from fastgmm.fitting.progress import SearchState
from fastgmm.fitting.sample import Sample
from fastgmm.models.covariance_models import MODELS

N = 20_000


@pytest.mark.parametrize(
    ("name", "gap", "ratio", "share", "error"),
    [
        *((name, gap, 1, 0.5, 0.02) for name in ("VVV", "EEE", "VVI", "VII") for gap in (3, 5, 12)),
        ("VVV", 4, 1, 0.05, 0.02),
        ("VVV", 0, 5, 0.5, 0.02),
        # It is rougher where both the means and the widths differ.
        ("VVI", 4, 3, 0.2, 0.2),
    ],
)
def test_the_estimate_is_near_the_measured_loss(name, gap, ratio, share, error):
    """The second group has this ``share`` of the rows, is ``gap`` deviations away, and is ``ratio`` times as wide."""
    y = np.arange(N) < share * N
    X = np.random.default_rng(0).normal(size=(N, 2)) * np.where(y, ratio, 1)[:, None] + np.outer(y, [gap, 0])
    sample, family = Sample(Rows(X), get_backend("numba"), N), Gaussian(model=MODELS[name])
    search = family.search(sample, 2, SearchState(0, ridge=np.full(2, 1e-9)), None)
    (two,) = carry_out(
        search.climb([attributes(GaussianMixture.from_labels(X, y, covariance_type=name)).mixture()], 50)
    )
    pairs, (cost,) = carry_out(search.merges(two))
    (one,) = carry_out(search.climb_from(carry_out(merged(two, [pairs])), 5))
    assert cost == pytest.approx(two.quality - one.quality, rel=error)
