"""The accelerators of a batch of small runs."""

from typing import Any

import numpy as np

from ....core.mixture import Mixture
from ....core.stats import Array
from ..kernels import acceleration
from .routines import run


def _describe(accelerator: Any, sizes: Array, mixture: Mixture) -> tuple[dict[str, Array], dict[str, int]]:
    """Return the arrays and the numbers by which the kernels know a batch of mixtures."""
    covariance, (K, d) = mixture.covariance, mixture.means.shape[-2:]
    n_covariances = covariance.values.shape[covariance.scatter.axis]
    size = covariance.values.size // (len(sizes) * n_covariances)
    if accelerator.step.size != len(sizes) * (vector_size := K * (1 + d) + n_covariances * size):
        raise ValueError("The state of the acceleration does not fit the mixture.")
    arrays = {"sizes": sizes, "all_weights": mixture.weights, "all_means": mixture.means}
    arrays["all_values"], arrays["all_factors"] = covariance.values, covariance.factors
    numbers = {"n_problems": len(sizes), "most_K": K, "d": d, "vector_size": vector_size}
    numbers["n_covariances"], numbers["covariance_size"] = n_covariances, size
    return arrays, numbers


def learn(accelerator: Any, sizes: Array, step: tuple[Mixture, Mixture], accepted: Array, **rules: float) -> Array:
    """Take in an EM step, from one mixture to the next, and return its gains."""
    (before, after), memory = step, accelerator.moves.shape[-2]
    (arrays, numbers), gains = _describe(accelerator, sizes, after), np.empty(len(sizes))
    if before.covariance.values.shape != after.covariance.values.shape:
        raise ValueError("The two mixtures differ in shape.")
    arrays["work"] = work = np.empty(accelerator.step.size + numbers["vector_size"] + 2 * numbers["d"] ** 2 + memory)
    arrays |= {"other_weights": before.weights, "other_means": before.means, "other_values": before.covariance.values}
    run(acceleration.em_steps, {"matrices": after.covariance.scatter.matrices}, arrays, **numbers)
    arrays = {
        "sizes": sizes,
        "work": work,
        "accepted": accepted.astype(np.float64),
        "step_gains": gains,
        "em_steps": accelerator.step,
        "extras": accelerator.extra,
        "past_moves": accelerator.moves,
        "past_falls": accelerator.falls,
        "curvatures": accelerator.curvatures,
        "reaches": accelerator.reach,
        "remainders": accelerator.remaining,
    }
    run(acceleration.learn, {}, arrays, **numbers, **rules, memory=memory, n_learnt=accelerator.n_passes)
    return gains


def propose(accelerator: Any, sizes: Array, mixture: Mixture, radius: float) -> tuple[Array, Mixture]:
    """Return which mixtures move, and where to."""
    (arrays, numbers), moved = _describe(accelerator, sizes, mixture), np.empty(len(sizes))
    weights, means, values = mixture.weights.copy(), mixture.means.copy(), mixture.covariance.values.copy()
    arrays |= {"other_weights": weights, "other_means": means, "other_values": values, "moved": moved}
    arrays["extras"], arrays["work"] = accelerator.extra, np.empty(2 * numbers["d"] ** 2)
    run(acceleration.propose, {"matrices": mixture.covariance.scatter.matrices}, arrays, **numbers, radius=radius)
    return moved > 0, Mixture(weights, means, type(mixture.covariance)(values))
