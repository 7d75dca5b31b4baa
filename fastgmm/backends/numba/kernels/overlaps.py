"""The kernel that measures how much each pair of components overlaps."""

from numpy import int64

from ..simd.elementary import log, short_loops, smaller
from ..simd.pointers import advance
from ..simd.target import WIDE
from ..simd.vector import bits, load, store
from . import matrices  # noqa: F401 (it defines ``work``)
from .declaration import Body, State, Variable, define, kernel

define(
    all_resp=Variable("borrowed", "float64"),
    resp_weights=Variable("borrowed", "float64"),
    least_resp=Variable("number", "float64"),
    found_entropies=Variable("borrowed", "float64"),
)


@kernel(reads="all_resp resp_weights least_resp n K", writes="work found_entropies")
def pair_entropies() -> Body:
    """``found_entropies[b, a] += w ((p + q) log(p + q) - p log p - q log q)`` for ``a < b``, over the rows in which
    their responsibilities ``p`` and ``q`` both exceed ``least_resp``.

    That is proportional to ``p`` and ``q``, so they are in units of ``least_resp``, where logarithms are positive.
    ``work`` has four lines of ``K + WIDE`` numbers, which begin as ones.
    """

    def body(s: State) -> None:
        short_loops()
        K, least, line = s.K, s.least_resp, s.K + WIDE
        shares, owners, own, terms = s.work, advance(s.work, line), advance(s.work, 2 * line), advance(s.work, 3 * line)
        scale = 1 / least
        for t in range(s.n):
            resp, m, weight = advance(s.all_resp, t * K), 0, s.resp_weights[t] * least
            for first in range(0, K, WIDE):
                if first + WIDE > K or bits(load(resp, first, 1) > least):
                    for k in range(first, smaller(first + WIDE, K)):
                        shares[m], owners[m] = resp[k] * scale, k
                        m += resp[k] > least
            shares[m] = 1
            for i in range(0, m if m > 1 else 0, WIDE):
                store(own, i, load(shares, i, 1) * log(load(shares, i, 1)))
            for i in range(1, m):
                for j in range(0, i, WIDE):
                    joint = load(shares, j, 1) + shares[i]
                    store(terms, j, (joint * log(joint) - load(own, j, 1) - own[i]) * weight)
                found = advance(s.found_entropies, int64(owners[i]) * K)
                for j in range(i):
                    found[int64(owners[j])] += terms[j]

    return body
