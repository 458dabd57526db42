"""Takes columns out of the caller's table, and leaves them in its kind of container."""

from typing import Any

import narwhals.stable.v2 as nw
from scipy import sparse

from gpusel._backend.containers import own_device
from gpusel._table.source import Source
from gpusel._types import Ints


def take_columns(X: Any, source: Source, positions: Ints) -> Any:
    data = source.data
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
