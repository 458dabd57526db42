"""The tests of combinations of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

Both round every step alike. Results are the keys that `combinations` describes.
"""

from typing import Any

import numpy as np

from gpusel._backend.combinations import INDEX_BITS, LAST_INDEX
from gpusel._backend.host import compiled, inlined
from gpusel._types import Floats, Ints

_MIN_STATISTIC = 2.0**-126  # A smaller float32 is a denormal, which a GPU would take for 0.
_LEFT_OUT = -1  # As the bits of a statistic, which is never negative.


@inlined
def _to_float(number: Any) -> Any:
    """Convert an int64 by halves, as AVX2 can. The result is that of a plain conversion."""
    upper = np.float64(np.int32(number >> 32))
    lower = np.float64(np.int32(number ^ 2**31))
    return (upper * 2.0**32 + 2.0**31) + lower


@compiled()
def raise_keys(
    totals: Ints,
    squares: Ints,
    starts: Ints,
    prefix_columns: Ints,
    first_prefix: int,
    split_sums: Ints,
    terms: Floats,
    split_columns: Ints,
    lowest_columns: Ints,
    first_split: int,
    all_squares: float,
    floor: float,
    statistics: Floats,
    prefix_keys: Ints,
    split_keys: Ints,
) -> None:
    """Write the keys of some prefixes and raise the splits', as `Backend.best_partners` describes.

    `totals` and `squares` are the two sums, as prefixes x splits. The arrays begin at
    `first_prefix` and at `first_split`, from which `starts` count too. `terms` is from
    `split_terms`, and `lowest_columns` has the lowest column of the splits from each one on.
    `statistics` is scratch space for a float32 for each split.
    """
    last = len(split_columns) - 1
    statistic_bits = statistics.view(np.int32)
    for prefix in range(len(starts)):
        start = np.uint64(starts[prefix])
        n_partners = last - starts[prefix]
        prefix_sum = totals[prefix, last]
        prefix_squares = squares[prefix, last]
        a = prefix_squares / all_squares
        for place in range(n_partners):
            split = start + np.uint64(place)
            b = terms[0, split]
            both = 0.5 * _to_float(prefix_sum + split_sums[0, split] - totals[prefix, split])
            both_squares = 0.5 * _to_float(
                prefix_squares + split_sums[1, split] - squares[prefix, split]
            )
            total = both - b * prefix_sum - a * terms[1, split]
            inside = (1 - (b + b)) * both_squares + b * b * prefix_squares
            variance = (1 - (a + a)) * inside + a * a * terms[2, split]
            least = a * (1 - a) * terms[3, split]
            ratio = total * total / ((variance if variance > least else least) + floor)
            statistics[split] = ratio if ratio >= _MIN_STATISTIC else 0.0

        # Where the splits are in the order of their columns, this search ends at once.
        for member in range(prefix_columns.shape[1]):
            column = prefix_columns[prefix, member]
            for other in range(starts[prefix], last):
                if lowest_columns[other] > column:
                    break
                if split_columns[other] == column:
                    statistic_bits[other] = _LEFT_OUT

        best = 0
        for place in range(n_partners):
            split = start + np.uint64(place)
            upper = np.int64(statistic_bits[split]) << INDEX_BITS
            best = max(best, upper | (LAST_INDEX - first_split - starts[prefix] - place))
            split_keys[split] = max(split_keys[split], upper | (LAST_INDEX - first_prefix - prefix))
        prefix_keys[prefix] = best
