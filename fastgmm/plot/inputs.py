"""Read the model and the rows of a picture, and choose their colours."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ..core.backend import Output
from ..core.mixture import NOISE
from ..core.rows import Rows
from ..core.stats import Array
from ..data.dataset import InMemory
from ..data.labels import encode
from ..data.sampling import all_or_sample
from ..estimators.attributes import attributes, view_of
from ..estimators.bayesian import BayesianGaussianMixture
from ..estimators.conventions import check_model
from ..estimators.evaluation import evaluate, open_for
from ..estimators.gaussian import GaussianMixture
from .style import UNKNOWN, component_names, palette

FAINT = 1e-3
"""Components with less weight than this fraction of the largest are not drawn. A Bayesian fit leaves many."""


def read_model(model: Any) -> Any:
    """Return our own estimator for ours or scikit-learn's."""
    kind = (
        GaussianMixture if isinstance(check_model(model), view_of(GaussianMixture).stock) else BayesianGaussianMixture
    )
    return model if isinstance(model, kind) else kind.from_sklearn(model)


def read_rows(model: Any, X: Any, size: int, sample_weight: Any = None, **columns: Any) -> Rows:
    """Return at most ``size`` rows, the same ones each time, with the ``columns`` that travel with them."""
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"max_rows must be a positive integer, got {size!r}.")
    data = open_for(model, X, sample_weight, missing=True, **columns)
    rows = all_or_sample(data, int(size), seed=0)
    rows.check_finite()
    return rows


def predicted(model: Any, rows: Rows, output: Output) -> Array:
    """Return the model's answer for each row."""
    return evaluate(model, InMemory(rows), attributes(model).components(), output)


@dataclass(frozen=True)
class Scene:
    """What to draw: the ``rows``, if any, and the components ``drawn``, with a colour for each and a key to those."""

    model: Any
    rows: Rows | None
    row_colours: Array  # (n, 4)
    drawn: Array
    colours: Array  # (K, 4), and a last row for any noise
    key: dict[Any, Array]
    title: str | None


def _blend(resp: Array, colours: Array) -> Array:
    totals = resp.sum(1, keepdims=True, dtype=np.float64)
    return np.where(totals > 0, resp @ colours / np.where(totals > 0, totals, 1), UNKNOWN).clip(0, 1)


def _by_label(model: Any, rows: Rows, drawn: Array, assigned: Array) -> Scene:
    """Colour each row by its label, and each component by the commonest label among its rows."""
    assert rows.labels is not None
    classes, codes = encode(rows.labels)
    colours = np.vstack([palette(len(classes)), UNKNOWN])  # an unknown label has the code -1
    commonest = np.full(len(model.means_), -1)
    for k in np.unique(assigned[(codes >= 0) & (assigned != NOISE)]):
        commonest[k] = np.bincount(codes[(assigned == k) & (codes >= 0)]).argmax()
    key = dict(zip(classes.tolist(), colours[:-1], strict=True))
    return Scene(model, rows, colours[codes], drawn, colours[commonest], key, None)


def read_scene(model: Any, X: Any, max_rows: int, labels: Any = None, resp: Any = None) -> Scene:
    """Return the scene of a picture whose arguments these are."""
    weights, has_noise = np.exp(attributes(model).point_estimate().log_weights), hasattr(model, "noise_weight_")
    drawn, colours = np.flatnonzero(weights >= FAINT * weights.max()), palette(len(weights))
    colours = np.vstack([colours, UNKNOWN]) if has_noise else colours
    rows, row_colours, resp = None, colours[:0], None if resp is False else resp
    if labels is not None and resp is not None:
        raise ValueError("Give either labels or resp, and not both.")
    if X is None and not (labels is None and resp is None):
        raise ValueError("labels and resp colour the rows, so they need X.")
    if X is not None:
        rows = read_rows(model, X, max_rows, labels=labels, resp=None if resp is True else resp)
        assigned = predicted(model, rows, "label")
        drawn = np.union1d(drawn, assigned[assigned != NOISE])
        if labels is not None:
            return _by_label(model, rows, drawn, assigned)
        if resp is None:
            row_colours = colours[assigned]
        else:
            resp = predicted(model, rows, "proba") if resp is True else np.asarray(rows.resp)
            if resp.shape[1] != len(colours):
                raise ValueError(f"resp has {resp.shape[1]} columns, but the model has {len(colours)} components.")
            row_colours = _blend(resp, colours)
    names, title = component_names(model, drawn)
    key = dict(zip(names, colours[drawn], strict=True)) | ({"noise": colours[NOISE]} if has_noise else {})
    return Scene(model, rows, row_colours, drawn, colours, key, title)
