"""A fitted model as tables that can go into a report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.blas import one_blas_thread
from ..core.stats import Array
from ..core.table import Report, Table, format_count, heaviest, moments_tables, plural
from ..models.covariance_models import aic, bic
from ..models.simulation import confusion
from .attributes import attributes, feature_names
from .parameters import backend_of
from .remarks import remarks_on
from .scoring import open_for, totals

if TYPE_CHECKING:
    from .base import Estimator

LABELS = {
    "n_samples": "rows",
    "n_parameters": "free parameters",
    "log_likelihood": "log-likelihood",
    "classification_log_likelihood": "classification log-likelihood",
    "lower_bound": "variational lower bound",
    "bic": "BIC",
    "aic": "AIC",
    "icl": "ICL",
}


@dataclass(frozen=True, eq=False, repr=False)
class ModelSummary(Report):
    """What a model's ``summary`` method returns. It shows as text in a terminal, and as HTML in a notebook.

    Attributes
    ----------
    fit : dict
        Those that apply of ``n_samples``, ``n_parameters``, ``log_likelihood`` (a sum over rows), ``bic``, ``aic``,
        ``icl``, ``classification_log_likelihood`` and ``lower_bound``.
    components : ndarray of shape (m,)
        The components described: all, or the 40 heaviest.
    weights : ndarray of shape (m,)
    means, deviations : ndarray of shape (m, d)
        Each column's mean and standard deviation.
    confusion : ndarray of shape (m, K)
        The chance that a row from each of ``components`` is assigned to each component, by simulation.
        With noise, a last column is the chance that it is taken for noise.
    noise_weight : float or None
    remarks : tuple of str
        On components that a handful of outliers hold, halos around other components, and columns of row numbers.

    Examples
    --------
    >>> summary = model.summary(X)
    >>> print(summary)
    >>> summary.fit["bic"]
    """

    title: str
    convergence: str
    fit: dict[str, float]
    note: str
    components: Array
    classes: list[Any] | None
    columns: list[str] | None
    weights: Array
    means: Array
    deviations: Array
    confusion: Array
    noise_weight: float | None = None
    remarks: tuple[str, ...] = ()  # the default also serves pickles that lack the field

    def _fit_table(self) -> Table:
        rows = [
            (label, format_count(self.fit[name]) if name.startswith("n_") else f"{self.fit[name]:.2f}")
            for name, label in LABELS.items()
            if name in self.fit
        ]
        return Table([("converged", self.convergence), *rows], title=self.title, note=self.note)

    def _sizes(self, weights: list[float]) -> dict[str, list[str]]:
        sizes = {"weight": [f"{weight:.4f}" if weight >= 1e-3 else f"{weight:.1e}" for weight in weights]}
        if "n_samples" in self.fit:
            sizes["rows"] = [f"{weight * self.fit['n_samples']:.1f}" for weight in weights]
        return sizes

    def _component_table(self) -> Table:
        (m, K), columns = self.confusion.shape, dict[str, Any](component=self.components)
        if self.classes:
            columns["class"] = self.classes
        columns |= self._sizes(self.weights.tolist())
        n_gaussians = K - (self.noise_weight is not None)
        notes = [f"The {m} heaviest of {n_gaussians} are shown."] if m < n_gaussians else []
        if K > 1:
            names = [*range(n_gaussians), "noise"]
            own = self.components[:, None] == np.arange(K)
            columns["separation"] = [f"{chance:.1%}" for chance in self.confusion[own]]
            columns["overlaps most with"] = [
                f"{names[others.argmax()]} ({others.max():.1%})" if others.max() >= 5e-4 else "-"
                for others in np.where(own, 0, self.confusion)
            ]
            notes.append("Separation is the chance that a row from the component is assigned to it.")
        rows = list(zip(*columns.values(), strict=True))
        if self.noise_weight is not None:
            noise = {"component": "noise"} | {
                name: cells[0] for name, cells in self._sizes([self.noise_weight]).items()
            }
            rows.append(tuple(map(noise.get, columns)))
        return Table(rows, list(columns), "Components", " ".join(notes), n_labels=2 if self.classes else 1)

    def tables(self) -> list[Table]:
        """Return the fit, the components, their means and standard deviations, and any remarks."""
        moments = moments_tables("component", self.components.tolist(), self.columns, self.means, self.deviations)
        return [self._fit_table(), self._component_table(), *moments, *(Table(note=each) for each in self.remarks)]


def _convergence(model: Estimator) -> str:
    if (n_batches := getattr(model, "n_batches_", 1)) > 1:
        return f"online EM, {n_batches} batches"
    if not getattr(model, "n_iter_", 0):
        return "not fitted by EM"
    return f"{'yes' if model.converged_ else 'no'}, after {plural(model.n_iter_, 'pass', 'passes')}"


def _measured(model: Estimator, X: Any, sample_weight: Any, error_covariance: Any) -> dict[str, float]:
    """Return the figures that need a pass over the rows ``X``."""
    soft = totals(model, X, sample_weight, error_covariance, criterion="summary")
    fit = {"n_samples": soft.weight, "log_likelihood": soft.log_likelihood}
    if attributes(model).has_criteria:
        hard = totals(model, X, sample_weight, error_covariance, hard=True)
        fit["icl"] = bic(hard.log_likelihood, model._n_parameters(), hard.weight)
    return fit


def _recorded(model: Estimator) -> dict[str, float]:
    """Return what the fit recorded of its own rows."""
    weight, bound = getattr(model, "n_samples_seen_", 0), getattr(model, "lower_bound_", -np.inf)
    if weight <= 1 + 1e-6:  # the model was built without rows, or its sample weights were fractions
        return {}
    if not np.isfinite(bound) or getattr(model, "n_batches_", 1) > 1:
        return {"n_samples": weight}
    return {"n_samples": weight} | attributes(model).bound_in_summary(bound, weight)


def _figures(model: Estimator, X: Any, sample_weight: Any, error_covariance: Any) -> tuple[dict[str, float], str]:
    """Return the figures of the fit, and a note on them."""
    fit = _recorded(model) if X is None else _measured(model, X, sample_weight, error_covariance)
    fit, notes = {name: float(value) for name, value in fit.items()}, []
    if attributes(model).has_criteria:
        fit["n_parameters"] = p = model._n_parameters()
        if "log_likelihood" in fit:
            fit["bic"] = float(bic(fit["log_likelihood"], p, fit["n_samples"]))
            fit["aic"] = float(aic(fit["log_likelihood"], p))
            notes.append("Lower criteria are better.")
    if X is None and "log_likelihood" in fit:
        labelled = ", with labelled rows in their classes" if hasattr(model, "classes_") else ""
        notes.append(f"The likelihood is from the fit's last pass{labelled}.")
    elif X is None:
        notes.append("summary(X) adds the log-likelihood of X.")
    return fit, " ".join(notes)


@one_blas_thread()
def summarise(model: Estimator, X: Any, sample_weight: Any, error_covariance: Any) -> ModelSummary:
    """Describe a fitted model."""
    view = attributes(model)
    components = view.point_estimate()
    if X is None and not (sample_weight is None and error_covariance is None):
        argument = "error_covariance" if sample_weight is None else "sample_weight"
        raise ValueError(f"{argument} needs the rows X that it belongs to.")
    (K, d), weights = components.means.shape, np.exp(components.log_weights)
    shown, classes = heaviest(weights), np.asarray(getattr(model, "classes_", ())).tolist()
    parts = plural(K, "component") + (" and noise" if components.noise else "")
    fit, note = _figures(model, X, sample_weight, error_covariance)
    data = None if X is None else open_for(model, X, sample_weight, error_covariance=error_covariance)
    return ModelSummary(
        f"{view.title} of {parts} on {plural(d, 'column')}, with {model.covariance_type} covariances",
        _convergence(model),
        fit,
        note,
        components=shown,
        classes=[classes[k] if k < len(classes) else None for k in shown] if classes else None,
        columns=feature_names(model) or None,
        weights=weights[shown],
        means=components.means[shown],
        deviations=np.sqrt(np.broadcast_to(components.covariance.variances, (K, d))[shown]),
        confusion=confusion(components, backend_of(model), shown, model.n_jobs),
        noise_weight=components.noise.weight if components.noise else None,
        remarks=remarks_on(model, components, data, fit.get("n_samples", 0)),
    )
