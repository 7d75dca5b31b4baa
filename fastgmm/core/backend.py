"""What a backend does for a fit: it loads rows, and then answers questions about them.

Loaded rows belong to the backend, which may keep them on a device, merge those that are equal, or encode them. All that
a fit sends and receives is as large as a model, never as long as the rows.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, Protocol, cast

import numpy as np

from .algebra import Algebra
from .batches import components_at, stack_summaries
from .device import DeviceArray
from .mixture import Components
from .rows import Rows
from .runtime import load, require
from .scatter import Scatter
from .stats import Array, ClusterStats, Summary

BACKENDS = ("numba", "numpy", "torch")
"""The modules of ``fastgmm.backends`` that have a ``BACKEND``."""

Output = Literal["joint", "proba", "score", "label", "best", "top", "imputed"]
"""``log p(x, k)`` (n, K); responsibilities (n, K); ``log p(x)`` (n,); the likeliest component (n,); that beside
``log p(x)`` (n, 2); and the likeliest few, in order, stacked on their responsibilities (n, 2, n_top).
Any noise is a last column, and the component -1.

"imputed" is for incomplete rows under correlated Gaussians. It is the rows (n, d), with each NaN replaced by its
conditional means under the Gaussians, times their responsibilities and added up."""

FLOOR = -640.0
"""In a fit, log-odds below this count as minus infinity, so that products with them are never denormal."""

BRIEF = 3e5
"""Nominal nanoseconds. A shorter pass costs less than the Python around it, so such passes are made in batches."""

ROUNDING = 2e-6
"""The change in a mean log-likelihood that stands clear of the rounding of float32."""

MANY_CLASSES = 256
"""Beyond this many classes, the threads of `LoadedRows.labelled` hold the statistics of only a few at a time."""


class NoDevice(RuntimeError):
    """This machine lacks the GPU that was asked for."""


class Work(NamedTuple):
    """About how many passes of EM are to be made, and with what model. It tells a backend what is worth preparing."""

    n_components: int
    scatter: Scatter
    n_passes: float


class Metric(NamedTuple):
    """A way of measuring distance for k-means: rows are taken as ``(x - origin) @ transform``."""

    origin: Array  # (d,)
    transform: Array  # (d, d), or (d,) for a scale on each column
    variance: float  # of the transformed rows, averaged over their columns


class CutRequest(NamedTuple):
    """Asks how the rows of each of some ``components`` would best be cut in two."""

    rows: LoadedRows  # with no value missing and no errors; each goes to its label, or else to its likeliest component
    components: Components
    units: Array  # (d,): the deviations of a typical component
    floors: Array  # (K, d) or (1, d): the part of their variances that the rows themselves do not show
    fewest: float  # the weight that each half must have
    own_volumes: bool  # whether the halves may differ in volume
    own_matrices: bool  # whether they may differ in their correlations
    scatter: Scatter  # of the statistics that are wanted
    rng: np.random.RandomState


class Cuts(NamedTuple):
    """The best cut of each component."""

    halves: ClusterStats  # those of the component k are 2 k and 2 k + 1
    misfits: Array  # the nats that each cut gains, beyond what it would on a true Gaussian; -inf if there is none


class Threshold(NamedTuple):
    """Divides some complete ``rows`` into those that a ``ruler`` scores below a ``level``, and the others."""

    rows: LoadedRows
    ruler: Components
    level: float


class Comparison(NamedTuple):
    """Asks about the gain in the log-likelihood of some ``rows`` from the ``other`` components to these."""

    rows: LoadedRows
    components: Components
    other: Components
    cap: float  # at which each row's gain is cut off


class Expecting(Protocol):
    """Rows, from anywhere, over which an E-step can be made."""

    def expectation(
        self, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
    ) -> Summary:
        """The E-step and the statistics for the M-step, in one pass.

        A row with a label of 0 or more belongs to that component, and with ``hard`` any other belongs to its
        likeliest. Variances need not be resolved far below ``ridge``. If the rows have ``errors``, the statistics are
        the expected ones of their true values.
        """


class LoadedRows(Expecting, Protocol):
    """What `Backend.load` returns. Each method raises `CannotBeFitted` on values that it cannot use."""

    def __len__(self) -> int:
        """The rows that a pass visits, which are fewer than were loaded if equal ones have been merged."""

    def pass_time(self, n_components: int, scatter: Scatter) -> float:
        """The nominal nanoseconds of one E-step. They depend on neither the backend nor the machine."""

    def visited(self) -> Rows:
        """The rows that a pass visits, on the host. They have the statistics of those that were loaded."""

    # Statistics

    def labelled(self, classes: range, scatter: Scatter, near: Array | None = None) -> ClusterStats:
        """Statistics of the rows whose integer labels are in ``classes``. ``near`` is a guess at their means."""

    def weighted(self, scatter: Scatter) -> ClusterStats:
        """Statistics under the responsibilities that were loaded with the rows."""

    def grouped(self, sizes: Array, components: Components, scatter: Scatter) -> list[ClusterStats]:
        """The statistics of `expectation` for each of consecutive groups of rows, which have these ``sizes``."""

    # Scores

    def evaluate(self, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
        """One `Output` for each row that was loaded, in ``dtype`` unless it is a label. These are a user's answers.

        Those for a `DeviceArray` may be one too.
        """

    def positions_below(self, components: Components, level: float) -> Array:
        """Where those of the `visited` rows are that have weight, and a log-likelihood below ``level``."""

    def scoring_below(self, components: Components, level: float, most: int) -> Rows:
        """The first of those rows, at ``most`` so many, on the host."""

    # Partitions, of rows that miss no value

    def seeds(self, n_clusters: int, draws: Array, given: Array | None = None) -> Array:
        """The centres of greedy k-means++, which begin with any that are ``given``. It uses `n_draws` uniform draws."""

    def kmeans(self, centres: Array, scatter: Scatter) -> tuple[Array, ClusterStats]:
        """Refine ``centres`` as scikit-learn's k-means does. Return them, and the statistics of their nearest rows."""

    def partitions(
        self, metrics: Sequence[Metric], n_clusters: int, draws: Array, scatter: Scatter, given: Array | None = None
    ) -> list[ClusterStats]:
        """The statistics of a rough k-means partition in each metric, seeded by its row of ``draws``.

        ``given`` are the means of the classes. They are the first centres, and labelled rows stay with them.
        """


