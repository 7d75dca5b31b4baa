"""Find a good maximum of the likelihood for every covariance model and number of components."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.mixture import Mixture
from ..core.rows import Rows
from ..core.scatter import FULL
from ..core.stats import ClusterStats
from ..core.threads import ordered_sum
from ..data.dataset import Dataset, InMemory
from ..fitting.acceleration import Accelerator
from ..fitting.e_step import EStep, Request
from ..fitting.em import Run, Status, climb
from ..fitting.fit import fit as fit_model
from ..fitting.settings import Settings
from ..models import criteria, queries
from ..models.covariance_models import MODELS
from ..models.m_step import MaximumLikelihood
from ..models.ridge import choose_ridge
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
    """The outcome for one candidate. A sound one has a ``run``, and the full ``stats`` of its E-step."""

    settings: Settings
    status: str
    run: Run | None = None
    stats: ClusterStats | None = None

    @property
    def bound(self) -> float:
        """The mean log-likelihood, or minus infinity."""
        return self.run.bound if self.run else -np.inf

    def n_parameters(self, n_features: int) -> int:
        """Return the number of free parameters."""
        return criteria.count_parameters(self.settings.model, self.settings.n_components, n_features)


class Sweep:
    """A search on ``rows`` in memory, with the parameters of ``template``. All its fits share one ridge."""

    def __init__(self, rows: Rows, template: Settings, most_components: int, rng: np.random.RandomState) -> None:
        self._template, self._backend = template, template.backend
        self._n_jobs = rows.n_jobs if rows.X.size >= THREADED else 1
        self.data = InMemory(replace(rows, n_jobs=1))
        filled = rows
        if rows.missing:  # only the starts see these values
            one = Settings(1, MODELS["full"], self._backend, 1e-3, 100, "auto", "kmeans")
            gaussian = fit_model(InMemory(rows), one, np.random.RandomState(0)).mixture.components()
            filled = replace(rows, X=queries.impute(rows, gaussian, self._backend, self.data.dtype), missing=False)
        self._partitions = Partitions(filled, self._backend, most_components, rng)
        self.ridge = choose_ridge(template.reg_covar, self._partitions.draw(most_components, 1)[0], self.data.dtype)
        self._screen = Screen(rows.X, self._partitions.whole, self.ridge)

    def _climb(self, settings: Settings, run: Run, data: Dataset, tol: float, max_iter: int) -> Run:
        deque(climb([run], EStep(data, self._backend, settings.hard), tol, max_iter), maxlen=0)
        return run

    def converge(self, settings: Settings, mixture: Mixture, data: Dataset, tol: float) -> Fit:
        """Run EM from ``mixture`` on ``data``, and judge the result."""
        tol = max(tol, FLOAT32_NOISE) if data.dtype == np.float32 else tol
        run = Run(
            mixture, MaximumLikelihood(settings.model, self.ridge), Accelerator() if settings.accelerate else None
        )
        if self._climb(settings, run, data, tol, settings.max_iter).status is Status.SINGULAR:
            return Fit(settings, COLLAPSED)
        run.accelerator = None  # its history is large
        request = Request(run.mixture.components(), FULL, self.ridge)
        stats = EStep(data, self._backend, settings.hard).run([request])[0].stats
        assert stats is not None
        status = self._screen.status(settings.model, run.mixture, stats)
        return Fit(settings, status, run, stats) if status == OK else Fit(settings, status)

    def _trials(self, settings: Settings, starts: Iterable[ClusterStats], tol: float) -> Iterator[Run]:
        model = settings.model
        update = MaximumLikelihood(model, self.ridge)
        for start in starts:
            stats = start.reduced(model.scatter)
            try:
                # Finding shared axes from nothing takes many rounds. From the pooled ones, EM turns them as it goes.
                turning = model.turns_axes
                rough = replace(update, model=MODELS["VEE"]).maximise(stats, None) if turning else None
                mixture = update.maximise(stats, rough)
            except SingularCovariance:
                continue
            run = self._climb(settings, Run(mixture, update), self.data, tol, min(TRIAL_PASSES, settings.max_iter))
            if run.status is not Status.SINGULAR:
                yield run

    def _improve(self, fit: Fit, starts: Iterable[ClusterStats]) -> Fit:
        """Return the better of ``fit`` and what the best of ``starts`` leads to."""
        settings, weight = fit.settings, self.data.rows.weight
        if not has_room(settings.model, settings.n_components, self.data.n_features, weight):
            return replace(fit, status=TOO_FEW)
        tol = max(settings.tol, min(1e-4, 0.01 / weight))
        for run in sorted(self._trials(settings, starts, tol), key=lambda run: -run.bound)[:ATTEMPTS]:
            if run.bound <= fit.bound:
                break
            if (found := self.converge(settings, run.mixture, self.data, tol)).run:
                return found
            fit = fit if fit.run else found
        return fit

    def _each(self, task: Callable[[Fit], Fit], fits: list[Fit]) -> list[Fit]:
        return ordered_sum(lambda fit: [task(fit)], fits, self._n_jobs)

    def level(self, candidates: list[Settings], smaller: list[Fit]) -> list[Fit]:
        """Fit ``candidates``, which have one number of components. ``smaller`` are the fits so far."""
        K = candidates[0].n_components
        if len(self.data.rows) < K:
            return [Fit(settings, TOO_FEW) for settings in candidates]
        n_rounds = self._template.n_init * max(1, 4 // len(candidates))  # few models have few others to learn from
        partitions = self._partitions.draw(K, n_rounds)
        parents = {fit.settings.model: fit.stats for fit in smaller if fit.stats}

        def alone(fit: Fit) -> Fit:
            parent = parents.get(fit.settings.model)
            return self._improve(
                fit, [*partitions, *(splits(parent, K, self._partitions.scales, SPLITS) if parent else ())]
            )

        fits = self._each(alone, [Fit(settings, COLLAPSED) for settings in candidates])
        # What one covariance model has found is often a better start for another than any partition.
        weight, d = self.data.rows.weight, self.data.n_features
        leaders = sorted(fits, key=lambda f: criteria.bic(weight * f.bound, f.n_parameters(d), weight))
        return self._each(
            lambda fit: self._improve(fit, [f.stats for f in leaders[:3] if f.stats and f is not fit]), fits
        )
