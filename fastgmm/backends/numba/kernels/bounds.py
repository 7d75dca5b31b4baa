"""Kernels for exact passes that skip the pairs of a row and a component which are provably negligible.

A row's *top* is its highest ``joint``, less the log of its ``outlyingness``. A pair is negligible if its ``joint`` is
below the row's top by more than the component's ``log_cutoffs`` say. Lower bounds on distances show that without
measuring the pair. They are carried from one pass to the next.

For each tile of similar rows and each component, ``tile_bounds`` bounds ``top + distance^2 / 2`` over the
tile's rows. The component is negligible where that exceeds ``bias - log_cutoff``. A density kernel measures the
components that `list_likely` lists, then those that `list_more` adds, and `renew_tile_bounds` follows.
"""

import math
from typing import Any

from ..simd.language import (
    advance,
    append_bits,
    bits,
    greatest,
    inlined,
    load,
    log,
    low_bits,
    maximum,
    short_loops,
    sqrt,
    store,
    total,
    zeros,
)
from ..simd.target import STRIP
from .declaration import Body, State, Variable, define, kernel
from .posterior import MINUS_INF
from .variables import GROUP

SAFETY = 0.5
"""Nats of margin that a bound needs to rule a pair out, so that rounding in the bounds never changes a result."""

define(
    tile_bounds=Variable("borrowed", "real"),  # (tiles, tile_bound_step)
    tile_bound_step=Variable("number", "int64"),  # K, rounded up to a multiple of 64
    tops=Variable("borrowed", "real"),  # of each row in the last pass
    # Since the last pass: the least factor by which a component's distances have been stretched, up to 1; and how far
    # its mean has moved, in deviations over sqrt(2).
    stretches=Variable("model", "real", lambda n: (n.K,)),
    mean_moves=Variable("model", "real", lambda n: (n.K,)),
)


