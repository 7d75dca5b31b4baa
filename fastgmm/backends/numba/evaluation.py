"""Passes that write an answer for each row."""

from __future__ import annotations

from functools import lru_cache
from math import isfinite

import numpy as np

from ...core.backend import Output
from ...core.mixture import NOISE, Components
from ...core.rows import GRAIN, Rows, raise_overflow
from ...core.stats import Array
from . import assembly, routes
from .densities import Densities
from .estep import Pattern
from .kernels import missing, posterior, tiles
from .kernels.declaration import Step
from .kernels.variables import round_up
from .program import Program, Runner
from .routes import Route
from .simd.target import STRIP, WIDE

STRIP_ROWS = STRIP * WIDE
"""The rows in a strip of float64."""

STEPS: dict[Output, list[Step]] = {
    "joint": [posterior.write_matrix(scaled=False)],
    "proba": [tiles.weigh(), posterior.softmax(), posterior.write_matrix(scaled=True)],
    "score": [tiles.weigh(), posterior.softmax(), posterior.write_scores()],
    "label": [posterior.rank(), posterior.write_labels()],
    "best": [posterior.rank(), posterior.write_labels(), tiles.weigh(), posterior.softmax(), posterior.write_scores()],
    "top": [posterior.write_top(), tiles.weigh(), posterior.softmax(), posterior.write_top_responsibilities()],
    "imputed": [tiles.weigh(), posterior.softmax(), missing.write_imputed()],
}


@lru_cache(maxsize=256)
def _program(dtype: np.dtype, densities: Densities, d: int, K: int, output: Output) -> Program:
    return assembly.model_program(dtype, densities, d, K, STEPS[output], None, floor=routes.UNDERFLOWS[dtype.itemsize])


def _runner(route: Route, components: Components, output: Output, n_top: int) -> Runner:
    K, d = components.means.shape
    runner = route.runner(_program(route.dtype, route.densities, d, K, output), components)
    if output == "top":
        runner.state.n_top = n_top
    return runner


def _fill(target: Array, runner: Runner, output: Output, block: Rows, span: slice) -> bool:
    """Write one block's output to the ``target``; return whether it is finite."""
    if output == "label":
        return isfinite(runner.run(block, span, labels=target)[0])
    real, lent, numbers = runner.program.sizes.dtype, {}, target
    if output == "best":
        lent["labels"], numbers = np.empty(len(target), np.int64), target[:, 1]
    written = numbers if numbers.dtype == real and not lent else np.empty(numbers.shape, real)
    finite = isfinite(runner.run(block, span, output=written, **lent)[0])
    if lent:
        target[:, 0] = lent["labels"]
    if written is not numbers:
        with np.errstate(over="ignore", under="ignore"):
            numbers[...] = written
    return finite


def _evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int) -> Array:
    def prepare() -> tuple[Runner, float, tuple[int, ...]]:
        (K, d), columns = components.means.shape, (components.n_columns,)
        shape = {"joint": columns, "proba": columns, "best": (2,), "top": (2, n_top), "imputed": (d,)}.get(output, ())
        runner = _runner(routes.fast_route(rows, components, dtype), components, output, n_top)
        return runner, routes.careful_route(rows, components).densities.cost(d, K), shape

    def task(block: Rows, span: slice) -> int:
        target, is_bare = out[span], block.weights is None and block.labels is None
        bare = block if is_bare else Rows(block.X, errors=block.errors)
        if not _fill(target, fast, output, bare, span):
            block.check_finite()
            careful = _runner(routes.careful_route(rows, components), components, output, n_top)
            if not _fill(target, careful, output, bare, span):
                if output not in ("joint", "score"):
                    raise_overflow()
                target[np.isnan(target)] = -np.inf
        return 0

    fast, cost, shape = components.derived((output, dtype, n_top, routes.route_key(rows)), prepare)
    out = np.empty((len(rows), *shape), np.int64 if output == "label" else dtype)
    # Under a wide model even a few strips of rows are worth sharing among threads.
    rows.fold(task, cost, grain=min(GRAIN, round_up(len(out) // 4 + 1, STRIP_ROWS)))
    if components.noise and output in ("label", "best", "top"):
        numbers = out if output == "label" else out[:, 0]
        numbers[numbers == len(components.means)] = NOISE
    return out


def evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int = 0) -> Array:
    """Densities, responsibilities, scores or labels."""
    if not rows.missing or rows.errors is not None or output == "imputed":
        return _evaluate(rows, components, output, dtype, n_top)
    out = None
    for group in rows.common_patterns:
        pattern = Pattern(group, components)
        part = _evaluate(pattern.rows, pattern.components, output, dtype, n_top)
        if pattern.rows.index is None:
            return part
        out = np.empty((len(rows), *part.shape[1:]), part.dtype) if out is None else out
        out[pattern.rows.index] = part
    assert out is not None
    return out
