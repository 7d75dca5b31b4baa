"""Kernels that turn log-densities into responsibilities and labels, and hand them to the caller."""

import math

from numpy import finfo, int64

from ..simd.language import (
    advance,
    exp,
    gather,
    lane_offsets,
    load,
    log,
    maximum,
    minimum,
    smaller,
    store,
    total,
    where,
    zeros,
)
from ..simd.target import STRIP
from .declaration import Body, State, Variable, define, kernel

MINUS_INF = -math.inf
LOWEST_SINGLE, LOWEST_DOUBLE = float(finfo("float32").min), float(finfo("float64").min)

define(
    floor=Variable("number", "float64"),  # log-odds below this count as minus infinity
    given_resp=Variable("borrowed", "real"),
    n_top=Variable("number", "int64"),
)


@kernel(reads="joint active n_joint pitch", writes="best score second tally")
def rank() -> Body:
    """Find each row's ``best`` component (the first of equals), its ``score`` and the ``second`` highest score."""

    def body(s: State) -> None:
        K, pitch, joint = s.n_joint, s.pitch, s.joint
        check = zeros(joint, 1, STRIP)
        for t in range(0, s.active, s.strip):
            top = load(joint, t, STRIP)
            best = zeros(joint, 1, STRIP)
            second = best + MINUS_INF
            index = zeros(joint, 1, 1)
            for k in range(1, K):
                value = load(joint, k * pitch + t, STRIP)
                index += 1.0
                best = maximum(where(value > top, index, 0.0), best)
                second = maximum(minimum(value, top), second)
                top = maximum(value, top)
            store(s.best, t, best)
            store(s.second, t, second)
            store(s.score, t, top)
            check += top * 0.0
        s.tally[0] += total(check)  # NaN if any row is beyond every component

    return body


@kernel(reads="labels start size", writes="best")
def read_labels() -> Body:
    """Make each row's label its ``best`` component. Negative labels are unknown."""

    def body(s: State) -> None:
        best, labels = s.best, advance(s.labels, s.start)
        for t in range(s.size + s.strip):
            best[t] = labels[smaller(t, s.size - 1)]

    return body


@kernel(reads="best active n_joint pitch", writes="joint")
def restrict() -> Body:
    """Rule out every component but ``best``, where that is not negative."""

    def body(s: State) -> None:
        K, pitch, joint = s.n_joint, s.pitch, s.joint
        for t in range(0, s.active, s.strip):
            best = load(s.best, t, STRIP)
            others = where(best > -1.0, MINUS_INF, 0.0)
            for k in range(K):
                value = load(joint, k * pitch + t, STRIP)
                store(joint, k * pitch + t, where(best == k, value, value + others))

    return body


@kernel(
    reads="row_weights active d n_joint pitch ceiling floor listed_components n_listed",
    writes="joint scale outlyingness score tally",
)
def softmax(listed: bool = False) -> Body:
    """Bayes' rule: leave ``joint[k, t] * scale[t]`` equal to the responsibility times the row's weight.

    Also write each row's log-likelihood to ``score``, and add the weighted log-likelihood and entropy to ``tally``.
    ``outlyingness`` is large for a far row, which can matter to a scatter even if its responsibility is tiny. If
    ``listed``, only the listed components count.
    """

    def body(s: State) -> None:
        K, pitch, joint, floor = s.n_listed if listed else s.n_joint, s.pitch, s.joint, s.floor
        which, ceiling = s.listed_components, s.ceiling[0]
        likelihood = entropy = zeros(joint, 1, STRIP)
        for t in range(0, s.active, s.strip):
            top = load(joint, (which[0] if listed else 0) * pitch + t, STRIP)
            for k in range(1, K):
                top = maximum(load(joint, (which[k] if listed else k) * pitch + t, STRIP), top)
            mass = moment = zeros(joint, 1, STRIP)
            for k in range(K):
                place = (which[k] if listed else k) * pitch + t
                z = maximum(load(joint, place, STRIP) - top, floor)
                e = exp(z, floor)
                store(joint, place, e)
                mass += e
                moment += e * z
            weight, log_mass = load(s.row_weights, t, STRIP), log(mass)
            scale = weight / mass
            store(s.scale, t, scale)
            store(s.outlyingness, t, 1.0 + maximum(ceiling - top, 0.0) * (1.0 / s.d))
            store(s.score, t, top + log_mass)
            likelihood += weight * (top + log_mass)
            entropy += weight * log_mass - scale * moment
        s.tally[0] += total(likelihood)
        s.tally[1] += total(entropy)

    return body


