"""What version 0.2.0 stored, and how. The files in ``fixtures/0.2.0`` were written once; never rewrite them.

``answers.json`` holds the `record` that 0.2.0 made of each thing before storing it, and what it printed. Checkpoints
hold a checksum of their data, so all data come from integer arithmetic, which gives the same bits everywhere.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import released
from released import HOLED, LABELS, ROW, WEIGHTS, X
from sklearn.base import BaseEstimator

import fastgmm

FOLDER = released.FOLDER.with_name("0.2.0")


def bell(n, d, seed):
    """Return (n, d) numbers that are about standard normal: each is the sum of the four quarters of a hash."""
    z = (np.arange(n * d, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return (z.view(np.uint16).reshape(n, d, 4).sum(2, dtype=np.int64) - 2**17) / 2**15


def blobs(n, d, K, spread):
    return bell(n, d, 1) + spread * bell(K, d, 2)[np.arange(n) % K]


WIDE = blobs(300, 6, 3, 1) + bell(300, 1, 3) * bell(3, 6, 4)[ROW % 3]
ROUNDED = np.round(blobs(300, 2, 3, 2) / 2)
CLUTTERED = np.r_[blobs(200, 2, 3, 4) + 8, X[:100] * 2 - 10]
LARGE = blobs(20_000, 4, 24, 2)
ERRORS = np.c_[ROW % 5 + 1, ROW % 7 + 1] / 8
FRAME = pd.DataFrame(X, columns=["width", "höhe"])
NAMES = np.array(["a", "b", "c"])[ROW % 3]


def gaussian(n_components=3, **params):
    return fastgmm.GaussianMixture(n_components, random_state=0, **params)


def bayesian(n_components=3, **params):
    return fastgmm.BayesianGaussianMixture(n_components=n_components, max_iter=500, random_state=0, **params)


def classifier(n_components, **params):
    return fastgmm.MixtureClassifier(n_components, random_state=0, **params)


def detector(n_components, **params):
    return fastgmm.MixtureOutlierDetector(n_components, contamination=0.2, random_state=0, **params)


def dense_read(model):
    assert model.covariances_.shape == model.precisions_.shape == model.precisions_cholesky_.shape
    return model


def dense_edited(model):
    dense_read(model).covariances_ *= 4
    model.precisions_ /= 4
    model.precisions_cholesky_ /= 2
    return model


low_rank = partial(gaussian, covariance_type="lowrank", rank=2)
HELD = {"fixed": {"means": [0], "weights": [1]}, "means_init": X[:3], "weights_init": [0.25, 0.25, 0.5]}

# The rows, and how the model was made of them. Each is stored as a model file and as a pickle.
MODELS = {
    "default": (X, lambda X: gaussian().fit(X)),
    "noise": (CLUTTERED, lambda X: gaussian(noise=True).fit(X)),
    "noise-density": (CLUTTERED, lambda X: gaussian(noise=1 / 2048).fit(X)),
    "lowrank": (WIDE, lambda X: low_rank().fit(X)),
    "lowrank-float32": (WIDE.astype(np.float32), lambda X: low_rank().fit(X)),
    "lowrank-read": (WIDE, lambda X: dense_read(low_rank(2, shrinkage=5.0).fit(X))),
    "lowrank-edited": (WIDE, lambda X: dense_edited(low_rank(2).fit(X))),
    "shrinkage": (WIDE[:60], lambda X: gaussian(shrinkage="auto").fit(X)),
    "held": (X, lambda X: gaussian(**HELD).fit(X)),
    "errors": (X, lambda X: gaussian().fit(X, error_covariance=ERRORS)),
    "rounded": (ROUNDED, lambda X: gaussian(4).fit(X)),
    "adapted": (X, lambda X: gaussian(covariance_type="diag").fit(X).adapt(X[:40] + 1, relevance=4)),
    "frame": (FRAME, lambda X: gaussian(4).fit(X, labels=np.where(ROW < 30, NAMES, None))),
    "missing": (HOLED, lambda X: gaussian(missing="marginalize").fit(X, sample_weight=WEIGHTS)),
    "online": (X, lambda X: gaussian().partial_fit(X[:150]).partial_fit(X[150:])),
    "VEI": (X, lambda X: gaussian(covariance_type="VEI").fit(X)),
    "VEI-read": (X, lambda X: dense_read(gaussian(covariance_type="VEI").fit(X))),
    "bayesian": (X, lambda X: bayesian(tol=0.1).fit(X)),
    "bayesian-frame": (FRAME, lambda X: bayesian(covariance_type="diag", tol=0.1).fit(X)),
}

# The same, for what can only be pickled.
OTHERS = {
    "unfitted": (None, lambda _: gaussian(noise=True, shrinkage="auto")),
    "classifier": (FRAME, lambda X: classifier([1, 2]).fit(X, NAMES)),
    "classifier-lowrank": (
        WIDE,
        lambda X: classifier(1, covariance_type="lowrank", rank=1, shrinkage=5.0).fit(X, ROW % 3),
    ),
    "detector": (FRAME, lambda X: detector(3).fit(X)),
    "detector-missing": (HOLED, lambda X: detector(3, missing="marginalize").fit(X)),
    **{
        f"stats-{scatter}": (FRAME, partial(fastgmm.cluster_stats, labels=NAMES, scatter=scatter))
        for scatter in ("full", "diag")
    },
    "stats-noise": (CLUTTERED, lambda X: gaussian(noise=True).fit(X).statistics(X)),
    "stats-groups": (X, lambda X: gaussian().fit(X).statistics(X, groups=ROW // 150)),
    "selection": (X, lambda X: fastgmm.select(X, [1, 2, 3], ["full", "EEI"], random_state=0)),
    "bootstrap": (FRAME, lambda X: fastgmm.bootstrap(gaussian().fit(X), X, n_resamples=9, random_state=0)),
    "groups": (X, lambda X: fastgmm.fit_groups(gaussian(2), X, np.where(ROW, NAMES[ROW // 150], "alone"))),
    "ratio-test": (X, lambda X: fastgmm.likelihood_ratio_test(X, 1, n_resamples=9, random_state=0)),
    "summary": (FRAME, lambda X: gaussian().fit(X, labels=LABELS).summary(X)),
    "summary-noise": (CLUTTERED, lambda X: gaussian(noise=True).fit(X).summary(X)),
}

# The estimator, and the arguments of fit. Each was interrupted in its search, if it has one, and in its climb:
# "restarts" in its second start, "rounded" after its ridge rose, and "large" while it had shortlists.
FITS = {
    "plain": (partial(gaussian, 5), {"X": X}),
    "rounded": (partial(gaussian, 4), {"X": ROUNDED}),
    "noise": (partial(gaussian, 4, noise=True), {"X": CLUTTERED}),
    "lowrank": (partial(low_rank, 4), {"X": WIDE}),
    "shrinkage": (partial(gaussian, 4, shrinkage="auto"), {"X": WIDE}),
    "labelled": (partial(gaussian, 5, missing="marginalize"), {"X": HOLED, "sample_weight": WEIGHTS, "labels": LABELS}),
    "restarts": (partial(gaussian, 5, n_init=2), {"X": X}),
    "tol": (partial(gaussian, 5, tol=2e-5), {"X": X}),
    "bayesian": (partial(bayesian, 4, tol=0.01), {"X": X}),
    "large": (partial(gaussian, 24, init_size=1000), {"X": LARGE}),
}

UNDOCUMENTED = {"any_empty", "form", "title", "convergence", "note"}
METHODS = ("score_samples", "predict", "predict_proba", "decision_function", "bic")


def public(thing):
    """Return the names of the public attributes that ``thing`` has."""
    names = (name for name in sorted(object.__dir__(thing)) if not name.startswith("_") and name not in UNDOCUMENTED)
    return {name for name in names if hasattr(thing, name) and not callable(getattr(thing, name))}


def record(thing, rows=None):
    """Return as JSON data all that ``thing`` shows in public, and what an estimator says of the first ``rows``."""
    if isinstance(thing, np.ndarray):
        kind = thing.dtype.name if thing.dtype.kind == "f" else thing.dtype.kind
        return {"dtype": kind, "values": thing.tolist()}
    if isinstance(thing, np.generic):
        return thing.item()
    if isinstance(thing, list | tuple):
        return [record(item) for item in thing]
    if thing is None or isinstance(thing, str | int | float):
        return thing
    items = {repr(record(key)): record(item) for key, item in thing.items()} if isinstance(thing, Mapping) else {}
    if isinstance(thing, dict):
        return {"keys": sorted(items), **items}
    found = {"class": type(thing).__name__, **{name: record(getattr(thing, name)) for name in sorted(public(thing))}}
    if isinstance(thing, BaseEstimator) and rows is not None:
        found |= {f"{name}()": record(getattr(thing, name)(rows[:6])) for name in METHODS if hasattr(thing, name)}
    return found
