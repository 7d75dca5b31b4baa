"""Check and time the PyTorch backend on a GPU: `python -m benchmarks.gpu`.

For each shape it times one pass, an iteration against scikit-learn's on the same device, and a whole default fit
against the CPU backend. The rows are float32 and already on the device. The goals are for an H100. The command exits
with 1 if an answer is wrong; a missed goal is only marked.
"""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # scikit-learn's array API needs this before SciPy is imported

import numpy as np
import sklearn.mixture
import torch

from fastgmm import GaussianMixture


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    n_components: int
    covariance_type: str
    pass_goal: float  # in seconds: about twice the time of its arithmetic
    whole_fit: bool


SHAPES = [
    Shape(10_000_000, 3, 16, "full", 0.0005, False),
    Shape(10_000_000, 16, 64, "full", 0.012, True),
    Shape(10_000_000, 39, 1024, "diag", 0.1, True),
    Shape(1_000_000, 384, 100, "diag", 0.01, False),
    Shape(1_000_000, 128, 64, "full", 0.065, True),
]
ITERATION_GOAL, WHOLE_FIT_GOAL = 10, 5  # times as fast as scikit-learn on the device, and as the CPU backend
TOLERANCE = 1e-4  # of the parameters, relative to the largest of each kind
SAME_LIKELIHOOD = 0.01  # nats for each row: what two searches may differ by
CHECKED_ROWS = 20_000  # the reference is too slow for more


def seconds_of(call: Callable[[], Any], device: str, repeats: int = 3) -> float:
    """Return the least time of some calls, each with the work that it has left queued on the device."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        torch.get_device_module(torch.device(device)).synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


def draw(shape: Shape, device: str) -> tuple[torch.Tensor, dict[str, np.ndarray]]:
    """Return rows from overlapping Gaussians, and starting values near those."""
    n, d, K = shape[:3]
    rng, generator = np.random.default_rng(0), torch.Generator(device).manual_seed(0)
    means, scales = rng.normal(size=(K, d)) * 4 / np.sqrt(d), rng.uniform(0.7, 1.4, (K, d))
    labels = torch.randint(K, (n,), generator=generator, device=device)
    X = torch.randn((n, d), generator=generator, device=device)
    X *= torch.tensor(scales, dtype=X.dtype, device=device)[labels]
    X += torch.tensor(means, dtype=X.dtype, device=device)[labels]
    precisions = np.tile(np.eye(d), (K, 1, 1)) if shape.covariance_type == "full" else np.ones((K, d))
    return X, {"weights": np.full(K, 1 / K), "means": means, "precisions": precisions}


def started(shape: Shape, start: dict[str, np.ndarray], **params: Any) -> GaussianMixture:
    """Return a model whose ``fit`` makes ``max_iter`` plain iterations from the ``start``."""
    weights, means, identities = start.values()
    params |= {"covariance_type": shape.covariance_type, "tol": 0, "reg_covar": 1e-6}
    return GaussianMixture.from_parameters(weights, means, identities, **params)


def parameter_error(shape: Shape, X: torch.Tensor, start: dict[str, np.ndarray]) -> float:
    """Return the largest relative difference from the reference after one iteration."""
    got, want = (started(shape, start, max_iter=1, backend=name).fit(X[:CHECKED_ROWS]) for name in ("torch", "numpy"))
    pairs = [(getattr(got, name), getattr(want, name)) for name in ("weights_", "means_", "covariances_")]
    return max(float(np.abs(ours - theirs).max() / np.abs(theirs).max()) for ours, theirs in pairs)


def iteration_time(fit: Callable[[int], Any], device: str) -> float:
    """Return the time that each iteration adds to a fit, which leaves out its start and its end."""
    short, long = (seconds_of(lambda n=n: fit(n), device, repeats=2) for n in (1, 5))
    return (long - short) / 4


def sklearn_fit(shape: Shape, X: torch.Tensor, start: dict[str, np.ndarray], n_iterations: int) -> None:
    given = {f"{name}_init": torch.tensor(values, dtype=X.dtype, device=X.device) for name, values in start.items()}
    given["weights_init"] /= given["weights_init"].sum()
    settings = {"covariance_type": shape.covariance_type, "init_params": "random_from_data", "tol": 0, **given}
    with sklearn.config_context(array_api_dispatch=True):
        sklearn.mixture.GaussianMixture(shape.n_components, max_iter=n_iterations, **settings).fit(X)


def whole_fit(shape: Shape, X: Any, device: str, backend: str) -> tuple[float, float]:
    """Return the seconds and the mean log-likelihood of a default fit."""
    model = GaussianMixture(shape.n_components, covariance_type=shape.covariance_type, random_state=0, backend=backend)
    return seconds_of(lambda: model.fit(X), device, repeats=1), model.lower_bound_


def report(shape: Shape, device: str, whole_fits: bool) -> bool:
    """Print the figures of one shape, and return whether its answers are right."""

    def show(what: str, figures: str, is_met: bool) -> None:
        print(f"  {what:<10} {figures}{'' if is_met else '  MISSED'}", flush=True)

    print("{:,} x {}, K={}, {}".format(*shape))
    X, start = draw(shape, device)
    show("error", f"{(error := parameter_error(shape, X, start)):.1e}, at most {TOLERANCE}", error <= TOLERANCE)

    model = started(shape, start, backend="torch")
    one_pass = seconds_of(lambda: model.statistics(X), device)
    show("pass", f"{1e3 * one_pass:.3g} ms, goal {1e3 * shape.pass_goal:g} ms", one_pass <= shape.pass_goal)

    ours = iteration_time(lambda n: started(shape, start, backend="torch", max_iter=n).fit(X), device)
    try:
        theirs = iteration_time(lambda n: sklearn_fit(shape, X, start, n), device)
    except (torch.OutOfMemoryError, ValueError) as failure:
        show("iteration", f"{1e3 * ours:.3g} ms; scikit-learn fails: {str(failure)[:60]}", True)
    else:
        figures = f"{1e3 * ours:.3g} ms, {theirs / ours:.2g}x scikit-learn's array API, goal {ITERATION_GOAL}x"
        show("iteration", figures, theirs / ours >= ITERATION_GOAL)

    if whole_fits and shape.whole_fit:
        ours, likelihood = whole_fit(shape, X, device, "torch")
        theirs, wanted = whole_fit(shape, X.cpu().numpy(), device, "numba")
        figures = f"{ours:.3g} s, {theirs / ours:.2g}x the CPU backend, goal {WHOLE_FIT_GOAL}x"
        show("whole fit", figures, theirs / ours >= WHOLE_FIT_GOAL)
        show("likelihood", f"{likelihood - wanted:+.4f} a row beside the CPU's", likelihood >= wanted - SAME_LIKELIHOOD)
    return error <= TOLERANCE


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=int, help=f"some of 0 to {len(SHAPES) - 1}; the default is all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--no-whole-fits", action="store_true", help="they take minutes on the CPU")
    options = parser.parse_args(arguments)
    name = torch.cuda.get_device_name(options.device) if options.device != "cpu" else "CPU"
    print(f"{name}, {os.cpu_count()} cores; PyTorch {torch.__version__}, scikit-learn {sklearn.__version__}")
    warnings.simplefilter("ignore", UserWarning)  # these fits are cut short, and some have few rows
    shapes = [SHAPES[i] for i in options.shapes] or SHAPES
    shapes = [shape._replace(n_rows=int(shape.n_rows * options.scale)) for shape in shapes]
    are_right = [report(shape, options.device, not options.no_whole_fits) for shape in shapes]
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
