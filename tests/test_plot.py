"""What `fastgmm.plot` draws is read back from the axes and compared with the model."""

import io
import sys
import tracemalloc
from itertools import combinations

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


def legend_names(ax):
    return [text.get_text().lstrip("\N{ZERO WIDTH SPACE}") for text in ax.get_legend().texts]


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
    assert legend_names(ax) == [r"\$x^\$", "b", "c"]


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


def test_labels_colour_a_sample_of_the_rows_and_no_ellipse(model, ax):
    labels = np.array(["$a^$", "_b", None])[SPECIES]
    plot.ellipses(model, np.repeat(X, 3, axis=0), labels=np.repeat(labels, 3), max_rows=150, ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert legend_names(ax) == [r"\$a^\$", "_b", "no label"]
    key = np.array([handle.get_color()[:3] for handle in ax.get_legend().legend_handles])
    np.testing.assert_array_equal(ax.collections[0].get_facecolors()[:, :3], key[SPECIES])
    assert not {tuple(line.get_color()[:3]) for line in ax.lines} & set(map(tuple, key))


@pytest.mark.parametrize("K", [1, 3, 12])
def test_each_ellipse_carries_its_number_apart_from_the_others(ax, K):
    model = GaussianMixture.from_parameters(
        np.ones(K) / K, np.zeros((K, 2)), 1 + np.arange(K) / 50, covariance_type="spherical"
    )
    plot.ellipses(model, ax=ax)
    assert [text.get_text() for text in ax.texts] == list(map(str, range(K)))
    for text, line in zip(ax.texts, ax.lines, strict=True):
        assert list(text.xy) in line.get_xydata().tolist()
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_noise_is_drawn_apart_in_dark_crosses(ax):
    rows = np.vstack([X, np.random.default_rng(0).uniform(0, 8, (30, 4))])
    model = GaussianMixture(3, noise=True, random_state=0).fit(rows)
    dots, crosses = plot.ellipses(model, rows, ax=ax).collections[:2]
    noise = model.predict(rows) == -1
    np.testing.assert_array_equal(dots.get_offsets(), rows[~noise, :2])
    np.testing.assert_array_equal(crosses.get_offsets(), rows[noise, :2])
    assert crosses.get_edgecolors()[:, :3].max() < 0.3 and "noise component" in legend_names(ax)


PICTURES = {
    "ellipses": lambda model, rows: plot.ellipses(model, rows, ax=Figure().subplots()),
    "uncertainty": lambda model, rows: plot.uncertainty(model, rows, ax=Figure().subplots()),
    "density": lambda model, rows: plot.density(model, rows, ax=Figure().subplots()),
    "density in 20 bins": lambda model, rows: plot.density(model, rows, bins=20, ax=Figure().subplots()),
    "density alone": lambda model, rows: plot.density(model, ax=Figure().subplots()),
    "ellipses alone": lambda model, rows: plot.ellipses(model, ax=Figure().subplots()),
    "pairs": lambda model, rows: plot.pairs(model, rows, (0, 1), axes=Figure().subplots(2, 2))[1, 0],
}


def triangles(ax):
    """Return the places of the marks on the frame, as fractions of it."""
    marks = [each for each in ax.collections if each.get_offset_transform() is ax.transAxes]
    return [place for each in marks for place in each.get_offsets().tolist()]


@pytest.mark.parametrize("far", [-1e3, 1e12])
@pytest.mark.parametrize("picture", PICTURES)
def test_a_far_row_is_marked_on_the_frame_and_squashes_nothing(picture, far):
    rows = np.vstack([X, [far, 3, 4, 1]])
    ax = PICTURES[picture](GaussianMixture.from_labels(rows, [*SPECIES, 3]), rows)
    ax.figure.savefig(io.BytesIO())
    low, high = ax.get_xlim()
    assert low < X[:, 0].min() and X[:, 0].max() < high and high - low < 2 * np.ptp(X[:, 0])
    assert {x for x, _ in triangles(ax)} == {far > 0}
    ax.set_xlim(-2e12, 2e12)
    assert triangles(ax) == []


@pytest.mark.parametrize("step", [1, 10])
def test_an_ellipse_that_a_far_row_inflates_squashes_nothing(step, ax):
    rows = np.vstack([X[::step], [1e3, 3, 4, 1]])
    plot.ellipses(GaussianMixture.from_labels(rows, [*SPECIES[::step], 2]), rows, ax=ax)
    assert np.ptp(ax.get_xlim()) < 2 * np.ptp(X[:, 0])


@pytest.mark.parametrize("rows", [X, X[:50], X[:3], X[:1]], ids=len)
def test_with_nothing_far_all_rows_and_ellipses_are_in_view(model, ax, rows):
    plot.ellipses(model, rows, (2, 3), ax=ax)
    points = np.vstack([rows[:, 2:], *(line.get_xydata() for line in ax.lines)])
    assert all(ax.viewLim.contains(*point) for point in points) and ax.get_autoscale_on()


def test_the_rare_values_of_a_flag_stay_in_view():
    rows = np.c_[np.arange(150) == 7, X]
    assert PICTURES["pairs"](GaussianMixture.from_labels(rows, SPECIES), rows).get_xlim()[1] > 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("picture", ["density", "density alone", "pairs"])
def test_a_constant_that_dwarfs_its_spread_can_be_drawn(picture):
    rows = np.c_[np.full(150, 1e18), X]
    low, high = PICTURES[picture](GaussianMixture.from_labels(rows, SPECIES), rows).get_xlim()
    assert low < 1e18 < high


def test_a_spike_does_not_flatten_the_density(ax):
    model = GaussianMixture.from_parameters([0.99, 0.01], [0, 1], [1, 1e-12])
    assert stats.norm.pdf(0) < plot.density(model, ax=ax).get_ylim()[1] < 3 * stats.norm.pdf(0)


@pytest.mark.parametrize("own", [False, True])
def test_responsibilities_blend_the_colours(model, ax, own):
    resp = model.predict_proba(X) if own else np.random.default_rng(0).dirichlet([1, 1, 1], 150)
    plot.ellipses(model, lambda: [np.repeat(X, 2, axis=0)], resp=own or np.repeat(resp, 2, axis=0), max_rows=150, ax=ax)
    outlines = np.array([line.get_color()[:3] for line in ax.lines])
    np.testing.assert_allclose(ax.collections[0].get_facecolors()[:, :3], resp @ outlines, atol=1e-12)


def test_uncertain_rows_are_larger_and_on_top(model, ax):
    points, values = plot.uncertainty(model, X, (2, 3), ax=ax).collections[0], 1 - model.predict_proba(X).max(1)
    np.testing.assert_allclose(points.get_array(), np.sort(values))
    assert points.get_offsets()[-1].tolist() == X[values.argmax(), 2:].tolist()
    assert points.get_sizes()[-1] > 3 * points.get_sizes()[0]


def test_pairs_puts_each_column_on_one_scale(model):
    columns, gappy = [3, 0, 2], np.where(np.arange(4) == 0, np.nan, X)
    grid = plot.pairs(model, gappy, columns, axes=Figure().subplots(3, 3))
    np.testing.assert_array_equal(grid[2, 0].collections[0].get_offsets(), X[:, [3, 2]])
    assert grid[1, 0].get_ylim() == grid[1, 1].get_xlim() == grid[2, 1].get_xlim()
    assert [ax.get_xlabel() for ax in grid[2]] == ["column 3", "column 0", "column 2"] and not grid[0, 1].get_visible()
    x, y = grid[2, 2].lines[0].get_data()
    np.testing.assert_allclose(y, np.exp(model.marginal([2]).score_samples(x)))


def test_a_model_of_one_column_draws_a_vector(model, ax):
    petals = model.marginal([2])
    assert plot.density(petals, X[:, 2], bins=7, ax=ax).patches[0].get_data().edges[[0, -1]].tolist() == [1, 6.9]
    assert len(plot.pairs(petals, X[:, 2], axes=Figure().subplots(squeeze=False))[0, 0].lines) == 4


def test_the_density_of_many_components_takes_little_memory_and_misses_no_peak(ax):
    rng, K = np.random.default_rng(0), 150
    model = GaussianMixture.from_parameters(np.ones(K) / K, rng.normal(size=K), 10 ** rng.uniform(-12, 0, K))
    tracemalloc.start()
    x, y = plot.density(model, ax=ax).lines[0].get_data()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * K * len(x) / 2
    np.testing.assert_allclose(np.interp(model.means_[:, 0], x, y), np.exp(model.score_samples(model.means_)), 0.01)


def test_convergence_of_a_blurred_fit_ends_level(ax):
    ratings = np.random.default_rng(0).normal(3, 0.8, (1000, 1)).round()
    blurred = GaussianMixture(4, init_params="kmeans", random_state=0).fit(ratings)
    bounds = plot.convergence(blurred, ax=ax).lines[0].get_ydata()
    assert abs(bounds[-1] - bounds[-2]) < 1e-3 < blurred.lower_bound_ - bounds[-1]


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
    assert ax.collections[-1].get_offsets().tolist() == [[2, np.nanmin(values)]]
    with pytest.raises(ValueError, match="name must be one of bic, icl, aic;"):
        plot.criterion(result, "holdout", ax=ax)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_criterion_fills_only_the_markers_of_converged_fits(ax, exhaustive):
    result = fastgmm.select(X, [1, 2, 3], ["tied", "full"], random_state=0, exhaustive=exhaustive)
    table = result.results_
    plot.criterion(result, ax=ax)
    assert table["converged"].all() == exhaustive
    assert {line.get_markerfacecolor() for line in ax.lines} == {"white"}
    filled = [point for each in ax.collections if len(each.get_facecolors()) for point in each.get_offsets().tolist()]
    assert sorted(filled) == sorted(np.c_[table["n_components"], table["bic"]][table["converged"]].tolist())
    assert ("hollow" in ax.get_xlabel()) != exhaustive


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_criterion_gives_each_model_a_colour_and_its_legend_covers_no_line(layout):
    result = fastgmm.select(X, [1, 2, 3], random_state=0)
    ax = plot.criterion(result, ax=Figure((5, 4), layout=layout).subplots())
    ax.figure.draw_without_rendering()
    assert len({tuple(line.get_color()) for line in ax.lines}) == 14
    box = ax.get_legend().get_window_extent()
    assert ax.transData.transform((3, 0))[0] < box.x0 and ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1)
    assert ax.get_xticks().tolist() == [1, 2, 3]
    assert 10 <= np.sum(result.results_["bic"] < ax.get_ylim()[1]) < 42


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: plot.ellipses(m, columns=(0, 4)), ValueError, "no column 4"),
        (lambda m: plot.ellipses(m, columns=(0, 1, 2)), ValueError, "two columns"),
        (lambda m: plot.ellipses(m.marginal([0])), ValueError, "Use fastgmm.plot.density"),
        (lambda m: plot.ellipses(m, X[:, :2]), ValueError, "expecting 4 features"),
        (lambda m: plot.ellipses(m, coverage=95), ValueError, "coverage"),
        (lambda m: plot.ellipses(m, X, max_rows=0), ValueError, "max_rows"),
        (lambda m: plot.ellipses(m, labels=SPECIES), ValueError, "need X"),
        (lambda m: plot.ellipses(m, X, labels=SPECIES[1:]), ValueError, "length 150"),
        (lambda m: plot.ellipses(m, X, labels=SPECIES, resp=True), ValueError, "not both"),
        (lambda m: plot.ellipses(m, X, resp=X), ValueError, "resp has 4 columns"),
        (lambda m: plot.pairs(m, axes=[[None]]), ValueError, r"shape \(4, 4\)"),
        (lambda m: plot.pairs(GaussianMixture().fit(np.tile(X, 4))), ValueError, "16 columns, too many"),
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
