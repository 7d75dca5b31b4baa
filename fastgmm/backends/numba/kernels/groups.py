"""The kernel that keeps separate moments for each group of rows."""

from ..simd.pointers import advance
from ..simd.target import WIDE
from ..simd.vector import add_to, load_wide, spread, zeros
from .declaration import Body, State, Variable, define, kernel

define(
    group_anchors=Variable("borrowed", "float64"),  # (K, group_width)
    group_weights=Variable("borrowed", "float64"),  # one for each row of the block
    group_counts=Variable("borrowed", "float64"),  # (groups, K)
    # (groups, K, group_height, group_width): a row of first moments, and then the second moments.
    group_moments=Variable("borrowed", "float64"),
    group_height=Variable("number", "int64"),
    group_width=Variable("number", "int64"),
    next_live=Variable("scratch", "int64", lambda n: (n.K,)),  # how far each component's list has been read
)


@kernel(
    reads="rows labels live ends resp resp_step start size d K group_anchors group_weights group_height group_width",
    writes="group_counts group_moments next_live",
)
def by_group(matrices: bool, vectors: int) -> Body:
    """Add the listed rows to the moments of the groups that ``labels`` names, in float64. Lanes are columns.

    Each group's rows are consecutive. Second moments are whole ``matrices``, or diagonals.
    """

    def body(s: State) -> None:
        d, K, width, rows, live, next_live = s.d, s.K, s.group_width, s.rows, s.live, s.next_live
        labels, weights = advance(s.labels, s.start), advance(s.group_weights, s.start)
        for k in range(K):
            next_live[k] = s.ends[k - 1] if k else 0
        for stop in range(1, s.size + 1):
            if stop < s.size and labels[stop] == labels[stop - 1]:
                continue
            for k in range(K):  # a group's rows end at `stop`
                begin = end = next_live[k]
                last, slot = s.ends[k], labels[stop - 1] * K + k
                if begin == last or live[begin] >= stop:
                    continue
                resp, anchors = advance(s.resp, k * s.resp_step), advance(s.group_anchors, k * width)
                out, count = advance(s.group_moments, slot * s.group_height * width), 0.0
                for j in range(0, d, vectors * WIDE):
                    anchor, end, count = load_wide(anchors, j, vectors, WIDE), begin, 0.0
                    first = square = zeros(out, 1, vectors)
                    while end < last and live[end] < stop:
                        t = live[end]
                        r, deviation = weights[t] * resp[t], load_wide(rows, t * d + j, vectors, WIDE) - anchor
                        weighted = deviation * r
                        count += r
                        first += weighted
                        square += weighted * deviation
                        end += 1
                    add_to(out, j, first)
                    if not matrices:
                        add_to(out, width + j, square)
                        continue
                    for i in range(0, d, WIDE):
                        panel, own = zeros(out, WIDE, vectors), load_wide(anchors, i, 1, WIDE)
                        for m in range(begin, end):
                            t = live[m]
                            down = (load_wide(rows, t * d + i, 1, WIDE) - own) * (weights[t] * resp[t])
                            panel += spread(down, WIDE) * (load_wide(rows, t * d + j, vectors, WIDE) - anchor)
                        add_to(out, (1 + i) * width + j, panel, width)
                s.group_counts[slot] += count
                next_live[k] = end

    return body
