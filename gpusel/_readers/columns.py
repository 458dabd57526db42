"""One pandas or cuDF column as numbers that sort as its values do, with nothing rounded away."""

from collections.abc import Hashable
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_KEY
from gpusel._backend.containers import array_module, frame_values
from gpusel._types import Array

# Levels have no order that a bin could exploit, so each should have its own. But the shadows of
# columns with very many bins fit noise well, and lift the threshold for all.
LEVEL_BINS = 48
_MOSTLY_UNIQUE = 0.9  # levels per row, at which a level has no earlier rows to learn from
_NUMBER_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


class Kind(IntEnum):
    NUMBER = 0
    TEXT = 1
    CATEGORY = 2  # declared as one, and unordered


def exact_dtype(values: Array) -> Array:
    """Cast to float32, float64 or int64, whichever keeps distinct values apart."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "u" and size == 8:
        # Values past the signed range move down as a whole, column by column.
        xp = array_module(values)
        shift = xp.where(values.max(axis=0) >= np.uint64(2**63), np.uint64(2**63), np.uint64(0))
        return xp.maximum((values - shift).astype(np.int64), MISSING_KEY + 1)
    if kind == "i" and size == 8:
        return values.astype(np.int64, copy=False)
    fits_float32 = size <= (4 if kind == "f" else 2)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def read_column(series: Any, name: Hashable) -> tuple[Array, Kind]:
    """Missing values become NaN, or MISSING_KEY in an int64 column."""
    try:
        return _read(series)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise TypeError(
            f"Column {name!r} of type {series.dtype} cannot be used: each argument must be a "
            f"string, a time or a number ({error})"
        ) from error


def _read(series: Any) -> tuple[Array, Kind]:
    if isinstance(series, pd.Series):
        series = _with_plain_dtype(series)
    dtype = series.dtype
    if str(dtype) == "category":
        if dtype.ordered:
            return _level_numbers(series), Kind.NUMBER
        by_value = series.cat.reorder_categories(series.cat.categories.factorize(sort=True)[1])
        return _level_numbers(by_value), Kind.CATEGORY
    if str(dtype).startswith("decimal"):
        return frame_values(series, np.float64, np.nan), Kind.NUMBER
    if str(dtype).startswith(("period", "interval")):
        return _level_numbers(series), Kind.NUMBER
    if dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if dtype.kind in "biufmM":
        return _numbers(series), Kind.NUMBER
    return _level_numbers(series), Kind.TEXT


def _with_plain_dtype(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """Look inside object, sparse and Arrow columns."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind not in "biuf":
        series = series.astype(object).infer_objects()
    if series.dtype != object:
        return series
    held = pd.api.types.infer_dtype(series.dropna())
    past_64_bits = held == "integer" and series.dropna().map(abs).max() >= 2**63
    if held == "time" or past_64_bits:
        return series.astype(pd.CategoricalDtype(ordered=True))
    if held in _NUMBER_OBJECTS:
        return series.astype("Int64" if held == "integer" else "Float64")
    if held in {"date", "datetime", "datetime64"}:
        return pd.to_datetime(series, utc=True)
    if held in {"timedelta", "timedelta64"}:
        return pd.to_timedelta(series)
    return series


def _numbers(series: Any) -> Array:
    kind, size = series.dtype.kind, series.dtype.itemsize
    if kind in "mM":
        if getattr(series.dtype, "tz", None) is not None:
            series = series.dt.tz_convert(None)
        values = frame_values(series.astype(np.int64), np.int64, 0)
    elif kind in "iu" and size == 8:
        values = exact_dtype(frame_values(series, np.dtype(f"{kind}8"), 0))
    else:
        return frame_values(series, exact_dtype(np.empty(0, f"{kind}{size}")).dtype, np.nan)
    missing = frame_values(series.isna(), np.bool_, False)
    return array_module(values).where(missing, np.int64(MISSING_KEY), values)


def _level_numbers(series: Any) -> Array:
    """Number the levels in sorted order: the order of appearance would leak a sorted target."""
    codes, _ = series.factorize(sort=True)
    return array_module(codes).where(codes < 0, np.nan, codes.astype(np.float64))


def many_levels(numbers: Array) -> Array | None:
    """Of text or categories: levels from 1, and 0 for missing, if bins cannot keep them apart."""
    xp = array_module(numbers)
    levels = xp.where(xp.isnan(numbers), 0, numbers + 1).astype(np.int32)
    return levels if LEVEL_BINS < float(levels.max()) < _MOSTLY_UNIQUE * len(levels) else None
