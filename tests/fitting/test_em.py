"""The EM loop on a batch of runs."""

from collections import deque

import numpy as np
from numpy.testing import assert_array_equal

from fastgmm.core.backend import get_backend
from fastgmm.core.covariance import Spherical
from fastgmm.core.mixture import Mixture
from fastgmm.core.rows import Rows
from fastgmm.data.dataset import InMemory
from fastgmm.fitting.acceleration import Accelerator
from fastgmm.fitting.e_step import EStep
from fastgmm.fitting.em import Run, Status, climb
from fastgmm.models.covariance_models import MODELS
from fastgmm.models.m_step import MaximumLikelihood

X = np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[50.0, 50.0]]]
E_STEP = EStep(InMemory(Rows(X)), get_backend("numba"))


def runs():
    def run(means, ridge, accelerator=None):
        start = Mixture(np.full(2, 0.5), np.array(means, float), Spherical(np.ones((2, 1))))
        return Run(start, MaximumLikelihood(MODELS["spherical"], np.full(2, ridge)), accelerator)

    return [run([[0, 0], [50, 50]], 0), run([[-1, 0], [1, 0]], 1e-3), run([[0, -1], [0, 1]], 1e-3, Accelerator())]


def test_runs_in_a_batch_end_as_they_do_alone_and_a_singular_one_stops_no_other():
    together, alone = runs(), runs()
    deque(climb(together, E_STEP, 1e-9, 100))
    assert [run.status for run in together] == [Status.SINGULAR, Status.CONVERGED, Status.CONVERGED]
    for run, expected in zip(alone, together, strict=True):
        deque(climb([run], E_STEP, 1e-9, 100))
        assert run.bounds == expected.bounds
        assert_array_equal(run.mixture.means, expected.mixture.means)
