"""Kernels for passes in which each row considers only a shortlist of components.

A pair is a row and a component on its shortlist. The rows are cut into *stretches* of up to a few thousand, and pairs
are sorted by stretch, then by component, then by row. In a pass over shortlists a tile is one stretch, and ``live`` and
``ends`` list its pairs.
"""

import math

from ..simd.language import (
    add_shifted_square,
    advance,
    append_bits,
    bits,
    exp,
    larger,
    load,
    load_rows,
    location,
    log,
    low_bits,
    maximum,
    store,
    store_sums,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP, lanes
from .declaration import Body, State, Variable, define, kernel
from .density import PANEL, whitened_norms
from .posterior import MINUS_INF
from .tiles import pack_strip
from .variables import OVERREAD, round_up

KEY_ROWS = 2**12
"""A pair's key is ``(stretch * K + component) * KEY_ROWS + row``, with the row counted from the stretch's first."""


def _padded_width(d: int, lanes: int) -> int:
    return lanes + round_up(d, lanes)


_PER_PAIR = Variable("scratch", "real", lambda n: (n.tile * (n.per_row or n.K) + 2 * OVERREAD,))

define(
    stretch=Variable("number", "int64"),  # the rows in a stretch
    pair_keys=Variable("borrowed", "int32"),
    n_pairs=Variable("borrowed", "int64"),  # how many there are, and how many there is room for
    # All pairs: each one's row, and where those of each stretch and component begin.
    pair_rows=Variable("borrowed", "uint16"),
    pair_edges=Variable("borrowed", "int64"),
    pair_joint=_PER_PAIR,
    pair_resp=_PER_PAIR,
    kept_pairs=Variable("scratch", "int32", lambda n: (n.tile + OVERREAD,)),
    # Each component's means, scales and shifts, after a vector of zeros and with zeros to fill the last vector.
    padded_model=Variable("model", "real", lambda n: (n.K, 3, _padded_width(n.d, lanes(n.dtype.itemsize)))),
)


@kernel(reads="joint cutoffs start size K pitch stretch", writes="pair_keys n_pairs")
def record(lanes: int) -> Body:
    """After `posterior.softmax`, append the keys of pairs whose odds exceed the ``cutoffs``, while there is room."""
    vectors = 64 // lanes

    def body(s: State) -> None:
        size, end, room = s.size, s.n_pairs[0], s.n_pairs[1]
        first = s.start // s.stretch * s.K * KEY_ROWS + s.start % s.stretch
        for k in range(s.K):
            odds, cutoff = advance(s.joint, k * s.pitch), s.cutoffs[k]
            for t in range(0, size if end < room else 0, 64):
                word = low_bits(bits(load(odds, t, vectors) > cutoff), size - t)
                if word:
                    end = append_bits(s.pair_keys, end, word, first + k * KEY_ROWS + t)
        s.n_pairs[0] = end

    return body


@kernel(reads="pair_rows pair_edges offset start tile K", writes="live ends")
def read() -> Body:
    """List the tile's pairs, followed by some copies of row 0 for the kernels that take several at once."""

    def body(s: State) -> None:
        edges, live = advance(s.pair_edges, (s.offset + s.start) // s.tile * s.K), s.live
        for k in range(s.K):
            s.ends[k] = edges[k + 1] - edges[0]
        rows, count = advance(s.pair_rows, edges[0]), edges[s.K] - edges[0]
        for m in range(count):
            live[m] = rows[m]
        for m in range(count, count + OVERREAD):
            live[m] = 0

    return body


@kernel(reads="rows live ends d K biases padded_model", writes="pair_joint")
def diagonal() -> Body:
    """The log-density of each pair under diagonal factors. Lanes are columns, and four pairs go at once.

    Long rows of whole vectors are read from the aligned address before each, since a vector that straddles two cache
    lines takes twice as long. That only rotates the lanes, which changes no bit of their sum.
    """

    def body(s: State) -> None:
        d, live, joint, begin = s.d, s.live, s.pair_joint, 0
        early = location(s.rows) % s.lanes if d % s.lanes == 0 and d >= 4 * s.lanes else 0
        rows, width = advance(s.rows, -early), s.lanes + (d + s.lanes - 1) // s.lanes * s.lanes
        for k in range(s.K):
            model, end = advance(s.padded_model, k * 3 * width + s.lanes - early), s.ends[k]
            for m in range(begin, end, 4):  # what is written past the end is overwritten for the next component
                offsets = live[m] * d, live[m + 1] * d, live[m + 2] * d, live[m + 3] * d
                mean, scale, shift = load(model, 0, 1), load(model, width, 1), load(model, 2 * width, 1)
                first = where(scale > 0.0, load_rows(rows, 0, offsets), 0.0)  # anything may precede the data
                distance = add_shifted_square(zeros(rows, 4, 1), first, mean, scale, shift)
                for j in range(s.lanes, d + early, s.lanes):
                    mean, scale, shift = load(model, j, 1), load(model, width + j, 1), load(model, 2 * width + j, 1)
                    distance = add_shifted_square(distance, load_rows(rows, j, offsets), mean, scale, shift)
                store_sums(joint, m, s.biases[k] * (1 / s.lanes) - 0.5 * distance)
            begin = end

    return body


@kernel(reads="rows live ends d K means biases factors factor_step", writes="one_strip pair_joint")
def triangular(lanes: int) -> Body:
    """The log-density of each pair under triangular factors. Each component's rows are packed a strip at a time."""

    def body(s: State) -> None:
        d, x, begin = s.d, s.one_strip, 0
        for k in range(s.K):
            mean, factor = advance(s.means, k * d), advance(s.factors, k * s.factor_step)
            for m in range(begin, s.ends[k], s.strip):
                pack_strip(x, s.rows, advance(s.live, m), d, lanes, lanes)
                distance = whitened_norms(x, mean, factor, d, d % PANEL, s.strip)
                store(s.pair_joint, m, s.biases[k] - 0.5 * distance)
            begin = s.ends[k]

    return body


@kernel(
    reads="live ends row_weights size d K ceiling floor", writes="pair_joint pair_resp score scale outlyingness tally"
)
def softmax() -> Body:
    """`posterior.softmax` for pairs, which leaves their odds in ``pair_resp``. It takes no entropy."""

    def body(s: State) -> None:
        size, live, joint, odds, top, mass = s.size, s.live, s.pair_joint, s.pair_resp, s.score, s.scale
        count, floor = s.ends[s.K - 1], s.floor
        for t in range(size + s.strip):  # padding rows weigh nothing, but must stay finite
            top[t], mass[t] = MINUS_INF if t < size else 0.0, t >= size
        for m in range(count, count + 4):
            joint[m] = MINUS_INF
        # Four rows are looked up before any is written, or each look-up would wait for the last one's address.
        for m in range(0, count, 4):
            a, b, c, e = live[m], live[m + 1], live[m + 2], live[m + 3]
            top[a] = larger(top[a], joint[m])
            top[b] = larger(top[b], joint[m + 1])
            top[c] = larger(top[c], joint[m + 2])
            top[e] = larger(top[e], joint[m + 3])
        for m in range(count):
            joint[m] -= top[live[m]]
        for m in range(0, count + 4, s.strip):
            store(odds, m, exp(maximum(load(joint, m, STRIP), floor), floor))
        for m in range(0, count, 4):
            a, b, c, e = live[m], live[m + 1], live[m + 2], live[m + 3]
            mass[a] += odds[m]
            mass[b] += odds[m + 1]
            mass[c] += odds[m + 2]
            mass[e] += odds[m + 3]

        ceiling, likelihood = s.ceiling[0], zeros(joint, 1, STRIP)
        for t in range(0, size, s.strip):
            weight, best, log_mass = load(s.row_weights, t, STRIP), load(top, t, STRIP), log(load(mass, t, STRIP))
            store(s.scale, t, weight / load(mass, t, STRIP))
            store(s.outlyingness, t, 1.0 + maximum(ceiling - best, 0.0) * (1.0 / s.d))
            likelihood += weight * (best + log_mass)
        s.tally[0] += total(likelihood)
        s.tally[1] = math.nan

    return body


@kernel(reads="scale outlyingness K cutoffs", writes="pair_joint pair_resp kept_pairs resp resp_step live ends counts")
def keep_live(lanes: int) -> Body:
    """`moments.list_live` for pairs: drop those below the ``cutoffs``, and scale and count the others."""
    vectors = 64 // lanes

    def body(s: State) -> None:
        live, resp, importance, kept, scale = s.live, s.pair_resp, s.pair_joint, s.kept_pairs, s.scale
        for m in range(s.ends[s.K - 1]):
            importance[m] = resp[m] * s.outlyingness[live[m]]
        s.resp, s.resp_step, begin, n_kept = resp, 0, 0, 0
        for k in range(s.K):
            end, found, count = s.ends[k], 0, 0.0
            for m in range(begin, end, 64):
                word = bits(load(importance, m, vectors) > s.cutoffs[k])
                found = append_bits(kept, found, low_bits(word, end - m), m)
            for i in range(found):
                t = live[kept[i]]
                r = resp[kept[i]] * scale[t]
                live[n_kept + i], resp[n_kept + i] = t, r
                count += r
            s.counts[k] += count
            begin, n_kept = end, n_kept + found
            s.ends[k] = n_kept

    return body
