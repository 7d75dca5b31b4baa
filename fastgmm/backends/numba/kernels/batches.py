"""The kernel that runs a whole E-step for each of many small problems, by calling the kernels of a pass."""

import math

from ..simd.language import advance, call, pointer_to, short_loops, table
from . import density, moments  # noqa: F401 (they define the variables of a pass)
from .declaration import Body, State, Variable, define, kernel

define(
    n_problems=Variable("number", "int64"),
    # For each problem: the address of its rows, their number, and the address of their weights or 0.
    problems=Variable("borrowed", "int64"),
    sizes=Variable("borrowed", "int64"),  # each problem's own number of components, or 0 to leave it as it is
    most_K=Variable("number", "int64"),  # with the padding
    padding_weight=Variable("number", "float64"),  # of a padding component, against the first
    n_covariances=Variable("number", "int64"),  # in each mixture with its padding: 1 if they are tied
    covariance_size=Variable("number", "int64"),  # the numbers in one: d * d, d or 1
    all_log_weights=Variable("borrowed", "float64"),
    all_means=Variable("borrowed", "float64"),
    all_factors=Variable("borrowed", "float64"),
    all_ridges=Variable("borrowed", "float64"),
    n_failed=Variable("number", "int64"),
    found_tallies=Variable("borrowed", "float64"),  # (3, n_problems): log-likelihoods, entropies, and 1 where it failed
    found_counts=Variable("borrowed", "float64"),
    found_means=Variable("borrowed", "float64"),
    found_scatter=Variable("borrowed", "float64"),
    found_best=Variable("borrowed", "float64"),  # the label and the score of each row, one problem after another
    # Where the tables of these kernels lie, from this one's.
    to_prepare=Variable("number", "int64"),
    to_driver=Variable("number", "int64"),
    to_unpack=Variable("number", "int64"),
)


@kernel(
    reads="n_problems problems sizes most_K n_covariances covariance_size d side square_step "
    "all_log_weights all_means all_factors all_ridges padding_weight to_prepare to_driver to_unpack out_means "
    "output labels tally",
    writes="n source weights weight_step K n_joint factors log_weights means diagonals ridge out_counts "
    "out_firsts out_squares n_unanchored n_failed found_tallies found_counts found_means found_scatter "
    "found_best",
)
def each_problem() -> Body:
    """Load each problem's model, make the pass, and write its counts, its means and the scatter about them.

    A pass fails if it overflows, or if a mean has moved so far that its moments must be taken again. Each problem's
    statistics are filled up with light copies of its first. A program with nothing to unpack takes no statistics, and
    writes each row's label and score.
    """

    def body(s: State) -> None:
        short_loops()
        d, most, size, side, own = s.d, s.most_K, s.covariance_size, s.side, table(s)
        pooled, tied, n_problems = s.square_step == 0, s.n_covariances < most, s.n_problems
        diagonal_step = 0 if size == 1 else d + 1 if size > d else 1
        s.n_failed, best = 0, s.found_best
        for b in range(n_problems):
            problem, K = advance(s.problems, 3 * b), s.sizes[b]
            if not K:
                continue
            s.source, s.n, s.K = pointer_to(s.means, problem[0]), problem[1], K
            s.weights, s.weight_step = pointer_to(s.ridge, problem[2]), 1 if problem[2] else 0
            s.n_joint = K
            s.factors = factors = advance(s.all_factors, b * s.n_covariances * size)
            for k in range(K):
                s.log_weights[k] = s.all_log_weights[b * most + k]
                for j in range(d):
                    s.means[k * d + j], s.ridge[j] = s.all_means[(b * most + k) * d + j], s.all_ridges[b * d + j]
                    s.diagonals[k * d + j] = factors[(0 if tied else k * size) + j * diagonal_step]
            call(own[s.to_prepare], advance(own, s.to_prepare))
            call(own[s.to_driver], advance(own, s.to_driver))
            if s.to_unpack:
                call(own[s.to_unpack], advance(own, s.to_unpack))
            s.found_tallies[b], s.found_tallies[n_problems + b] = s.tally[0], s.tally[1]
            failed = 0 if s.n_unanchored == 0 and math.isfinite(s.tally[0]) else 1
            s.found_tallies[2 * n_problems + b], s.n_failed = failed, s.n_failed + failed
            if not s.to_unpack:
                for t in range(s.n):
                    best[2 * t], best[2 * t + 1] = s.labels[t], s.output[t]
                best = advance(best, 2 * s.n)
                continue

            # Read the results, and leave zeros for the next problem.
            counts, means = advance(s.found_counts, b * most), advance(s.found_means, b * most * d)
            scatters = advance(s.found_scatter, b * (1 if pooled else most) * side * d)
            for k in range(K):
                counts[k], s.out_counts[k] = s.out_counts[k], 0
                at, firsts = 0 if pooled else k * side * d, advance(s.out_firsts, k * d)
                divisor = math.sqrt(counts[k]) if counts[k] > 0 else 1.0
                for j in range(d):
                    means[k * d + j] = s.out_means[k * d + j]
                    firsts[j] /= divisor
                for i in range(side):
                    for j in range(d):
                        e = at + i * d + j
                        earlier = scatters[e] if pooled and k else 0.0
                        scatters[e] = earlier + (s.out_squares[e] - firsts[i if side > 1 else j] * firsts[j])
                        s.out_squares[e] = 0
                for j in range(d):
                    firsts[j] = 0
            for k in range(K, most):
                counts[k] = s.padding_weight * counts[0]
                for j in range(d):
                    means[k * d + j] = means[j]
                for e in range(0 if pooled else side * d):
                    scatters[k * side * d + e] = s.padding_weight * scatters[e]

    return body
