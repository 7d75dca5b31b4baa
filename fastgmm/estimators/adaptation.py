"""The statistics of new rows under a fitted model, and the model adapted to them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from ..core.memory import check_size
from ..core.scatter import SCATTERS
from ..core.stats import ClusterStats
from ..fitting.e_step import EStep, Request
from ..fitting.grouped import grouped_stats
from ..models import adaptation
from ..models.held import Held
from .attributes import attributes
from .combinations import ADAPTED_COVARIANCES, check_combinations
from .conventions import feature_names
from .evaluation import open_for
from .fixed import FIXABLE, read_fixed
from .parameters import backend_of


def _column_names(model: Any) -> tuple[str, ...] | None:
    return tuple(feature_names(model)) or None


def _statistics(model: Any, X: Any, sample_weight: Any, groups: Any, scatter: str | None, error_covariance: Any) -> Any:
    view, backend = attributes(model), backend_of(model)
    if scatter not in (None, "full", "diag"):
        raise ValueError(f'scatter must be "full", "diag" or None, got {scatter!r}.')
    dense = view.model.scatter.matrices and not view.is_low_rank()
    components, form = view.components(), SCATTERS[scatter or ("full" if dense else "diag")]
    check_size(len(components.means), components.means.shape[1], form, 1)
    data = open_for(model, X, sample_weight, groups=groups, error_covariance=error_covariance)
    columns = _column_names(model)
    if "groups" in data.schema.row_columns:
        found = grouped_stats(data, backend, components, form)
        for each in found.values() if columns else ():
            vars(each)["columns"] = columns  # they are new, and copying thousands would take longer than the pass
        return found
    stats = EStep(data.counted(), backend).run([Request(components, form)])[0].stats
    assert stats is not None
    return replace(stats, anchors=np.where(stats.counts[:, None] > 0, stats.anchors, components.means), columns=columns)


def _check_statistics(model: Any, stats: ClusterStats, needs_matrices: bool) -> None:
    K, d = np.shape(model.means_)
    if stats.firsts.shape != (K, d) or stats.classes.tolist() != list(range(K)):
        raise ValueError(
            f"The statistics must be of this model's {K} components and {d} columns, as from its statistics method."
        )
    if stats.columns and (names := _column_names(model)) and stats.columns != names:
        raise ValueError(f"The statistics are of the columns {stats.columns}, but the model's are {names}.")
    if needs_matrices and not stats.form.matrices:
        raise ValueError(f'Adapting {model.covariance_type!r} covariances needs statistics taken with scatter="full".')


class Statistics:
    """Gives an estimator its `statistics` method."""

    def statistics(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        scatter: Literal["full", "diag"] | None = None,
        error_covariance: Any = None,
    ) -> Any:
        """Return each component's count, sum and scatter of the rows, weighted by the model's responsibilities.

        These are the Baum-Welch statistics. They take one pass, and no array of shape (n, K).

        Parameters
        ----------
        X : array-like of shape (n, d), or a source
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Integers, strings or dates in any order, such as each row's recording. Rows whose group is None or NaN
            are left out. May name a column of ``X``, or come with a function's blocks under the key "groups".
        scatter : {"full", "diag"}, optional
            Whole scatter matrices, or their diagonals. The default is what the model's covariances need, but
            "diag" for a low-rank model.
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`. The statistics are then those expected of the true values.

        Returns
        -------
        ClusterStats, or with groups a dict of them
            Class ``k`` is component ``k``. The dict has the groups as its keys, in sorted order.

        Examples
        --------
        >>> by_species = model.statistics(X, groups=species)
        >>> by_species[0].counts.round()
        array([50.,  0.,  0.])
        """
        return _statistics(self, X, sample_weight, groups, scatter, error_covariance)


class Adaptation:
    """Gives the maximum-likelihood estimator its `adapt` method."""

    fixed: Any

    def adapt(
        self,
        X: Any,
        relevance: float = 16,
        update: Any = ("means",),
        *,
        sample_weight: Any = None,
        error_covariance: Any = None,
    ) -> Self:
        """Return a new model, moved towards some rows by MAP adaptation (Reynolds, Quatieri and Dunn, 2000).

        A component that is responsible for ``n`` of the rows moves ``n / (n + relevance)`` of the way to them.

        Parameters
        ----------
        X : array-like of shape (n, d), a source, or ClusterStats
            The rows, or their `statistics` under this model.
        relevance : float, default=16
            The number of rows that each component of this model is worth.
        update : collection of {"weights", "means", "covariances"}, default=("means",)
            The parameters to adapt. Covariances keep the constraints of the ``covariance_type``, and what ``fixed``
            holds does not move.
        sample_weight : array-like of shape (n,), optional
        error_covariance : array-like of shape (n, d) or (n, d, d), optional
            Each row's measurement errors, as for `fit`.

        Returns
        -------
        GaussianMixture

        Examples
        --------
        >>> adapted = model.adapt(X[50:70])
        >>> log_likelihood_ratio = adapted.score(X[70:100]) - model.score(X[70:100])
        """
        names = tuple(update) if np.iterable(update) and not isinstance(update, str) else (update,)
        view = attributes(self)
        previous, needs_matrices = view.result(), "covariances" in names and view.model.scatter.matrices
        if not names or not all(name in FIXABLE for name in names):
            raise ValueError(f"update must hold one or more of {FIXABLE}, got {update!r}.")
        if "covariances" in names:
            check_combinations(self, ADAPTED_COVARIANCES)
        if not (isinstance(relevance, Real) and 0 < relevance < np.inf):
            raise ValueError(f"relevance must be a positive number, got {relevance!r}.")
        if not isinstance(stats := X, ClusterStats | Mapping):
            stats = _statistics(self, X, sample_weight, None, "full" if needs_matrices else "diag", error_covariance)
        elif sample_weight is not None or error_covariance is not None:
            argument = "error_covariance" if sample_weight is None else "sample_weight"
            raise ValueError(f"{argument} goes with rows. Give it to the statistics method instead.")
        if isinstance(stats, Mapping):
            raise TypeError("adapt makes one model, so it takes no groups or dict. Call it on each group's statistics.")
        _check_statistics(self, stats, needs_matrices)

        fixed, held = read_fixed(self.fixed, len(previous.mixture.means))
        held = Held(**{name: getattr(held, name) for name in names})
        mixture = adaptation.adapt(previous.mixture, view.model, stats, relevance, {*names} - {*fixed}, held)
        history = {"bound": -np.inf, "bounds": [], "weight": stats.counts.sum() + stats.noise, "n_batches": 1}
        model, result = deepcopy((self, replace(previous, mixture=mixture, **history)))
        attributes(model).write(result, view.dtype, _column_names(self))
        return model
