"""Skip unlikely components: one exact pass lists those that matter to each row, and later passes try only those."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.mixture import Components
from ...core.rows import DOUBLE, GRAIN, SINGLE, Rows, float_type
from ...core.scatter import Scatter
from ...core.stats import Array, Summary
from .. import costs
from . import assembly, routes, team
from .densities import DENSITIES, Densities
from .estep import Pass, by_pattern
from .evaluation import evaluate
from .kernels import density, shortlists, tiles
from .kernels.declaration import Step
from .kernels.moments import unpack
from .kernels.shortlists import KEY_ROWS
from .kernels.variables import Sizes, round_up
from .program import Program, Runner
from .routes import Route, fast_route, pair_route
from .simd import target

MARGINS = (12, 14, 16, 20, 25, 30, 40)
"""How many nats below a row's best component its shortlist may reach. The model moves while the list is in use."""

NEGLIGIBLE = 1e-4
"""Odds against a row's best component below which a pair adds nothing to the moments."""

PAIRS_PER_ROW, PAIRS_IN_ALL = 48, 2**24
"""Shortlists may have this many entries for each row, or this many in all. Each takes two bytes."""

PROBE = 256
"""Rows from which the length of the shortlists is estimated."""

LEAST_SAVING = 3e5
"""The nanoseconds that shortlists or float32 must save in each pass, to repay preparing for them."""


class ShortPass(NamedTuple):
    """An inexact E-step, and roughly how many times faster it is.

    Each row may consider only a shortlist of components. If ``run`` is told so, it may also round float64 to float32.
    """

    run: Callable[[Components, bool], Summary]
    speed_up: float


class Pairs(NamedTuple):
    """Shortlists, in the order of `kernels.shortlists`. The rows of a tile have ``per_row`` pairs at most."""

    stretch: int
    rows: Array
    edges: Array
    per_row: int


def _cutoffs(components: Components, odds: float) -> Array:
    """Return ``odds`` for each component, and less for a light one, so that a starved component keeps its rows."""
    weights = np.exp(components.log_weights - components.log_weights.max())
    return odds * np.minimum(weights / weights.mean(), 1)


