"""Recognises CuPy and cuDF objects, and takes them apart, without importing either library."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpusel._types import Array


def is_device_array(data: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(data, cupy.ndarray)


def is_cudf(data: Any) -> bool:
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(data, cudf.DataFrame | cudf.Series | cudf.Index)


def _is_proxy(data: Any) -> bool:
    return "cudf.pandas" in sys.modules and sys.modules["cudf.pandas"].is_proxy_object(data)


def without_proxy(data: Any) -> Any:
    """The cuDF or CuPy object behind a ``cudf.pandas`` proxy; anything else as it is."""
    if not _is_proxy(data):
        return data
    try:
        return data.as_gpu_object()
    except (NotImplementedError, TypeError, ValueError):
        # cudf.pandas itself keeps on the host what cuDF cannot hold, such as mixed objects.
        return data.as_cpu_object()


def to_host(data: Any) -> Any:
    """A CuPy array as NumPy, a cuDF object or a proxy as pandas; anything else as it is."""
    if is_device_array(data):
        return data.get()
    if is_cudf(data):
        data = data.to_pandas()
    return data.as_cpu_object() if _is_proxy(data) else data


def device_of(data: Any) -> int | None:
    """The number of the GPU that holds `data`, or None for host data."""
    if is_device_array(data):
        return int(data.device.id)
    # cuDF, which always imports CuPy, works on the current device.
    return int(sys.modules["cupy"].cuda.Device().id) if is_cudf(data) else None


def on_device(ordinal: int | None) -> AbstractContextManager[Any]:
    """CuPy and cuDF work on the current GPU, which need not be the one that holds the data."""
    return nullcontext() if ordinal is None else sys.modules["cupy"].cuda.Device(ordinal)


def own_device(data: Any) -> AbstractContextManager[Any]:
    return on_device(device_of(data))


def array_module(array: Array) -> Any:
    return sys.modules["cupy"] if is_device_array(array) else np


def frame_values(data: Any, dtype: Any, na_value: Any) -> Array:
    """A pandas or cuDF frame or series of numbers as an array, where the data already is."""
    if not is_cudf(data):
        return data.to_numpy(dtype=dtype, na_value=na_value)
    if np.dtype(dtype).kind != "f":
        # Under cudf.pandas, a nullable column cannot be cast to integers until it is filled.
        return data.fillna(na_value).astype(dtype).to_cupy()
    # Columns of one float type leave in one copy, with NaN for nulls, if `na_value` is not given.
    kinds = set(data.dtypes) if data.ndim == 2 else {data.dtype}
    alike = len(kinds) == 1 and all(isinstance(k, np.dtype) and k.kind == "f" for k in kinds)
    return (data if alike else data.astype(dtype)).to_cupy().astype(dtype, copy=False)


def widened(values: Array) -> Array:
    """As float64. CuPy's own cast, like its comparisons, takes a float32 denormal for 0."""
    wide = values.astype(np.float64, copy=False)
    if values.dtype != np.float32:
        return wide
    xp, bits = array_module(values), values.view(np.int32)
    denormal = (bits & 0x7FFFFF) * xp.where(bits < 0, -(2.0**-149), 2.0**-149)
    return xp.where(bits & 0x7F800000 == 0, denormal, wide)


def row_means(values: Array) -> Array:
    """CuPy compiles a kernel for each operation and type, so a default fit keeps to a few."""
    return values.sum(axis=1, keepdims=True) * (1 / values.shape[1])


def row_squares(values: Array) -> Any:
    """Each row's sum of squares, on the host. As a product, it needs no second matrix."""
    return to_host(values[:, None] @ values[:, :, None])[:, 0, 0].astype(float)


def running_totals(values: Array) -> Array:
    """From 0 to the sum of all. CuPy's scan has a fixed order only along an axis of a matrix."""
    xp = array_module(values)
    return xp.cumsum(xp.concatenate([xp.zeros(1, np.float64), values])[None], axis=1)[0]
