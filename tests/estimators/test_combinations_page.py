"""docs/combinations.md against the code: it shows every refusal, and each cell holds with the default settings."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from cases import groups

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture
from fastgmm.estimators.combinations import LOW_RANK, REFUSALS, SHARED

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PAGE = (Path(__file__).parents[2] / "docs" / "combinations.md").read_text(encoding="utf-8")
HEADER, _, *GRID = (
    [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", PAGE)
)

X, Y = groups(160, 3, 2, separation=5)
START = GaussianMixture.from_labels(X, Y)
SEED = {"random_state": 0}

PARAMETERS = {
    'covariance_type="lowrank"': {"covariance_type": "lowrank", "rank": 1},
    "shrinkage": {"shrinkage": 5.0},
    "noise": {"noise": True},
    'backend="torch"': {"backend": "torch"},
    'missing="marginalize"': {"missing": "marginalize"},
    'assignment="hard"': {"assignment": "hard"},
    "precisions_init": {"precisions_init": START.precisions_},
    'fixed={"means": [...]}': {"fixed": {"means": [0]}, "warm_start": True},
    'fixed={"weights": [...]}': {"fixed": {"weights": [0]}, "warm_start": True},
    'fixed={"covariances": [...]}': {"fixed": {"covariances": [0]}, "warm_start": True},
}
ARGUMENTS = {
    "error_covariance": {"error_covariance": np.full(X.shape, 0.1)},
    "sample_weight": {"sample_weight": 1 + Y},
    "labels": {"labels": np.where(np.arange(len(X)) < 40, Y, -1)},
}


def new(params):
    return GaussianMixture(2, **SEED | params)


def fitted(params, given):
    rows, model = X.copy(), new(params | {"fixed": ()} if "warm_start" in params else params)
    rows[::9, 0] = np.nan if "missing" in params else rows[::9, 0]
    model.fit(rows, **given)
    for name in params.get("fixed", ()):
        start = getattr(model, f"{name}_")[0]
        assert np.array_equal(getattr(model.set_params(**params).fit(rows**3, **given), f"{name}_")[0], start)
    return model


def without_type(params):
    return {name: value for name, value in (SEED | params).items() if name != "covariance_type"}


def saved(model):
    model.save(file := io.BytesIO())
    return fastgmm.load(io.BytesIO(file.getvalue()))


CALLS = {  # each takes the constructor's parameters, and what is given with the rows
    "BayesianGaussianMixture": lambda p, g: BayesianGaussianMixture(n_components=2, **SEED | p).fit(X, **g),
    "partial_fit": lambda p, g: new(p).partial_fit(X, **g).partial_fit(X, **g),
    "from_labels": lambda p, g: GaussianMixture.from_labels(X, Y, **SEED, **p, **g),
    "from_stats": lambda p, g: GaussianMixture.from_stats(START.statistics(X, **g), **p),
    "from_parameters": lambda p, g: GaussianMixture.from_parameters(
        START.weights_, START.means_, START.covariances_, **p
    ),
    "select": lambda p, g: fastgmm.select(X, [2], p.get("covariance_type", "full"), **without_type(p), **g),
    "fit_groups": lambda p, g: fastgmm.fit_groups(new(p), X, np.arange(len(X)) % 2, **g),
    "bootstrap": lambda p, g: fastgmm.bootstrap(fitted(p, g), X, 2, 0, **g),
    "likelihood_ratio_test": lambda p, g: fastgmm.likelihood_ratio_test(X, 1, n_resamples=2, **SEED, **p, **g),
    "predict_top": lambda p, g: fitted(p, g).predict_top(X, 2, **g),
    "summary": lambda p, g: str(fitted(p, g).summary(X, **g)),
    "statistics": lambda p, g: fitted(p, g).statistics(X, groups=Y, **g),
    "adapt": lambda p, g: fitted(p, g).adapt(X, update=("weights", "means"), **g),
    'adapt(update="covariances")': lambda p, g: fitted(p, g).adapt(X, update="covariances", **g),
    "impute": lambda p, g: fitted(p, g).impute(X, **g),
    "tail_probability": lambda p, g: fitted(p, g).tail_probability(X, n_draws=50, **g),
    "sample, cdf, quantile": lambda p, g: (m := fitted(p, g)).cdf(m.quantile(0.3) + m.sample(3)[0][:, 0]),
    "marginal, condition": lambda p, g: fitted(p, g).marginal([0, 1]).condition([0], [1.0]),
    "reorder, save": lambda p, g: saved(fitted(p, g).reorder([1, 0])),
    "to_sklearn": lambda p, g: fitted(p, g).to_sklearn(),
}


@pytest.mark.parametrize(
    ("row", "column", "answer"),
    [(row, *cell) for row, *cells in GRID for cell in zip(HEADER[1:], cells, strict=True) if cell[1] != "-"],
)
def test_each_cell_of_the_grid_is_true(row, column, answer):
    assert {row, column} <= {*PARAMETERS, *ARGUMENTS, *CALLS} and answer in ("yes", "**no**")
    params, given = (table.get(row, {}) | table.get(column, {}) for table in (PARAMETERS, ARGUMENTS))
    if "backend" in params:
        pytest.importorskip("torch")
    if answer == "yes":
        assert CALLS.get(row, fitted)(params, given) is not None
    else:
        with pytest.raises(ValueError, match="cannot be combined with"):
            CALLS.get(row, fitted)(params, given)


def test_the_page_lists_every_refusal_and_no_other():
    cells = [
        ({row, column}, answer) for row, *answers in GRID for column, answer in zip(HEADER[1:], answers, strict=True)
    ]
    shown = {frozenset(pair) for pair, answer in cells if answer == "**no**"}
    # Of the covariance types that share a part, the grid has only the low-rank one.
    assert shown == {frozenset((first, LOW_RANK if second == SHARED else second)) for first, second, _ in REFUSALS}
    assert {row[0] for row in GRID} == {*PARAMETERS, *ARGUMENTS, *CALLS} - {HEADER[-1]}
