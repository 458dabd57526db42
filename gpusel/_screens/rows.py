"""The rows that columns are tested on. They come in blocks, whose histograms add up."""

from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar
from uuid import UUID, uuid4
from weakref import WeakKeyDictionary

import numpy as np

from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

_Result = TypeVar("_Result")


class Rows(Protocol):
    """Some rows of a table, which may be held in several processes."""

    @property
    def n_rows(self) -> int: ...

    def add_up(self, function: Callable[["RowBlock"], _Result]) -> _Result:
        """Return the `total` of `function` of each block, in a fixed order.

        The function must be fit to be pickled. A total of other processes' rows is on the host.
        """


def total(parts: Iterable[_Result]) -> _Result:
    """Return the sum of some arrays, numbers or lists, or of tuples of those, entry by entry."""
    return reduce(_add, parts)


def _add(first: Any, second: Any) -> Any:
    return tuple(map(_add, first, second)) if isinstance(first, tuple) else first + second


@dataclass(frozen=True, eq=False)
class Kept:
    """A function of a block whose value is worth keeping, also where the block is made anew.

    A pickled copy equals the original, so that a worker finds the value again.
    """

    token: UUID = field(default_factory=uuid4, kw_only=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kept) and other.token == self.token

    def __hash__(self) -> int:
        return hash(self.token)


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows of a table that are on one device together, with the target as scores.

    Attributes
    ----------
    table : BinnedTable
        The table, in the bins that are tested.
    subset : array of shape (n_rows,), or None
        The rows' rising numbers in the table. None means all.
    scores : array of shape (n_outputs, n_rows)
        What the columns are to explain, as float32.
    weights : array of shape (n_rows,), or None
        The rows' weights, as float32. None means that all are 1.
    variances : array of shape (n_rows,), or None
        Each row's variance once it is weighted, as float32 on any scale. It is given where it may
        follow a column, as weights and exposures do.
    target : Target or None
        That of all the table's rows, on the host, if the scores were made from one.
    row_weights : array of shape (n_rows,), or None
        The same as `weights`, but without the hessians that those hold for some kinds of target.
    kept : mapping
        The values of `Kept` functions, which the next block of the same rows shares.
    """

    table: BinnedTable
    subset: Array | None
    scores: Array
    weights: Array | None = None
    variances: Array | None = None
    target: Target | None = None
    row_weights: Array | None = None
    kept: MutableMapping[Any, Any] = field(default_factory=WeakKeyDictionary)
    _values: WeakKeyDictionary[Any, Any] = field(default_factory=WeakKeyDictionary, init=False)

    @property
    def n_rows(self) -> int:
        return self.scores.shape[1]

    @cached_property
    def indices(self) -> Array:
        """The rows' numbers in the table, as int32 on the device."""
        if self.subset is None:
            return self.table.backend.xp.arange(self.n_rows, dtype=np.int32)
        return self.subset

    def add_up(self, function: Callable[["RowBlock"], _Result]) -> _Result:
        """Return `function` of this block alone, so that one block can stand for `Rows`."""
        return function(self)

    def value_of(self, function: Callable[["RowBlock"], _Result]) -> _Result:
        """Return `function` of this block, which is remembered for as long as both exist."""
        values = self.kept if isinstance(function, Kept) else self._values
        if function not in values:
            values[function] = function(self)
        return values[function]

    def sizes(self) -> Array:
        """Return what each row adds to the size of its bin: 1, its weight and its variance.

        The result is vectors x rows. If the three are the same, one vector does for all.
        """
        xp = self.table.backend.xp
        ones = xp.ones(self.n_rows, np.float32)
        if self.weights is None and self.variances is None:
            return ones[None]
        weights = ones if self.weights is None else self.weights
        variances = ones if self.variances is None else self.variances
        return xp.stack([ones, weights, variances])

    def weighted(self, values: Array) -> Array:
        """Return vectors x rows `values` times the rows' weights."""
        return values if self.weights is None else values * self.weights

    def bin_sums(self, columns: Ints, values: Array) -> Floats:
        """Return the sums by bin of vectors x rows `values`, as columns x vectors x slots."""
        maps = None if self.subset is None else self.subset[None]
        return self.table.cells.bin_sums(columns, maps, values, self.table.n_slots)[0]

    def look_up(self, columns: Ints, by_slot: Floats) -> Array:
        """Return columns x rows: each cell's entry in `by_slot`, which is columns x slots."""
        return self.table.cells.look_up(columns, self.indices, by_slot)
