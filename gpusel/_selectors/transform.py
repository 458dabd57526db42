"""Takes columns out of the caller's table, and leaves them in its kind of container."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import is_dask, on_device_of
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader, with_fields_as_columns
from gpusel._selectors.plain import name_key
from gpusel._types import Ints
from gpusel._user_table import Table, reader_of


def columns_of(X: Any) -> Reader:
    """Return a reader that knows the columns of `X`.

    For a Dask collection it reads a stand-in without rows, so that nothing is computed.
    """
    if not is_dask(X):
        return reader_of(X)
    if hasattr(X, "iloc"):
        return MemoryReader(pd.DataFrame(columns=X.columns))
    return MemoryReader(np.empty((0, *X.shape[1:])))


def take_columns(X: Any, reader: Reader, positions: Ints) -> Any:
    """Return the columns of `X` at `positions`. `reader` is `columns_of(X)`."""
    data = reader.data
    if isinstance(X, Table):
        return X.select([reader.names[position] for position in positions])
    if is_dask(X) and not reader.is_frame:
        return X[:, positions]
    if isinstance(data, nw.DataFrame):
        return data[:, positions.tolist()].to_native()
    if reader.is_frame:
        return X.iloc[
            :, positions.tolist()
        ]  # From X itself, so that a cudf.pandas proxy stays one.
    if sparse.issparse(data):
        return data.tocsr()[:, positions].asformat(data.format)
    if hasattr(X, "take") and hasattr(X, "dtype") and X is not data:
        return X[:, positions]  # A masked array or a proxy.
    with on_device_of(data):
        return data[:, positions]


def take_named(X: Any, fitted_names: list[Hashable], wanted: Ints, fitted_on_frame: bool) -> Any:
    """Return the columns of `X` that had the positions `wanted` in the fitted table.

    They are found by name. If `X` or the fitted table has no names, they are found by position.
    """
    wanted_names = [fitted_names[position] for position in wanted]

    if isinstance(X, Table):
        both_have_names = fitted_on_frame and reader_of(X).is_frame
        # A Table of an array has its columns' positions as names.
        if both_have_names or set(wanted_names) <= set(X.columns):
            names = X.columns
            return X.select([names[position] for position in _positions(wanted_names, names)])

    if fitted_on_frame and hasattr(X, "iloc"):
        return X.iloc[:, _positions(wanted_names, list(X.columns))]

    if fitted_on_frame:
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.DataFrame | nw.LazyFrame):
            frame = with_fields_as_columns(frame)
            _check_present_once(wanted_names, frame.collect_schema().names())
            return frame.select(*wanted_names).to_native()

    reader = columns_of(X)
    if reader.n_columns != len(fitted_names):
        raise ValueError(
            f"Without names, X must have the {len(fitted_names)} columns seen in fit, in their "
            f"order, but it has {reader.n_columns}."
        )
    return take_columns(X, reader, wanted)


def _positions(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    """Return the position of each `wanted` name among `names`."""
    _check_present_once(wanted, names)
    position_of = {name_key(name): position for position, name in enumerate(names)}
    return [position_of[name_key(name)] for name in wanted]


def _check_present_once(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> None:
    counts = Counter(name_key(name) for name in names)
    wanted_keys = [name_key(name) for name in wanted]
    missing = [key for key in wanted_keys if counts[key] == 0]
    if missing:
        raise ValueError(f"X lacks {len(missing)} of the selected columns: {missing}")
    repeated = [key for key in wanted_keys if counts[key] > 1]
    if repeated:
        raise ValueError(f"X has more than one column named {repeated}")
