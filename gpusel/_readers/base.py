"""What every reader offers: a table's values as blocks of numbers that sort as the values do."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from gpusel._backend.base import MAX_ROWS
from gpusel._backend.checksums import column_sums
from gpusel._backend.containers import array_module, on_device, on_device_of, to_host
from gpusel._readers.columns import Kind, many_levels, read_column
from gpusel._readers.labels import compare_labels, refuse_reordered
from gpusel._types import Array, Ints

MAX_COLUMNS = 5_000_000

# These bound the memory of a read, and change no result.
BLOCK_CELLS = 2**23
_ROWS_WORTH_A_BLOCK = 2**21  # Such a column is not copied to join others in a block.


class SourceChangedError(ValueError):
    """The data behind a Table is no longer what was binned."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Real values are needed, but {what} has changed since the table was read. Make a new "
            "Table, from data that stays as it is."
        )


@dataclass(frozen=True)
class Block:
    """Neighbouring columns, as a rows x columns array of float32, float64 or int64.

    The array is on the device that holds the data. `positions` number the columns among those
    that the reader was asked for.
    """

    positions: Ints
    values: Array
    kinds: list[Kind]

    @property
    def span(self) -> slice:
        """The same as `positions`, as a slice."""
        return slice(int(self.positions[0]), int(self.positions[-1]) + 1)

    def checksums(self, first_row: int) -> Ints:
        """Return each column's checksum. Those of a column's blocks add up to the column's."""
        row_numbers = first_row + np.arange(len(self.values))
        with on_device_of(self.values):
            return to_host(column_sums(self.values, row_numbers))


class Reader(ABC):
    """Gives the values of a table with unique column names, by columns or in blocks.

    A subclass must supply `series`. It may replace the other methods where it has a quicker way.
    """

    data: Any = None
    """The container that holds the values, if there is one."""

    device: int | None = None
    """The number of the GPU that holds the table, or None for the host."""

    is_frame: bool = True
    """Whether the columns have names, and not only positions."""

    file: str | None = None
    """The name of the file that the table comes from."""

    where_labels_are: str = ""
    """A sentence on how to get the row labels, if they are not the container's `index`."""

    def __init__(self, n_rows: int, names: Collection[Hashable]) -> None:
        self.n_rows = n_rows
        self.n_columns = len(names)
        if self.n_rows > MAX_ROWS or self.n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {self.n_rows:,} rows x {self.n_columns:,} columns; the limits are "
                f"{MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns."
            )
        self.names: list[Hashable] = list(names)
        self._positions: Ints | None = None
        repeated = [name for name, count in Counter(self.names).items() if count > 1]
        if repeated:
            raise ValueError(f"X has duplicate column names: {repeated}")

    @abstractmethod
    def series(self, position: int) -> Any:
        """Return one column as a pandas or cuDF series of the caller's own values."""

    def only(self, columns: Ints) -> Self:
        """Return a reader whose blocks hold just these columns, numbered among them."""
        narrowed = copy.copy(self)
        narrowed._positions = self.positions[columns]
        narrowed.n_columns = len(columns)
        return narrowed

    @property
    def positions(self) -> Ints:
        """The positions in `names` of the columns that the blocks hold."""
        return np.arange(self.n_columns) if self._positions is None else self._positions

    def check_not_empty(self) -> None:
        """Refuse a table without columns or with fewer than two rows, in scikit-learn's words."""
        shape = f"(shape=({self.n_rows}, {self.n_columns})) while a minimum of"
        if self.n_columns == 0:
            raise ValueError(f"X has no columns: 0 feature(s) {shape} 1 is required.")
        if self.n_rows < 2:
            rows = "only one row" if self.n_rows else "no rows"
            raise ValueError(f"X has {rows}: {self.n_rows} sample(s) {shape} 2 is required.")

    def read(self, position: int) -> tuple[Array, Kind]:
        """Return one column as numbers that sort as its values do, and its kind."""
        return read_column(self.series(position), self.names[position])

    def column(self, position: int) -> Array:
        """Return one column as numbers that sort as its values do."""
        with on_device(self.device):
            return self.read(position)[0]

    def some_values(self, position: int, rows: Ints) -> "pd.Series[Any]":
        """Return the caller's own values in some rows of one column, on the host."""
        with on_device(self.device):
            return to_host(self.series(position).iloc[rows])

    def many_levels(self, position: int) -> Array | None:
        """Return each row's level, if the column has more levels than bins can keep apart."""
        with on_device(self.device):
            return many_levels(self.column(position))

    def row_labels(self) -> Any:
        """Return the index of a frame that has one, or None."""
        return None

    def check_order(self, name: str, labels: Any, whose: str = "X") -> None:
        """Refuse an argument whose index `labels` are this table's in another order.

        The message calls the argument `name`, and the table `whose`.
        """
        if labels is not None:
            comparison = compare_labels(self.row_labels(), labels)
            refuse_reordered(name, [comparison], whose, self.where_labels_are)

    def to_frame(self) -> pd.DataFrame:
        """Return all values as a pandas frame, for another library."""
        columns = {
            name: to_host(self.series(position)).reset_index(drop=True)
            for position, name in enumerate(self.names)
        }
        return pd.DataFrame(columns)

    def row_spans(self, n_rows: int) -> list[slice]:
        """Divide `n_rows` rows into the stretches in which they are quickest to read."""
        return [slice(0, n_rows)] if n_rows else []

    def blocks(self, rows: slice | Ints = slice(None)) -> Iterator[Block]:
        """Yield all columns of `rows`, from left to right."""
        blocks = self._blocks(rows)
        while True:
            # The device must not stay current across the yield: the caller has its own.
            with on_device(self.device):
                block = next(blocks, None)
            if block is None:
                return
            yield block

    def checksums(self) -> Ints:
        """Return a 64-bit checksum of each column's values."""
        sums = np.zeros(self.n_columns, np.uint64)
        for span in self.row_spans(self.n_rows):
            for block in self.blocks(span):
                sums[block.positions] += block.checksums(span.start)
        return sums

    @property
    def _block_width(self) -> int:
        """The most columns in a block that is joined from whole columns."""
        return 1 if self.n_rows >= _ROWS_WORTH_A_BLOCK else max(1, BLOCK_CELLS // self.n_rows)

    def _read_columns(self) -> Iterable[tuple[Array, Kind]]:
        return map(self.read, self.positions.tolist())

    def _blocks(self, rows: slice | Ints) -> Iterator[Block]:
        """Read column by column, and join neighbours of one type into blocks."""
        columns = ((position, *column) for position, column in enumerate(self._read_columns()))
        for _, of_one_type in groupby(columns, key=lambda column: column[1].dtype):
            while batch := list(islice(of_one_type, self._block_width)):
                positions, values, kinds = zip(*batch, strict=True)
                xp = array_module(values[0])
                stacked = xp.stack(values) if len(values) > 1 else values[0][None]
                yield Block(np.array(positions), stacked.T[rows], list(kinds))
