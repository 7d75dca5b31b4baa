"""Maximum-likelihood covariances ``volume_k * D_k A_k D_k'`` under the constraints of Celeux and Govaert (1995).

The volume, the shape ``A`` (diagonal, determinant 1) and the orientation ``D`` are each Equal across components,
Variable, or the Identity. Scatters ``W`` are laid out in a ``form``, full or diagonal, and ``n`` are the counts.
"""

from functools import cache

import numpy as np

from ..core.covariance import Covariance
from ..core.scatter import DIAG, FULL, Array, Scatter
from .covariance_models import SKLEARN_NAMES, CovarianceModel

TOLERANCE, MAX_ROUNDS = 1e-13, 2000

TILT = 1e-6
"""How much of the pooled scatter decides the axes that a component's own rows do not."""

TURNS = 3
"""Rounds of rotation in each step of EM. Shared axes converge along with everything else, as in generalised EM."""


def _size(W: Array, form: Scatter) -> Array:
    """``det(W) ** (1 / d)`` of each scatter."""
    if not form.matrices:
        return np.exp(np.log(W).mean(1))
    sign, log_det = np.linalg.slogdet(W)
    return sign * np.exp(log_det / W.shape[1])


def _equal_shape(W: Array, form: Scatter, n: Array, volumes: Array) -> Array:
    """Variable volumes and one shape: alternate the two closed forms until the volumes settle."""
    for _ in range(MAX_ROUNDS):
        shape = (W / form.per_matrix(volumes)).sum(0)
        shape /= _size(shape[None], form)[0]
        traces = W.reshape(len(W), -1) @ (np.linalg.inv(shape).ravel() if form.matrices else 1 / shape)
        previous, volumes = volumes, traces / (W.shape[1] * n)
        if not n @ np.log(volumes / previous) ** 2 > TOLERANCE**1.5 * n.sum():
            break
    return form.per_matrix(volumes) * shape


def _on_fixed_axes(
    volume: str, shape: str, W: Array, form: Scatter, n: Array, previous: Covariance | None = None
) -> Array:
    """Solve for volume and shape. For matrices, "shape" takes in the orientation too."""
    if shape == "I":
        W = W.sum(1, keepdims=True) / W.shape[1]
    if volume == "V" and shape != "E":
        return W / form.per_matrix(n)
    if volume == "V":
        volumes = _size(previous.values, previous.scatter) if previous else form.diagonal(W).sum(1) / n
        return _equal_shape(W, form, n, volumes)
    if shape != "V":
        return np.repeat(W.sum(0, keepdims=True) / n.sum(), len(W), axis=0)
    sizes = _size(W, form)
    return W * form.per_matrix(sizes.sum() / n.sum() / sizes)


@cache
def _pairings(d: int) -> list[tuple[Array, Array]]:
    """Every pair of axes once, in rounds of disjoint pairs (a round-robin tournament)."""
    players, rounds = list(range(d + d % 2)), []
    for _ in range(len(players) - 1):
        pairs = [(i, j) for i, j in zip(players, reversed(players), strict=True) if i < j < d]
        rounds.append((np.array([i for i, _ in pairs], int), np.array([j for _, j in pairs], int)))
        players.insert(1, players.pop())
    return rounds


def _common_axes(volume: str, W: Array, n: Array, start: Array, floor: float, rounds: int) -> tuple[Array, Array]:
    """Variable shapes on shared axes. Each round turns every pair of axes by its best angle, then refits."""
    d = W.shape[1]
    axes, best = np.linalg.eigh(start)[1], np.inf
    W = axes.T @ W @ axes
    variances = _on_fixed_axes(volume, "V", _floored(FULL.diagonal(W), floor), DIAG, n)
    for _ in range(rounds):
        precisions = 1 / variances
        for i, j in _pairings(d):
            contrast = precisions[:, i] - precisions[:, j]
            angle = np.arctan2(-2 * (contrast * W[:, i, j]).sum(0), (contrast * (W[:, j, j] - W[:, i, i])).sum(0)) / 2
            turn = np.eye(d)
            turn[i, i] = turn[j, j] = np.cos(angle)
            turn[j, i], turn[i, j] = np.sin(angle), -np.sin(angle)
            axes, W = axes @ turn, turn.T @ W @ turn
        variances = _on_fixed_axes(volume, "V", _floored(FULL.diagonal(W), floor), DIAG, n)
        last, best = best, n @ np.log(variances).sum(1) / n.sum()
        if not last - best > TOLERANCE:
            break
    return axes, variances


def _floored(spreads: Array, floor: float) -> Array:
    return np.maximum(spreads, floor * spreads.max(1, keepdims=True))


def estimate(model: CovarianceModel, W: Array, n: Array, previous: Covariance | None, floor: float) -> Array:
    """Return the covariances that ``model`` allows; NaN or a LinAlgError means that the scatter is too singular.

    Iterations start from the ``previous`` covariances, so they never end with a worse fit. Spreads along rotated
    axes are kept above ``floor`` times the largest, where rounding would otherwise decide their sign.
    """
    if model.name in SKLEARN_NAMES.values():  # each scatter by itself
        return _on_fixed_axes("V", "I" if model.name == "VII" else "V", W, model.scatter, n)
    return _with_shared_parts(model, W, n, previous, floor)


@np.errstate(all="ignore")
def _with_shared_parts(model: CovarianceModel, W: Array, n: Array, previous: Covariance | None, floor: float) -> Array:
    volume, shape, orientation = tuple(model.name)
    if orientation in ("I", shape):
        return _on_fixed_axes(volume, shape, W, model.scatter, n, previous)
    if orientation == "V":
        spreads, axes = np.linalg.eigh(W)
        # Too few rows leave some axes free, which the shared shape would then tell apart by their rounding.
        if (free := (n < W.shape[1]) & (spreads[:, :2].max(1) - spreads[:, 0] < TILT * spreads[:, -1])).any():
            axes[free] = np.linalg.eigh(W[free] + TILT * spreads[free, -1, None, None] * W.sum(0) / spreads.sum())[1]
        variances = _on_fixed_axes(volume, shape, _floored(spreads, floor), DIAG, n, previous)
    elif previous is None:
        axes, variances = _common_axes(volume, W, n, W.sum(0), floor, MAX_ROUNDS)
    else:  # Covariances with common axes share their eigenvectors with any blend of them.
        blend = np.tensordot(np.sqrt(np.arange(2, len(W) + 2)) / _size(previous.values, FULL), previous.values, 1)
        axes, variances = _common_axes(volume, W, n, blend, floor, TURNS)
    root = axes * np.sqrt(variances)[:, None, :]
    return root @ root.swapaxes(1, 2)
