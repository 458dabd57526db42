"""Handles the containers that the caller gives beside the table: a target, weights and groups."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import on_device_of, to_host
from gpusel._readers.memory import pandas_series
from gpusel._target.periods import Periods, periods_in
from gpusel._types import Floats, Ints

# About so many rows get a first look, where a sample may settle a question. It changes no result.
_ROWS_OF_A_FIRST_LOOK = 2**14


def evenly_spaced(n_rows: int) -> slice:
    """Return a sample of the rows for a first look, which is all of them if they are few."""
    return slice(None, None, max(n_rows // _ROWS_OF_A_FIRST_LOOK, 1))


def as_quantities(
    column: "pd.Series[Any]", requirement: str = "Regression needs a target"
) -> Floats:
    """Return a column as float64. Durations become seconds, and dates seconds since 1970.

    `requirement` starts the message for a column that does not hold numbers.
    """
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=getattr(column.dtype, "tz", None))
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    try:
        return column.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{requirement} of numbers: {error}") from error


def read_weights(sample_weight: Any, n_rows: int, may_all_be_zero: bool = False) -> Floats | None:
    """Return the caller's weights as float64, checked to be finite and not negative."""
    if sample_weight is None:
        return None
    column = _one_column(sample_weight, "sample_weight", n_rows)
    try:
        weights = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error

    faults = {"missing or infinite": ~np.isfinite(weights), "negative": weights < 0}
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            raise ValueError(f"sample_weight is {fault} in {is_faulty.sum()} of {n_rows} rows.")
    if not weights.any() and not may_all_be_zero:
        raise ValueError("sample_weight is zero in every row.")
    return weights


def read_groups(groups: Any, n_rows: int) -> Ints | None:
    """Return each row's group, numbered from 0 in the order of appearance."""
    if groups is None:
        return None
    group_numbers, labels = _one_column(groups, "groups", n_rows).factorize()
    n_missing = int((group_numbers < 0).sum())
    if n_missing:
        raise ValueError(f"groups is missing in {n_missing} of {n_rows} rows.")
    if len(labels) < 2:
        raise ValueError("groups puts every row in the same group.")
    return group_numbers


def read_periods(periods: Any, n_rows: int) -> Periods | None:
    """Return each row's period, numbered in time order."""
    return None if periods is None else periods_in(_one_column(periods, "periods", n_rows))


def _one_column(data: Any, name: str, n_rows: int) -> "pd.Series[Any]":
    frame = as_frame(data, name, n_rows)
    if frame.shape[1] != 1:
        raise ValueError(f"{name} must have one value per row, but has {frame.shape[1]} columns.")
    return frame.iloc[:, 0]


def as_frame(data: Any, name: str, n_rows: int) -> pd.DataFrame:
    """Return the argument called `name` as a pandas frame on the host, with `n_rows` rows."""
    data = _as_pandas_or_numpy(to_host(data), name)
    if len(data) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(data)}: their lengths differ.")
    return to_host(pd.DataFrame(data))


def _as_pandas_or_numpy(data: Any, name: str) -> Any:
    if isinstance(data, pd.DataFrame | pd.Series | pd.Index | pd.Categorical):
        return data
    data = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(data, nw.Series):
        return pandas_series(data)
    if isinstance(data, nw.DataFrame):
        return data.to_pandas()

    # A list is read as objects, or one of mixed values would become text throughout.
    array = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry per row, but has shape {array.shape}.")
    return array


def take_rows(data: Any, rows: Ints) -> Any:
    """Return some rows of a table, a target, weights or groups, in the same kind of container."""
    if data is None:
        return None
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped[rows].to_native()
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    if sparse.issparse(data):
        return data.tocsr()[rows]
    with on_device_of(data):
        return data[rows]


def target_name_of(y: Any) -> Any:
    """Return a target's name, a list of names if it has several columns, or None if it has none."""
    if isinstance(y, np.ndarray):
        return list(y.dtype.names) if y.dtype.names else None
    if not hasattr(y, "loc"):
        wrapped = nw.from_native(y, allow_series=True, pass_through=True)
        if wrapped is y:  # It is no frame or series of any library.
            return None
        y = wrapped

    names = list(y.columns) if len(y.shape) == 2 else [y.name]
    if len(names) > 1:
        return names
    if names == [""]:  # A series of polars or Arrow that has no name.
        return None
    return names[0]
