"""Find a good maximum of the likelihood for every covariance model and number of components."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.parameters import Mixture, SingularCovariance
from ..core.rows import Rows
from ..core.stats import ClusterStats, convert
from ..core.threads import ordered_sum
from ..data.dataset import Dataset, InMemory
from ..estimators.gaussian import GaussianMixture
from ..fitting.acceleration import Accelerator
from ..fitting.em import Run, climb
from ..fitting.passes import Passes
from ..models import criteria
from ..models.covariance import MODELS
from ..models.ridge import choose_ridge
from ..models.update import MaximumLikelihood
from .screening import COLLAPSED, OK, TOO_FEW, Screen, has_room
from .starts import Partitions, splits

TRIAL_PASSES = 8
"""Every start gets this many passes, and then the most promising one is carried on."""

ATTEMPTS = 3
"""Starts that are carried on, if each in turn ends in a fault."""

SPLITS = 4
"""Starts made by splitting a component of the next smaller fit."""

FLOAT32_NOISE = 1e-6
"""The mean log-likelihood of float32 rows may jitter by this much for ever."""

THREADED = 20_000
"""Numbers in the data, below which fits are mostly Python and threads would only queue for the interpreter."""


@dataclass(frozen=True)
class Fit:
    """The outcome for one unfitted ``estimator``. A sound one has a ``run``, and the full ``stats`` of its E-step."""

    estimator: GaussianMixture
    status: str
    run: Run | None = None
    stats: ClusterStats | None = None

    @property
    def bound(self) -> float:
        """The mean log-likelihood, or minus infinity."""
        return self.run.bound if self.run else -np.inf

    def n_parameters(self, n_features: int) -> int:
        """Return the number of free parameters."""
        return criteria.count_parameters(self.estimator._model, self.estimator.n_components, n_features)


class Sweep:
    """A search on ``rows`` in memory, with the parameters of ``template``. All its fits share one ridge."""

    def __init__(self, rows: Rows, template: GaussianMixture, most_components: int, rng: np.random.RandomState) -> None:
        self._template, self._backend = template, template._backend()
        self._n_jobs = template.n_jobs if rows.X.size >= THREADED else 1
        self.data = InMemory(replace(rows, n_jobs=1))
        filled = rows
        if rows.missing:  # only the starts see these values
            one = GaussianMixture(missing="marginalize", backend=template.backend, n_jobs=rows.n_jobs, random_state=0)
            filled = replace(rows, X=one.fit(rows.X, sample_weight=rows.weights).impute(rows.X), missing=False)
        self._partitions = Partitions(filled, self._backend, most_components, rng)
        self.ridge = choose_ridge(template.reg_covar, self._partitions.draw(most_components, 1)[0], self.data.dtype)
        self._screen = Screen(rows.X, self._partitions.whole, self.ridge)

    def _climb(self, estimator: GaussianMixture, run: Run, data: Dataset, tol: float, max_iter: int) -> Run:
        passes = Passes(data, self._backend, estimator._model.scatter, estimator._hard)
        deque(climb(run, passes, MaximumLikelihood(estimator._model, self.ridge), tol, max_iter), maxlen=0)
        return run

    def converge(self, estimator: GaussianMixture, mixture: Mixture, data: Dataset, tol: float) -> Fit:
        """Run EM from ``mixture`` on ``data``, and judge the result."""
        tol = max(tol, FLOAT32_NOISE) if data.dtype == np.float32 else tol
        try:
            run = Run(mixture, accelerator=Accelerator() if estimator.accelerate else None)
            self._climb(estimator, run, data, tol, estimator.max_iter)
        except SingularCovariance:
            return Fit(estimator, COLLAPSED)
        run.accelerator = None  # its history is large
        passes = Passes(data, self._backend, "full", estimator._hard)
        stats = passes.expectation(run.mixture.components(), self.ridge).stats
        assert stats is not None
        status = self._screen.status(estimator._model, run.mixture, stats)
        return Fit(estimator, status, run, stats) if status == OK else Fit(estimator, status)

    def _trials(self, estimator: GaussianMixture, starts: Iterable[ClusterStats], tol: float) -> Iterator[Run]:
        model = estimator._model
        update = MaximumLikelihood(model, self.ridge)
        for start in starts:
            stats = replace(start, squares=convert(start.squares, model.scatter))
            try:
                # Finding shared axes from nothing takes many rounds. From the pooled ones, EM turns them as it goes.
                turning = model.turns_axes
                rough = replace(update, model=MODELS["VEE"]).maximise(stats, None) if turning else None
                mixture = update.maximise(stats, rough)
                yield self._climb(estimator, Run(mixture), self.data, tol, min(TRIAL_PASSES, estimator.max_iter))
            except SingularCovariance:
                continue

    def _improve(self, fit: Fit, starts: Iterable[ClusterStats]) -> Fit:
        """Return the better of ``fit`` and what the best of ``starts`` leads to."""
        estimator, weight = fit.estimator, self.data.rows.weight
        if not has_room(estimator._model, estimator.n_components, self.data.n_features, weight):
            return replace(fit, status=TOO_FEW)
        tol = max(estimator.tol, min(1e-4, 0.01 / weight))
        for run in sorted(self._trials(estimator, starts, tol), key=lambda run: -run.bound)[:ATTEMPTS]:
            if run.bound <= fit.bound:
                break
            if (found := self.converge(estimator, run.mixture, self.data, tol)).run:
                return found
            fit = fit if fit.run else found
        return fit

    def _each(self, task: Callable[[Fit], Fit], fits: list[Fit]) -> list[Fit]:
        return ordered_sum(lambda fit: [task(fit)], fits, self._n_jobs)

    def level(self, estimators: list[GaussianMixture], smaller: list[Fit]) -> list[Fit]:
        """Fit ``estimators``, which have one number of components. ``smaller`` are the fits so far."""
        K = estimators[0].n_components
        if len(self.data.rows) < K:
            return [Fit(estimator, TOO_FEW) for estimator in estimators]
        n_rounds = self._template.n_init * max(1, 4 // len(estimators))  # few models have few others to learn from
        partitions = self._partitions.draw(K, n_rounds)
        parents = {fit.estimator.covariance_type: fit.stats for fit in smaller if fit.stats}

        def alone(fit: Fit) -> Fit:
            parent = parents.get(fit.estimator.covariance_type)
            return self._improve(
                fit, [*partitions, *(splits(parent, K, self._partitions.scales, SPLITS) if parent else ())]
            )

        fits = self._each(alone, [Fit(estimator, COLLAPSED) for estimator in estimators])
        # What one covariance model has found is often a better start for another than any partition.
        weight, d = self.data.rows.weight, self.data.n_features
        leaders = sorted(fits, key=lambda f: criteria.bic(weight * f.bound, f.n_parameters(d), weight))
        return self._each(
            lambda fit: self._improve(fit, [f.stats for f in leaders[:3] if f.stats and f is not fit]), fits
        )
