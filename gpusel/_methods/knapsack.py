"""Chooses the most valuable blocks that fit into a limited number of columns."""

import numpy as np

from gpusel._types import Floats, Ints, Mask

# Where an exact size is wanted, a fuller choice wins if it has this share of the best one's value.
# It is a judgement, which trades the score against meeting the size.
_MIN_VALUE_SHARE_IF_FULLER = 0.75


def best_that_fit(values: Floats, widths: Ints, capacity: int, *, prefer_full: bool) -> Mask:
    """Return which items to take for the greatest total value, with a total width up to `capacity`.

    This is the 0/1 knapsack problem, solved by dynamic programming. `values`, `widths` and the
    result have shape (n_items,). A negative value counts as 0. Among equally good choices the
    widest wins, and with `prefer_full` it also wins over those that are only a little better.
    """
    n_items = len(values)

    # `best_values[w]` is the greatest value of a choice with a total width of exactly w, and
    # `takes[item, w]` tells whether that choice, among the items up to this one, holds the item.
    best_values = np.full(capacity + 1, -np.inf)
    best_values[0] = 0
    takes = np.zeros((n_items, capacity + 1), bool)
    for item, width in enumerate(widths.tolist()):
        if width <= capacity:
            values_with_item = best_values[: capacity + 1 - width] + max(values[item], 0)
            takes[item, width:] = values_with_item > best_values[width:]
            best_values[width:] = np.maximum(best_values[width:], values_with_item)

    min_share = _MIN_VALUE_SHARE_IF_FULLER if prefer_full else 1
    total_width = int(np.flatnonzero(best_values >= min_share * best_values.max())[-1])

    # Trace the choice of that width back from the last item.
    taken = np.zeros(n_items, bool)
    for item in reversed(range(n_items)):
        if takes[item, total_width]:
            taken[item] = True
            total_width -= widths[item]
    return taken
