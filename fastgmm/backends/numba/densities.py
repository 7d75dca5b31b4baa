"""The kernels that give log-densities under each form of covariance, and how a model is loaded for them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.covariance import Covariance, Diagonal, Full, Spherical, Tied
from ...core.low_rank import LowRank
from ...core.mixture import Components
from ...core.rows import DOUBLE
from ...core.stats import Array
from .. import costs
from .kernels import deconvolution, density, low_rank, missing, moments, shortlists, tiles, wide_deconvolution
from .kernels.declaration import Step
from .kernels.variables import Totals, round_up
from .program import Runner, contiguous
from .simd import target

NARROW = 4
"""Up to this many columns, kernels are compiled for the exact width."""

MOST_UNBLOCKED = 16
"""With more correlated columns, rows with measurement errors are faster in `kernels.wide_deconvolution`."""


def packing(dtype: np.dtype, d: int) -> Step:
    """Return the kernel that transposes a tile."""
    lanes = target.lanes(dtype.itemsize)
    return tiles.pack(fixed_d=d, columns=min(d, lanes)) if d <= NARROW else tiles.pack(fixed_d=0, columns=lanes)


class Densities(ABC):
    """One way to compute ``joint``, the log-density ``log p(x, k)`` of each row of a tile with each component."""

    matrices: bool  # whether its factors are matrices

    @abstractmethod
    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        """Return the kernels."""

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        """Give a runner what the kernels read. Its moments will be taken about the means."""
        runner.array("log_weights")[...] = components.log_weights
        runner.array("means")[...] = components.means
        runner.array("diagonals")[...] = components.covariance.scales
        runner.once(density.prepare)

    def listed(self) -> Step:
        """Return the kernel that measures a tile against the listed components alone, for `screening.ScreenedPass`."""
        raise NotImplementedError

    def cost(self, d: int, K: int) -> float:
        """Return the entry of `backends.costs` for a row in a pass of EM with these kernels."""
        return costs.em(d, K, self.matrices)


class AxisAligned(Densities):
    """A scale for each column, or one for all if ``spherical``."""

    matrices = False

    def __init__(self, spherical: bool) -> None:
        self.spherical = spherical

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.diagonal(spherical=self.spherical or d == 1, shifted=False)]

    def listed(self) -> Step:
        return density.diagonal(spherical=self.spherical, shifted=False, listed=True)


def _shifts(components: Components, dtype: np.dtype) -> Array:
    """Return the correction for rounding the means to ``dtype``, in deviations."""
    return (components.means.astype(dtype) - components.means) * components.covariance.scales


class Shifted(Densities):
    """As `AxisAligned`, with a correction for rounding the means to float32.

    That keeps float32 tiles for components that are very narrow for their distance from the origin.
    """

    matrices = False

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.diagonal(spherical=False, shifted=True)]

    def listed(self) -> Step:
        return density.diagonal(spherical=False, shifted=True, listed=True)

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        super().load(runner, components, centre)
        sizes = runner.program.sizes
        shifts = np.zeros((sizes.padded_K, sizes.d), sizes.dtype)
        shifts[: sizes.K] = _shifts(components, sizes.dtype)
        runner.lend("shifts", shifts)


class Triangular(Densities):
    """Each component multiplies each row by a triangular factor."""

    matrices = True

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.triangular(fixed_d=d if d <= NARROW else 0)]

    def listed(self) -> Step:
        return density.triangular(fixed_d=0, listed=True)

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        super().load(runner, components, centre)
        dtype = runner.program.sizes.dtype
        factors = components.derived(("factors", dtype), lambda: contiguous(components.covariance.factors, dtype))
        runner.lend("factors", factors)
        runner.state.factor_step = factors[0].size if len(factors) > 1 else 0


class Whitened(Densities):
    """One shared factor whitens each row once, about a common ``centre``. The components are then unit spheres."""

    matrices = True

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [packing(dtype, d), density.whiten(), density.diagonal(spherical=True, shifted=False)]

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        assert centre is not None
        super().load(runner, components, centre)
        factor = components.covariance.factors[0]
        runner.lend("centre", contiguous(np.vstack([centre, factor.T]), runner.program.sizes.dtype))
        runner.array("means")[...] = (components.means - centre) @ factor
        runner.array("scales")[...] = 1

    def cost(self, d: int, K: int) -> float:
        return costs.whitened(d, K)


def white_centre(components: Components, dtype: np.dtype) -> Array:
    """Return the point about which a low-rank model's rows are whitened. One far component does not move it."""
    ordered, K = np.sort(components.means, axis=0), len(components.means)  # np.median takes several times as long
    return ((ordered[(K - 1) // 2] + ordered[K // 2]) / 2).astype(dtype).astype(np.float64)


class WhitenedWithAxes(Densities):
    """Low-rank covariances: as `Whitened`, and then each sphere is stretched along its own axes.

    With ``keep``, the coordinates along those stay for the kernels that take moments.
    """

    matrices = True

    def __init__(self, keep: bool = False) -> None:
        self.keep, self._spheres = keep, Whitened()

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [*self._spheres.steps(dtype, d), low_rank.add_axes(keep=self.keep)]

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        covariance, dtype = components.covariance, runner.program.sizes.dtype
        assert isinstance(covariance, LowRank)
        (K, q, d), spikes, volumes = covariance.axes.shape, covariance.spikes, covariance.volumes[:, None]
        log_weights = components.log_weights + covariance.log_determinants(d) - covariance.shared.log_determinants(d)
        spheres = Components(log_weights, components.means, covariance.shared)
        self._spheres.load(runner, spheres, white_centre(components, dtype))
        runner.array("scales")[...] = volumes**-0.5

        runner.state.n_axes = n_axes = round_up(q, density.PANEL)
        axes, origins, gains = (
            np.zeros((K, n_axes, d), dtype),
            np.zeros((K, n_axes), dtype),
            np.zeros((K, n_axes), dtype),
        )
        axes[:, :q], gains[:, :q] = covariance.axes, spikes / (1 + spikes) / (2 * volumes)
        origins[:, :q] = np.einsum("kid,kd->ki", covariance.axes, runner.array("means").astype(np.float64))
        runner.lend("axes", axes)
        runner.lend("axis_origins", origins)
        runner.lend("axis_gains", gains)

    def cost(self, d: int, K: int) -> float:
        return costs.whitened(d, K, rank=min(16, d))  # a typical rank


def _padded(array: Array, width: int) -> Array:
    padded = np.zeros((*array.shape[:-1], width))
    padded[..., : array.shape[-1]] = array
    return padded


def _in_lanes(array: Array) -> Array:
    """Lay out (K, ...) as (K / lanes, ..., lanes). The last component fills the last vector."""
    grouped = array.take(np.arange(round_up(len(array), target.WIDE)).reshape(-1, target.WIDE), 0, mode="clip")
    return np.ascontiguousarray(grouped.transpose(0, *range(2, grouped.ndim), 1))


class Incomplete(Densities):
    """Rows with any pattern of missing values."""

    def __init__(self, matrices: bool) -> None:
        self.matrices = matrices

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        if self.matrices:
            return [packing(dtype, d), missing.find_missing(), missing.condition(), missing.correlated()]
        return [packing(dtype, d), missing.independent()]

    def expected_moments(self, d: int, n_matrices: int, whole: bool) -> tuple[list[Step], Totals]:
        """Return the kernels that take ``n_matrices`` second moments, if any, and the shape of their totals."""
        totals = Totals(round_up(d, target.WIDE), d if whole else 1, n_matrices, whole=whole)
        steps = [moments.list_live(lanes=target.WIDE, listing=True), missing.independent_moments(matrices=whole)]
        return steps if n_matrices else [], totals

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        covariance, (K, d), totals = components.covariance, components.means.shape, runner.program.sizes.totals
        if not self.matrices:
            super().load(runner, components, centre)
            scales = np.broadcast_to(covariance.scales, (K, d))
            runner.lend("missing_terms", contiguous(density.LOG_2PI / 2 - np.log(scales), np.float64))
            if totals.n_matrices:
                runner.lend("variances", _padded(scales**-2.0, totals.width))
            return
        Triangular().load(runner, components, centre)
        precisions, panels = covariance.precisions(), round_up(d, density.PANEL)
        runner.state.precision_step = d if len(precisions) > 1 else 0
        runner.lend("lane_means", _in_lanes(components.means))
        runner.lend("lane_precisions", _in_lanes(_padded(precisions, panels)))
        runner.lend("missing_terms", _in_lanes((density.LOG_2PI - np.log(precisions.diagonal(axis1=1, axis2=2))) / 2))

    def cost(self, d: int, K: int) -> float:
        return costs.incomplete(d, K, self.matrices)


class ShortlistedAxisAligned(Densities):
    """As `Shifted`, for shortlisted pairs of a row and a component."""

    matrices = False

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [shortlists.diagonal()]

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        super().load(runner, components, centre)
        sizes = runner.program.sizes
        padded = runner.array("padded_model")[:, :, target.lanes(sizes.dtype.itemsize) :][:, :, : sizes.d]
        padded[:, 0], padded[:, 1] = components.means, components.covariance.scales
        padded[:, 2] = _shifts(components, sizes.dtype)


class ShortlistedTriangular(Triangular):
    """As `Triangular`, for shortlisted pairs of a row and a component."""

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [shortlists.triangular(lanes=target.lanes(dtype.itemsize))]


@lru_cache(maxsize=8)
def _panel_places(d: int) -> Array:
    """Return where each entry of the panels of `kernels.wide_deconvolution` is, among ``V``, ``-mean`` and a zero."""
    height, own = target.STRIP, np.r_[:d, d + 1 : 2 * d + 1]
    places = np.full((side := round_up(2 * d + 1, height), side), d * d + d)
    places[own[:, None], own] = np.tile(np.arange(d * d).reshape(d, d), (2, 2))
    places[d, :d] = d * d + np.arange(d)
    return np.concatenate([places[top : top + height, : top + height].T.ravel() for top in range(0, side, height)])


@dataclass(unsafe_hash=True)
class WithErrors(Incomplete):
    """Rows with measurement errors, and perhaps ``missing`` values. The moments are those of their true values.

    Without ``matrices``, the covariances, the errors and the second moments are all diagonal.
    """

    matrices: bool
    missing: bool

    def _step(self, moments: bool) -> Step:
        return (deconvolution.correlated if self.matrices else deconvolution.independent)(moments=moments)

    def _is_blocked(self, d: int) -> bool:
        return self.matrices and d > MOST_UNBLOCKED

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        if self._is_blocked(d):
            return [wide_deconvolution.densities(missing=self.missing)]
        return [deconvolution.pack(triangles=self.matrices, missing=self.missing), self._step(moments=False)]

    def expected_moments(self, d: int, n_matrices: int, whole: bool) -> tuple[list[Step], Totals]:
        assert self.matrices or not whole
        steps = [self._step(moments=True)]
        if self._is_blocked(d):
            listing = moments.list_live(lanes=target.WIDE, listing=True)
            steps = [listing, wide_deconvolution.listed_moments(missing=self.missing)]
        return steps if n_matrices else [], Totals(d, d if self.matrices else 1, n_matrices, whole=whole)

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        Densities.load(self, runner, components, centre)
        covariance, shape = components.covariance, components.means.shape
        scales, values = np.broadcast_to(covariance.scales, shape), covariance.values
        values = covariance.as_matrices(values, *shape) if self.matrices else np.broadcast_to(values, shape)
        if self._is_blocked(shape[1]):
            entries = np.hstack([values.reshape(len(values), -1), -components.means, np.zeros((len(values), 1))])
            runner.lend("model_panels", panels := entries.take(_panel_places(shape[1]), 1))
            runner.state.panels_step = panels.shape[1]
        else:
            runner.lend("covariances", contiguous(values, DOUBLE))
        runner.lend("inverse_pivots", contiguous(scales**2, DOUBLE))
        runner.lend("missing_terms", contiguous(density.LOG_2PI / 2 - np.log(scales), DOUBLE))

    def cost(self, d: int, K: int) -> float:
        return costs.with_errors(d, K, self.matrices)


@dataclass(unsafe_hash=True)
class WithNoise(Densities):
    """The densities of the ``gaussians``, and then the noise's, for rows that may have ``missing`` values."""

    gaussians: Densities
    missing: bool

    def __post_init__(self) -> None:
        self.matrices = self.gaussians.matrices

    def steps(self, dtype: np.dtype, d: int) -> list[Step]:
        return [*self.gaussians.steps(dtype, d), density.noise(missing=self.missing)]

    def load(self, runner: Runner, components: Components, centre: Array | None) -> None:
        assert components.noise is not None
        self.gaussians.load(runner, components, centre)
        runner.state.noise_level = components.noise.log_weight + components.noise.log_density
        runner.array("log_widths")[...] = np.log(components.noise.widths)

    def cost(self, d: int, K: int) -> float:
        return self.gaussians.cost(d, K)


class DensityOptions(NamedTuple):
    """The densities that can serve one form of covariance. Every form has some for complete and for incomplete rows."""

    complete: Densities
    incomplete: Densities
    whitened: Densities | None = None  # faster for complete rows, if the means are near a common centre
    shifted: Densities | None = None  # keeps float32 tiles where those cannot hold the means
    shortlisted: Densities | None = None  # lets a fit skip unlikely components

    @property
    def screens(self) -> bool:
        """Whether exact passes can skip components, by `Densities.listed`."""
        return self.shortlisted is not None and self.whitened is None


_TRIANGULAR = DensityOptions(Triangular(), Incomplete(matrices=True), shortlisted=ShortlistedTriangular())


_AXIS_ALIGNED = DensityOptions(
    AxisAligned(spherical=False), Incomplete(matrices=False), shifted=Shifted(), shortlisted=ShortlistedAxisAligned()
)


DENSITIES: dict[type[Covariance], DensityOptions] = {
    Full: _TRIANGULAR,
    Tied: _TRIANGULAR._replace(whitened=Whitened()),
    LowRank: DensityOptions(WhitenedWithAxes(), Incomplete(matrices=True)),
    Diagonal: _AXIS_ALIGNED,
    Spherical: _AXIS_ALIGNED._replace(complete=AxisAligned(spherical=True)),
}
"""The one place that maps forms of covariance to kernels."""
