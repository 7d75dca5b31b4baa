"""Kernels that hash: one finds equal rows with a hash table, and one takes the checksum of an array."""

from numpy import int64, uint64

from ..simd.language import advance, prefetch, smaller
from .declaration import Body, State, Variable, define, kernel

MULTIPLIER = uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio: the highest bits of a product with it depend on all the bits of the other factor."""

define(
    words=Variable("borrowed", "int64"),  # (n, d): the bits of each row
    words_checksum=Variable("number", "int64"),
    key_of_row=Variable("borrowed", "int32"),
    # The hash table has 2^slot_bits slots, of which at least one is free. Each holds 0, or 1 + the index of a key.
    slots=Variable("borrowed", "int32"),
    slot_bits=Variable("number", "int64"),
    unhashed=Variable("number", "int64"),  # whether a row's bits are so few that they serve as its slot's number
    # The distinct rows so far: their bits, where each first appeared, and their total weights.
    n_keys=Variable("number", "int64"),
    keys=Variable("borrowed", "int64"),
    key_rows=Variable("borrowed", "int64"),
    key_weights=Variable("borrowed", "float64"),
)

BATCH = 64
"""Rows whose slots are fetched from memory at once."""


@kernel(
    reads="words n d offset weights weight_step slot_bits unhashed",
    writes="key_of_row slots n_keys keys key_rows key_weights",
)
def find_keys(fixed_d: int) -> Body:
    """Give each row the index of the key that equals it, which is added if it is new, and add its weight to that key.

    ``fixed_d`` is 0, or the value of ``d``, which lets the loops over a short row unroll.
    """

    def body(s: State) -> None:
        d, slots, keys, key_of_row, n_keys = fixed_d if fixed_d else s.d, s.slots, s.keys, s.key_of_row, s.n_keys
        for start in range(0, s.n, BATCH):
            stop = smaller(start + BATCH, s.n)
            for t in range(start, stop):
                mixed = uint64(0)
                for j in range(d):
                    mixed ^= uint64(s.words[t * d + j])
                    mixed = (mixed ^ mixed >> uint64(32)) * MULTIPLIER  # short floats leave the low bits empty
                mixed = (mixed ^ mixed >> uint64(32)) * MULTIPLIER
                key_of_row[t] = slot = s.words[t] if s.unhashed else int64(mixed >> uint64(64 - s.slot_bits))
                prefetch(slots, slot)
            for t in range(start, stop):
                key = slots[key_of_row[t]] - 1
                prefetch(keys, key * d)
                prefetch(s.key_weights, key)
            for t in range(start, stop):
                row, slot = advance(s.words, t * d), int64(key_of_row[t])
                while True:
                    key = slots[slot] - 1
                    if key < 0:
                        key, n_keys = n_keys, n_keys + 1
                        slots[slot], s.key_rows[key], s.key_weights[key] = n_keys, s.offset + t, 0
                        for j in range(d):
                            keys[key * d + j] = row[j]
                        break
                    differences = 0
                    for j in range(d):
                        differences |= keys[key * d + j] ^ row[j]
                    if not differences:
                        break
                    slot = (slot + 1) & ((1 << s.slot_bits) - 1)
                key_of_row[t] = key
                s.key_weights[key] += s.weights[t * s.weight_step]
        s.n_keys = n_keys

    return body


@kernel(reads="words n", writes="words_checksum")
def checksum() -> Body:
    """See `core.algebra.Algebra.checksum`. It takes ``n`` words as fast as they can be read."""

    def body(s: State) -> None:
        words, total, key = s.words, uint64(0), uint64(0)
        for i in range(s.n):
            key += MULTIPLIER
            keyed = uint64(words[i]) ^ key
            total += uint64(words[i]) + (keyed >> uint64(32)) * (keyed & uint64(0xFFFFFFFF))
        s.words_checksum = int64(total)

    return body
