"""Takes columns out of the caller's table, and leaves them in its kind of container."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import own_device
from gpusel._distributed.client import is_dask
from gpusel._table.source import Source
from gpusel._types import Ints


def columns_of(X: Any) -> Source:
    """Of a Dask collection, a stand-in without rows, so that nothing is computed."""
    if not is_dask(X):
        return Source(X)
    return Source(
        pd.DataFrame(columns=X.columns) if hasattr(X, "iloc") else np.empty((0, *X.shape[1:]))
    )


def take_columns(X: Any, source: Source, positions: Ints) -> Any:
    data = source.data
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
    with own_device(data):
        return data[:, positions]
