"""Seeded tables of well separated groups, spoiled in the ways that real records are.

`table(seed)` draws one, and `Table.fault` says what a model has got wrong about it. For the share of default fits that
are right, run ``python tests/dirty.py FIRST_SEED N_SEEDS``.
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from fastgmm import GaussianMixture

STRAY = -1
"""The label of a row that is in no group."""

GAP = 5
"""Two centres are at least this many times the sum of the groups' greatest deviations apart."""


@dataclass
class Table:
    """Rows with known ``labels``. The groups differ in the first ``n_telling`` columns."""

    values: np.ndarray  # (n, d), before any are hidden or measured badly
    labels: np.ndarray
    n_telling: int
    covariance_type: str = "full"
    hazards: tuple[str, ...] = ()
    hidden: np.ndarray | None = None  # (n, d), the values that are missing
    errors: np.ndarray | None = None  # (n, d), the variances of the measurements
    mistakes: np.ndarray | float = 0.0  # what those measurements added
    counts: np.ndarray | None = None
    dtype: type = np.float64

    @property
    def n_groups(self):
        return self.labels.max() + 1

    @property
    def X(self):
        """What a fit is given."""
        X = (self.values + self.mistakes).astype(self.dtype)
        return X if self.hidden is None else np.where(self.hidden, np.nan, X)

    @property
    def n_components(self):
        """One for each group, and one for any strays."""
        return len(np.unique(self.labels))

    @property
    def deviations(self):
        """Those of each group in each column, (n_groups, d)."""
        groups = (self.values[self.labels == k] for k in range(self.n_groups))
        return np.array([(rows - rows[0]).std(0) for rows in groups])  # so a constant has exactly none

    def estimator(self, **params):
        """Return the default estimator for this table."""
        missing = "error" if self.hidden is None else "marginalize"
        own = {"covariance_type": self.covariance_type, "missing": missing, "random_state": 0}
        return GaussianMixture(self.n_components, **own | params)

    def fit(self, **params):
        """Return its default fit."""
        return self.estimator(**params).fit(self.X, sample_weight=self.counts, error_covariance=self.errors)

    def fault(self, model):
        """Return None if each group has a component of its own with about its deviations, and else what is wrong.

        The model is asked about the rows as they would be without scattered gaps and useless measurements.
        """
        unseen = np.zeros((self.n_groups, self.values.shape[1]), bool)  # columns that a group never shows
        if self.hidden is not None:
            unseen = np.array([self.hidden[self.labels == k].all(0) for k in range(self.n_groups)])
        errors = None if self.errors is None else np.broadcast_to(self.errors.min(0), self.errors.shape)
        found = model.predict(np.where(unseen[self.labels], np.nan, self.values), error_covariance=errors)
        for k, deviations in enumerate(self.deviations):
            is_member = self.labels == k
            is_found = found == (own := np.bincount(found[is_member]).argmax())
            if (overlap := (is_member & is_found).sum() / (is_member | is_found).sum()) < 0.9:
                return f"group {k} and its component share {overlap:.0%} of their rows"
            columns = np.flatnonzero(~unseen[k, : self.n_telling] & (deviations[: self.n_telling] > 0))
            ratios = np.sqrt(variances(model)[own, columns]) / deviations[columns]
            if len(columns) and not 0.75 < ratios.min() <= ratios.max() < 1.33:
                return f"group {k} has from {ratios.min():.2g} to {ratios.max():.2g} times its deviations"
        return None

    def append(self, *columns):
        """Add columns after the others."""
        self.values = np.column_stack([self.values, *columns])

    def rows(self, chosen):
        """Return the table of the ``chosen`` rows."""
        return replace(
            self, **{name: each[chosen] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        )


def variances(model):
    """Return the variance of each of a model's components in each column, (K, d)."""
    values = model.covariances_
    if model.covariance_type != "diag":
        values = np.diagonal(values, axis1=-2, axis2=-1)
    return np.broadcast_to(values, model.means_.shape)


def clean(rng, hazards):
    """Return Gaussian groups, as those of the ``hazards`` that are in `SHAPES` would have them."""
    K, d = rng.integers(2, 7), rng.choice([1, 2, 3, 4, 6, 10])
    sizes = rng.integers(60, 400, K) + 15 * d
    if "unequal_sizes" in hazards:
        sizes = (np.geomspace(40 + 10 * d, 8000, K) * rng.uniform(1, 1.5, K)).astype(int)[rng.permutation(K)]
    kind = "tied" if "tied" in hazards else "diag" if "diag" in hazards else "full"
    widths = np.exp(rng.uniform(0, np.log(300 if "unequal_widths" in hazards else 3), K))
    shapes = rng.uniform(0.25, 1, (K, 1, d)) * np.eye(d) * widths[:, None, None]
    if kind != "diag":
        shapes = shapes @ np.linalg.qr(rng.normal(size=(K, d, d)))[0]
    if kind == "tied":
        shapes, widths = shapes[[0] * K], widths[[0] * K]
    centres = np.zeros((K, d))
    for k in range(1, K):  # each wanders off from the one before, until it is clear of all
        centres[k] = centres[k - 1]
        while (np.linalg.norm(centres[:k] - centres[k], axis=1) < GAP * (widths[:k] + widths[k])).any():
            centres[k] += rng.normal(size=d) * 2 * (widths[k] + widths[k - 1]) / np.sqrt(d)
    labels = rng.permutation(np.repeat(np.arange(K), sizes))
    values = centres[labels] + np.einsum("ni,nij->nj", rng.normal(size=(len(labels), d)), shapes[labels])
    return Table(values, labels, d, kind, tuple(hazards))


# ---------------------------------------------------------------- how the values were read


def _to_nearest(values, steps):
    return np.rint(values / steps) * steps


def coarse_scale(table, rng):
    """The marks on the scale are up to a deviation of the narrowest group apart."""
    table.values = _to_nearest(table.values, table.deviations.min(0) * rng.uniform(0.3, 1, table.n_telling))


def two_instruments(table, rng):
    """Some rows were read ten times as finely as the rest."""
    is_fine = rng.random((len(table.values), 1)) < rng.uniform(0.1, 0.9)
    table.values = _to_nearest(table.values, table.deviations.min(0) * np.where(is_fine, 0.1, 1))


def instrument_for_each_group(table, rng):
    """Each group was read to a step that suits its own width."""
    table.values = _to_nearest(table.values, table.deviations[table.labels] * rng.uniform(0.3, 1))


def differences_of_readings(table, rng):
    """Each value is one rounded reading less another, so equal values differ in their last bits."""
    steps = table.deviations.min(0) * rng.uniform(0.3, 1)
    tare = _to_nearest(rng.uniform(0, 1000, table.values.shape) * steps, steps)
    table.values = _to_nearest(table.values + tare, steps) - tare


def saturation(table, rng):
    """A sensor cannot read the top few percent of the highest group."""
    column = table.values[:, rng.integers(table.n_telling)]
    highest = column[table.labels == table.labels[column.argmax()]]
    column[:] = np.minimum(column, np.quantile(highest, rng.uniform(0.95, 0.99)))


def exact_zeros(table, rng):
    """One group has exactly none of something that the others have."""
    column, k = table.values[:, 0], table.labels[table.values[:, 0].argmin()]
    column -= column[table.labels == k].min()
    column[table.labels == k] = 0


# ---------------------------------------------------------------- other columns


def log_counts(table, rng):
    table.append(np.log1p(rng.poisson(rng.uniform(2, 30), len(table.values))))


def total_column(table, rng):
    table.append(table.values[:, :2].sum(1))


def copied_column(table, rng):
    """A column appears again in another unit."""
    table.append(1.8 * table.values[:, 0] + 32)


def percentages(table, rng):
    """Three shares, to one decimal place, add up to about 100."""
    table.append((100 * rng.dirichlet([8, 5, 12], len(table.values))).round(1))


def timestamps(table, rng):
    """Whole seconds since 1970, over a year."""
    table.append(1.7e9 + np.sort(rng.integers(0, 365 * 86400, len(table.values))))


def ratings(table, rng):
    table.append(1 + rng.binomial(4, 0.6, len(table.values)))


def batch_number(table, rng):
    """It is the same in every row."""
    table.append(np.full(len(table.values), rng.integers(1000) / 10))


# ---------------------------------------------------------------- rows that do not belong


def sentinels(table, rng):
    """A code such as -999 stands for a few unknown values of one column."""
    column, rows = table.values[:, 0], rng.choice(len(table.values), rng.integers(3, 20), replace=False)
    column[rows], table.labels[rows] = 1 - 10 ** np.ceil(np.log10(np.abs(column).max()) + 1), STRAY


def slipped_decimal_points(table, rng):
    """A few values were typed thousands of times too large."""
    rows = rng.choice(len(table.values), rng.integers(1, 5), replace=False)
    columns = rng.integers(table.n_telling, size=len(rows))
    table.values[rows, columns] += 1000 * np.ptp(table.values, axis=0)[columns] * rng.uniform(1, 3, len(rows))
    table.labels[rows] = STRAY


def resubmitted_row(table, rng):
    """One row was entered up to ten times more."""
    n = len(table.values)
    rows = np.append(np.arange(n), np.full(rng.integers(2, 11), rng.integers(n)))
    table.values, table.labels = table.values[rows], table.labels[rows]


def files_end_to_end(table, rng):
    table.values, table.labels = table.values[table.labels.argsort(kind="stable")], np.sort(table.labels)


# ---------------------------------------------------------------- how the table was stored


def mixed_units(table, rng):
    table.values = table.values * 10 ** rng.uniform(-6, 6, table.values.shape[1])


def far_origin(table, rng):
    table.values = table.values + 1e7 * table.deviations.min(0) * rng.choice([-1, 1], table.values.shape[1])


def single_precision(table, rng):
    table.dtype, table.values = np.float32, table.values.astype(np.float32).astype(float)


# ---------------------------------------------------------------- what goes with the values


def frequencies(table, rng):
    table.counts = rng.geometric(0.4, len(table.values)).astype(float)


def scattered_gaps(table, rng):
    table.hidden = (rng.random(table.values.shape) < rng.uniform(0.03, 0.2)) & (table.labels != STRAY)[:, None]


def column_unknown_in_a_group(table, rng):
    """One more measurement was made of all the groups but one."""
    table.append(rng.normal(size=len(table.values)))
    table.hidden = np.zeros(table.values.shape, bool)
    table.hidden[table.labels == rng.integers(table.n_groups), -1] = True


def useless_measurements(table, rng):
    """The error bars are small, but for a few that dwarf the whole table."""
    bars, shape = 0.1 * table.deviations.min(0), table.values.shape
    is_useless = (rng.random(shape) < 0.01) & (table.labels != STRAY)[:, None]
    bars = np.where(is_useless, 20 * np.ptp(table.values[table.labels != STRAY], axis=0), bars)
    table.errors, table.mistakes = bars**2, bars * rng.normal(size=shape)


SHAPES = ["unequal_sizes", "unequal_widths", "diag", "tied"]

STAGES = [
    SHAPES[:1],
    SHAPES[1:],
    [coarse_scale, two_instruments, instrument_for_each_group, differences_of_readings, saturation, exact_zeros],
    [log_counts, total_column, copied_column, percentages, timestamps, ratings, batch_number],
    [sentinels, slipped_decimal_points, resubmitted_row, files_end_to_end],
    [mixed_units, far_origin, single_precision],
    [frequencies, scattered_gaps, column_unknown_in_a_group, useless_measurements],
]
"""A table has at most one hazard of each stage."""

HAZARDS = {getattr(hazard, "__name__", hazard): hazard for stage in STAGES for hazard in stage}

UNTRUE = [
    *({"tied", other} for other in ["exact_zeros", "sentinels", "slipped_decimal_points"]),
    *({"diag", other} for other in ["total_column", "copied_column", "percentages"]),
]
"""Hazards that cannot go together, since the covariance model would then be false."""


def table(seed, *hazards):
    """Return the table of a ``seed``, with the named ``hazards`` or else with about three that the seed draws."""
    rng = np.random.default_rng(seed)
    while not hazards:
        drawn = [stage[rng.integers(len(stage))] for stage in STAGES if rng.random() < 0.4]
        names = [getattr(hazard, "__name__", hazard) for hazard in drawn]
        hazards = [] if any(pair <= set(names) for pair in UNTRUE) else names
    result = clean(rng, hazards)
    for name in hazards:
        if name not in SHAPES:
            HAZARDS[name](result, rng)
    return result


def survey(seeds):
    """Print each wrong fit, and then how often each hazard was in one."""
    n_tried, n_wrong = Counter(), Counter()
    for seed in seeds:
        case = table(seed)
        try:
            fault = case.fault(case.fit())
        except ValueError as error:
            fault = repr(error)
        n_tried.update(["any", *case.hazards])
        if fault:
            n_wrong.update(["any", *case.hazards])
            print(seed, case.values.shape, case.n_components, *case.hazards, f"-- {fault}", flush=True)
    for name in [*HAZARDS, "any"]:
        print(f"{name:28}{n_wrong[name]:4} of {n_tried[name]:5} wrong")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, n_seeds = map(int, sys.argv[1:])
    survey(range(first, first + n_seeds))
