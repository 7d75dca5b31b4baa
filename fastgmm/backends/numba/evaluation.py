"""Passes that write an answer for each row."""

from __future__ import annotations

from functools import lru_cache
from math import isfinite

import numpy as np

from ...core.backend import Output
from ...core.mixture import Components
from ...core.rows import DOUBLE, Rows, raise_overflow
from ...core.stats import Array
from . import accuracy, patterns, plans
from .kernels import posterior, tiles
from .program import Program, Step
from .runner import Runner

STEPS: dict[str, list[Step]] = {
    "joint": [(posterior.write_matrix, 0)],
    "proba": [(tiles.weigh,), (posterior.softmax,), (posterior.write_matrix, 1)],
    "score": [(tiles.weigh,), (posterior.softmax,), (posterior.write_scores,)],
    "label": [(posterior.rank,), (posterior.write_labels,)],
}


@lru_cache(maxsize=256)
def _program(shape: plans.Shape, output: Output) -> Program:
    return plans.model_program(shape, STEPS[output], floor=accuracy.UNDERFLOWS[shape.dtype.itemsize])


def _evaluator(rows: Rows, components: Components, output: Output, dtype: np.dtype, centre: Array | None) -> Runner:
    return plans.with_model(_program(plans.Shape.of(rows, components, dtype, centre), output), rows, components, centre)


def _evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype) -> Array:
    shape = (len(rows), len(components.means)) if output in ("joint", "proba") else (len(rows),)
    out = np.empty(shape, np.int64 if output == "label" else dtype)
    runner = _evaluator(rows, components, output, *plans.fast_ways(rows, components, dtype))

    def fill(runner: Runner, block: Rows, span: slice) -> bool:
        """Write one block's output; return whether all went well."""
        target, real = out[span], runner.program.dtype
        if output == "label":
            return isfinite(runner.run(Rows(block.X, labels=target), span)[0])
        values = target if target.dtype == real else np.empty(target.shape, real)
        finite = isfinite(runner.run(Rows(block.X), span, values)[0])
        if values is not target:
            with np.errstate(over="ignore"):
                target[...] = values
        return finite

    def task(block: Rows, span: slice) -> int:
        if not fill(runner, block, span):
            block.check_finite()
            if not fill(_evaluator(block, components, output, DOUBLE, None), block, span):
                if output in ("proba", "label"):
                    raise_overflow()
                out[span][np.isnan(out[span])] = -np.inf
        return 0

    rows.fold(task, plans.pass_cost(rows, components))
    return out


def evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype) -> Array:
    """Densities, responsibilities, scores or labels."""
    if not rows.missing:
        return _evaluate(rows, components, output, dtype)
    out = None
    for group in rows.common_patterns:
        pattern = patterns.Pattern(group, components)
        part = _evaluate(pattern.rows, pattern.components, output, dtype)
        if pattern.rows.index is None:
            return part
        out = np.empty((len(rows), *part.shape[1:]), part.dtype) if out is None else out
        out[pattern.rows.index] = part
    assert out is not None
    return out
