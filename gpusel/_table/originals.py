"""The caller's own values behind a table's numbers, for a model that wants them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._table.source import Source
from gpusel._types import Array, Floats


class Originals(NamedTuple):
    """Of one column."""

    numbers: Floats  # distinct and rising
    values: Any

    @classmethod
    def of(cls, source: Source, position: int, cells: Array, rows: Any) -> "Originals":
        numbers, firsts = np.unique(to_host(cells), return_index=True)
        series = to_host(source.series(position))
        return cls(numbers, series.iloc[rows].iloc[firsts].reset_index(drop=True))

    def behind(self, cells: Array) -> "pd.Series[Any]":
        return self.values.iloc[self.numbers.searchsorted(cells)].reset_index(drop=True)
