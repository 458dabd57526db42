"""The fixed-point format in which both backends add up float32 values.

Integers give the same sum in any order. So each value is rounded to a whole number of its vector's
*unit*: a power of two, so large that the sizes of all values add up to less than 2^62 units.

The unit is found from the values' bits alone, so that it too is the same in any order. A value's
*exponent* is its 8-bit field, or 1 if that is 0, and its size is below ``2^(exponent - 126)``.
One pass finds the vector's largest exponent. A second adds up the *bounds*
``2^max(exponent - largest + BOUND_BITS, 0)``. The *ceiling* is the exponent that covers their sum.

A unit is at most 2^-59 of the sum of the sizes, however heavy the tails. So a value that is at
least 2^-35 of that sum is not rounded at all, and neither is a count of up to 2^31 rows.
"""

import numpy as np

from gpusel._types import Floats, Ints

# kernels/histograms.cu has the same constants.
FRACTION_BITS = 23  # Of a float32.
SUM_BITS = 62  # This leaves an int64 room for the sign, and for every value to be rounded up.
BOUND_BITS = 31  # The bounds of 2^31 rows add up to at most 2^62.

_NON_FINITE_EXPONENT = 255
_EXPONENT_OF_SIZES_BELOW_ONE = 126


def ceilings_of(largest_exponents: Ints, bound_sums: Ints) -> Ints:
    """Return each vector's ceiling: its sizes add up to less than a float of that exponent can."""
    bit_lengths = np.array([int(total).bit_length() for total in bound_sums], np.int64)
    return largest_exponents + bit_lengths - BOUND_BITS


def units_of(largest_exponents: Ints, ceilings: Ints) -> Floats:
    """Return each vector's unit, or NaN for a vector with a value that is not finite."""
    units = 2.0 ** (ceilings - _EXPONENT_OF_SIZES_BELOW_ONE - SUM_BITS)
    return np.where(largest_exponents == _NON_FINITE_EXPONENT, np.nan, units)
