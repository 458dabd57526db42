"""What the caller gives for each row, beside the table: a target, weights, groups."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import (
    on_device_of,
    to_host,
)
from gpusel._readers.memory import pandas_series
from gpusel._types import Floats, Ints
from gpusel._warnings import warn


def quantities(column: "pd.Series[Any]", need: str = "Regression needs a target") -> Floats:
    if column.dtype.kind in "mM":
        zone = getattr(column.dtype, "tz", None)
        since = column - pd.Timestamp(0, tz=zone) if column.dtype.kind == "M" else column
        column = since.dt.total_seconds()
    try:
        return column.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{need} of numbers: {error}") from error


def read_weights(sample_weight: Any, n_rows: int, may_all_be_zero: bool = False) -> Floats | None:
    if sample_weight is None:
        return None
    column = _one_column(sample_weight, "sample_weight", n_rows)
    try:
        weights = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    for fault, rows in (("missing or infinite", ~np.isfinite(weights)), ("negative", weights < 0)):
        if rows.any():
            raise ValueError(f"sample_weight is {fault} in {rows.sum()} of {n_rows} rows.")
    if not weights.any() and not may_all_be_zero:
        raise ValueError("sample_weight is zero in every row.")
    return weights


def read_groups(groups: Any, n_rows: int) -> Ints | None:
    if groups is None:
        return None
    numbers, levels = _one_column(groups, "groups", n_rows).factorize()
    if n_missing := int((numbers < 0).sum()):
        raise ValueError(f"groups is missing in {n_missing} of {n_rows} rows.")
    if len(levels) < 2:
        raise ValueError("groups puts every row in the same group.")
    return numbers


def _one_column(data: Any, name: str, n_rows: int) -> "pd.Series[Any]":
    frame = as_frame(data, name, n_rows)
    if frame.shape[1] != 1:
        raise ValueError(f"{name} must have one value per row, but has {frame.shape[1]} columns.")
    return frame.iloc[:, 0]


def as_frame(data: Any, name: str, n_rows: int) -> pd.DataFrame:
    data = to_host(data)
    if not isinstance(data, pd.DataFrame | pd.Series | pd.Index | pd.Categorical):
        data = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(data, nw.Series):
            data = pandas_series(data)
        elif isinstance(data, nw.DataFrame):
            data = data.to_pandas()
        else:
            data = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
            if data.dtype.names:
                data = pd.DataFrame(data)
            if data.ndim not in (1, 2):
                raise ValueError(f"{name} must have one entry per row, but has shape {data.shape}.")
    if len(data) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(data)}: their lengths differ.")
    return to_host(pd.DataFrame(data))


def take_rows(data: Any, rows: Ints) -> Any:
    """Of a table, a target, weights or groups, in the same kind of container."""
    if data is None:
        return None
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped[rows].to_native()
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    with on_device_of(data):
        return (data.tocsr() if sparse.issparse(data) else data)[rows]


def warn_if_reordered(labels: Any, data: Any, name: str) -> None:
    """Rows are paired by position, which is hardly meant where only the labels' order differs."""
    if labels is None or not hasattr(data, "iloc") or len(data) != len(labels):
        return
    labels, own = to_host(labels), to_host(data.index)
    if (
        own.equals(labels)
        or own.nlevels != labels.nlevels
        or not (own.isin(labels).all() and labels.isin(own).all())
    ):
        return
    remedy = f"{name} = {name}.loc[X.index]" if own.is_unique else "a label of its own for each row"
    warn(
        f"{name} has X's index labels in another order, but rows are paired by position. If the "
        f"labels are meant, align them first, with {remedy}."
    )


def name_of(y: Any) -> Any:
    """A target's name, a list for several columns, or None."""
    if isinstance(y, np.ndarray):
        return y.dtype.names and list(y.dtype.names)
    wrapped = y if hasattr(y, "loc") else nw.from_native(y, allow_series=True, pass_through=True)
    if wrapped is y and not hasattr(y, "loc"):
        return None
    names = list(wrapped.columns) if len(wrapped.shape) == 2 else [wrapped.name]
    return names if len(names) > 1 else None if names == [""] else names[0]
