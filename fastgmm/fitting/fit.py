"""A fit, as a function of the data and the settings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.backend import Work
from ..core.blas import matrices_shared, one_blas_thread
from ..core.covariance import CannotBeFitted
from ..core.memory import check_size
from ..core.stats import ClusterStats
from ..data.arrays import check_shape, check_total_weight
from ..data.dataset import Dataset, InMemory
from ..data.loaded import LoadedData, uploaded
from ..data.sampling import check_frequencies, everything
from ..models.ridge import choose_ridge
from .classes import with_components
from .family import Result
from .initialisation import by_first_column
from .online import for_new_rows, stepped
from .plans import Plan, carry_out
from .progress import Observer, Progress, Store
from .sample import SAMPLE_NUMBERS
from .settings import Settings
from .stages import Fit


def _check_size(data: Dataset, settings: Settings) -> None:
    n_rows = data.n_rows if isinstance(data, InMemory) else None  # counting a source's rows may take a pass
    check_size(settings.n_components, data.n_features, settings.family.model.scatter, data.n_jobs, n_rows)


def _check_request(data: Dataset, settings: Settings) -> None:
    check_shape((data.n_rows, data.n_features), min_rows=2)
    for name, size in (("n_samples", data.n_rows), ("init_size", settings.init_size)):
        if size is not None and size < settings.n_components:
            raise CannotBeFitted(
                f"Expected {name} >= n_components but got n_components = {settings.n_components}, {name} = {size}"
            )


def _work(settings: Settings, previous: Result | None) -> Work:
    """Return the passes that such a fit and its start typically take."""
    is_long = settings.tol is None or not settings.family.may_skip  # a bound that is a total converges slowly
    typical = 2 if settings.n_components == 1 else 100 if is_long else 30
    n_passes = min(settings.max_iter, typical)
    if not previous:
        n_passes = settings.n_init * (n_passes + min(typical, 5 if settings.means_init is None else 1))
    return Work(settings.n_components, settings.family.model.scatter, n_passes)


def _at_hand(data: Dataset, work: Work) -> Dataset:
    """Bring a small source into memory, where its many passes are cheap and end in the very same model."""
    d = data.n_features
    per_row = d + 2 + data.has_errors * d * d  # with its weight, its number, and at most a matrix of errors
    if isinstance(data, InMemory) or work.n_passes <= 1 or data.n_rows * per_row > SAMPLE_NUMBERS:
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
    if not previous:
        settings.family.check(settings)
    previous = previous and replace(previous, prior=None)  # as in scikit-learn, new data give new default priors
    labelled, classes = with_components(data, settings.n_components, previous, online=False)
    passes = _work(settings, previous)
    rows = LoadedData(uploaded(_at_hand(labelled.counted(), passes), settings.backend), settings.backend, passes)
    if (family := settings.family.for_data(rows.data)) is not settings.family:
        settings = replace(settings, family=family)
    if feature := family.counts_rows:
        check_frequencies(rows.data, feature)

    work = Fit(rows, settings, Progress(rng), 0 if classes is None else len(classes), previous, observers)
    if store:
        work.progress = store.resume(labelled, family, work.resumed_run) or work.progress
        work.observers = [store, *observers]
    result = yield from work.plan(keep_unfinished=bool(store))
    result.classes = classes
    if settings.searches and not (previous or settings.gives_values):
        result = by_first_column(result, work.n_classes)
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
    with matrices_shared(data.n_jobs):
        return carry_out(plan_fit(data, settings, rng, previous, observers, store))


def fit_batch(data: Dataset, settings: Settings, rng: np.random.RandomState, previous: Result | None) -> Result:
    """Take one step of online EM from the ``previous`` model. Without one, make one pass from the best start."""
    if previous is None:
        return fit(data, replace(settings, tol=0, max_iter=1, accelerate=False), rng)
    _check_size(data, settings)
    labelled, classes = with_components(data, settings.n_components, previous, online=True)
    rows = LoadedData(labelled.counted(), settings.backend)
    settings = replace(settings, family=settings.family.for_data(rows.data, previous.mixture))
    with one_blas_thread(), matrices_shared(data.n_jobs):
        family = (work := Fit(rows, settings, Progress(rng), previous=previous)).family
        start = family.calibrated(family.adopted(previous.mixture), rows, is_fitted=bool(previous.mixture.noise))
        previous = replace(previous, mixture=start)
        summary = rows.expectation(
            family.components(for_new_rows(family, previous, rows.data)),
            family.model.scatter,
            settings.hard,
            family.ridge,
        )
        assert summary.stats is not None
        result = stepped(work, previous, summary.stats)
    bound, weight = float(family.lower_bound(summary, result.mixture)), summary.weight + previous.weight
    return replace(
        result, classes=classes, bound=bound, bounds=[bound], weight=weight, n_batches=previous.n_batches + 1
    )


def fit_statistics(stats: ClusterStats, settings: Settings, dtype: np.dtype) -> Result:
    """Return the model that one M-step makes of the statistics of rows of this ``dtype``."""
    check_total_weight(weight := stats.counts.sum())
    reduced = stats.reduced(settings.family.model.scatter)  # as a fit has them, so that the ridge is the same
    family = settings.family.completed(choose_ridge(settings.reg_covar, reduced, dtype), lambda: stats, None)
    result = family.result(family.maximise(reduced, None))
    return replace(result, classes=stats.classes.copy(), weight=weight)
