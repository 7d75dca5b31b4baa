"""Estimate the densities of some sets of rows, each by a mixture whose size is chosen as it grows.

A density needs no converged sweep. The mixture grows on a sample, from the splits of the size before and from k-means,
with a few passes for each size. Only the winner climbs on all the rows.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from math import log
from typing import Self

import numpy as np

from ..core.covariance import CannotBeFitted, SingularCovariance
from ..core.memory import check_size
from ..core.rows import Rows
from ..core.runtime import lazy
from ..core.stats import Array
from ..data.dataset import InMemory, concatenate
from ..data.loaded import LoadedData
from ..data.sampling import check_observed, excerpt_of
from ..estimators.attributes import attributes
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import backend_of, settings_of
from ..families import covariance_model
from ..fitting.blurs import rounding_in
from ..fitting.family import Result
from ..fitting.initialisation import by_first_column
from ..fitting.plans import Plan
from ..fitting.progress import Progress, SearchState
from ..fitting.run import Goal
from ..fitting.sample import ROWS_PER_PARAMETER, Sample
from ..fitting.search import stream
from ..fitting.settings import Settings
from ..fitting.stages import Fit
from ..fitting.starts import Start
from ..many.schedule import carry_out_all, numbers_held
from ..models.covariance_models import rows_needed
from ..models.rounding import Rounding, rows_looked_at
from ..selection.exploration import OK, Entry

SIZES = (1, 2, 3, 4, 6, 9, 13)
"""The numbers of components that ``n_components="auto"`` tries. One too many does a density little harm."""

PATIENCE = 2
"""It tries no more once so many sizes in a row have failed to beat the best."""

SAMPLE_ROWS = 4000
"""The fewest rows in the sample on which a mixture grows."""

GROWTH_PASSES = 6
"""Passes over the sample from each start."""

LAST_CLIMB = Goal(tol=5e-3, max_iter=100, accelerate=True, confirmations=1)
"""The climb on all the rows stops when so many nats are left to gain for each. More would change few answers."""

FINEST_SPREAD = 140
"""The ridge is that of a column whose spread is at most so many of the gaps between its values."""

SPIKE = 0.1
"""A component is a spike if one of its variances is less than this part of what the ties in that column call for."""


@np.errstate(invalid="ignore")
def _column_means(X: Array, weights: Array | None) -> Array:
    """Return the weighted mean of each column's observed values, or NaN if it has none."""
    is_seen, weights = np.isfinite(X), np.ones(len(X)) if weights is None else weights.astype(np.float64)
    return (weights @ np.where(is_seen, X, 0)) / (weights @ is_seen)


def _with_weights(rows: Rows) -> Rows:
    return replace(rows, weights=np.ones(len(rows))) if rows.weights is None else rows


def _chance_of_a_tie(X: Array) -> Array:
    """Return the chance that two different rows have the same value, for each column."""
    ordered, places = np.sort(X.T), np.arange(1, len(X))
    firsts = np.maximum.accumulate(np.where(ordered[:, 1:] == ordered[:, :-1], 0, places), axis=1)  # of equal values
    return 2 * (places - firsts).sum(1) / np.maximum((X == X).sum(0), 1) ** 2


def _bic(entry: Entry, weight: float) -> float:
    """Estimate the BIC that a mixture of the sample would have if it were fitted to rows of this total ``weight``."""
    best, part, n_parameters = entry.best, entry.search.sample.weight / weight, entry.n_parameters
    # BIC allows for the optimism of a fit with ample rows, which is a nat for each parameter, and not for any more.
    optimism = max(best.penalty - n_parameters, 0) + n_parameters * (1 - part)
    return n_parameters * log(weight) - 2 * (best.bound * weight - optimism / part)


@dataclass(order=True)
class Trial:
    """A mixture that has been tried. The least is the best."""

    is_unsound: bool  # whether a component has collapsed or has too few rows
    bic: float
    entry: Entry = field(compare=False)


@dataclass(eq=False)
class SampleOfPart(Sample):
    """A sample that is given the rounding of all the rows, which those of one part may be too few to show."""

    rounding: Rounding = field(kw_only=True)

    def _plan_rounding(self) -> Plan[Rounding]:
        yield from ()
        return self.rounding


