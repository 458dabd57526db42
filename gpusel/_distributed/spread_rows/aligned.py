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
    """How a sample of the whole table has a column."""

    dtype: Any
    kind: Kind
    levels: Array | None  # sorted; None where the values stand for themselves


def _stands_for_itself(dtype: Any) -> bool:
    """Text is numbered, and uint64 shifted, by the other values that a partition holds."""
    plain = dtype.kind in "bifmM" or (dtype.kind == "u" and dtype.itemsize < 8)
    return bool(plain or getattr(dtype, "ordered", False))


def _by_value(series: Any, number: Callable[[Array], Array]) -> Array:
    """Apply a host function to the distinct values alone."""
    codes, distinct = series.factorize()
    numbers = np.append(number(np.asarray(to_host(distinct), object)), np.nan)
    return array_module(codes).asarray(numbers)[codes]


def forms_of(sample: Reader) -> list[ColumnForm] | None:
    """None for an array whose values all stand for themselves."""
    if not sample.is_frame and _stands_for_itself(sample.data.dtype):
        return None
    forms = []
    for position in range(sample.n_columns):
        series, kind, levels = sample.series(position), sample.read(position)[1], None
        if not _stands_for_itself(series.dtype):
            try:
                levels = np.sort(np.asarray(series.dropna().unique(), object))
            except TypeError as error:
                name = sample.names[position]
                raise TypeError(f"Column {name!r} mixes kinds of values ({error})") from error
        forms.append(ColumnForm(series.dtype, kind, levels))
    return forms


class AlignedReader(MemoryReader):
    """A level that the sample lacks joins the next one, as it would in a bin."""

    def __init__(self, X: Any, forms: list[ColumnForm] | None) -> None:
        super().__init__(X)
        self._forms = forms or []
        self._by_column = forms is not None

    def series(self, position: int) -> Any:
        series, form = super().series(position), self._forms[position]
        differs = form.levels is None and str(series.dtype) != str(form.dtype)
        return series.astype(form.dtype) if differs else series

    def read(self, position: int) -> tuple[Array, Kind]:
        form = self._forms[position]
        if getattr(form.dtype, "ordered", False):
            return _by_value(super().series(position), form.dtype.categories.get_indexer), form.kind
        if form.levels is None:
            return super().read(position)
        return _by_value(self.series(position), partial(np.searchsorted, form.levels)), form.kind


class _HashedReader(MemoryReader):
    def read(self, position: int) -> tuple[Array, Kind]:
        series = self.series(position)
        if _stands_for_itself(series.dtype):
            return super().read(position)
        return _by_value(
            series, lambda values: pd.util.hash_array(values.astype(str).astype(object))
        ), Kind.TEXT


def cell_sums(table: Any, row_numbers: Ints) -> Ints:
    """Checksums of the columns, which add up over partitions."""
    sums = np.zeros(table.shape[1], np.uint64)
    for block in _HashedReader(table).blocks() if len(row_numbers) else ():
        with on_device_of(block.values):
            sums[block.positions] = to_host(column_sums(block.values, row_numbers))
    return sums
