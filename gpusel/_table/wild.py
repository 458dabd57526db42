"""Finds target values that lie far beyond all others, as a typing error does."""

import numpy as np

from gpusel._types import Floats

_TAIL_SHARE = 0.01  # of the distinct values, so that a mostly zero target keeps its others
_WIDTHS_BEYOND = 3


def tame_range(target: Floats) -> tuple[Floats, Floats]:
    """Each output's lowest and highest value that is not wild."""
    ranges = []
    for output in target.T:
        values = np.unique(output)
        tail = int(np.ceil(_TAIL_SHARE * len(values)))
        if len(values) > 4 * tail:
            low, high = values[tail], values[-1 - tail]
            reach = _WIDTHS_BEYOND * (high - low)
            values = values[(values >= low - reach) & (values <= high + reach)]
        ranges.append(values[[0, -1]])
    return tuple(np.array(ranges).T)
