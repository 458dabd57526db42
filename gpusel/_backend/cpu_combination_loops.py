"""The search of combinations of splits, in Numba. Its twin on a GPU is kernels/combinations.cu."""

from typing import Any

import numpy as np

from gpusel._backend.cpu_instructions import popcount
from gpusel._backend.host import compiled
from gpusel._types import Array, Floats, Ints


@compiled()
def pack_splits(
    bits: Ints, slots: Ints, table: Ints, sources: Ints, sides: Ints, rows: Ints, borders: Ints
) -> None:
    """Fill ``bits[slots]``, as `Backend.pack_splits` describes."""
    for split in range(len(slots)):
        codes = table[sources[split]]
        for word in range(len(borders) - 1):
            packed = np.uint64(0)
            for bit in range(borders[word + 1] - borders[word]):
                side = sides[split, codes[rows[borders[word] + bit]]]
                packed |= np.uint64(side) << np.uint64(bit)
            bits[slots[split], word] = packed


@compiled()
def parity_sums(
    bits: Ints, weights: Ints, prefixes: Ints, starts: Ints, span: Any, parity: Ints, sums: Ints
) -> None:
    """Fill the `sums` of a span of prefixes, as `Backend.parity_sums` describes."""
    for prefix in range(span[0], span[1]):
        for word in range(len(parity)):
            parity[word] = 0
            for place in range(prefixes.shape[1]):
                parity[word] ^= bits[prefixes[prefix, place], word]
        for split in range(starts[prefix], len(bits)):
            total = 0
            squares = 0
            for word in range(len(parity)):
                count = popcount(parity[word] ^ bits[split, word])
                total += count * weights[0, word]
                squares += count * weights[1, word]
            sums[0, prefix, split - starts[0]] = total
            sums[1, prefix, split - starts[0]] = squares


@compiled()
def best_partners(
    sums: Ints,
    split_sums: Ints,
    totals: Floats,
    prefix_columns: Ints,
    split_columns: Ints,
    starts: Ints,
    prefix_statistics: Array,
    prefix_partners: Ints,
    split_statistics: Array,
    split_prefixes: Ints,
) -> None:
    """Raise the statistics, as `Backend.best_partners` describes."""
    whole, squares, floor = totals[0], totals[1], totals[2]
    for prefix in range(len(starts)):
        own = sums[0, prefix, -1]
        own_squares = sums[1, prefix, -1]
        a = own_squares / squares
        for split in range(starts[prefix], len(split_columns) - 1):
            is_repeat = False
            for place in range(prefix_columns.shape[1]):
                is_repeat |= prefix_columns[prefix, place] == split_columns[split]
            if is_repeat:
                continue
            other = split_sums[0, split]
            other_squares = split_sums[1, split]
            b = other_squares / squares
            both = (own + other - sums[0, prefix, split - starts[0]]) / 2
            both_squares = (own_squares + other_squares - sums[1, prefix, split - starts[0]]) / 2
            total = both - b * own - a * other + a * b * whole
            variance = (
                (1 - 2 * a) * (1 - 2 * b) * both_squares
                + (1 - 2 * a) * b * b * own_squares
                + (1 - 2 * b) * a * a * other_squares
                + a * a * b * b * squares
            )
            independent = a * (1 - a) * b * (1 - b) * squares
            statistic = np.float32(total * total / (max(variance, independent) + floor))
            if statistic > prefix_statistics[prefix]:
                prefix_statistics[prefix] = statistic
                prefix_partners[prefix] = split
            if statistic > split_statistics[split]:
                split_statistics[split] = statistic
                split_prefixes[split] = prefix
