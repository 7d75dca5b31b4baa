"""What a fit needs of a kind of model. The packages in `fastgmm.families` supply it, and nothing here names them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..core.algebra import Algebra
from ..core.covariance import FORMS, Covariance
from ..core.mixture import Components, Mixture
from ..core.stats import Array, ClusterStats, Summary
from ..data.dataset import Dataset
from ..data.loaded import LoadedData
from ..models.covariance_models import CovarianceModel

if TYPE_CHECKING:
    from .progress import SearchState
    from .sample import Sample
    from .search import Search
    from .settings import Settings

Values = dict[str, Any]
"""Plain values, as a file holds them."""

EMPTY = 10 * float(np.finfo(np.float64).eps)
"""The count that an empty component is given."""


@dataclass
class Result:
    """A fitted model. A later fit can continue from it."""

    mixture: Mixture
    ridge: Array  # (d,); zeros if none has been chosen
    prior: Any = None  # of a family that has one
    classes: Array | None = None  # the label of each component, if there were labels
    converged: bool = False
    bound: float = -np.inf
    bounds: list[float] = field(default_factory=list)  # the lower bound after each pass
    weight: float = 0.0  # of all the rows that the model rests on
    n_batches: int = 1
    shrinkage: float | None = None  # in pseudo-rows, if a number has been chosen
    blur: Array | None = None  # see `Family.blur`


@dataclass(frozen=True, eq=False, kw_only=True)
class Family(ABC):
    """A kind of model, with the settings of its M-step. Those that depend on the data are filled in by `completed`.

    The M-step and the coordinates take a batch of runs, whose families are stacked as their mixtures are. They also
    take a single family and mixture.
    """

    model: CovarianceModel
    algebra: Algebra = field(default_factory=Algebra)
    ridge: Array = field(default_factory=lambda: np.zeros(0))  # (d,): added to each column's variance
    # (K, d), or None. In each component, a row stands for a cloud of these variances, as a rounded value stands for its
    # interval. The bound is that of the clouds, so a spike on tied values gains nothing.
    blur: Array | None = None

    STORED: ClassVar[tuple[str, ...]] = ("ridge", "blur")
    """The fields that a checkpoint keeps. Any others follow from the settings and the first partition."""

    may_skip: ClassVar[bool] = True
    """Whether its bound can do with passes that skip unlikely components."""

    least_sample: ClassVar[int] = 1
    """The fewest rows that its search samples, as a multiple of the usual."""

    @property
    def counts_rows(self) -> str | None:
        """The feature, as a user knows it, that reads sample weights as numbers of observations, if one does."""
        return None

    @property
    def numbers_components(self) -> bool:
        """Whether the settings pick components by their numbers, so that those must keep their order."""
        return False

    @property
    def can_overfit(self) -> bool:
        """Whether each component's covariance rests on its own rows alone."""
        return False

    @property
    def can_overfit_shared(self) -> bool:
        """Whether a matrix that all components share rests on the rows alone."""
        return False

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Return the number of parameters, those that are held included."""
        return n_components * (1 + n_features) - 1 + self.model.n_parameters(n_components, n_features)

    def step_time(self, n_components: int, n_features: int) -> float:
        """Return the nominal nanoseconds between two passes."""
        return self.model.scatter.step_time(n_components, n_features)

    # ------------------------------------------------------------ batches

    @abstractmethod
    def batch_key(self, n_components: int) -> Hashable:
        """Return what the families of a batch must have in common. With ``n_components`` in it, none is padded."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Any]:
        """The fields that may differ within a batch, with any `blur` last: see `core.batches`."""

    @abstractmethod
    def rebuilt(self, parts: Sequence[Any]) -> Self:
        """Return the family with other `parts`."""

    # ------------------------------------------------------------ preparing for the data

    def check(self, settings: Settings) -> None:  # noqa: B027
        """Refuse ``settings`` with which a fresh fit cannot begin."""

    def for_data(self, data: Dataset, earlier: Mixture | None = None) -> Self:
        """Return the family with whatever it takes from all the rows. Online EM gives the model of the ``earlier``."""
        return self

    def like(self, other: Family) -> Self:
        """As `for_data`, with what ``other``, which differs only in its covariance model, has taken from them."""
        return self

    @abstractmethod
    def completed(self, ridge: Array, partition: Callable[[], ClusterStats], previous: Result | None) -> Self:
        """Return the family with its ``ridge``, and the rest as in the ``previous`` model or from a ``partition``."""

    def tuned(self, start: Mixture, sample: Callable[[], Sample]) -> Self:
        """Return the family with whatever statistics could not tell, chosen on the rows of a ``sample``."""
        return self

    def may_collapse(self, n_components: int) -> Array:
        """Mark the components that need a `blur` if they become narrower than their rows can show."""
        return np.zeros(n_components, bool)

    def result(self, mixture: Mixture) -> Result:
        """Return the model, with what the family has chosen."""
        return Result(mixture, self.ridge)

    # ------------------------------------------------------------ the M-step

    def components(self, mixture: Mixture) -> Components:
        """Return what the E-step evaluates."""
        return mixture.components(self.blur)

    @abstractmethod
    def maximise(self, stats: ClusterStats, previous: Mixture | None) -> Mixture:
        """Return the next mixture, or raise `SingularCovariance`. ``previous`` is None at the start."""

    @abstractmethod
    def lower_bound(self, summary: Summary, mixture: Mixture) -> Any:
        """Return the lower bound, from a pass and the mixture that `maximise` made of it."""

    def trades_likelihood(self, mixture: Mixture) -> Array:
        """Mark the mixtures of a batch near which EM itself may give up likelihood, so that the bound is no guide."""
        return np.zeros(len(mixture.means), bool)

    @abstractmethod
    def statistics(self, mixture: Mixture, weight: float) -> ClusterStats:
        """Return statistics, of this total ``weight``, that `maximise` would turn into the ``mixture``."""

    # ------------------------------------------------------------ flat coordinates: see `core.algebra`

    def step(self, before: Mixture, after: Mixture, sizes: Array) -> Array:
        """Return the step from each mixture to the next."""
        return self.algebra.step(before, after, sizes)

    @abstractmethod
    def moved(self, mixture: Mixture, extra: Array, sizes: Array) -> Mixture:
        """Return mixtures that `maximise` could make, about ``extra`` beyond these. It is shortened in place."""

    # ------------------------------------------------------------ starts

    def start(self, stats: ClusterStats, partition: ClusterStats, sample: Callable[[], Sample]) -> Mixture:
        """Return the mixture that a climb begins with: that of the ``stats``, which lie near the ``partition``."""
        return self.maximise(stats, None)

    def adopted(self, mixture: Mixture) -> Mixture:
        """Return a mixture from elsewhere with just the kinds of component that this family has."""
        return mixture

    def calibrated(self, start: Mixture, rows: LoadedData, is_fitted: bool) -> Mixture:
        """Return a ``start`` with the parameters that EM does not update estimated from the ``rows``.

        The noise's density is one. A search sets them itself. ``is_fitted`` says that an earlier fit has set them.
        """
        return start

    def handed_over(self, found: Mixture, sample: Sample) -> Mixture:
        """Return the mixture with this family's covariances that divides a ``sample`` as the one ``found`` does."""
        fitted = self.maximise(sample.partition_by(found.components(), self.model.scatter), None)
        return replace(found, means=fitted.means, covariance=fitted.covariance)

    def search(self, sample: Sample, n_components: int, state: SearchState, classes: ClusterStats | None) -> Search:
        """Return the search for a start, with this family's moves."""
        raise NotImplementedError

    # ------------------------------------------------------------ checkpoints. The keys are the file format.

    def stored(self, mixture: Mixture) -> Values:
        """Return a mixture as plain values."""
        return {"weights": mixture.weights, "means": mixture.means, **self._stored_covariance(mixture.covariance)}

    def restored(self, values: Values) -> Mixture:
        """Undo `stored`."""
        return Mixture(values["weights"], values["means"], self._restored_covariance(values))

    def _stored_covariance(self, covariance: Covariance) -> Values:
        return {"form": covariance.name, "covariances": covariance.values, "factors": covariance.factors}

    def _restored_covariance(self, values: Values) -> Covariance:
        return FORMS[values["form"]](values["covariances"], values["factors"])
