"""Maximum-likelihood covariances ``volume_k * D_k A_k D_k'`` under the constraints of Celeux and Govaert (1995).

The volume, the shape ``A`` (diagonal, determinant 1) and the orientation ``D`` are each Equal across components,
Variable, or the Identity. Scatters ``W`` are laid out in a ``form``, full or diagonal, and ``n`` are the counts.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...core.batches import IS_PADDING
from ...core.covariance import Covariance
from ...core.scatter import DIAG, FULL, Array, Scatter
from ...models.covariance_models import CovarianceModel

Eigh = Callable[[Array], tuple[Array, Array]]

TOLERANCE, MAX_ROUNDS = 1e-13, 2000

MOST_HALVINGS = 12
"""A rotation that still fits worse after this many halvings is not made."""

TILT = 1e-6
"""How much of the pooled scatter decides the axes that a component's own rows do not."""

PARTIAL_ROUNDS = 2
"""Rounds of an inner iteration in a partial M-step. It then converges along with everything else."""


def _size(W: Array, form: Scatter) -> Array:
    """``det(W) ** (1 / d)`` of each scatter."""
    if not form.matrices:
        return np.exp(np.log(W).sum(-1) / W.shape[-1])
    sign, log_det = np.linalg.slogdet(W)
    return sign * np.exp(log_det / W.shape[-1])


def _equal_shape(W: Array, form: Scatter, n: Array, before: Covariance | None, rounds: int) -> Array:
    """Variable volumes and one shape: alternate the two closed forms.

    Only their product matters, so the shape may have any determinant, and traces can stand for the first volumes.
    """
    volumes = before.variances.sum(-1) if before else form.diagonal(W).sum(-1) / n
    volumes = volumes / volumes[..., :1]  # or else the shape could underflow
    flat, totals = W.reshape(*n.shape, -1), n.sum(-1, keepdims=True).repeat(n.shape[-1], -1)
    numbers, one_matrix = W.shape[-1] * n, (*n.shape[:-1], *W.shape[-2:])
    for _ in range(rounds):
        shape = (1 / (totals * volumes))[..., None, :] @ flat
        inverse = np.linalg.inv(shape.reshape(one_matrix)).reshape(shape.shape) if form.matrices else 1 / shape
        previous, volumes = volumes, np.vecdot(flat, inverse) / numbers
        if rounds > PARTIAL_ROUNDS and not (n * np.log(volumes / previous) ** 2).sum() > TOLERANCE**1.5 * n.sum():
            break
    return (volumes[..., None] * shape).reshape(W.shape)


def _on_fixed_axes(
    volume: str, shape: str, W: Array, form: Scatter, n: Array, before: Covariance | None = None, rounds: int = 0
) -> Array:
    """Solve for volume and shape. For matrices, "shape" takes in the orientation too."""
    if shape == "I":
        W = W.sum(-1, keepdims=True) / W.shape[-1]
    if volume == "V":
        return _equal_shape(W, form, n, before, rounds) if shape == "E" else W / form.per_matrix(n)
    total = n.sum(-1, keepdims=True)
    if shape != "V":
        return np.repeat(W.sum(form.axis, keepdims=True) / form.per_matrix(total), n.shape[-1], form.axis)
    sizes = _size(W, form)
    return W * form.per_matrix(sizes.sum(-1, keepdims=True) / total / sizes)


@lru_cache(maxsize=16)
def _patterns(d: int) -> tuple[Array, Array]:
    """Return the identity, and ones above the diagonal."""
    return np.eye(d), np.tri(d, k=-1).T


def _rotated(W: Array, axes: Array) -> Array:
    """Return ``axes' W_k axes`` for each symmetric ``W_k``, as two tall products and not many small ones."""
    tall = (*axes.shape[:-2], -1, axes.shape[-1])
    return ((W.reshape(tall) @ axes).reshape(W.shape).mT.reshape(tall) @ axes).reshape(W.shape)


def _turned(W: Array, variances: Array) -> tuple[Array, Array]:
    """Return a rotation after which the scatters ``W`` fit the diagonal ``variances`` no worse, and ``W`` after it.

    Each pair of axes has a best angle, were it to turn alone. All turn at once, by less if they hinder each other.
    """
    precisions, spreads, (identity, upper) = 1 / variances, FULL.diagonal(W), _patterns(W.shape[-1])
    pulls, products = np.einsum("...ki,...kij->...ij", precisions + precisions, W), precisions.mT @ spreads
    misfits = FULL.diagonal(products)
    stiffness = products - misfits[..., None]
    angles = np.arctan2(pulls.mT - pulls, stiffness + stiffness.mT) * upper
    angles, allowed = (angles - angles.mT) / 4, misfits.sum(-1) * (1 + 1e-14)  # each is half of a best angle
    for halvings_left in range(MOST_HALVINGS, -1, -1):
        half = np.tan(angles)
        turn = np.linalg.solve(identity + half, identity - half)  # the Cayley transform, which is orthogonal
        turned = _rotated(W, turn)
        better = np.einsum("...ki,...kii->...", precisions, turned) <= allowed
        if better.all():
            break
        angles *= np.where(better, 1, 0.5 * (halvings_left > 1))[..., None, None]
    return turn, turned


