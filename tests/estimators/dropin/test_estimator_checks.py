"""scikit-learn's checks of any estimator."""

import pytest
from sklearn.utils import estimator_checks, get_tags

from fastgmm import BayesianGaussianMixture, GaussianMixture

ESTIMATORS = [GaussianMixture(), BayesianGaussianMixture(), GaussianMixture(missing="marginalize")]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_common_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_skip=None, on_fail=None)
    unpassed = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    assert len(results) > 40
    assert unpassed.keys() <= {"check_array_api_input"}, unpassed  # skipped unless SCIPY_ARRAY_API is set
    assert not any(result["status"] == "failed" for result in results)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("check", ["check_dataframe_column_names_consistency", "check_param_validation"])
def test_checks_that_scikit_learn_keeps_for_its_own_estimators(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_tags_are_true():
    assert [get_tags(estimator).input_tags.allow_nan for estimator in ESTIMATORS] == [False, False, True]
    assert not any(get_tags(estimator).array_api_support for estimator in ESTIMATORS)


def test_a_subclass_has_its_defaults_checked_against_its_own_constraints():
    class Stricter(GaussianMixture):
        _parameter_constraints = GaussianMixture._parameter_constraints | {"tol": [int]}

    with pytest.raises(ValueError, match="'tol' parameter of Stricter must be"):
        Stricter().fit([[0], [1]])