class Densities:
    """Fits a mixture to each of some ``parts`` of the ``rows``, with the parameters of a ``template``.

    All the mixtures get the ridge and the rounding of the rows as a whole. Otherwise one whose own rows never vary in
    some column would be a spike there, and outbid the others for every row that has the same value.

    ``sizes`` and ``types`` are the numbers of components and the covariance types to choose from. None is `SIZES`.
    """

    def __init__(
        self,
        rows: Rows,
        parts: Sequence[Rows],
        template: GaussianMixture,
        sizes: Sequence[int] | None,
        types: Sequence[str],
        seed: int,
    ) -> None:
        self._parts = [_with_weights(part) for part in parts if len(part)]
        self._template, self._sizes, self._types, self._seed = template, sizes, types, seed
        self._backend, self._n_features = backend_of(template), rows.n_features
        self._simplest = min(types, key=lambda name: covariance_model(name).n_parameters(1, rows.n_features))
        check_observed(rows, sampled=False)
        self._excerpt = excerpt_of(InMemory(rows), rows_looked_at(rows.n_features))
        whole = Sample(self._excerpt, self._backend, len(rows))
        self._rounding = whole.rounding
        # A thin direction, such as that between two timestamps, may be all that tells outliers or classes apart.
        self._ridge = whole.ridge(template.reg_covar, whole.whole, FINEST_SPREAD * whole.rounding.spacings)

    @lazy
    def spread(self) -> tuple[Array, Array]:
        """The mean of all the rows, and their variance within the parts. Where that is zero, their whole variance."""
        whole = concatenate(self._parts)
        mean = _column_means(whole.X, whole.weights)
        deviations = np.vstack([part.X - _column_means(part.X, part.weights) for part in self._parts])
        within, overall = (_column_means(each**2, whole.weights) for each in (deviations, whole.X - mean))
        return mean, np.where(within > 1e-20 * overall, within, overall)

    def without_spikes(self, mixtures: Sequence[GaussianMixture]) -> Self | None:
        """Return densities with a ridge that forbids the spikes on tied values in these ``mixtures``, if they have any.

        A column's ridge is its variance within the mixtures, times the chance that two rows are tied in it.
        """
        each = [attributes(mixture).mixture() for mixture in mixtures]
        ties = _chance_of_a_tie(self._excerpt.X)
        ridge = np.mean([ties * m.covariance.overall(m.weights, m.means).variances[0] for m in each], axis=0)
        if self._template.reg_covar != "auto" or all((m.covariance.variances >= SPIKE * ridge).all() for m in each):
            return None
        wider = copy(self)
        wider._ridge = np.maximum(self._ridge, ridge)
        return wider

    def _padded(self, rows: Rows, weight: float) -> Rows:
        """Return the rows and ``2 d`` made-up ones of this total ``weight``, with their mean and the usual `spread`."""
        d, (overall, variances) = self._n_features, self.spread
        mean, steps = _column_means(rows.X, rows.weights) if len(rows) else overall, np.diag(np.sqrt(d * variances))
        made_up = np.where(np.isnan(mean), overall, mean) + np.vstack([steps, -steps])
        more = Rows(made_up, np.full(2 * d, weight / (2 * d)))
        return concatenate([replace(_with_weights(rows), row_numbers=None), more])

    def _estimator(self, n_components: int, covariance_type: str) -> GaussianMixture:
        estimator = copy(self._template)
        estimator.n_components, estimator.covariance_type = n_components, covariance_type
        return estimator

    def _settings(self, data: InMemory, n_components: int, covariance_type: str) -> Settings:
        (estimator := self._estimator(n_components, covariance_type))._validate_params()
        settings = settings_of(estimator, data.n_features)
        check_size(n_components, data.n_features, settings.family.model.scatter, data.n_jobs, data.n_rows)
        return replace(settings, family=settings.family.for_data(data))

    def _sample(self, data: LoadedData, weight: float, largest: Iterable[Settings]) -> Sample:
        """Return the rows on which to grow a mixture. They include any gross outliers, which need a component."""
        n_parameters = max(each.family.n_parameters(each.n_components, self._n_features) for each in largest)
        sample = Sample.draw(data, max(SAMPLE_ROWS, ROWS_PER_PARAMETER * n_parameters), self._seed, weight)
        if sample.n_all > len(sample.rows):
            sample = sample.with_worst_rows(data, sample.bulk)[0]
        return SampleOfPart(sample.rows, sample.backend, sample.n_all, sample.far, rounding=self._rounding)

    def _try(self, settings: Settings, sample: Sample, smaller: Entry | None) -> Plan[Entry]:
        """Climb a little from k-means, and from the splits of a ``smaller`` mixture."""
        search = settings.family.search(sample, settings.n_components, SearchState(self._seed), None)
        search.set_ridge(self._ridge)
        rng = stream(self._seed, settings.n_components)
        parent = smaller.best if smaller and smaller.has_fit and smaller.search.model is search.model else None
        starts = yield from search.plan_starts(rng, 1, search.model.scatter, few=parent is not None)
        if parent:
            starts += map(Start, (yield from search.resized(parent, 1, rng)))
        yield from search.explore(starts, GROWTH_PASSES)
        return Entry(settings, search)

    def _grow(self, settings: Settings, sizes: Sequence[int], sample: Sample, weight: float) -> Plan[Trial | None]:
        """Try each size in turn, and return the best mixture for rows of this total ``weight``."""
        entry, best, n_failures = None, None, 0
        for size in sizes:
            entry = yield from self._try(replace(settings, n_components=size), sample, entry)
            n_failures += 1
            if entry.has_fit:
                trial = Trial(entry.verdict() != OK, _bic(entry, weight), entry)
                if best is None or trial < best:
                    best, n_failures = trial, 0
            if n_failures == PATIENCE and self._sizes is None:
                break
        return best

    def plan(self, rows: Rows, dtype: np.dtype, n_jobs: int | None) -> Plan[GaussianMixture]:
        """Return the mixture of one part. If it has too few rows for one covariance, made-up ones fill the gap."""
        needed = rows_needed(self._n_features, covariance_model(self._simplest).scatter.matrices)
        sizes, types, seen = self._sizes, self._types, rows.weight
        if seen < needed:
            rows, sizes, types = self._padded(rows, needed - seen), [1], [self._simplest]
        weight = rows.weight
        sizes = sizes or [size for size in SIZES if size <= max(weight / needed, 1)]
        if len(rows) < sizes[0]:
            raise CannotBeFitted(f"Expected n_samples >= n_components, but they are {len(rows)} and {sizes[0]}.")
        sizes = [size for size in sizes if size <= len(rows)]
        data = InMemory(replace(rows, n_jobs=n_jobs))
        largest = {name: self._settings(data, sizes[-1], name) for name in types}
        sample = self._sample(loaded := LoadedData(data, self._backend), weight, largest.values())
        yield from sample.survey()
        trials = []
        for name in types:
            if best_of_type := (yield from self._grow(largest[name], sizes, sample, weight)):
                trials.append((best_of_type, name))
        if not trials:
            raise SingularCovariance
        trial, name = min(trials, key=lambda each: each[0])
        if self._sizes:  # with no freedom to add components, it matters where each one goes
            yield from trial.entry.search.improve()
        best, settings = trial.entry.best, trial.entry.settings
        blur = None if best.blur is None else rounding_in(best.blur, sample, best.mixture)
        start, progress = Result(best.mixture, self._ridge, blur=blur), Progress(stream(self._seed))
        result = yield from Fit(loaded, settings, progress, previous=start, sample=sample, goal=LAST_CLIMB).plan()
        result = replace(by_first_column(result, 0), weight=seen)  # made-up rows do not count
        attributes(mixture := self._estimator(settings.n_components, name)).write(result, dtype)
        return mixture

    def fit_each(self, parts: Sequence[Rows], dtype: np.dtype) -> list[GaussianMixture | CannotBeFitted]:
        """Carry out the `plan` of each part, small ones together and large ones on the threads."""
        d, most = self._n_features, max(self._sizes or SIZES)
        held = sum(numbers_held(settings_of(self._estimator(most, name), d), d, searches=True) for name in self._types)
        sizes, n_jobs = [len(part) * d for part in parts], self._template.n_jobs
        return carry_out_all(lambda job, own_jobs: self.plan(parts[job], dtype, own_jobs), sizes, held, n_jobs, None)
