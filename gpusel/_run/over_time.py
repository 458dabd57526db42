"""Which columns no longer work, and so give way to those that do."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpusel._findings import WORN_OUT
from gpusel._types import Floats, Mask


def worn_out(over_time: Any, gini: Floats, blocks: Sequence[Hashable]) -> Mask:
    """Return the columns that have faded or reversed. A block goes by its strongest column.

    Each argument has an entry for every column. `blocks` has None for one that is in no block.
    """
    is_worn_out = np.array([verdict in WORN_OUT for verdict in over_time], bool)
    block_of_column = pd.Series(blocks, dtype=object).factorize()[0]
    for block in np.unique(block_of_column[is_worn_out & (block_of_column >= 0)]):
        members = np.flatnonzero(block_of_column == block)
        is_worn_out[members] = is_worn_out[members[gini[members].argmax()]]
    return is_worn_out


def worn_out_in(results: pd.DataFrame) -> Mask:
    """Return the columns that are `worn_out` by a finished table of results."""
    return worn_out(results["over_time"], results["gini"].to_numpy(), results["block"].tolist())
