"""Passes that write an answer for each row."""

from __future__ import annotations

from functools import lru_cache
from math import isfinite

import numpy as np

from ...core.backend import Output
from ...core.mixture import NOISE, Components
from ...core.rows import Rows, raise_overflow
from ...core.stats import Array
from . import assembly, routes
from .densities import Densities
from .estep import Pattern
from .kernels import missing, posterior, tiles
from .kernels.declaration import Step
from .program import Program, Runner
from .routes import Route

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


def _evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype, n_top: int) -> Array:
    K, d = components.means.shape
    columns = (components.n_columns,)
    shape = {"joint": columns, "proba": columns, "best": (2,), "top": (2, n_top), "imputed": (d,)}.get(output, ())
    out = np.empty((len(rows), *shape), np.int64 if output == "label" else dtype)

    def runner_for(route: Route, n_rows: int) -> Runner:
        runner = route.runner(_program(route.dtype, route.densities, d, K, output), components, n_rows)
        if output == "top":
            runner.state.n_top = n_top
        return runner

    fast, careful = (
        runner_for(routes.fast_route(rows, components, dtype), len(rows)),
        routes.careful_route(rows, components),
    )

    def fill(runner: Runner, block: Rows, span: slice) -> bool:
        """Write one block's output; return whether it is finite."""
        target, real = out[span], runner.program.sizes.dtype
        if output == "label":
            return isfinite(runner.run(Rows(block.X, labels=target, errors=block.errors), span)[0])
        labels = None
        if output == "best":
            labels, target = np.empty(len(block), np.int64), target[:, 1]
        written = target if target.dtype == real and labels is None else np.empty(target.shape, real)
        finite = isfinite(runner.run(Rows(block.X, labels=labels, errors=block.errors), span, output=written)[0])
        if labels is not None:
            out[span, 0] = labels
        if written is not target:
            with np.errstate(over="ignore", under="ignore"):
                target[...] = written
        return finite

    def task(block: Rows, span: slice) -> int:
        if not fill(fast, block, span):
            block.check_finite()
            if not fill(runner_for(careful, len(block)), block, span):
                if output not in ("joint", "score"):
                    raise_overflow()
                out[span][np.isnan(out[span])] = -np.inf
        return 0

    rows.fold(task, careful.densities.cost(d, K))
    if components.noise and output in ("label", "best", "top"):
        numbers = out if output == "label" else out[:, 0]
        numbers[numbers == K] = NOISE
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
