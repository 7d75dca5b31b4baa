"""Safeguarded quasi-Newton extrapolation of EM.

In the Fisher metric, the step that EM takes is the gradient of the likelihood. So L-BFGS (Nocedal, 1980) can learn
the curvature from the last few steps, at no cost in passes. Anderson mixing uses the same history but seeks any
fixed point, saddles included, and SQUAREM keeps only two steps; both measured worse.

A proposal goes through the M-step, so it obeys the covariance model, the priors and ``fixed``.
"""

from dataclasses import dataclass, field

import numpy as np

from ..core.covariance import Diagonal, SingularCovariance
from ..core.mixture import Mixture
from ..core.stats import Array, ClusterStats
from ..models.m_step import MStep

MEMORY = 8
"""Steps from which the curvature is learnt."""

STRETCH = 3.0
"""The length, in EM steps, of a move in directions about which nothing has been learnt."""


class _Chart:
    """Flat coordinates around ``mixture``: the roots of the counts, the means, and the scatter per unit count."""

    def __init__(self, m_step: MStep, mixture: Mixture, weight: float) -> None:
        self._m_step, self._mixture, self._weight = m_step, mixture, weight
        self._stats = m_step.statistics(mixture, weight)
        self.origin = self._flatten(self._stats)

    @staticmethod
    def _flatten(stats: ClusterStats) -> Array:
        spread = stats.scatter / np.maximum(stats.form.per_matrix(stats.counts), 1e-300)
        return np.concatenate([np.sqrt(stats.counts), stats.means.ravel(), spread.ravel()])

    def _split(self, points: Array) -> tuple[Array, Array, Array]:
        K, d = self._stats.means.shape
        roots, means, spreads = np.split(points, [K, K + K * d], axis=1)
        return roots, means.reshape(-1, K, d), spreads.reshape(-1, *self._stats.scatter.shape)

    def point(self, mixture: Mixture) -> Array:
        return self._flatten(self._m_step.statistics(mixture, self._weight))

    def mixture(self, point: Array) -> Mixture:
        (roots,), (means,), (spreads,) = self._split(point[None])
        form = self._stats.form
        stats = ClusterStats.centred(roots**2, means, spreads * form.per_matrix(roots**2), form)
        return self._m_step.maximise(stats.scaled(self._weight / (roots @ roots)), self._mixture)

    def inner_products(self, moves: Array) -> Array:
        """The Gram matrix of ``moves`` in the Fisher metric of the complete data."""
        (roots, means, spreads), counts, form = self._split(moves), self._stats.counts, self._stats.form
        covariance = self._mixture.covariance
        if covariance.scatter.matrices and not form.matrices:  # correlated starting values, of an axis-aligned model
            covariance = Diagonal(factors=covariance.scales)
        means, spreads = covariance.whiten(means, spreads)
        parts = 2 * roots, means * np.sqrt(counts)[:, None], spreads * np.sqrt(form.per_matrix(counts) / 2)
        white = np.concatenate([part.reshape(len(moves), -1) for part in parts], axis=1)
        return np.einsum("ap,bp->ab", white, white)


def _direction(gram: Array) -> Array:
    """L-BFGS, as coefficients on m moves, the m falls in the gradient along them, and the latest gradient."""
    m = len(gram) // 2
    curvatures = gram.diagonal(m)[:m]
    concave = [i for i in range(m) if curvatures[i] > 1e-8 * gram[i, i]]
    q, alphas = np.eye(2 * m + 1)[-1], np.zeros(m)
    if m - 1 not in concave:  # leaving a saddle: carry on the same way, as far as is allowed
        q[m - 1] = 1e6 * np.sign(gram[m - 1, -1]) * np.sqrt(gram[-1, -1] / gram[m - 1, m - 1])
        return q
    for i in reversed(concave):
        alphas[i] = gram[i] @ q / curvatures[i]
        q[m + i] -= alphas[i]
    q *= STRETCH
    for i in concave:
        q[i] += alphas[i] - gram[m + i] @ q / curvatures[i]
    return q


@dataclass
class Accelerator:
    """The recent ``points`` at which a pass was made, and the EM ``steps`` from them."""

    points: list[Array] = field(default_factory=list)
    steps: list[Array] = field(default_factory=list)
    reach: float = 2.0  # how many EM steps' length a proposal may lie beyond the plain step
    resting: bool = False  # the next step is a plain one
    length: float = 0.0  # how many EM steps beyond the plain one the pending proposal lies

    @np.errstate(all="ignore")
    def propose(self, m_step: MStep, mixture: Mixture, weight: float) -> Mixture | None:
        """Return a valid mixture beyond ``mixture``, the result of the last plain step, or None to go on from that."""
        self.length = 0.0
        if self.resting or len(self.points) < 2:
            return None
        chart = _Chart(m_step, mixture, weight)
        basis = np.concatenate([np.diff(self.points, axis=0), -np.diff(self.steps, axis=0), self.steps[-1:]])
        gram = chart.inner_products(basis)
        beyond = _direction(gram)
        beyond[-1] -= 1
        length = np.sqrt(beyond @ gram @ beyond / gram[-1, -1])
        if not 0 < length < np.inf:
            return None
        move = np.einsum("a,ap->p", beyond / length, basis)
        for allowed in min(length, self.reach) / 2.0 ** np.arange(4):
            try:
                proposal = chart.mixture(chart.origin + allowed * move)
            except SingularCovariance:
                continue
            self.length = float(allowed)
            return proposal
        return None

    def reject(self) -> None:
        """Learn that the proposal lowered the bound."""
        self.reach, self.resting = max(1.0, self.length / 4), True

    def accept(self, m_step: MStep, evaluated: Mixture, following: Mixture, weight: float) -> None:
        """Learn from a pass at ``evaluated``, from which EM stepped to ``following``."""
        self.reach = max(self.reach, 2 * self.length)
        chart = _Chart(m_step, following, weight)
        self.points = [*self.points[-MEMORY:], chart.point(evaluated)]
        self.steps = [*self.steps[-MEMORY:], chart.origin - self.points[-1]]
