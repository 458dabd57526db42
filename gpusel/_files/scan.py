"""One pass over a grid, which keeps numbers for all cells and text only where it is needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusel._files.grid import Grid
from gpusel._files.numbers import NO_NUMBER, Cell, read_numbers, trimmed
from gpusel._types import Ints, Mask


class Scan:
    """`values` and `flags` are rows x columns, and `kinds` the union of each column's flags."""

    def __init__(
        self, grid: Grid, positions: Sequence[int], as_text: Mask, missing: tuple[str, ...]
    ) -> None:
        self._grid, self._positions, width = grid, np.array(positions), len(positions)
        rows, values, flags = list[int](), bytearray(), bytearray()  # these grow in place
        parts, early = list[Any](), np.flatnonzero(as_text)
        for numbers, cells in grid.batches(positions):
            found, bits = read_numbers(cells, missing)
            if not rows:
                early = np.flatnonzero(as_text | needs_text(_union(bits.reshape(-1, width))))
            parts.append(cells.take((width * np.arange(len(numbers))[:, None] + early).ravel()))
            rows += numbers
            values += found.data
            flags += bits.data
        self.index = pd.Index(rows, dtype=np.int64)
        self.values = np.frombuffer(values, np.float64).reshape(-1, width)
        self.flags = np.frombuffer(flags, np.uint8).reshape(-1, width)
        self.kinds = _union(self.flags)
        self._texts = _by_column(parts, early)
        self._late = np.setdiff1d(np.flatnonzero(needs_text(self.kinds)), early)

    def text(self, column: int) -> Any:
        """A column that first looked like numbers takes a second pass, with all others like it."""
        if column not in self._texts:
            late = np.union1d(self._late, [column])
            batches = self._grid.batches(self._positions[late].tolist())
            self._texts |= _by_column([cells for _, cells in batches], late)
        return self._texts[column]


def needs_text(kinds: Any) -> Mask:
    return (kinds == 0) | (kinds & NO_NUMBER == NO_NUMBER) | (kinds & Cell.CODE > 0)


def _union(flags: Any) -> Any:
    return np.bitwise_or.reduce(flags, axis=0)


def _by_column(parts: list[Any], columns: Ints) -> dict[int, Any]:
    cells = trimmed(pa.concat_arrays(parts))
    return {
        column: cells.take(np.arange(at, len(cells), len(columns)))
        for at, column in enumerate(columns.tolist())
    }
