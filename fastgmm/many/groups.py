"""`fit_groups`: one model for each group of rows."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..core.covariance import CannotBeFitted
from ..core.runtime import warn
from ..core.stats import Array
from ..core.table import MOST_ROWS, Report, Table, format_count, plural
from ..data.dataset import InMemory, Schema
from ..data.labels import as_groups, as_labels, group_rows
from ..data.sampling import everything
from ..estimators.attributes import view_of
from ..estimators.base import Estimator
from ..estimators.conventions import is_original, random_stream
from ..estimators.fitting import too_few_rows, training_data, warm_start_of
from ..estimators.parameters import settings_of
from ..estimators.remarks import describe_groups, handfuls
from ..fitting.fit import plan_fit
from ..fitting.plans import Plan
from .schedule import carry_out_all, numbers_held


@dataclass(frozen=True, eq=False, repr=False)
class GroupModels(Report, Mapping[Any, Any]):
    """What `fastgmm.fit_groups` returns: a mapping from each group, in sorted order, to its fitted estimator.

    Attributes
    ----------
    models : dict
        The same mapping, as a plain dict.
    skipped : dict
        For each group that has no model, the reason as text.
    n_ungrouped : int
        Rows that were left out because their group is None or NaN.

    Examples
    --------
    >>> models = fastgmm.fit_groups(GaussianMixture(2, random_state=0), X[:, :2], species)
    >>> list(models), models.skipped
    ([0, 1, 2], {})
    """

    models: dict[Any, Any]
    skipped: dict[Any, str]
    n_ungrouped: int = 0

    def __getitem__(self, group: Any) -> Any:
        if isinstance(group, np.datetime64 | np.timedelta64):
            group = as_labels(group, "The group", times=True).item()
        if group in self.skipped:
            raise KeyError(f"The group {group!r} was skipped: {self.skipped[group]}")
        return self.models[group]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def tables(self) -> list[Table]:
        """Return a line for each of the first groups, and the reasons for those that were skipped."""
        rows = [
            [group, format_count(model.n_samples_seen_), model.lower_bound_, model.n_iter_, model.converged_]
            for group, model in list(self.models.items())[:MOST_ROWS]
        ]
        notes = [f"The first {MOST_ROWS} are shown."] if len(self) > MOST_ROWS else []
        if self.n_ungrouped:
            notes.append(f"{plural(self.n_ungrouped, 'row')} had no group.")
        header = ["group", "rows", "lower bound", "passes", "converged"] if rows else []
        tables = [Table(rows, header, f"Models of {plural(len(self), 'group')}", " ".join(notes))]
        if self.skipped:
            note = f"The first {MOST_ROWS} are shown." if len(self.skipped) > MOST_ROWS else ""
            title, reasons = f"Skipped {plural(len(self.skipped), 'group')}", list(self.skipped.items())[:MOST_ROWS]
            tables.append(Table(reasons, ["group", "reason"], title, note, n_labels=2))
        return tables


def _template(estimator: Estimator, **overrides: Any) -> Any:
    """Return a checked copy of the estimator, with those of the ``overrides`` that are not None."""
    if not isinstance(estimator, Estimator):
        raise TypeError(
            "estimator must be a fastgmm.GaussianMixture or BayesianGaussianMixture, such as GaussianMixture(2); "
            f"got {estimator!r}. Convert one of scikit-learn's with from_sklearn."
        )
    if not (is_original(estimator.fit) and is_original(estimator.fit_predict)):
        raise TypeError(f"{type(estimator).__name__} has a fit of its own, which fit_groups cannot call. Use a loop.")
    template = deepcopy(estimator)
    vars(template).update({name: value for name, value in overrides.items() if value is not None})
    template._validate_params()
    return template


def _members(groups: Array) -> tuple[Array, list[Array]]:
    """Return the groups in sorted order, and the numbers of each one's rows."""
    names, sizes, order = group_rows(groups)
    members = np.split(np.arange(len(groups)) if order is None else order, sizes.cumsum()[:-1])
    by_name = dict(zip(names, members, strict=False))
    return (keys := as_groups(names)), [by_name[key] for key in keys.tolist()]


