"""Reads a partition's columns so that a value is the same number in every partition."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.checksums import column_sums
from gpusel._backend.containers import array_module, on_device_of, to_host
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._readers.memory import MemoryReader
from gpusel._types import Array, Ints


@dataclass(frozen=True)
class ColumnForm:
    """The type and the levels that a column has in a sample of the whole table.

    `levels` are the sample's distinct values, sorted. They are None where a value's number does
    not depend on the other values.
    """

    dtype: Any
    kind: Kind
    levels: Array | None


def forms_of(sample: Reader) -> list[ColumnForm] | None:
    """Return the form of each column, or None for an array that all partitions read alike."""
    if not sample.is_frame and _reads_alike_everywhere(sample.data.dtype):
        return None
    return [_form_of(sample, position) for position in range(sample.n_columns)]


def _form_of(sample: Reader, position: int) -> ColumnForm:
    series = sample.series(position)
    _, kind = sample.read(position)
    if _reads_alike_everywhere(series.dtype):
        return ColumnForm(series.dtype, kind, levels=None)
    try:
        levels = np.sort(np.asarray(series.dropna().unique(), object))
    except TypeError as error:
        name = sample.names[position]
        raise TypeError(f"Column {name!r} mixes kinds of values ({error})") from error
    return ColumnForm(series.dtype, kind, levels)


def _reads_alike_everywhere(dtype: Any) -> bool:
    """Tell whether a value of this type is read as the same number in any partition.

    Text is not, as it is numbered among the partition's other values. Nor is uint64, which is
    shifted according to the partition's largest value.
    """
    is_plain = dtype.kind in "bifmM" or (dtype.kind == "u" and dtype.itemsize < 8)
    return bool(is_plain or _is_ordered_category(dtype))


def _is_ordered_category(dtype: Any) -> bool:
    return bool(getattr(dtype, "ordered", False))


def _map_distinct_values(series: Any, to_numbers: Callable[[Array], Array]) -> Array:
    """Return each row's number, on the series' device, and NaN where the value is missing.

    `to_numbers` runs on the host, and is given only the distinct values.
    """
    codes, distinct = series.factorize()
    # A missing value has the code -1, which picks the NaN at the end.
    numbers = np.append(to_numbers(np.asarray(to_host(distinct), object)), np.nan)
    return array_module(codes).asarray(numbers)[codes]


class AlignedReader(MemoryReader):
    """Reads a partition with the types and levels of a sample of the whole table.

    A level that the sample lacks gets the number of the next one, as it would in a bin.
    """

    def __init__(self, X: Any, forms: list[ColumnForm] | None) -> None:
        super().__init__(X)
        self._forms = forms or []
        self._by_column = forms is not None

    def series(self, position: int) -> Any:
        series = super().series(position)
        form = self._forms[position]
        needs_a_cast = form.levels is None and str(series.dtype) != str(form.dtype)
        return series.astype(form.dtype) if needs_a_cast else series

    def read(self, position: int) -> tuple[Array, Kind]:
        form = self._forms[position]
        if _is_ordered_category(form.dtype):
            to_numbers = form.dtype.categories.get_indexer
            return _map_distinct_values(super().series(position), to_numbers), form.kind
        if form.levels is None:
            return super().read(position)
        to_numbers = partial(np.searchsorted, form.levels)
        return _map_distinct_values(self.series(position), to_numbers), form.kind


class _HashedReader(MemoryReader):
    """Reads text as hashes. Those are alike in all partitions, and keep unsampled levels apart."""

    def read(self, position: int) -> tuple[Array, Kind]:
        series = self.series(position)
        if _reads_alike_everywhere(series.dtype):
            return super().read(position)
        return _map_distinct_values(series, _hashes_of_text), Kind.TEXT


def _hashes_of_text(values: Array) -> Array:
    return pd.util.hash_array(values.astype(str).astype(object))


def column_checksums(table: Any, row_numbers: Ints) -> Ints:
    """Return a checksum of each column of a partition. Those of all partitions add up.

    `row_numbers` are the positions of the partition's rows in the whole table.
    """
    sums = np.zeros(table.shape[1], np.uint64)
    if not len(row_numbers):
        return sums
    for block in _HashedReader(table).blocks():
        with on_device_of(block.values):
            sums[block.positions] = to_host(column_sums(block.values, row_numbers))
    return sums
