"""Only `CannotBeFitted` skips a group or a resample. Any other error may be a bug, and is raised."""

import numpy as np
import pytest
from cases import groups

from fastgmm import GaussianMixture, bootstrap, fit_groups, likelihood_ratio_test
from fastgmm.core.covariance import CannotBeFitted
from fastgmm.data.loaded import LoadedData
from fastgmm.fitting.em import Batch

pytestmark = pytest.mark.filterwarnings("ignore:The result rests on only")

X = groups(240, 2, 2, separation=8)[0]
WHICH = np.repeat(np.arange(4), [70, 60, 50, 60])


def skipped_groups():
    models = fit_groups(GaussianMixture(2, random_state=0), X, WHICH)
    assert list(models) == [0, 1, 3]
    return list(models.skipped.values())


def failed_refits():
    return list(bootstrap(GaussianMixture(2, random_state=0).fit(X), X, 12, random_state=0).failures)


def failed_simulations():
    return list(likelihood_ratio_test(X, 1, n_resamples=12, random_state=0).failures)


JOBS = {  # each call, and the rows of those of its jobs that are to fail
    "groups": (skipped_groups, lambda rows: len(rows) == 50),
    "bootstrap": (failed_refits, lambda rows: rows.weights is not None and rows.weights[0] == 0),
    "likelihood ratio": (failed_simulations, lambda rows: rows.X[0, 0] > X[:, 0].mean() and rows.X[0, 0] not in X),
}


@pytest.fixture(params=["in its own preparation", "in a shared pass"])
def fail(request, monkeypatch):
    """Return a function that makes the work on some rows raise an error."""

    def on(is_chosen, error):
        init, step = LoadedData.__init__, Batch.step

        def check(loaded):
            if is_chosen(loaded.data.rows):
                raise error("Planted.")

        if request.param == "in a shared pass":
            monkeypatch.setattr(Batch, "step", lambda self: ([check(run.rows) for run in self.runs], step(self))[1])
        else:
            monkeypatch.setattr(LoadedData, "__init__", lambda self, *args: init(self, *args) or check(self))

    return on


@pytest.mark.parametrize(("call", "is_chosen"), JOBS.values(), ids=JOBS)
def test_what_cannot_be_fitted_is_skipped_with_its_reason(call, is_chosen, fail):
    fail(is_chosen, CannotBeFitted)
    assert call() == ["Planted."]


@pytest.mark.parametrize("error", [ValueError, np.linalg.LinAlgError])
@pytest.mark.parametrize(("call", "is_chosen"), JOBS.values(), ids=JOBS)
def test_any_other_error_is_raised(call, is_chosen, error, fail):
    fail(is_chosen, error)
    with pytest.raises(error, match=r"^Planted\.$"):
        call()
