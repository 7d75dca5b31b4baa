"""What a fitted estimator can say about data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.backend import Backend, Output, get_backend
from ..core.parameters import Components
from ..core.rows import Rows, float_type
from ..core.stats import Array, Summary
from ..data.dataset import Dataset, InMemory, Reading
from ..data.sources import open_data
from ..fitting import inference
from ..fitting.passes import Passes
from .conventions import check_columns, check_width, is_original, overridden
from .state import State

Job = Callable[[Rows], Array]

N_DRAWS = 100_000
OUTPUTS: dict[str, Output] = {"predict": "label", "predict_proba": "proba", "score_samples": "score"}


class Scoring(State):
    """Prediction, scoring and sampling. ``X`` is always an array-like of shape (n, d), or a source."""

    backend: str
    n_jobs: int | None
    random_state: Any
    classes_: Array

    @property
    def _gaps(self) -> bool:
        return False

    def _backend(self) -> Backend:
        if hook := overridden(self):
            raise TypeError(
                f"{type(self).__name__} overrides {hook}, which fastgmm's fused pass never calls. "
                f"Subclass sklearn.mixture.{self._stock.__name__} instead."
            )
        return get_backend(self.backend)

    def _open(self, X: Any, sample_weight: Any = None, missing: bool = False) -> Dataset:
        data = open_data(X, Reading(self.n_jobs, missing or self._gaps), sample_weight)
        check_columns(self, X, data, reset=False)
        return data.changed(lambda rows: replace(rows, labels=None)) if data.has_labels else data

    def _result_type(self, data: Dataset) -> np.dtype:
        return np.result_type(data.dtype, float_type(np.asarray(self.means_).dtype))

    def _job(self, data: Dataset, components: Components, output: Output) -> Job:
        backend, dtype = self._backend(), self._result_type(data)
        return lambda rows: backend.evaluate(rows, components, output, dtype)

    def _evaluate(self, data: Dataset, components: Components, output: Output) -> Any:
        shape = (len(components.means),) if output in ("joint", "proba") else ()
        dtype = np.int64 if output == "label" else self._result_type(data)
        return data.map(self._job(data, components, output), shape, dtype)

    def _predict(self, X: Any, output: Output) -> Any:
        components = self._components()
        return self._evaluate(self._open(X), components, output)

    def _summary(self, X: Any, sample_weight: Any, hard: bool = False) -> Summary:
        """Return the totals of a pass that takes no statistics."""
        components, data = self._components(), self._open(X, sample_weight)
        if not hard and not is_original(self.score_samples) and isinstance(data, InMemory):  # honour the override
            weight = data.rows.weight
            return Summary(
                weight, weight * float(np.average(self.score_samples(X), weights=data.rows.weights)), 0, None
            )
        return Passes(data, self._backend(), None, hard).expectation(components)

    def predict(self, X: Any) -> Any:
        """Return the index of each row's likeliest component.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
            For a Dask collection, a lazy Dask array, as from every method that answers row by row.
        """
        return self._predict(X, "label")

    def predict_proba(self, X: Any) -> Any:
        """Return each component's responsibility for each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n, K)
        """
        return self._predict(X, "proba")

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._predict(X, "score")

    def predict_classes(self, X: Any) -> Any:
        """Return the label of each row's likeliest component, for a model that was fitted with labels.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n,)
            Entries of ``classes_``, or None for a component beyond them.
        """
        components = self._components()
        if not hasattr(self, "classes_"):
            raise ValueError("This model has no classes_: it was fitted without labels. Use predict.")
        spare = len(components.means) - len(self.classes_)
        classes = (
            np.array([*np.asarray(self.classes_).tolist(), *[None] * spare]) if spare else np.asarray(self.classes_)
        )
        job = self._job(data := self._open(X), components, "label")
        return data.map(lambda rows: classes[job(rows)], (), classes.dtype)

    def predict_blocks(self, X: Any, method: str = "predict", **options: Any) -> Iterator[Array]:
        """Answer for a source one stretch of rows at a time, so that the answers need not fit in memory either.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        method : {"predict", "predict_proba", "score_samples", "impute", "tail_probability"}
        **options
            Passed on to `tail_probability`.

        Returns
        -------
        iterator of ndarray
            Consecutive pieces of what ``method`` would return. Their lengths need not match the source's blocks.
        """
        if method not in (methods := (*OUTPUTS, "impute", "tail_probability")):
            raise ValueError(f"method must be one of {', '.join(methods)}; got {method!r}.")
        if method in OUTPUTS:
            components = self._components()
            job = self._job(data := self._open(X), components, OUTPUTS[method], **options)
        else:
            data, job = self._imputer(X, **options) if method == "impute" else self._tails(X, **options)
        return map(job, data.chunks())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Frequencies: a weight of 2 is a repeated row.

        Returns
        -------
        float
        """
        summary = self._summary(X, sample_weight)
        return float(summary.log_likelihood / summary.weight)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows from the model, using ``random_state``.

        Parameters
        ----------
        n_samples : int

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            Grouped by component.
        y : ndarray of shape (n_samples,)
            The component of each row.
        """
        means = self._attribute("means_")
        if n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples}. The sampling requires at least one sample.")
        rng = check_random_state(self.random_state)
        return inference.draw(self._weights(len(means)), means, self._precise_covariances(), n_samples, rng)

    def impute(self, X: Any) -> Any:
        """Fill each NaN with its expected value given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source

        Returns
        -------
        ndarray of shape (n, d)
            A copy, in which observed values are unchanged.
        """
        data, job = self._imputer(X)
        return data.map(job, (data.n_features,), data.dtype)

    def _imputer(self, X: Any) -> tuple[Dataset, Job]:
        components, backend = self._plain_components(), self._backend()
        dtype = (data := self._open(X, missing=True)).dtype
        return data, lambda rows: inference.impute(rows, components, backend, dtype)

    def tail_probability(self, X: Any, *, n_draws: int = N_DRAWS, random_state: Any = 0) -> Any:
        """Return the chance that a draw from the model has a lower density than each row, on its observed columns.

        Small values mark anomalies, and are comparable between rows with different gaps. The estimate is
        ``(1 + lower draws) / (1 + n_draws)``: never below ``1 / (1 + n_draws)``, and with a standard error of
        ``sqrt(p (1 - p) / n_draws)``.

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        n_draws : int, default=100_000
        random_state : int, RandomState or None
            Seeds the draws, which all rows share.

        Returns
        -------
        ndarray of shape (n,)
        """
        data, job = self._tails(X, n_draws, random_state)
        return data.map(job, (), self._result_type(data))

    def _tails(self, X: Any, n_draws: int = N_DRAWS, random_state: Any = 0) -> tuple[Dataset, Job]:
        if not isinstance(n_draws, Integral) or n_draws < 1:
            raise ValueError(f"n_draws must be a positive integer, got {n_draws!r}.")
        components, seed = self._plain_components(), check_random_state(random_state).randint(2**31 - 1)
        job = inference.tail_probability(components, self._backend(), n_draws, seed)
        dtype = self._result_type(data := self._open(X))
        return data, lambda rows: job(rows).astype(dtype)

    # Scripts call these private methods of scikit-learn's, so they work here too, for every covariance model.

    def _estimate_log_weights(self, xp: Any = None) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.weights_)

    def _density_components(self) -> Components:
        means, factors = self._gaussians()
        return Components(np.zeros(len(means)), means, factors)

    def _unnamed(self, X: Any) -> Dataset:
        data = open_data(X, Reading(self.n_jobs, self._gaps))
        check_width(self, data)
        return data

    def _estimate_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = self._density_components()
        return self._evaluate(self._unnamed(X), components, "joint")

    def _estimate_weighted_log_prob(self, X: Any, xp: Any = None) -> Array:
        components = self._components()
        return self._evaluate(self._unnamed(X), components, "joint")

    def _estimate_log_prob_resp(self, X: Any, xp: Any = None) -> tuple[Array, Array]:
        components, data = self._components(), self._unnamed(X)
        scores = self._evaluate(data, components, "score")
        return scores, self._evaluate(data, components, "joint") - scores[:, None]

    def _e_step(self, X: Any, xp: Any = None) -> tuple[float, Array]:
        scores, log_resp = self._estimate_log_prob_resp(X)
        return scores.mean(), log_resp
