"""A stick-breaking posterior depends on the order of its components, so it cannot simply be permuted."""

import numpy as np
from scipy.special import digamma, polygamma

from ..core.scatter import Array


def _inverse_digamma(y: Array) -> Array:
    """Newton's method, from the two asymptotes of digamma."""
    x = np.where(y > -2, np.exp(y) + 0.5, -1 / (np.minimum(y, -2) + np.euler_gamma))
    for _ in range(8):
        x = x - (digamma(x) - y) / polygamma(1, x)
    return x


def sticks_with(expected_log_weights: Array, total: float) -> Array:
    """Return Beta parameters (2, K) that give these expected log weights, and stand for about ``total`` rows.

    They are those of a Dirichlet distribution, for which ``E log w_k = digamma(a_k) - digamma(total)`` in any order.
    It has one more part, for what is left of the stick, and ``total`` is raised until that part is positive.
    """
    for _ in range(1000):
        parts = _inverse_digamma(expected_log_weights + digamma(total))
        if (left := total - parts.sum()) > -1e-13 * total:
            break
        total *= 1.05
    later = np.concatenate([parts[:0:-1].cumsum()[::-1], [0]])
    return np.array([parts, later + max(left, 1e-16 * total)])
