"""What `fastgmm.plot` draws is read back from the axes and compared with the model."""

import io
import sys

import numpy as np
import pytest
import sklearn.mixture
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture, plot
from fastgmm.models.covariance_models import NAMES

Figure = pytest.importorskip("matplotlib.figure").Figure

X, SPECIES = load_iris(return_X_y=True)
KINDS = [(GaussianMixture, name) for name in NAMES] + [
    (kind, name)
    for kind in (BayesianGaussianMixture, sklearn.mixture.GaussianMixture)
    for name in ("full", "tied", "diag", "spherical")
]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(3, random_state=0).fit(X)


def matrices(model):
    (K, d), values = model.means_.shape, model.covariances_
    if model.covariance_type in ("tied", "EEE"):
        return np.tile(values, (K, 1, 1))
    return values if values.ndim == 3 else values.reshape(K, -1, 1) * np.eye(d)


@pytest.mark.parametrize(("kind", "name"), KINDS)
def test_ellipses_and_densities_are_the_models(kind, name):
    model = kind(n_components=3, covariance_type=name, random_state=0).fit(X)
    left, right = Figure().subplots(1, 2)
    columns, covariances = [3, 1], matrices(model)

    assert plot.ellipses(model, X, columns, coverage=0.8, ax=left) is left
    np.testing.assert_array_equal(left.collections[0].get_offsets(), X[:, columns])
    for line, mean, covariance in zip(left.lines, model.means_, covariances, strict=True):
        offsets = line.get_xydata() - mean[columns]
        distances = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(covariance[np.ix_(columns, columns)]), offsets)
        np.testing.assert_allclose(distances, stats.chi2(2).ppf(0.8), rtol=1e-9)

    assert plot.density(model, X, 2, ax=right) is right
    grid, drawn = right.lines[0].get_data()
    expected = stats.norm(model.means_[:, 2], np.sqrt(covariances[:, 2, 2])).pdf(grid[:, None]) @ model.weights_
    np.testing.assert_allclose(drawn, expected, rtol=1e-9)


def test_points_take_the_colour_of_their_component(model, ax):
    plot.ellipses(model, X, ax=ax)
    outlines = np.array([line.get_color() for line in ax.lines])
    np.testing.assert_array_equal(ax.collections[0].get_facecolors()[:, :3], outlines[model.predict(X), :3])


def test_names_select_columns_and_stay_text(ax):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", r"$\oops_$", "cost in $ or US$", "d"])
    model = GaussianMixture.from_labels(frame, np.array(["$x^$", "b", "c"])[SPECIES])
    plot.ellipses(model, frame, ("cost in $ or US$", 1), ax=ax)
    ax.figure.savefig(io.BytesIO())  # parsing either as mathematics would raise
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X[:, [2, 1]])
    assert ax.get_xlabel() == r"cost in \$ or US\$"
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$x^\$", "b", "c"]


def test_a_large_sorted_source_is_sampled_evenly(model, ax):
    rows = np.repeat(X, 2000, axis=0)
    plot.ellipses(model, lambda: iter(np.array_split(rows, 7)), max_rows=150, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X[:, :2])


def test_the_histogram_honours_weights_and_leaves_out_gaps(model, ax):
    gappy, weights, edges = X.copy(), np.arange(150) % 3, np.linspace(4, 8, 9)
    gappy[::4, 0] = np.nan
    plot.density(model, gappy, sample_weight=weights, bins=edges, ax=ax)
    repeated = np.repeat(gappy[:, 0], weights)
    expected = np.histogram(repeated[~np.isnan(repeated)], edges, density=True)[0]
    np.testing.assert_allclose(ax.patches[0].get_data().values, expected)


def test_rounded_values_give_no_comb(ax):
    values = np.tile(np.arange(240, dtype=np.uint8), 50)[:, None]
    heights = plot.density(GaussianMixture().fit(values), values, ax=ax).patches[0].get_data().values
    np.testing.assert_allclose(heights[heights > 0], 1 / 240)


def test_unused_components_are_not_drawn(ax):
    model = GaussianMixture.from_parameters([0.5, 0.5, 0], np.eye(3), np.ones(3), covariance_type="spherical")
    assert len(plot.ellipses(model, ax=ax).lines) == 2


def test_convergence(model, ax):
    passes, bounds = plot.convergence(model, label="plain", ax=ax).lines[0].get_data()
    assert list(bounds) == model.lower_bounds_
    assert (passes[0], passes[-1]) == (1, model.n_iter_)


@pytest.mark.parametrize("name", [None, "icl"])
def test_criterion_draws_the_table_and_rings_the_best(ax, name):
    result = fastgmm.select(X, [1, 2, 3, 4], ["tied", "full"], random_state=0)
    values = result.results_[name or "bic"]
    plot.criterion(result, name, ax=ax)
    assert [line.get_label() for line in ax.lines] == ["tied", "full"]
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], values.reshape(4, 2).T)
    assert ax.collections[0].get_offsets().tolist() == [[2, np.nanmin(values)]]
    with pytest.raises(ValueError, match="name must be one of bic, icl, aic;"):
        plot.criterion(result, "holdout", ax=ax)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: plot.ellipses(m, columns=(0, 4)), ValueError, "no column 4"),
        (lambda m: plot.ellipses(m, columns=(0, 1, 2)), ValueError, "two columns"),
        (lambda m: plot.ellipses(m.marginal([0])), ValueError, "Use fastgmm.plot.density"),
        (lambda m: plot.ellipses(m, X[:, :2]), ValueError, "expecting 4 features"),
        (lambda m: plot.ellipses(m, coverage=95), ValueError, "coverage"),
        (lambda m: plot.ellipses(m, X, max_rows=0), ValueError, "max_rows"),
        (lambda m: plot.ellipses(X, m), TypeError, "got ndarray"),
        (lambda m: plot.density(m, column="petal"), ValueError, "no column 'petal'"),
        (lambda m: plot.density(m, X * np.nan), ValueError, "no observed value"),
        (lambda m: plot.density(GaussianMixture()), NotFittedError, "not fitted"),
        (lambda m: plot.convergence(GaussianMixture.from_labels(X, SPECIES)), ValueError, "no pass of EM"),
        (lambda m: plot.criterion(m), TypeError, "fastgmm.select"),
    ],
)
def test_bad_input(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)


def test_missing_matplotlib_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot.convergence(model)
