"""Parameters that are given as frames are read by their names."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_same_model, groups
from numpy.testing import assert_allclose

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture

X, Y = groups(200, 3, 2)
FRAME = pd.DataFrame(X * [1, 3, 9], columns=["a", "b", "c"])
TURNED = FRAME[["c", "a", "b"]]
MEANS = FRAME.groupby(Y).mean()

COVARIANCES = {
    "full": lambda frame: [part.cov() for _, part in frame.groupby(Y)],
    "tied": lambda frame: frame.cov(),
    "diag": lambda frame: frame.groupby(Y).var(),
}


@pytest.mark.parametrize("kind", COVARIANCES)
def test_known_parameters_keep_and_match_column_names(kind):
    given, plain = COVARIANCES[kind](TURNED), np.array(COVARIANCES[kind](FRAME))
    model = GaussianMixture.from_parameters([0.5, 0.5], MEANS, given, covariance_type=kind)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_allclose(model.covariances_, plain)
    assert_allclose(fastgmm.log_density(FRAME, MEANS, given, kind), fastgmm.log_density(FRAME, MEANS, plain, kind))
    with pytest.raises(ValueError, match="same order"):
        model.predict(TURNED)


def test_components_in_another_order_are_refused():
    weights, variances = pd.Series([0.3, 0.7]), COVARIANCES["diag"](FRAME)
    for name, given in (("weights", (weights[::-1], variances)), ("covariances", (weights, variances[::-1]))):
        with pytest.raises(ValueError, match=f"{name} has the index of means in another order"):
            GaussianMixture.from_parameters(given[0], MEANS, given[1], covariance_type="diag")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("cls", "name"), [(GaussianMixture, "precisions_init"), (BayesianGaussianMixture, "covariance_prior")]
)
def test_starting_precisions_and_priors_are_matched_by_name(cls, name):
    params = {"n_components": 2, "covariance_type": "tied", "init_params": "kmeans", "max_iter": 1, "random_state": 0}
    by_name, in_order = (cls(**params, **{name: given}).fit(FRAME) for given in (TURNED.cov(), FRAME.cov().to_numpy()))
    assert_same_model(by_name, in_order, 1e-10)