def fit_groups(
    estimator: Estimator,
    X: Any,
    groups: Any,
    sample_weight: Any = None,
    *,
    labels: Any = None,
    error_covariance: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> GroupModels:
    """Fit one model to each group of rows. Each is what a fit of that group alone gives, but all come much sooner.

    Parameters
    ----------
    estimator : GaussianMixture or BayesianGaussianMixture
        It is copied, and not changed. If it is fitted and has ``warm_start=True``, each group starts from it.
    X : array-like of shape (n, d), or a source
        A source is read into memory.
    groups : array-like of shape (n,), or the name of a column of X
        Integers, strings, dates or the intervals of ``pandas.cut``. Rows whose group is None or NaN are left out.
    sample_weight, labels, error_covariance : array-like or the name of a column, optional
        As for `GaussianMixture.fit`.
    random_state, n_jobs, progress : optional
        Replace the estimator's own. Every group gets the same seed, and the bar counts groups.

    Returns
    -------
    GroupModels
        A mapping from group to fitted estimator. A group that cannot be fitted is in its ``skipped``.

    Examples
    --------
    >>> models = fastgmm.fit_groups(GaussianMixture(2, random_state=0), X[:, :2], species)
    >>> models[0].means_.shape
    (2, 2)
    """
    template = _template(estimator, random_state=random_state, n_jobs=n_jobs, progress=progress)
    previous = warm_start_of(template)
    columns = {"sample_weight": sample_weight, "labels": labels, "groups": groups, "error_covariance": error_covariance}
    data, names = training_data(template, bool(previous), X, **columns)
    rows = everything(data)
    if rows.groups is None:
        raise ValueError("fit_groups needs groups: an array with one entry for each row, or the name of a column.")
    settings = settings_of(template, data.n_features, names, bool(previous), InMemory(rows))

    keys, members = _members(rows.groups)
    rows = replace(rows, groups=None)
    seeds = np.random.randint(2**31 - 1, size=len(keys)).tolist() if template.random_state is None else None
    mutable = [name for name, value in template.get_params(deep=False).items() if deepcopy(value) is not value]
    schema, view = Schema.of(rows), view_of(type(template))

    def plan_of(job: int, n_jobs: int | None) -> Plan[Any]:
        model, own = object.__new__(type(template)), rows.take(members[job])
        model.__dict__ = vars(template).copy()
        for name in mutable:
            setattr(model, name, deepcopy(getattr(template, name)))
        group = InMemory(own if n_jobs == own.n_jobs else replace(own, n_jobs=n_jobs), schema)
        with random_stream(seeds[job] if seeds else model.random_state) as rng:
            result = yield from plan_fit(group, settings, rng, previous and deepcopy(previous))
        view(model).write(result, data.dtype, names)
        remark = too_few_rows(model, settings, result, group.n_rows)
        return model, remark, {} if previous else handfuls(model, result, group)

    sizes = [len(each) * data.n_features for each in members]
    held = numbers_held(settings, data.n_features, settings.searches and not previous)
    outcomes = carry_out_all(plan_of, sizes, held, template.n_jobs, "group" if template.progress else None)
    by_group = dict(zip(keys.tolist(), outcomes, strict=True))
    skipped = {key: str(outcome) for key, outcome in by_group.items() if isinstance(outcome, CannotBeFitted)}
    fitted = {key: outcome for key, outcome in by_group.items() if not isinstance(outcome, CannotBeFitted)}
    models = {key: model for key, (model, _, _) in fitted.items()}
    if not models:
        raise ValueError(
            "No group could be fitted. The first, {!r}: {}".format(*next(iter(skipped.items())))
            if skipped
            else "No row has a group: they are all None or NaN."
        )
    if settings.max_iter and (slow := [key for key, model in models.items() if not model.converged_]):
        message = f"{plural(len(slow), 'group')} did not converge, such as {slow[0]!r}. Increase max_iter or tol."
        warn(message, ConvergenceWarning)
    if too_small := {key: remark for key, (_, remark, _) in fitted.items() if remark}:
        key, remark = next(iter(too_small.items()))
        warn(f"{plural(len(too_small), 'group')} may be overfitted, such as {key!r}. {remark}")
    if outliers := {key: handful for key, (_, _, handful) in fitted.items() if handful}:
        warn(describe_groups(template, outliers))
    return GroupModels(models, skipped, len(rows) - sum(map(len, members)))
