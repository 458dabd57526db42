"""Takes columns or rows out of the caller's table, and leaves them in its kind of container."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import on_device_of
from gpusel._distributed.client import is_dask
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader
from gpusel._selectors.plain import name_key
from gpusel._types import Ints
from gpusel._user_table import Table, reader_of


def columns_of(X: Any) -> Reader:
    """Of a Dask collection, a stand-in without rows, so that nothing is computed."""
    if not is_dask(X):
        return reader_of(X)
    return MemoryReader(
        pd.DataFrame(columns=X.columns) if hasattr(X, "iloc") else np.empty((0, *X.shape[1:]))
    )


def take_columns(X: Any, source: Reader, positions: Ints) -> Any:
    data = source.data
    if isinstance(X, Table):
        return X.select([source.names[at] for at in positions])
    if is_dask(X) and not source.is_frame:
        return X[:, positions]
    if isinstance(data, nw.DataFrame):
        return data[:, positions.tolist()].to_native()
    if source.is_frame:
        return X.iloc[:, positions.tolist()]  # X, so that a cudf.pandas proxy stays one
    if sparse.issparse(data):
        return data.tocsr()[:, positions].asformat(data.format)
    if hasattr(X, "take") and hasattr(X, "dtype") and X is not data:
        return X[:, positions]  # a masked array or a proxy
    with on_device_of(data):
        return data[:, positions]


def take_named(X: Any, names: list[Hashable], wanted: Ints, fitted_on_frame: bool) -> Any:
    """The `wanted` ones of `names`. Where either side has no names, positions count."""
    chosen = [names[at] for at in wanted]
    # A Table of an array has its columns' positions as names.
    if isinstance(X, Table) and (
        (fitted_on_frame and reader_of(X).is_frame) or set(chosen) <= set(X.columns)
    ):
        present = X.columns
        return X.select([present[at] for at in _positions(chosen, present)])
    frame = nw.from_native(X, pass_through=True) if not hasattr(X, "iloc") else X
    is_wrapped = isinstance(frame, nw.DataFrame | nw.LazyFrame)
    if fitted_on_frame and (is_wrapped or hasattr(frame, "iloc")):
        present = frame.collect_schema().names() if is_wrapped else list(frame.columns)
        positions = _positions(chosen, present)
        return frame.select(*chosen).to_native() if is_wrapped else X.iloc[:, positions]
    source = columns_of(X)
    if source.n_columns != len(names):
        raise ValueError(
            f"Without names, X must have the {len(names)} columns seen in fit, in their order, "
            f"but it has {source.n_columns}."
        )
    return take_columns(X, source, wanted)


def _positions(chosen: list[Hashable], present: list[Hashable]) -> list[int]:
    chosen, present = (list(map(name_key, each)) for each in (chosen, present))
    counts, positions = Counter(present), {name: at for at, name in enumerate(present)}
    if missing := [name for name in chosen if not counts[name]]:
        raise ValueError(f"X lacks {len(missing)} of the selected columns: {missing}")
    if repeated := [name for name in chosen if counts[name] > 1]:
        raise ValueError(f"X has more than one column named {repeated}")
    return [positions[name] for name in chosen]