@inlined
def bounds_of_tile(s: Any) -> Any:
    """Return the pointer to this tile's ``bounds``."""
    return advance(s.tile_bounds, (s.offset + s.start) // s.tile * s.tile_bound_step)


@inlined
def list_needed(s: Any, bounds: Any, first: int, safety: float, vectors: int) -> None:
    """List from the place ``first`` the components whose ``bounds`` do not show them to be negligible."""
    end = first
    for k in range(0, s.K, 64):
        negligible = load(bounds, k, vectors) > load(s.biases, k, vectors) - load(s.log_cutoffs, k, vectors) + safety
        end = append_bits(s.listed_components, end, low_bits(~bits(negligible), s.K - k), k)
    for place in range(end, end + GROUP):
        s.listed_components[place] = 0
    s.first_listed, s.n_listed = first, end


@inlined
def raise_tops(s: Any) -> None:
    """Raise ``score`` to the highest ``joint`` of the components last listed, and write the tops to ``second``."""
    for t in range(0, s.size, s.strip):
        best = load(s.score, t, STRIP)
        for place in range(s.first_listed, s.n_listed):
            best = maximum(load(s.joint, s.listed_components[place] * s.pitch + t, STRIP), best)
        store(s.score, t, best)
        store(s.second, t, best - log(1.0 + maximum(s.ceiling[0] - best, 0.0) * (1.0 / s.d)))


_TILE_READS = "offset start size tile d K pitch biases ceiling log_cutoffs tile_bound_step"
_TILE_WRITES = "tile_bounds score listed_components first_listed n_listed"


@kernel(reads=f"{_TILE_READS} tops stretches mean_moves", writes=_TILE_WRITES)
def list_likely(vectors: int) -> Body:
    """Lower the bounds by how far the components have changed, and list those that would matter at the old tops."""

    def body(s: State) -> None:
        short_loops()
        bounds, depth = bounds_of_tile(s), zeros(s.score, 1, STRIP) + MINUS_INF
        for t in range(0, s.size, s.strip):
            depth = maximum(0.0 - load(s.tops, s.offset + s.start + t, STRIP), depth)
            store(s.score, t, zeros(s.score, 1, STRIP) + MINUS_INF)
        lowest_top = -greatest(depth)  # the row with the lowest top may be the farthest, whose bound falls most
        for k in range(0, s.K, s.lanes):
            bound = load(bounds, k, 1)
            before = maximum(bound - lowest_top, 0.0)
            root = maximum(sqrt(before) * load(s.stretches, k, 1) - load(s.mean_moves, k, 1), 0.0)
            store(bounds, k, bound - (before - root * root))
        list_needed(s, bounds, 0, SAFETY, vectors)

    return body


@kernel(reads=f"{_TILE_READS} tops joint", writes=f"{_TILE_WRITES} second")
def list_more(vectors: int) -> Body:
    """Lower the bounds by how far any row's top has fallen, and list the components that may then matter too."""

    def body(s: State) -> None:
        short_loops()
        raise_tops(s)
        bounds, falls = bounds_of_tile(s), zeros(s.score, 1, STRIP) + MINUS_INF
        for t in range(0, s.size, s.strip):
            falls = maximum(load(s.tops, s.offset + s.start + t, STRIP) - load(s.second, t, STRIP), falls)
        fall = greatest(falls)
        for k in range(0, s.K, s.lanes):
            store(bounds, k, load(bounds, k, 1) - fall)
        for place in range(s.n_listed):
            bounds[s.listed_components[place]] = math.inf  # these have been measured
        list_needed(s, bounds, s.n_listed, SAFETY, vectors)

    return body


@kernel(reads=f"{_TILE_READS} joint", writes=f"{_TILE_WRITES} second tops tally")
def renew_tile_bounds(vectors: int) -> Body:
    """Renew the bounds of the components that were measured, and list in order those that are not negligible.

    That list does not depend on how tight the bounds were, and so neither does the result.
    """

    def body(s: State) -> None:
        short_loops()
        raise_tops(s)
        bounds = bounds_of_tile(s)
        for t in range(0, s.size, s.strip):
            top = load(s.second, t, STRIP)
            store(s.tops, s.offset + s.start + t, top)
            s.tally[0] += total(top * 0.0)  # NaN if any row is beyond every component
        for place in range(s.n_listed):
            k, odds = s.listed_components[place], zeros(s.score, 1, STRIP) + MINUS_INF
            for t in range(0, s.size, s.strip):
                odds = maximum(load(s.joint, k * s.pitch + t, STRIP) - load(s.second, t, STRIP), odds)
            bounds[k] = s.biases[k] - greatest(odds)
        list_needed(s, bounds, 0, 0.0, vectors)

    return body


@kernel(
    reads="scale outlyingness size K pitch cutoffs listed_components n_listed",
    writes="joint resp resp_step live ends counts",
)
def list_live_rows(vectors: int) -> Body:
    """`moments.list_live` for the listed components, which drops the rows below their ``cutoffs``."""

    def body(s: State) -> None:
        short_loops()
        size, end, n_ended = s.size, 0, 0
        s.resp, s.resp_step = s.joint, s.pitch
        for place in range(s.n_listed):
            k = s.listed_components[place]
            for skipped in range(n_ended, k):
                s.ends[skipped] = end
            resp, count = advance(s.joint, k * s.pitch), zeros(s.joint, 1, STRIP)
            for t in range(0, size, s.strip):
                r = load(resp, t, STRIP) * load(s.scale, t, STRIP)
                store(resp, t, r)
                count += r
            s.counts[k] += total(count)
            for t in range(0, size, 64):
                matters = load(resp, t, vectors) * load(s.outlyingness, t, vectors) > s.cutoffs[k]
                end = append_bits(s.live, end, low_bits(bits(matters), size - t), t)
            s.ends[k], n_ended = end, k + 1
        for skipped in range(n_ended, s.K):
            s.ends[skipped] = end

    return body
