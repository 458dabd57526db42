"""Reads a table that is never held whole, such as a file's, a few columns at a time."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from gpusel._log import is_watched
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.columns import Kind, read_column
from gpusel._types import Array

_BATCH_CELLS = 2**23  # This bounds the memory of a read, and changes no result.


class LazyReader(Reader):
    """Asks `read` for a frame of some columns, with all their rows.

    So cuts, levels and types come from the whole column, just as they do in memory.
    """

    _read_labels: Callable[[], Any] | None = None

    def __init__(
        self,
        names: list[Hashable],
        n_rows: int,
        read: Callable[[list[Hashable]], pd.DataFrame],
        file: str | None = None,
        read_labels: Callable[[], Any] | None = None,
    ) -> None:
        super().__init__(n_rows, names)
        self._read = read
        self.file = file
        self._read_labels = read_labels

    def row_labels(self) -> Any:
        try:
            return None if self._read_labels is None else self._read_labels()
        except SourceChangedError:  # A Table outlives its source.
            return None

    def series(self, position: int) -> Any:
        return self._read([self.names[position]]).iloc[:, 0]

    def _read_columns(self) -> Iterator[tuple[Array, Kind]]:
        names = [self.names[position] for position in self.positions]
        width = max(1, _BATCH_CELLS // (self.n_rows + 1))
        is_hidden = not is_watched() or len(names) <= width
        bar = tqdm(
            desc="Reading", total=len(names), unit=" columns", disable=is_hidden, leave=False
        )
        with bar:
            for first in range(0, len(names), width):
                batch = self._read(names[first : first + width])
                for name, series in batch.items():
                    yield read_column(series, name)
                    bar.update()
        if len(names) > width:  # Arrow would keep a batch's buffers, which the fit has no use for.
            import pyarrow  # A fit on an array does without it.

            pyarrow.default_memory_pool().release_unused()
