"""The passes over the data, on the kernels. See `fastgmm.core.backend.Backend` for what each promises."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from ..core.backend import Output
from ..core.parameters import Components
from ..core.rows import GRAIN, Rows, float_type, raise_overflow
from ..core.stats import Array, ClusterStats, Scatter, Summary, convert
from . import accuracy, gaps, kmeans, moments, plans, posterior, tiles
from .program import Program, Totals, plain

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def _settle(
    rows: Rows, take: Callable[[Array], ClusterStats], stats: ClusterStats, ridge: Array | float
) -> ClusterStats:
    """Take moments again about the means until the anchors are near them. Each round gains about 16 digits."""
    for _ in range(32):
        if accuracy.anchored(stats, ridge):
            return stats
        if not np.isfinite(stats.squares).all():
            rows.check_finite()
        if not np.isfinite(stats.means).all():
            break
        stats = take(stats.means)
    if not np.isfinite(stats.scatter).all():
        raise_overflow()
    return stats


def _guess_means(rows: Rows, take: Callable[[Rows, slice, Array], ClusterStats], n_components: int) -> Array:
    """Return each cluster's mean in a thin sample, as anchors."""
    every = slice(None, None, len(rows) // (1024 + 16 * n_components) | 1)
    stats = take(rows.take(every), every, np.zeros((n_components, rows.n_features)))
    seen = stats.counts > 0
    return np.nan_to_num(np.where(seen[:, None], stats.means, stats.means[seen.argmax()]), posinf=0, neginf=0)


@np.errstate(all="ignore")
def labelled(rows: Rows, classes: range, scatter: Scatter, anchors: Array | None = None) -> ClusterStats:
    """Statistics from hard labels."""
    d, K = rows.n_features, len(classes)
    direct = d <= plans.DIRECT or scatter == "diag"
    dtype = float_type(rows.X.dtype) if direct else DOUBLE

    def take(part: Rows, anchors: Array) -> ClusterStats:
        if direct:
            steps, totals = plans.direct_moments(d, K, scatter, rows.weights is not None)
        else:
            steps, totals = plans.listed_moments(dtype, d, K, scatter)
            steps = [(tiles.weigh,), (moments.list_labelled,), *steps]
        program = Program(dtype, d, K, 2 * GRAIN, totals)
        program.set(low=classes.start)
        plans.add_moments(program, steps, anchors)
        cost = 1 + d / 3 + (scatter != "diag") * d * d / 25
        return program.stats(part.fold(lambda block, _: program.run(block), cost), anchors, scatter)

    if anchors is None:
        anchors = _guess_means(rows, lambda part, _, anchors: take(part, anchors), K)
    return _settle(rows, lambda anchors: take(rows, anchors), take(rows, anchors), 0)


@np.errstate(all="ignore")
def weighted(rows: Rows, resp: Array, scatter: Scatter) -> ClusterStats:
    """Statistics from responsibilities. No share is dropped, because no density says which rows are outlying."""
    d, K = rows.n_features, resp.shape[1]

    def take(part: Rows, which: slice, anchors: Array) -> ClusterStats:
        steps, totals = plans.soft_moments(DOUBLE, d, K, scatter, one_anchor=False)
        program = Program(DOUBLE, d, K, plans.tile_rows(d, K), totals)
        reading = [(tiles.pack, d if d <= plans.NARROW else 0), (tiles.weigh,), (posterior.read_responsibilities,)]
        plans.add_moments(program, [*reading, *steps], anchors)

        def task(block: Rows, span: slice) -> Array:
            return program.run(block, values=plain(resp[which][span], DOUBLE))

        return program.stats(part.fold(task, plans.cost(d, K, scatter != "diag")), anchors, scatter)

    rows.check_finite()
    everything = slice(None)
    first = take(rows, everything, _guess_means(rows, take, K))
    return _settle(rows, lambda anchors: take(rows, everything, anchors), first, 0)


def _densities(
    rows: Rows,
    components: Components,
    dtype: np.dtype,
    centre: Array | None,
    scatter: Scatter | None = None,
    one_anchor: bool = False,
) -> tuple[Program, list[plans.Step]]:
    """Begin a program that fills ``joint``. Also return the kernels with which it can go on to take moments."""
    K, d = components.means.shape
    if rows.gaps:
        steps, totals = plans.ragged_moments(components, scatter)
        plans.add_ragged_densities(program := Program(dtype, d, K, GRAIN // 2, totals), components)
    else:
        steps, totals = plans.soft_moments(dtype, d, K, scatter, one_anchor) if scatter else ([], Totals())
        plans.add_densities(
            program := Program(dtype, d, K, plans.tile_rows(d, K), totals), components, len(rows), centre
        )
    return program, steps


def _cost(rows: Rows, components: Components, centre: Array | None = None) -> float:
    K, d = components.means.shape
    if centre is not None:
        return plans.cost(d, K, False) + d * d / 25
    return plans.cost(d, K, components.factors.ndim == 3) * (20 if rows.gaps else 1)


def _fused_pass(
    rows: Rows,
    components: Components,
    scatter: Scatter | None,
    hard: bool,
    dtype: np.dtype,
    centre: Array | None = None,
    anchors: Array | None = None,
) -> Summary:
    """Densities, Bayes' rule and moments for each tile. With ``anchors`` given, no share is too small to count."""
    one_anchor = centre is not None and scatter == "pooled"
    program, steps = _densities(rows, components, dtype, centre, scatter, one_anchor)
    program.set(floor=accuracy.FLOORS[dtype.itemsize])
    program.set(floor_share=accuracy.NEGLIGIBLE[dtype.itemsize] * (anchors is None))
    for choose in [posterior.read_labels] * (rows.labels is not None) + [posterior.rank] * hard:
        program.add(choose)
        program.add(posterior.restrict)
    program.add(tiles.weigh)
    program.add(posterior.softmax)
    if anchors is None:
        anchors = np.tile(centre, (program.K, 1)) if centre is not None and one_anchor else components.means
    if scatter:
        anchors = plans.add_moments(program, steps, anchors)
    result = rows.fold(lambda block, _: program.run(block), _cost(rows, components, centre))
    stats = program.stats(result, anchors, scatter) if scatter else None
    return Summary(rows.weight, float(result[0]), float(result[1]), stats)


def _fast_ways(rows: Rows, components: Components, dtype: np.dtype) -> tuple[np.dtype, Array | None]:
    """Return the cheapest tile type that suits the model, and the common centre of a tied one if that suits too."""
    if rows.gaps:
        return DOUBLE, None
    dtype = SINGLE if dtype == SINGLE and accuracy.suits_float32(components) else DOUBLE
    return dtype, accuracy.common_centre(components, dtype) if rows.n_features > plans.NARROW else None


@np.errstate(all="ignore")
def _careful_pass(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool, ridge: Array | float
) -> Summary:
    """The fused pass, repeated more carefully whenever its own result shows that rounding mattered."""
    dtype, centre = _fast_ways(rows, components, float_type(rows.X.dtype))
    if dtype == SINGLE or centre is not None:
        summary = _fused_pass(rows, components, scatter, hard, dtype, centre)
        if np.isfinite(summary.log_likelihood) and (
            summary.stats is None or accuracy.resolved(summary.stats, ridge, dtype, len(rows))
        ):
            return summary
    summary = _fused_pass(rows, components, scatter, hard, DOUBLE)
    if not np.isfinite(summary.log_likelihood):
        rows.check_finite()
        raise_overflow()
    if summary.stats is None:
        return summary

    def take(anchors: Array) -> ClusterStats:
        stats = _fused_pass(rows, components, scatter, hard, DOUBLE, anchors=anchors).stats
        assert stats is not None
        return stats

    return Summary(rows.weight, summary.log_likelihood, summary.entropy, _settle(rows, take, summary.stats, ridge))


def expectation(
    rows: Rows, components: Components, scatter: Scatter | None, hard: bool = False, ridge: Array | float = 0
) -> Summary:
    """The E-step and its statistics."""

    def one(pattern: gaps.Pattern) -> Summary:
        needed: Scatter | None = "full" if scatter == "diag" and components.factors.ndim == 3 else scatter
        summary = _careful_pass(pattern.rows, pattern.components, needed, hard, pattern.restrict(ridge))
        if summary.stats is None or scatter is None:
            return summary
        stats = pattern.complete(summary.stats)
        return replace(summary, stats=replace(stats, squares=convert(stats.squares, scatter)))

    if rows.gaps:
        return reduce(operator.add, map(one, gaps.patterns(rows, components)))
    return _careful_pass(rows, components, scatter, hard, ridge)


def _evaluator(rows: Rows, components: Components, output: Output, dtype: np.dtype, centre: Array | None) -> Program:
    program, _ = _densities(rows, components, dtype, centre)
    program.set(floor=accuracy.UNDERFLOWS[dtype.itemsize])
    steps: dict[str, list[plans.Step]] = {
        "joint": [(posterior.write_matrix, 0)],
        "proba": [(tiles.weigh,), (posterior.softmax,), (posterior.write_matrix, 1)],
        "score": [(tiles.weigh,), (posterior.softmax,), (posterior.write_scores,)],
        "label": [(posterior.rank,), (posterior.write_labels,)],
    }
    for step in steps[output]:
        program.add(*step)
    return program


def _evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype) -> Array:
    shape = (len(rows), len(components.means)) if output in ("joint", "proba") else (len(rows),)
    out = np.empty(shape, np.int64 if output == "label" else dtype)
    program = _evaluator(rows, components, output, *_fast_ways(rows, components, dtype))

    def fill(program: Program, block: Rows, target: Array) -> bool:
        """Write one block's output; return whether all went well."""
        if output == "label":
            return bool(np.isfinite(program.run(Rows(block.X), labels=target)[0]))
        values = target if target.dtype == program.dtype else np.empty(target.shape, program.dtype)
        finite = np.isfinite(program.run(Rows(block.X), values=values)[0])
        if values is not target:
            with np.errstate(over="ignore"):
                target[...] = values
        return bool(finite)

    def task(block: Rows, span: slice) -> int:
        if not fill(program, block, out[span]):
            block.check_finite()
            if not fill(_evaluator(block, components, output, DOUBLE, None), block, out[span]):
                if output in ("proba", "label"):
                    raise_overflow()
                out[span][np.isnan(out[span])] = -np.inf
        return 0

    rows.fold(task, _cost(rows, components))
    return out


def evaluate(rows: Rows, components: Components, output: Output, dtype: np.dtype) -> Array:
    """Densities, responsibilities, scores or labels."""
    if not rows.gaps:
        return _evaluate(rows, components, output, dtype)
    out = None
    for pattern in gaps.patterns(rows, components):
        part = _evaluate(pattern.rows, pattern.components, output, dtype)
        if pattern.rows.index is None:
            return part
        out = np.empty((len(rows), *part.shape[1:]), part.dtype) if out is None else out
        out[pattern.rows.index] = part
    assert out is not None
    return out


def _to_centres(program: Program, n_rows: int) -> None:
    """Append the kernels for squared distances, to centres that each round will overwrite."""
    plans.add_densities(program, Components.unit(np.zeros((program.K, program.d))), n_rows)


def seeding(rows: Rows, n_centres: int, closest: Array) -> Callable[[Array], Array]:
    """Rounds of k-means++, in the precision of ``closest``."""
    K, d = n_centres, rows.n_features
    program = Program(closest.dtype, d, K, GRAIN)
    _to_centres(program, len(rows))
    program.add(tiles.weigh)
    program.add(kmeans.potentials)

    def one_round(centres: Array) -> Array:
        def task(block: Rows, span: slice) -> int:
            program.run(block, values=closest[span], potentials=potentials[span.start // GRAIN :])
            return 0

        potentials = np.empty((-(-len(rows) // GRAIN), K))
        program.overwrite(means=centres)
        rows.fold(task, 2 + d / 3 + K * d / 20)
        return potentials

    return one_round


def lloyd(rows: Rows, n_centres: int, dtype: np.dtype) -> Callable[[Array], tuple[Array, Array]]:
    """Rounds of k-means in ``dtype``. Distances are taken only for rows whose nearest centre may have changed."""
    K, d = n_centres, rows.n_features
    margins, last = np.zeros(len(rows), dtype), np.zeros((K, d), dtype)
    steps, totals = plans.direct_moments(d, K, None, rows.weights is not None)
    program = Program(dtype, d, K, plans.tile_rows(d, K), totals)
    program.set(drifts=np.zeros(K))
    program.add(kmeans.pick_unsure)
    _to_centres(program, len(rows))
    plans.add_moments(program, [(posterior.rank,), (posterior.write_labels,), (kmeans.write_margins,), *steps], last)

    def one_round(centres: Array) -> tuple[Array, Array]:
        seen = centres.astype(dtype)
        moves = np.sqrt(((seen - last) ** 2).sum(1, dtype=np.float64))
        last[:], farthest = seen, moves.argmax()
        drifts = moves + moves[farthest]  # a row's own centre recedes while another approaches
        drifts[farthest] = moves[farthest] + np.partition(moves, K - 2)[K - 2]
        program.overwrite(means=seen, wide_anchors=centres, drifts=drifts)
        result = rows.fold(lambda block, span: program.run(block, values=margins[span]), 2 + d / 3 + K * (4 + d) / 48)
        counts, firsts = program.counts_and_firsts(result)
        return counts, centres + firsts / np.maximum(counts, 1e-300)[:, None]

    return one_round