class PassRules(NamedTuple):
    """What the passes of a batch of runs must deliver."""

    scatter: Scatter | None
    hard: bool  # whether each row belongs to its likeliest component alone
    ridges: Array  # (B, d): variances need not be resolved far below these
    may_skip: bool = False  # whether passes may skip unlikely components, and round to float32


class Passes:
    """The E-steps of a batch of runs, each on ``rows`` of its own. This class makes exact ones, run by run.

    The ``sizes`` are their numbers of components, which `core.batches` pads to one length. The caller sets a size to 0
    when that run is over, and its last summary is then repeated.
    """

    skips = False
    """Whether any pass may turn out inexact. Its log-likelihood is then a lower bound, and its entropy may be NaN."""

    def __init__(self, rows: Sequence[Expecting], sizes: Array, rules: PassRules) -> None:
        self.rows, self.sizes, self.rules = rows, sizes, rules
        self.were_exact = np.ones(len(rows), bool)  # for each run, in the latest call
        self._latest: dict[int, Summary] = {}

    def __call__(self, components: Components, may_end: Array | None = None) -> Summary:
        """Return the batch of summaries. If this class `skips`, say which runs ``may_end`` with this pass."""
        for run in self.sizes.nonzero()[0].tolist():
            own = components_at(components, run, self.sizes.item(run))
            self._latest[run] = self.one(run, own, may_end is not None and may_end.item(run))
        return stack_summaries(list(self._latest.values()), components.means.shape[1])

    def one(self, run: int, components: Components, may_end: bool) -> Summary:
        """Make the pass of one run."""
        scatter = components.covariance.gathering(self.rules.scatter)
        return self.rows[run].expectation(components, scatter, self.rules.hard, self.rules.ridges[run])

    def likeliest(self, components: Components) -> list[Array | None]:
        """Return the `Output` "best" for each run that can be served along with others, and None for the rest."""
        return [None] * len(self.rows)

    def state(self, run: int) -> dict[str, Any]:
        """Return plain values from which `Backend.passes` can go on to the same bits. Only the backend reads them."""
        return {}


class Backend(Protocol):
    """A place where passes are made."""

    algebra: Algebra
    device: str

    def on(self, device: str | None) -> Backend:
        """Return this backend for a ``device`` that it can use, or raise `NoDevice`. None is the CPU."""

    def allocate(self, shape: tuple[int, int], dtype: np.dtype) -> DeviceArray | None:
        """Return room for rows on the device; or None if they do not fit, or if passes read the host's memory."""

    def load(self, rows: Rows, work: Work | None = None) -> LoadedRows:
        """Take charge of some rows. With no ``work`` to repay it, nothing is prepared."""

    def passes(
        self, rows: Sequence[LoadedRows], sizes: Array, rules: PassRules, states: Sequence[dict[str, Any]]
    ) -> Passes:
        """Prepare the E-steps of a batch of runs, each from its `Passes.state` or from an empty dict."""

    def cuts(self, requests: Sequence[CutRequest]) -> list[Cuts]:
        """Answer requests whose rows have one width and type, and whose components are of one kind."""

    def gain_errors(self, requests: Sequence[Comparison]) -> list[float]:
        """Return the standard error of each total gain. All the rows have one width and type."""

    def statistics_by_component(
        self, rows: Sequence[LoadedRows], models: Sequence[Components], scatter: Scatter
    ) -> list[ClusterStats]:
        """Return the statistics of each of some ``rows``, which are as in a `CutRequest`, under its own model."""

    def statistics_by_score(self, thresholds: Sequence[Threshold], below: bool, scatter: Scatter) -> ClusterStats:
        """Return a cluster for each threshold: the rows ``below`` it, or the others. All have one width and type."""


def n_draws(n_clusters: int, n_given: int = 0) -> int:
    """Return the uniform numbers that k-means++ takes: one for a first centre, and a few trials for each other."""
    n_trials = 2 + int(np.log(n_clusters))
    return (n_clusters - n_given) * n_trials if n_given else 1 + (n_clusters - 1) * n_trials


@cache
def backend_name(name: str, device: str | None) -> str:
    """Return the backend that works on a ``device``: on the CPU the one of this ``name``, and on a GPU PyTorch."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {name!r}.")
    if device in (None, "cpu"):
        return name
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise ValueError(f'device must be None, "cpu", "cuda" or a GPU such as "cuda:1"; got {device!r}.')
    if name == "numpy":
        raise ValueError(f'backend="numpy" is the reference, and runs only on the CPU; got device="{device}".')
    return "torch"


@cache
def _imported(name: str) -> Backend:
    """Import a backend on first use, so that LLVM and PyTorch load only if they are wanted."""
    if name == "torch":
        require("torch", "torch")
    return cast(Backend, load(f"fastgmm.backends.{name}").BACKEND)


def get_backend(name: str, device: str | None = None) -> Backend:
    """Return the backend of this ``name``, on a ``device``."""
    return _imported(backend_name(name, device)).on(device)
