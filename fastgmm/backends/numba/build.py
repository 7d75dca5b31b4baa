"""Compile every variant of every kernel into this copy of the package, for one register file. ``setup.py`` runs it."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from inspect import signature
from itertools import product

import joblib
import numpy as np

from ...core.rows import DOUBLE, SINGLE
from ...core.scatter import DIAG, FULL, POOLED
from . import assembly, loader
from .densities import NARROW, packing
from .groups import group_vectors
from .kernels import (
    batches,
    bounds,
    deconvolution,
    density,
    equal_rows,
    labelled,
    missing,
    moments,
    shortlists,
    tiles,
    wide_deconvolution,
)
from .kernels.declaration import KERNELS, Step
from .simd import target

WIDTHS = range(1, 257)
"""Wider rows take the same variants as some of these."""

ONLY_FLOAT64 = {module.__name__ for module in (batches, deconvolution, missing, wide_deconvolution)}


def _by_options(dtype: np.dtype) -> Iterator[Step]:
    """Yield each kernel whose constants are all flags, with every setting of those."""
    for kernel in KERNELS:
        constants = signature(kernel.factory, eval_str=True).parameters
        serves_type = dtype == DOUBLE or kernel.factory.__module__ not in ONLY_FLOAT64
        if serves_type and all(constant.annotation is bool for constant in constants.values()):
            yield from (Step(kernel, flags) for flags in product((0, 1), repeat=len(constants)))


def _by_lanes(lanes: int) -> Iterator[Step]:
    """Yield the variants that follow from the numbers in a register."""
    for kernel in (tiles.fetch_columns, shortlists.record, shortlists.triangular, shortlists.keep_live):
        yield kernel(lanes=lanes)
    for kernel in (bounds.list_likely, bounds.list_more, bounds.renew_tile_bounds, bounds.list_live_rows):
        yield kernel(vectors=64 // lanes)
    yield from (moments.list_live(lanes=lanes, listing=listing) for listing in (False, True))
    yield density.triangular(fixed_d=0, listed=True)


def _by_width(dtype: np.dtype, d: int) -> Iterator[Step]:
    """Yield the variants that are chosen for rows of ``d`` columns."""
    yield packing(dtype, d)
    yield density.triangular(fixed_d=d if d <= NARROW else 0)
    yield equal_rows.find_keys(fixed_d=d if d <= NARROW else 0)
    yield from assembly.pooled_moments(dtype, d, 1, POOLED)[0]
    for scatter in (DIAG, FULL):
        yield from assembly.soft_moments(dtype, d, 1, scatter)[0]
        yield from (assembly.listed_moments(dtype, d, 1, scatter, by_pair=by_pair)[0] for by_pair in (False, True))
        yield labelled.by_group(matrices=scatter.matrices, vectors=group_vectors(d, scatter.matrices))
        if d <= assembly.DIRECT or not scatter.matrices:
            yield from (assembly.direct_moments(d, K, scatter)[0] for K in (1, 10**6))


@cache
def variants() -> dict[str, tuple[Step, str]]:
    """Return every step that the backend can ask for, with the type of its tiles, by the name of its file."""
    found: dict[str, tuple[Step, str]] = {}
    for dtype in (SINGLE, DOUBLE):
        steps = [*_by_options(dtype), *_by_lanes(target.lanes(dtype.itemsize))]
        steps += [step for d in WIDTHS for step in _by_width(dtype, d)]
        found |= {loader.variant_name(step, dtype.name): (step, dtype.name) for step in steps}
    return found


def _build(name: str) -> None:
    loader.write(loader.BUILT / loader.file_name(name), loader.compiled(*variants()[name]))


if __name__ == "__main__":
    with ProcessPoolExecutor(min(joblib.cpu_count(), 32)) as pool:  # more would spend their time starting
        list(pool.map(_build, variants()))