def _longest(n_rows: int, K: int) -> int:
    """Return how long shortlists may be on average. Among thousands of components, hundreds may overlap."""
    return max(PAIRS_PER_ROW, min(K // 8, PAIRS_IN_ALL // n_rows))


def _stretch(rows: Rows, K: int) -> int:
    """Return the rows in a tile: enough to give each component a long list, and few enough to stay in cache.

    A block is whole tiles, so a short table is cut into about eight, which threads can share evenly.
    """
    stretch, row_bytes = 8 * GRAIN, rows.n_features * float_type(rows.X.dtype).itemsize
    while stretch > 2 * GRAIN and stretch * row_bytes > 2**18 and stretch >= 4 * K:
        stretch //= 2
    return min(stretch, round_up(len(rows) // 8 + 1, 2 * GRAIN))


@dataclass(eq=False)
class _Recording(Pass):
    """An exact pass that also leaves ``pairs``, unless they turn out too many."""

    margin: float
    pairs: Pairs | None = None

    def extra_steps(self, dtype: np.dtype) -> tuple[Step, ...]:
        return (shortlists.record(lanes=target.lanes(dtype.itemsize)),)

    def totals(self, runner: Runner, cost: float) -> Array:
        K, found = len(self.components.means), {}
        runner.array("cutoffs")[...] = _cutoffs(self.components, np.exp(-self.margin))
        runner.state.stretch = stretch = _stretch(self.rows, K)

        def task(block: Rows, span: slice) -> Array:
            room = 2 * _longest(len(self.rows), K) * len(block)
            keys, n_pairs = np.empty(room + stretch, np.int32), np.array([0, room])
            totals = runner.run(block, span, pair_keys=keys, n_pairs=n_pairs)
            (keys := keys[: n_pairs[0]]).sort()
            counts = np.diff(keys.searchsorted(np.arange(-(-len(block) // stretch) * K + 1, dtype=np.int32) * KEY_ROWS))
            found[span.start] = (keys.astype(np.uint16) & (KEY_ROWS - 1), counts) if len(keys) < room else None
            return totals

        totals = self.rows.fold(task, cost, gather=False, result_size=runner.program.totals_size, grain=stretch)
        self.pairs = None
        if all(found.values()):
            rows, counts = map(np.concatenate, zip(*(found[start] for start in sorted(found)), strict=True))
            fullest = -(-int(counts.reshape(-1, K).sum(1).max()) // stretch)
            self.pairs = Pairs(stretch, rows, np.append(0, counts.cumsum()), 1 << fullest.bit_length())
        return totals


@lru_cache(maxsize=64)
def _program(
    dtype: np.dtype, densities: Densities, d: int, K: int, scatter: Scatter, tile: int, per_row: int
) -> Program:
    moments, totals = assembly.listed_moments(dtype, d, K, scatter, by_pair=True)
    steps = [shortlists.read(), *densities.steps(dtype, d), tiles.weigh(), shortlists.softmax()]
    steps += [shortlists.keep_live(lanes=target.lanes(dtype.itemsize)), moments]
    sizes = Sizes(dtype, d, K, tile, totals, per_row)
    return Program(sizes, steps, [density.prepare(), unpack()], floor=routes.FLOORS[dtype.itemsize])


@dataclass(eq=False)
class _Shortlisted(Pass):
    """A pass over the ``pairs`` alone."""

    pairs: Pairs

    def route(self, careful: bool) -> Route:
        densities = DENSITIES[type(self.components.covariance)].shortlisted
        assert densities is not None
        return pair_route(self.rows, self.components, densities, DOUBLE if careful else self.dtype, self.slack)

    def runner(self, route: Route, keep_all: bool) -> Runner:
        (K, d), pairs = self.components.means.shape, self.pairs
        program = _program(route.dtype, route.densities, d, K, self.scatter, pairs.stretch, pairs.per_row)
        runner = route.runner(program, self.components)
        runner.array("cutoffs")[...] = _cutoffs(self.components, 0 if keep_all else NEGLIGIBLE)
        runner.lend("pair_rows", pairs.rows)
        runner.lend("pair_edges", pairs.edges)
        return runner

    def totals(self, runner: Runner, cost: float) -> Array:
        rows, matrices = self.rows, self.components.covariance.scatter.matrices
        cost = costs.shortlisted(rows.n_features, len(self.pairs.rows) / len(rows), matrices)
        return team.fold(runner, rows, cost, grain=self.pairs.stretch)


def _margin(rows: Rows, components: Components) -> float | None:
    """Return the widest margin that costs little more than the narrowest, or None if skipping would not pay."""
    (K, d), choices = components.means.shape, DENSITIES[type(components.covariance)]
    if not choices.shortlisted:
        return None
    exact, matrices = (choices.whitened or choices.complete).cost(d, K), choices.complete.matrices
    affordable = min(0.6 * exact, exact - LEAST_SAVING / len(rows))
    if costs.shortlisted(d, 1, matrices) > affordable:
        return None
    joint = evaluate(
        rows.take(slice(None, None, len(rows) // PROBE | 1)), components, "joint", float_type(rows.X.dtype)
    )
    with np.errstate(all="ignore"):
        gaps = joint.max(1, keepdims=True) - joint + np.log(_cutoffs(components, 1)).astype(joint.dtype)
    lengths = {margin: np.count_nonzero(gaps < margin) / len(gaps) for margin in MARGINS}
    affordable = min(affordable, costs.shortlisted(d, lengths[MARGINS[0]], matrices) * 1.25 + exact / 100)
    longest = _longest(len(rows), K)
    suitable = (m for m, n in lengths.items() if n <= longest and costs.shortlisted(d, n, matrices) <= affordable)
    return max(suitable, default=None)


def _rounding_pays(rows: Rows, components: Components) -> bool:
    """Whether float32, which halves the cost of a pass, would serve rows that are otherwise taken in float64."""
    (K, d), matrices = components.means.shape, components.covariance.scatter.matrices
    saving = len(rows) * (costs.em(d, K, matrices) / 2 - costs.rounding(d))
    is_double = float_type(rows.X.dtype) is DOUBLE
    return (
        is_double and saving > LEAST_SAVING and fast_route(rows, components, SINGLE, slack=routes.SLACK).dtype is SINGLE
    )


def _shortlist(plain: Pass, rounded: bool) -> tuple[Summary, ShortPass | None]:
    """As `shortlist`, for the ``plain`` pass over one pattern of missing values."""
    rows, components, scatter, ridge = plain.rows, plain.components, plain.scatter, plain.ridge
    if rows.missing or rows.errors is not None:
        return plain.summary(), None
    rounds, pairs = _rounding_pays(rows, components), None
    if components.noise or (margin := _margin(rows, components)) is None:
        summary = replace(plain, rounded=rounded and rounds).summary()
    else:
        recording = _Recording(rows, components, scatter, False, ridge, margin, rounded=rounded and rounds)
        summary, pairs = recording.summary(), recording.pairs
    assert summary.stats is not None
    # Statistics that float32 cannot resolve would have to be taken twice in every pass.
    rounds = rounds and routes.resolved(summary.stats, ridge, SINGLE, len(rows), routes.SLACK)

    def run(moved: Components, may_round: bool) -> Summary:
        if pairs:
            return _Shortlisted(rows, moved, scatter, False, ridge, pairs, rounded=may_round and rounds).summary()
        return Pass(rows, moved, scatter, False, ridge, rounded=may_round).summary()

    if pairs is None:
        return summary, ShortPass(run, speed_up=2) if rounds else None
    (K, d), choices = components.means.shape, DENSITIES[type(components.covariance)]
    exact, matrices = (choices.whitened or choices.complete).cost(d, K), choices.complete.matrices
    return summary, ShortPass(run, exact / costs.shortlisted(d, len(pairs.rows) / len(rows), matrices))


def shortlist(
    rows: Rows, components: Components, scatter: Scatter, ridge: Array | float, rounded: bool = False
) -> tuple[Summary, ShortPass | None]:
    """Return the E-step, and if it would save time, a pass for models near this one.

    That skips what is unlikely under these components, or at least rounds to float32. If ``rounded``, float32 is
    accurate enough for the E-step that is made now. Each common pattern of missing values has shortlists of its own.
    """
    short_passes: dict[Rows, ShortPass] = {}

    def record(plain: Pass) -> Summary:
        summary, short = _shortlist(plain, rounded)
        if short:
            short_passes[plain.rows] = short
        return summary

    def run(moved: Components, may_round: bool) -> Summary:
        def summarise(plain: Pass) -> Summary:
            short = short_passes.get(plain.rows)
            return short.run(plain.components, may_round) if short else plain.summary()

        return by_pattern(Pass(rows, moved, scatter, False, ridge), summarise)

    summary = by_pattern(Pass(rows, components, scatter, False, ridge), record)
    rows_saved = sum(len(group) * (1 - 1 / short.speed_up) for group, short in short_passes.items())
    return summary, ShortPass(run, len(rows) / (len(rows) - rows_saved)) if short_passes else None
