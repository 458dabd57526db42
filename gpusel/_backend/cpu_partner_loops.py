"""The tests of combinations of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

Both round every step alike. Unsigned indices spare a test for negative ones.
"""

from typing import Any

import numpy as np

from gpusel._backend.host import compiled, inlined
from gpusel._types import Floats, Ints

_MIN_STATISTIC = 2.0**-126  # A smaller float32 is a denormal, which a GPU would take for 0.
LEFT_OUT = -1  # As the bits of a statistic, which is never negative.


@inlined
def _half_of(number: Any) -> Any:
    """Return half an int64 as the nearest float64. AVX2 can only convert it in two parts."""
    upper = np.float64(np.int32(number >> 32))
    lower = np.float64(np.int32(number ^ 2**31))
    return (upper * 2.0**31 + 2.0**30) + lower * 0.5


@compiled()
def find_best(
    sums: Ints,
    span: tuple[int, int],
    starts: Ints,
    prefix_columns: Ints,
    split_sums: Ints,
    terms: Floats,
    split_columns: Ints,
    totals: tuple[float, float, float],
    scratch: tuple[Floats, Ints],
    by_prefix: Ints,
    by_split: Ints,
) -> None:
    """Find the best partners within a `span` of the prefixes, as `Backend.best_partners` says.

    Splits count as in `sums`, and `terms` is from `split_terms`. `split_columns` has a second row,
    with the lowest column from each split on. `scratch` is room for one prefix's statistics, as
    float32 and as their bits. Both results have a row of statistics' bits, which are LEFT_OUT at
    first, and a row of indices.
    """
    _, squares, floor = totals
    statistics, statistic_bits = scratch
    last = np.uint64(sums.shape[2] - 1)
    for prefix in range(np.uint64(span[0]), np.uint64(span[1])):
        start = np.uint64(starts[prefix])
        prefix_sum = sums[0, prefix, last]
        prefix_squares = sums[1, prefix, last]
        a = prefix_squares / squares
        for split in range(start, last):
            b = terms[0, split]
            both = _half_of(prefix_sum + split_sums[0, split] - sums[0, prefix, split])
            both_squares = _half_of(prefix_squares + split_sums[1, split] - sums[1, prefix, split])
            total = both - b * prefix_sum - a * terms[1, split]
            inside = (1 - (b + b)) * both_squares + b * b * prefix_squares
            variance = (1 - (a + a)) * inside + a * a * terms[2, split]
            least = a * (1 - a) * terms[3, split]
            ratio = total * total / ((variance if variance > least else least) + floor)
            statistics[split] = ratio if ratio >= _MIN_STATISTIC else 0.0

        # Where the splits are in the order of their columns, this search ends at once.
        for member in range(prefix_columns.shape[1]):
            for split in range(start, last):
                if split_columns[1, split] > prefix_columns[prefix, member]:
                    break
                if split_columns[0, split] == prefix_columns[prefix, member]:
                    statistic_bits[split] = LEFT_OUT

        # After the first few, hardly any statistic is a record, so both branches are predictable.
        best = LEFT_OUT
        for split in range(start, last):
            found = statistic_bits[split]
            if found > best:
                best = found
                by_prefix[0, prefix] = found
                by_prefix[1, prefix] = split
            if found > by_split[0, split]:
                by_split[0, split] = found
                by_split[1, split] = prefix
