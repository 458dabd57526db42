"""Turns one pandas or cuDF column into numbers that sort as its values do.

Integers and times stay exact, however large they are, and floats keep their precision.
"""

from collections.abc import Hashable
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_KEY
from gpusel._backend.containers import array_module, column_dtypes, frame_values
from gpusel._types import Array

# The bins for a column of text or categories. Levels have no order that a bin could exploit, so
# each should have its own. But the shadows of columns with very many bins fit noise well, and lift
# the threshold for all. The number is a judgement; benchmarks/kinds.py has levels on both sides.
LEVEL_BINS = 48

# With this many levels for each row, most rows have no earlier row of their level that a target
# encoding could learn from. The number is a judgement.
_MAX_LEVELS_PER_ROW = 0.9

# What `pd.api.types.infer_dtype` calls an object column that holds numbers, or nothing.
_NUMERIC_CONTENTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


class Kind(IntEnum):
    """What a column's numbers stand for."""

    NUMBER = 0  # Anything with an order, so also times and ordered categories.
    TEXT = 1
    CATEGORY = 2  # Declared as a category, and unordered.


def is_plain(dtype: Any) -> bool:
    """Tell whether values of this type are NumPy's numbers, of which any part can be read alone.

    A column of uint64 cannot, because it is shifted by its own largest value.
    """
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype != np.uint64


def exact_dtype(values: Array) -> Array:
    """Return the values as float32, float64 or int64, whichever keeps distinct ones apart."""
    kind = values.dtype.kind
    n_bytes = values.dtype.itemsize
    if kind == "u" and n_bytes == 8:
        return _as_signed(values)
    if kind == "i" and n_bytes == 8:
        return values.astype(np.int64, copy=False)
    fits_float32 = n_bytes <= (4 if kind == "f" else 2)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def _as_signed(values: Array) -> Array:
    """Return uint64 values as int64. A column past the signed range moves down as a whole."""
    xp = array_module(values)
    past_signed = np.uint64(2**63)
    shift = xp.where(values.max(axis=0) >= past_signed, past_signed, np.uint64(0))
    # The lowest int64 is reserved for missing values.
    return xp.maximum((values - shift).astype(np.int64), MISSING_KEY + 1)


def read_column(series: Any, name: Hashable) -> tuple[Array, Kind]:
    """Return a series as float32, float64 or int64 on its own device, and its kind.

    Missing values become NaN, or MISSING_KEY in an int64 column. `name` serves only in messages.
    """
    try:
        return _numbers_and_kind(series)
    except (TypeError, ValueError, NotImplementedError) as error:
        reason = "it holds lists or other objects" if "unhashable" in str(error) else error
        raise TypeError(
            f"Column {name!r} of type {series.dtype} cannot be used: each argument must be a "
            f"string, a time or a number ({reason}). Leave the column out."
        ) from error


def _numbers_and_kind(series: Any) -> tuple[Array, Kind]:
    if isinstance(series, pd.Series):
        series = _with_plain_dtype(series)
        if is_plain(series.dtype):
            return exact_dtype(series.to_numpy()), Kind.NUMBER
    # Types are told by their names, which pandas and cuDF share.
    dtype = series.dtype
    if str(dtype) == "category":
        if dtype.ordered:
            return _level_numbers(series), Kind.NUMBER
        # The declared order of unordered levels means nothing, so it must change no result.
        _, sorted_levels = series.cat.categories.factorize(sort=True)
        return _level_numbers(series.cat.reorder_categories(sorted_levels)), Kind.CATEGORY
    if str(dtype).startswith("decimal"):
        return frame_values(series, np.float64, np.nan), Kind.NUMBER
    if str(dtype).startswith(("period", "interval")):
        return _level_numbers(series), Kind.NUMBER
    if dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if dtype.kind in "biufmM":
        return _exact_numbers(series), Kind.NUMBER
    return _level_numbers(series), Kind.TEXT


def with_decimals_as_floats(frame: Any) -> Any:
    """Return a pandas or cuDF frame with float64 in place of decimals, which no model reads."""
    converted = frame
    for name, dtype in zip(frame.columns, column_dtypes(frame), strict=True):
        holds_objects = isinstance(frame, pd.DataFrame) and pd.api.types.is_object_dtype(dtype)
        contents = pd.api.types.infer_dtype(frame[name]) if holds_objects else str(dtype)
        if contents.startswith("decimal"):
            if converted is frame:
                converted = frame.copy(deep=False)
            converted[name] = frame_values(frame[name], np.float64, np.nan)
    return converted


def _with_plain_dtype(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return an object, sparse or Arrow column in the type that its contents call for."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind not in "biuf":
        series = series.astype(object).infer_objects()
    if series.dtype != object:
        return series

    content = pd.api.types.infer_dtype(series.dropna())
    is_past_64_bits = content == "integer" and series.dropna().map(abs).max() >= 2**63
    if content == "time" or is_past_64_bits:  # These have an order, but fit no type of number.
        return series.astype(pd.CategoricalDtype(ordered=True))
    if content in _NUMERIC_CONTENTS:
        return series.astype("Int64" if content == "integer" else "Float64")
    if content in {"date", "datetime", "datetime64"}:
        return pd.to_datetime(series, utc=True)
    if content in {"timedelta", "timedelta64"}:
        return pd.to_timedelta(series)
    return series


def _exact_numbers(series: Any) -> Array:
    """Return times and 64-bit integers as int64, and other numbers or booleans as floats."""
    kind = series.dtype.kind
    n_bytes = series.dtype.itemsize
    if kind in "mM":
        if getattr(series.dtype, "tz", None) is not None:
            series = series.dt.tz_convert(None)
        integers = frame_values(series.astype(np.int64), np.int64, 0)
    elif kind in "iu" and n_bytes == 8:
        integers = exact_dtype(frame_values(series, np.dtype(f"{kind}8"), 0))
    else:
        float_dtype = exact_dtype(np.empty(0, f"{kind}{n_bytes}")).dtype
        return frame_values(series, float_dtype, np.nan)

    is_missing = frame_values(series.isna(), np.bool_, False)
    return array_module(integers).where(is_missing, np.int64(MISSING_KEY), integers)


def _level_numbers(series: Any) -> Array:
    """Return each row's level as a float64 from 0, or NaN where it is missing.

    The levels are numbered in sorted order, as the order of appearance would leak a sorted target.
    """
    codes, _ = series.factorize(sort=True)
    return array_module(codes).where(codes < 0, np.nan, codes.astype(np.float64))


def many_levels(numbers: Array) -> Array | None:
    """Return each row's level as an int32 from 1, with 0 for missing, if a column has many.

    `numbers` are what `read_column` gives for text or categories. The result is None if the bins
    can keep all levels apart, or if nearly every row has a level of its own.
    """
    xp = array_module(numbers)
    levels = xp.where(xp.isnan(numbers), 0, numbers + 1).astype(np.int32)
    n_levels = float(levels.max())
    return levels if LEVEL_BINS < n_levels < _MAX_LEVELS_PER_ROW * len(levels) else None
