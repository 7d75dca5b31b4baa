"""Kernels for low-rank covariances.

They work on *white* rows ``y``, which have been whitened by the matrix that all components share. There a component is
a sphere of variance ``volume_k`` that has been widened along a few axes of its own.
"""

from ..simd.language import add_rows, add_to, advance, load, prefetch, short_loops, splat, store, total, zeros
from ..simd.target import LINE, STRIP
from .declaration import Body, State, Variable, define, kernel
from .density import PANEL
from .variables import OVERREAD

_WHITE_ROWS = Variable("scratch", "real", lambda n: (n.tile * n.totals.width + OVERREAD,))

define(
    n_axes=Variable("number", "int64"),  # a multiple of PANEL; spare axes are zero
    axes=Variable("borrowed", "real"),  # (K, n_axes, d)
    axis_origins=Variable("borrowed", "real"),  # (K, n_axes): the coordinate of the mean along each axis
    axis_gains=Variable("borrowed", "real"),  # (K, n_axes): the log-density regained for a squared coordinate of 1
    coordinates=Variable("scratch", "real", lambda n: (n.K, n.n_axes, n.pitch)),  # of each row's deviation
    white_means=Variable("model", "real", lambda n: (n.K, n.totals.width)),
    inverse_volumes=Variable("model", "real", lambda n: (n.K,)),
    white_rows=_WHITE_ROWS,
    gradients=_WHITE_ROWS,  # sum_k r_k (y - mean_k) / volume_k, for each row
    column_strip=Variable("scratch", "real", lambda n: (n.tile, 64)),  # some columns of some rows, side by side
    weighted_coordinates=Variable("scratch", "real", lambda n: (n.n_axes, n.pitch)),  # r z, for the live rows
    products=Variable("totals", "float64", lambda n: (n.K, n.n_axes, n.totals.width)),
    traces=Variable("totals", "float64", lambda n: (n.K,)),
)


@kernel(reads="strips active d K pitch n_axes axes axis_origins axis_gains", writes="joint coordinates")
def add_axes(keep: bool) -> Body:
    """Turn a sphere's log-density into the component's: ``joint[k, t] += sum_i gains[k, i] z_i^2``. Lanes are rows.

    ``z_i = axes[k, i] . (y_t - mean_k)``, and goes into ``coordinates`` if ``keep``.
    """

    def body(s: State) -> None:
        d, pitch = s.d, s.pitch
        for k in range(s.K):
            joint = advance(s.joint, k * pitch)
            for t in range(0, s.active, s.strip):
                y = advance(s.strips, t * d)
                for i in range(k * s.n_axes, (k + 1) * s.n_axes, PANEL):
                    axes, z = advance(s.axes, i * d), zeros(y, PANEL, STRIP)
                    for j in range(d):
                        prefetch(y, (j + 8) * s.strip)  # this also stops LLVM interleaving iterations, which spills
                        z += splat(axes, j, PANEL, d) * load(y, j * s.strip, STRIP)
                    z = z - splat(s.axis_origins, i, PANEL, 1)
                    if keep:
                        store(s.coordinates, i * pitch + t, z, pitch)
                    store(joint, t, add_rows(load(joint, t, STRIP), z * z * splat(s.axis_gains, i, PANEL, 1)))

    return body


@kernel(reads="strips size d width", writes="white_rows gradients")
def unpack_rows() -> Body:
    """Transpose the white ``strips`` back into rows that are padded with zeros, and clear their ``gradients``."""

    def body(s: State) -> None:
        d, width = s.d, s.width
        for t in range(s.size):
            y, row = advance(s.strips, t // s.strip * s.strip * d + t % s.strip), advance(s.white_rows, t * width)
            for j in range(0, width, s.line):
                store(s.gradients, t * width + j, zeros(row, 1, LINE))
                store(row, j, zeros(row, 1, LINE))
            for j in range(d):
                row[j] = y[j * s.strip]

    return body


@kernel(
    reads="white_rows white_means inverse_volumes coordinates live ends resp resp_step d K width pitch n_axes",
    writes="column_strip weighted_coordinates gradients firsts traces products",
)
def own_moments() -> Body:
    """With ``e = y - mean_k``, add up ``r e``, ``r |e|^2`` and ``r z e'`` over the listed rows. Lanes are columns.

    Also add ``r e / volume_k`` to each row's ``gradients``. Rows must be padded to whole strips.
    """

    def body(s: State) -> None:
        short_loops()
        width, pitch, rows, deviations, rz = s.width, s.pitch, s.white_rows, s.column_strip, s.weighted_coordinates
        begin = 0
        for k in range(s.K):
            live, count, resp = advance(s.live, begin), s.ends[k] - begin, advance(s.resp, k * s.resp_step)
            z, products = advance(s.coordinates, k * s.n_axes * pitch), advance(s.products, k * s.n_axes * width)
            for i in range(s.n_axes):
                for m in range(count):
                    rz[i * pitch + m] = z[i * pitch + live[m]] * resp[live[m]]
            trace, inverse = 0.0, s.inverse_volumes[k]
            for j in range(0, s.d if count else 0, s.strip):
                mean = load(s.white_means, k * width + j, STRIP)
                first = square = zeros(rows, 1, STRIP)
                for m in range(count):
                    at = live[m] * width + j
                    deviation = load(rows, at, STRIP) - mean
                    weighted = deviation * resp[live[m]]
                    first += weighted
                    square += weighted * deviation
                    store(deviations, m * s.strip, deviation)
                    store(s.gradients, at, load(s.gradients, at, STRIP) + weighted * inverse)
                add_to(s.firsts, k * width + j, first)
                trace += total(square)
                for i in range(0, s.n_axes, PANEL):
                    panel = zeros(rows, PANEL, STRIP)
                    for m in range(count):
                        panel += splat(rz, i * pitch + m, PANEL, pitch) * load(deviations, m * s.strip, STRIP)
                    add_to(products, i * width + j, panel, width)
            s.traces[k] += trace
            begin += count

    return body


@kernel(reads="white_rows gradients size d width", writes="column_strip squares")
def pooled_moments() -> Body:
    """Add the lower triangle of ``gradients_t y_t'`` to ``squares``, a panel of rows by a strip of columns at a time.

    That is one outer product for a row, however many components share it.
    """

    def body(s: State) -> None:
        short_loops()
        d, width, size, columns = s.d, s.width, s.size, s.column_strip
        for j in range(0, d, s.strip):
            for t in range(size):
                store(columns, t * s.strip, load(s.white_rows, t * width + j, STRIP))
            for i in range(j, d, PANEL):
                square = zeros(columns, PANEL, STRIP)
                for t in range(size):
                    square += splat(s.gradients, t * width + i, PANEL, 1) * load(columns, t * s.strip, STRIP)
                add_to(s.squares, i * width + j, square, width)

    return body
