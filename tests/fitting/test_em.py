"""The EM loop on a batch of runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.core.rows import Rows
from fastgmm.data.dataset import InMemory
from fastgmm.fitting.e_step import EStep
from fastgmm.fitting.em import climb
from fastgmm.fitting.run import Goal, Run, Status
from fastgmm.models.covariance_models import MODELS
from fastgmm.models.m_step import MaximumLikelihood

X = np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[50.0, 50.0]]]
E_STEP = EStep(InMemory(Rows(X)), get_backend("numba"))


def runs(accelerate):
    def run(means, ridge):
        start = Mixture(np.full(2, 0.5), np.array(means, float), Spherical(np.ones((2, 1))))
        m_step = MaximumLikelihood(MODELS["spherical"], np.full(2, ridge))
        return Run(start, m_step, E_STEP, Goal(1e-9, 100, accelerate))

    return [run([[-1, 0], [1, 0]], 1e-3), run([[0, 0], [50, 50]], 0), run([[0, -1], [0, 1]], 1e-2)]


@pytest.mark.parametrize("accelerate", [False, True])
def test_runs_in_a_batch_end_as_they_do_alone_and_a_singular_one_stops_no_other(accelerate):
    together, alone = runs(accelerate), runs(accelerate)
    climb(together)
    assert [run.status for run in together] == [Status.CONVERGED, Status.SINGULAR, Status.CONVERGED]
    for run, expected in zip(alone, together, strict=True):
        climb([run])
        assert_allclose(run.bounds, expected.bounds, rtol=1e-12)
        assert_allclose(run.mixture.means, expected.mixture.means, rtol=1e-10)
