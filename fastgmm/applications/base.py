"""What the classifier and the outlier detector share: their parameters, reading data, annotating and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ..core.rows import Rows
from ..core.stats import Array
from ..data.arrays import as_parameter, check_shape
from ..data.dataset import Dataset, InMemory, Reading
from ..data.sampling import WeightTotals, drop_weightless, everything, sample
from ..data.sources import open_data
from ..estimators import annotation
from ..estimators.attributes import feature_names
from ..estimators.conventions import check_columns
from ..estimators.gaussian import GaussianMixture
from ..estimators.parameters import file_content
from ..families import COVARIANCE_TYPES
from ..selection.choice import read_counts, read_types
from ..storage import archive
from ..storage.archive import PathLike, PathOrFile
from .densities import Densities

PASSED_ON = ("reg_covar", "shrinkage", "rank", "missing", "random_state", "n_jobs")
"""The parameters that each mixture takes unchanged."""

SOURCE_NUMBERS, ROWS_PER_COLUMN = 2**21, 50
"""The sample of a source holds this many numbers, or for each mixture this many rows per column if that is more."""


def read_shares(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Validate an attribute that holds proportions. Users may assign it, so it need not add up to 1."""
    shares = as_parameter(values, name, shape)
    if shares.min() < 0 or not shares.any():
        raise ValueError(f"{name} must not be negative, or all zero.")
    return shares


def rows_to_fit(data: Dataset, seed: int, n_mixtures: int = 1, chances: Callable[[Rows], Array] | None = None) -> Rows:
    """Return the rows that count, in memory. A large source gives a sample, whose rows may have unequal ``chances``."""
    check_shape((data.n_rows, data.n_features), min_rows=2)
    WeightTotals.of(data)  # refuses weights that are all zero
    size = max(SOURCE_NUMBERS // data.n_features, n_mixtures * ROWS_PER_COLUMN * data.n_features)
    if isinstance(data, InMemory) or data.n_rows <= size:
        rows = drop_weightless(everything(data))
    else:
        rows = drop_weightless(sample(data.reweighted(chances) if chances else data, size, seed))
    rows.check_finite()
    return rows


def _as_stored(value: Any) -> Any:
    """Return a parameter or an attribute as a file can hold it. A mixture becomes what its own file would hold."""
    if isinstance(value, GaussianMixture):
        return file_content(value)
    return [_as_stored(item) for item in value] if isinstance(value, list | range | set) else value


class MadeOfMixtures(BaseEstimator, ABC):
    """An estimator that fits mixtures to estimate densities."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), "array-like"],
        "covariance_type": [StrOptions({*COVARIANCE_TYPES, "all"}), "array-like"],
        **{name: GaussianMixture._parameter_constraints[name] for name in PASSED_ON},
    }
    _saved_as: ClassVar[str]  # the name of the class that a file is loaded into
    _fitted: ClassVar[tuple[str, ...]]  # the attributes, but for the number and names of the columns

    n_components: int | str | Iterable[int]
    covariance_type: str | Iterable[str]
    missing: str
    random_state: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _reading(self) -> Reading:
        return Reading(self.n_jobs, self.missing == "marginalize")

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _densities(self, rows: Rows, parts: Sequence[Rows], seed: int) -> Densities:
        template = GaussianMixture(**{name: getattr(self, name) for name in PASSED_ON})
        sizes = None if isinstance(self.n_components, str) else read_counts(self.n_components)
        return Densities(rows, parts, template, sizes, read_types(self.covariance_type), seed)

    def _keep_columns(self, data: Dataset) -> None:
        self.n_features_in_ = data.n_features
        if data.columns:
            self.feature_names_in_ = np.array(data.columns, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _open(self, X: Any, **columns: Any) -> Dataset:
        """Open and check data for the fitted model. Labels are dropped unless they are among the ``columns``."""
        if not hasattr(self, "n_features_in_"):  # scikit-learn's check would take a large part of a call on one row
            check_is_fitted(self, "n_features_in_")
        check_columns(self, data := open_data(X, self._reading(), **columns), self.n_features_in_)
        return data if "labels" in columns else data.without_labels()

    @abstractmethod
    def _answers(self, rows: Rows) -> dict[str, Array]:
        """Return the columns that `annotate` adds to a block of rows."""

    def annotate(
        self, X: Any, *, keep: Sequence[str] | None = None, output: PathLike | None = None, prefix: str = ""
    ) -> Any:
        """Give each row the model's answers beside its other columns. The model's own columns are taken by name.

        A classifier adds the likeliest ``class`` and its ``probability``. A detector adds ``outlier``, which is True or
        False, and ``score``.

        Parameters
        ----------
        X, keep, output, prefix
            As for `GaussianMixture.annotate`.

        Returns
        -------
        The same kind of frame as ``X``, or None with ``output``

        Examples
        --------
        >>> fastgmm.MixtureClassifier(1).fit(X, species).annotate(X).dtype.names
        ('class', 'probability')
        >>> fastgmm.MixtureOutlierDetector(1).fit(X).annotate(X, output="scored.parquet")
        """
        return annotation.annotate(self, X, type(self)._answers, self._reading(), keep, output, prefix)

    @abstractmethod
    def _mixtures(self) -> list[GaussianMixture]:
        """Return all the fitted mixtures, or raise ValueError if the other attributes do not suit them."""

    def _check(self) -> None:
        """Raise an error if the model could not answer for rows."""
        check_is_fitted(self, ["n_features_in_", *self._fitted])
        self._validate_params()
        widths = {mixture.means_.shape[1] for mixture in self._mixtures()}
        if widths != {self.n_features_in_} or len(feature_names(self)) not in (0, self.n_features_in_):
            raise ValueError("n_features_in_ or feature_names_in_ disagrees with the columns of the mixtures.")

    def save(self, path: PathOrFile) -> None:
        """Write the model to one versioned, pickle-free file that `fastgmm.load` reads back to the bit.

        Parameters
        ----------
        path : str, path-like, or a file open for writing bytes
            A path is replaced atomically: after a crash it holds the old file or the new one.

        Examples
        --------
        >>> fastgmm.MixtureClassifier(1).fit(X, species).save("classifier.gmm")
        >>> classifier = fastgmm.load("classifier.gmm")
        """
        self._check()  # as loading does, so that whatever is saved will load
        fitted = [name for name in (*self._fitted, "n_features_in_", "feature_names_in_") if hasattr(self, name)]
        parameters, values = (
            {name: _as_stored(getattr(self, name)) for name in names} for names in (self._parameter_constraints, fitted)
        )
        archive.write(path, "model", {"estimator": self._saved_as, "parameters": parameters, "attributes": values})