@kernel(reads="given_resp row_weights picked start size K pitch", writes="joint scale outlyingness")
def read_responsibilities() -> Body:
    """Fill ``joint`` from the caller's ``given_resp`` (n, K), in place of densities and `softmax`."""

    def body(s: State) -> None:
        K, pitch, joint, size, given = s.K, s.pitch, s.joint, s.size, advance(s.given_resp, s.start * s.K)
        for t in range(0, (size + s.strip - 1) // s.strip * s.strip, s.lanes):
            offsets = lane_offsets(given, s.picked, t, K)
            for k in range(K):
                store(joint, k * pitch + t, gather(given, k, offsets))
            store(s.scale, t, load(s.row_weights, t, 1))
            store(s.outlyingness, t, zeros(joint, 1, 1) + 1.0)

    return body


@kernel(reads="joint scale start size n_joint pitch", writes="output tally")
def write_matrix(scaled: bool) -> Body:
    """Write ``joint``, times ``scale`` if ``scaled``, to ``output`` (n, K)."""

    def body(s: State) -> None:
        K, pitch, joint, out = s.n_joint, s.pitch, s.joint, advance(s.output, s.start * s.n_joint)
        check = 0.0
        for t in range(s.size):
            scale = s.scale[t]
            for k in range(K):
                out[t * K + k] = joint[k * pitch + t] * scale if scaled else joint[k * pitch + t]
        if not scaled:
            for k in range(K):
                lanes = zeros(joint, 1, STRIP)
                for t in range(0, s.size, s.strip):
                    lanes += load(joint, k * pitch + t, STRIP) * 0.0
                check += total(lanes)
        s.tally[0] += check  # NaN if a density overflowed

    return body


@kernel(reads="score start size", writes="output")
def write_scores() -> Body:
    """Write ``score`` to ``output`` (n,)."""

    def body(s: State) -> None:
        score, out = s.score, advance(s.output, s.start)
        for t in range(s.size):
            out[t] = score[t]

    return body


@kernel(reads="best start size", writes="labels")
def write_labels() -> Body:
    """Write ``best`` to ``labels``."""

    def body(s: State) -> None:
        best, out = s.best, advance(s.labels, s.start)
        for t in range(s.size):
            out[t] = int64(best[t])

    return body


@kernel(reads="joint start size n_joint pitch n_top", writes="best output")
def write_top() -> Body:
    """Write each row's ``n_top`` likeliest components to ``output[:, 0]`` (n, 2, n_top), with equals in their order.

    Each round finds the best of those that rank below the last round's, so ``joint`` stays as it is.
    """

    def body(s: State) -> None:
        K, pitch, joint, n_top = s.n_joint, s.pitch, s.joint, s.n_top
        out, lowest = advance(s.output, s.start * 2 * n_top), LOWEST_SINGLE if s.eps > 1e-10 else LOWEST_DOUBLE
        for t in range(0, s.size, s.lanes):
            last, last_index = zeros(joint, 1, 1) + math.inf, zeros(joint, 1, 1)
            for place in range(n_top):
                top, best, index = zeros(joint, 1, 1) + MINUS_INF, zeros(joint, 1, 1), zeros(joint, 1, 1)
                for k in range(K):
                    value = maximum(load(joint, k * pitch + t, 1), lowest)  # minus infinity marks those already ranked
                    tied = where(value == last, where(index > last_index, value, MINUS_INF), MINUS_INF)
                    value = where(last > value, value, tied)
                    best = maximum(where(value > top, index, 0.0), best)
                    top = maximum(value, top)
                    index += 1.0
                last, last_index = top, best
                store(s.best, t, best)
                for row in range(t, smaller(t + s.lanes, s.size)):
                    out[row * 2 * n_top + place] = s.best[row]

    return body


@kernel(reads="joint scale start size pitch n_top", writes="output")
def write_top_responsibilities() -> Body:
    """Write to ``output[:, 1]`` the responsibilities of the components that `write_top` has put in ``output[:, 0]``."""

    def body(s: State) -> None:
        n_top, pitch, joint = s.n_top, s.pitch, s.joint
        for t in range(s.size):
            out = advance(s.output, (s.start + t) * 2 * n_top)
            for place in range(n_top):
                out[n_top + place] = joint[int64(out[place]) * pitch + t] * s.scale[t]

    return body
