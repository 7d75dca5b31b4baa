"""A fit, as a function of the data and the settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.memory import check_size
from ..core.mixture import Mixture
from ..core.rows import GRAIN
from ..core.stats import ClusterStats
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, InMemory
from ..data.sampling import everything
from .classes import with_components
from .e_step import EStep
from .em import climb
from .initialisation import SAMPLE_NUMBERS, SAMPLE_ROWS
from .noise import noise_bounds, with_noise
from .online import Stepwise
from .plans import Plan, carry_out
from .progress import Observer, Progress, Store
from .run import Goal, Run
from .sample_size import check_frequencies
from .search import ordering
from .settings import Result, Settings
from .stages import Fit, continuation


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


def _check_held(settings: Settings) -> None:
    """Without starting values, nothing says which component a number stands for, or at what it is to be held."""
    for name, argument, start in (
        ("weights", "weights_init", settings.weights_init),
        ("means", "means_init", settings.means_init),
        ("covariances", "precisions_init", settings.covariance_init),
    ):
        if (components := getattr(settings.held, name)) and start is None:
            raise ValueError(
                f"fixed holds the {name} of the components {components}, but they have no starting values. "
                f"Give {argument}, or continue from a fitted model with warm_start=True."
            )


def _merging(data: Dataset, settings: Settings, previous: Result | None) -> Dataset:
    """Merge equal rows if that pays, going by the passes that such a fit and its start typically take."""
    if isinstance(data, InMemory) and data.n_rows <= GRAIN:  # calling a pass costs more than its rows
        return data
    typical = 2 if settings.n_components == 1 else 100 if settings.prior or settings.tol is None else 30
    n_passes = min(settings.max_iter, typical)
    if not previous:
        n_passes = settings.n_init * (n_passes + min(typical, 5 if settings.means_init is None else 1))
    return data.merging(settings.backend, settings.n_components, settings.model.scatter, n_passes)


def _at_hand(data: Dataset) -> Dataset:
    """Bring a small source into memory, where its many passes are cheap and end in the very same model."""
    if isinstance(data, InMemory) or data.n_rows > min(SAMPLE_ROWS, SAMPLE_NUMBERS // data.n_features):
        return data
    return InMemory(replace(everything(data), n_jobs=data.n_jobs))


def plan_fit(
    data: Dataset,
    settings: Settings,
    rng: np.random.RandomState,
    previous: Result | None = None,
    observers: Sequence[Observer] = (),
    store: Store | None = None,
) -> Plan[Result]:
    """Return the plan of `fit`, which can advance together with others."""
    _check_size(data, settings)
    _check_request(data, settings)
    if settings.held and not previous:
        _check_held(settings)
    previous = previous and replace(previous, prior=None)  # as in scikit-learn, new data give new default priors
    labelled, classes = with_components(data, settings.n_components, previous, online=False)
    searches, counted = settings.searches and not previous, labelled.counted()
    e_step = EStep(
        _merging(_at_hand(counted) if searches else counted, settings, previous), settings.backend, settings.hard
    )
    if previous:
        previous.mixture = with_noise(previous.mixture, noise_bounds(counted, settings.noise))
    if settings.prior:
        check_frequencies(e_step.data, "A Bayesian fit")
    if settings.shrinkage:
        check_frequencies(e_step.data, "shrinkage")

    work = Fit(e_step, settings, Progress(rng), 0 if classes is None else len(classes), previous, observers)
    if store:

        def make_run(mixture: Mixture, partition: ClusterStats | None, chosen: dict[str, Any]) -> Run:
            m_step: Any = settings.m_step(partition, data.dtype, previous)
            return Run(mixture, replace(m_step, **chosen), e_step, work.goal)

        work.progress, work.observers = store.resume(labelled, make_run) or work.progress, [store, *observers]
    result = yield from work.plan(keep_unfinished=bool(store))
    result.classes = classes
    if searches and not settings.gives_values:
        result.mixture = ordering.by_first_column(result.mixture, work.n_classes)
    return result


def fit(
    data: Dataset,
    settings: Settings,
    rng: np.random.RandomState,
    previous: Result | None = None,
    observers: Sequence[Observer] = (),
    store: Store | None = None,
) -> Result:
    """Run EM from a search, from each start, or from the ``previous`` model, and return the best run."""
    return carry_out(plan_fit(data, settings, rng, previous, observers, store))


def fit_batch(data: Dataset, settings: Settings, rng: np.random.RandomState, previous: Result | None) -> Result:
    """Take one step of online EM from the ``previous`` model. Without one, make one pass from the best start."""
    if previous is None:
        return fit(data, replace(settings, tol=0, max_iter=1, accelerate=False), rng)
    _check_size(data, settings)
    labelled, classes = with_components(data, settings.n_components, previous, online=True)
    e_step = EStep(labelled.counted(), settings.backend, settings.hard)
    earlier = previous.mixture.noise.bounds if previous.mixture.noise else None
    previous = replace(
        previous, mixture=with_noise(previous.mixture, noise_bounds(e_step.data, settings.noise, earlier))
    )
    run = continuation(e_step, settings, Goal(tol=0, max_iter=1), Progress(rng), previous)
    stepwise: Any = Stepwise(run.m_step, previous.weight, previous.n_batches, data.n_rows)
    climb([run := replace(run, m_step=stepwise)])
    return replace(Result.of(run, classes), weight=run.weight + previous.weight, n_batches=previous.n_batches + 1)


def fit_statistics(stats: ClusterStats, settings: Settings, dtype: np.dtype) -> Result:
    """Return the model that one M-step makes of the statistics of rows of this ``dtype``."""
    check_total_weight(weight := stats.counts.sum())
    m_step = settings.m_step(stats, dtype)
    mixture = m_step.maximise(stats.reduced(settings.model.scatter), None)
    prior, shrinkage = getattr(m_step, "prior", None), getattr(m_step, "shrinkage", 0.0)
    return Result(mixture, m_step.ridge, prior, stats.classes.copy(), weight=weight, shrinkage=shrinkage)
