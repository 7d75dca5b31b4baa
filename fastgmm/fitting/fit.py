"""A fit, as a function of the data and the settings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.covariance import SingularCovariance
from ..core.memory import check_size
from ..core.stats import Array, ClusterStats
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, InMemory
from ..models.bayes import Variational
from ..models.m_step import MStep
from .acceleration import Accelerator
from .classes import with_components
from .e_step import EStep
from .em import Run, Status, climb
from .initialisation import Initialiser, first_mixture
from .online import Stepwise
from .progress import Observer, Progress, Store
from .sample_size import check_frequencies
from .settings import Result, Settings


def _check_size(data: Dataset, settings: Settings) -> None:
    n_rows = data.n_rows if isinstance(data, InMemory) else None  # counting a source's rows may take a pass
    check_size(settings.n_components, data.n_features, settings.model.scatter, data.n_jobs, n_rows)


def _check_request(data: Dataset, settings: Settings) -> None:
    check_shape((data.n_rows, data.n_features), min_rows=2)
    for name, size in (("n_samples", data.n_rows), ("init_size", settings.init_size)):
        if size is not None and size < settings.n_components:
            raise ValueError(
                f"Expected {name} >= n_components but got n_components = {settings.n_components}, {name} = {size}"
            )


def _merging(data: Dataset, settings: Settings, previous: Result | None) -> Dataset:
    """Merge equal rows if that pays, going by the passes that such a fit and its start typically take."""
    typical = 2 if settings.n_components == 1 else 100 if settings.prior else 30
    n_passes = min(settings.max_iter, typical)
    if not previous:
        n_passes = settings.n_init * (n_passes + min(typical, 5 if settings.means_init is None else 1))
    return data.merging(settings.backend, settings.n_components, settings.model.scatter, n_passes)


def _result(run: Run, m_step: MStep, classes: Array | None) -> Result:
    if run.status is Status.SINGULAR:
        raise SingularCovariance
    prior = m_step.prior if isinstance(m_step, Variational) else None
    converged = run.status is Status.CONVERGED
    return Result(run.mixture, m_step.ridge, prior, classes, converged, run.bound, run.bounds, run.weight)


def _continuation(e_step: EStep, settings: Settings, progress: Progress, previous: Result) -> Run:
    """Return the run that goes on from a fitted model."""
    needs_ridge = isinstance(settings.reg_covar, str) and not previous.ridge.all()
    if needs_ridge or (settings.prior and not previous.prior):
        progress.partition = e_step.partition(previous.mixture.means, settings.model.scatter)
    return Run(previous.mixture, settings.m_step(progress.partition, e_step.data.dtype, previous), bound=previous.bound)


def _fresh_run(initialiser: Initialiser, first: Run | None) -> Run:
    """Return a run from the next start. All share the M-step of the ``first``, so their bounds can be compared."""
    settings, progress, start = initialiser.settings, initialiser.progress, initialiser.draw()
    progress.partition = progress.partition or start.partition
    m_step = first.m_step if first else settings.m_step(progress.partition, initialiser.e_step.data.dtype)
    return Run(first_mixture(start, m_step, settings), m_step, weight=start.partition.counts.sum())


def fit(
    data: Dataset,
    settings: Settings,
    rng: np.random.RandomState,
    previous: Result | None = None,
    observers: Sequence[Observer] = (),
    store: Store | None = None,
) -> Result:
    """Run EM from each start, or from the ``previous`` model, and return the best run."""
    _check_size(data, settings)
    _check_request(data, settings)
    previous = previous and replace(previous, prior=None)  # as in scikit-learn, new data give new default priors
    labelled, classes = with_components(data, settings.n_components, previous, online=False)
    e_step = EStep(_merging(labelled.counted(), settings, previous), settings.backend, settings.hard)
    if settings.prior:
        check_frequencies(e_step.data, "A Bayesian fit")

    progress = Progress(rng)
    if store:
        progress = store.resume(labelled, lambda stats: settings.m_step(stats, data.dtype, previous)) or progress
        observers = [store, *observers]
    initialiser = Initialiser(e_step, settings, progress, 0 if classes is None else len(classes))

    for index in range(1 if previous else settings.n_init):
        if progress.is_over(index, settings.max_iter):
            continue
        for observer in observers:
            observer.began(progress, index)
        if index == progress.n_started:
            if previous:
                run = _continuation(e_step, settings, progress, previous)
            else:
                run = _fresh_run(initialiser, next(iter(progress.runs.values()), None))
            run.accelerator = Accelerator() if settings.accelerate else None
            progress.runs[index], progress.n_started = run, index + 1
        run = progress.runs[index]
        for _ in climb([run], e_step, settings.tol, settings.max_iter):
            if run.status is Status.SINGULAR:
                raise SingularCovariance
            for observer in observers:
                observer.stepped(progress, index)
        for observer in observers:
            observer.ended(progress, index)
        progress.drop_losers(keep_unfinished=bool(store))
    return _result(progress.best, progress.best.m_step, classes)


def fit_batch(data: Dataset, settings: Settings, rng: np.random.RandomState, previous: Result | None) -> Result:
    """Take one step of online EM from the ``previous`` model. Without one, make one pass from the best start."""
    if previous is None:
        return fit(data, replace(settings, tol=0, max_iter=1, accelerate=False), rng)
    _check_size(data, settings)
    labelled, classes = with_components(data, settings.n_components, previous, online=True)
    e_step = EStep(labelled.counted(), settings.backend, settings.hard)
    run = _continuation(e_step, settings, Progress(rng), previous)
    m_step, run.m_step = run.m_step, Stepwise(run.m_step, previous.weight, previous.n_batches, data.n_rows)
    next(climb([run], e_step, tol=0, max_iter=1))
    return replace(_result(run, m_step, classes), weight=run.weight + previous.weight, n_batches=previous.n_batches + 1)


def fit_statistics(stats: ClusterStats, settings: Settings, dtype: np.dtype) -> Result:
    """Return the model that one M-step makes of the statistics of rows of this ``dtype``."""
    check_total_weight(weight := stats.counts.sum())
    m_step = settings.m_step(stats, dtype)
    mixture = m_step.maximise(stats.reduced(settings.model.scatter), None)
    return _result(Run(mixture, m_step, weight=weight), m_step, stats.classes.copy())