def _common_axes(
    volume: str, W: Array, n: Array, start: Array, floor: float, rounds: int, eigh: Eigh
) -> tuple[Array, Array]:
    """Variable shapes on shared axes, which begin as those of ``start``. Each round turns the axes, then refits."""
    axes, goes_on = eigh(start)[1], np.ones((*n.shape[:-1], 1, 1), bool)
    floors, W = floor * FULL.diagonal(W), _rotated(W, axes)
    variances = _on_fixed_axes(volume, "V", _floored(FULL.diagonal(W), floors, axes), DIAG, n)
    for _ in range(rounds):
        turn, W = _turned(W, variances)
        axes = np.where(goes_on, axes @ turn, axes)
        refitted = _on_fixed_axes(volume, "V", _floored(FULL.diagonal(W), floors, axes), DIAG, n)
        last, variances = variances, np.where(goes_on, refitted, variances)
        if rounds > PARTIAL_ROUNDS:  # each run of a batch stops where it would alone
            # The squared change is about as large as the gain, but rounding cannot tip it over the tolerance.
            falls = np.log(last / variances)
            gain, change = (np.vecdot(n, each.sum(-1)) / n.sum(-1) for each in (falls, falls**2))
            goes_on &= ((gain > 0) & (change > TOLERANCE))[..., None, None]
            if not goes_on.any():
                break
    return axes[..., None, :, :], variances


def _floored(spreads: Array, floors: Array, axes: Array) -> Array:
    """Keep the spread along each of some ``axes`` above the ``floors`` of the columns of which it is made."""
    return np.maximum(spreads, floors @ np.square(axes))


@np.errstate(all="ignore")
def estimate(
    model: CovarianceModel,
    W: Array,
    n: Array,
    previous: Covariance | None,
    floor: float,
    rounds: int,
    eigh: Eigh,
) -> Array:
    """Return the covariances that a constrained ``model`` allows. NaN or a LinAlgError means a singular scatter.

    Up to ``rounds`` iterations start from the ``previous`` covariances, so they never end with a worse fit.
    Spreads along rotated axes are kept above ``floor`` times those of their columns, where rounding would otherwise
    decide their sign.
    """
    volume, shape, orientation = tuple(model.name)
    if orientation in ("I", shape):
        return _on_fixed_axes(volume, shape, W, model.scatter, n, previous, rounds)
    if orientation == "V":
        spreads, axes = eigh(W)
        # Too few rows leave some axes free, which the shared shape would then tell apart by their rounding.
        free = (n < W.shape[-1]) & (spreads[..., :2].max(-1) - spreads[..., 0] < TILT * spreads[..., -1])
        if free.any():
            pooled = W.sum(-3, keepdims=True) / spreads.sum((-2, -1), keepdims=True)[..., None]
            axes[free] = np.linalg.eigh((W + TILT * spreads[..., -1, None, None] * pooled)[free])[1]
        # LAPACK loses small eigenvalues beside a far wider column, so the spreads are measured again.
        spreads = np.einsum("...ij,...ij->...j", W @ axes, axes)[..., None, :]
        spreads = _floored(spreads, floor * FULL.diagonal(W)[..., None, :], axes)[..., 0, :]
        variances = _on_fixed_axes(volume, shape, spreads, DIAG, n, previous, rounds)
    elif previous is None:
        axes, variances = _common_axes(volume, W, n, W.sum(-3), floor, rounds, eigh)
    else:  # Covariances with common axes share their eigenvectors with any blend of them.
        amounts = np.sqrt(np.arange(2, n.shape[-1] + 2)) / previous.variances.sum(-1)
        amounts *= n > IS_PADDING * n.sum(-1, keepdims=True)  # or the padding could change the order of the axes
        blend = (FULL.per_matrix(amounts) * previous.values).sum(-3)
        axes, variances = _common_axes(volume, W, n, blend, floor, rounds, eigh)
    root = axes * np.sqrt(variances)[..., None, :]
    return root @ root.mT
