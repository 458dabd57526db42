"""Recognises CuPy, cuDF and Dask objects, and takes them apart, without importing the libraries."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpusel._types import Array, Ints

# The parts of a float32. One with an exponent of 0 is denormal: its mantissa times 2**-149.
_FLOAT32_EXPONENT_BITS = 0x7F800000
_FLOAT32_MANTISSA_BITS = 0x7FFFFF
_SMALLEST_DENORMAL = 2.0**-149

# Before this release, the frames behind proxies are no instances of what `pd.DataFrame` names.
_OLDEST_CUDF_PANDAS = (26, 8)


def is_device_array(data: Any) -> bool:
    """Return whether `data` is a CuPy array."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(data, cupy.ndarray)


def is_cudf(data: Any) -> bool:
    """Return whether `data` is a cuDF frame, series or index."""
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(data, cudf.DataFrame | cudf.Series | cudf.Index)


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask collection."""
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(data))


def _is_proxy(data: Any) -> bool:
    """Return whether `data` is a ``cudf.pandas`` proxy, which poses as a host object."""
    if "cudf.pandas" not in sys.modules or not sys.modules["cudf.pandas"].is_proxy_object(data):
        return False
    version = sys.modules["cudf"].__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_CUDF_PANDAS:
        raise RuntimeError(
            f"Under cudf.pandas, gpusel needs cuDF 26.8 or later, and this is {version}. Upgrade "
            "it, or run without cudf.pandas and pass a cudf.DataFrame."
        )
    return True


def without_proxy(data: Any) -> Any:
    """Return the cuDF or CuPy object behind a ``cudf.pandas`` proxy, or anything else as it is."""
    if not _is_proxy(data):
        return data
    try:
        return data.as_gpu_object()
    except (NotImplementedError, OverflowError, TypeError, ValueError):
        # cudf.pandas itself keeps on the host what cuDF cannot hold, such as mixed objects.
        return data.as_cpu_object()


def to_host(data: Any) -> Any:
    """Return a CuPy array as NumPy, a cuDF object or proxy as pandas, and all else as it is."""
    if is_device_array(data):
        return data.get()
    if is_cudf(data):
        data = data.to_pandas()
    return data.as_cpu_object() if _is_proxy(data) else data


def device_of(data: Any) -> int | None:
    """Return the number of the GPU that holds `data`, or None for host data."""
    if is_device_array(data):
        return int(data.device.id)
    if is_cudf(data):
        # cuDF, which always imports CuPy, works on the current device.
        return int(sys.modules["cupy"].cuda.Device().id)
    return None


def on_device(ordinal: int | None) -> AbstractContextManager[Any]:
    """Return a context in which GPU number `ordinal` is the current one. None changes nothing.

    CuPy and cuDF work on the current GPU, which need not be the one that holds the data.
    """
    return nullcontext() if ordinal is None else sys.modules["cupy"].cuda.Device(ordinal)


def on_device_of(data: Any) -> AbstractContextManager[Any]:
    """Return a context in which the GPU that holds `data`, if any, is the current one."""
    return on_device(device_of(data))


def array_module(array: Array) -> Any:
    """Return CuPy for a CuPy array, and NumPy for anything else."""
    return sys.modules["cupy"] if is_device_array(array) else np


def in_rows(values: Array, rows: Ints | None) -> Array:
    """Return some rows of an array, on its own device. `rows` are on the host, and None is all."""
    if rows is None:
        return values
    with on_device_of(values):
        return values[array_module(values).asarray(rows)]


def column_dtypes(frame: Any) -> list[Any]:
    """Return the type of each column of a pandas or cuDF frame."""
    try:
        return list(frame.dtypes)
    except TypeError:  # Under cudf.pandas, cuDF will not list a type that pandas lacks.
        return [frame[name].dtype for name in frame.columns]


def frame_values(data: Any, dtype: Any, na_value: Any) -> Array:
    """Return a pandas or cuDF frame or series of numbers as an array on the same device."""
    if not is_cudf(data):
        return data.to_numpy(dtype=dtype, na_value=na_value)
    if np.dtype(dtype).kind != "f":
        # Under cudf.pandas, a nullable column cannot be cast to integers until it is filled.
        return data.fillna(na_value).astype(dtype).to_cupy()

    # Columns of one float type leave in one copy, with NaN for nulls, if `na_value` is not given.
    own_dtypes = set(column_dtypes(data)) if data.ndim == 2 else {data.dtype}
    has_one_float_type = len(own_dtypes) == 1 and all(
        isinstance(own_dtype, np.dtype) and own_dtype.kind == "f" for own_dtype in own_dtypes
    )
    if has_one_float_type:
        return data.to_cupy().astype(dtype, copy=False)
    return data.astype(dtype).to_cupy().astype(dtype, copy=False)


def widened(values: Array) -> Array:
    """Return `values` as float64, exactly.

    CuPy's own cast, like its comparisons, takes a float32 denormal for 0. So denormals are rebuilt
    from their bits.
    """
    wide = values.astype(np.float64, copy=False)
    if values.dtype != np.float32:
        return wide

    xp = array_module(values)
    bits = values.view(np.int32)
    denormals = (bits & _FLOAT32_MANTISSA_BITS) * xp.where(
        bits < 0, -_SMALLEST_DENORMAL, _SMALLEST_DENORMAL
    )
    return xp.where((bits & _FLOAT32_EXPONENT_BITS) == 0, denormals, wide)


def row_means(values: Array) -> Array:
    """Return the mean of each row of a matrix, as rows x 1.

    CuPy compiles a kernel for each operation and type. A sum and a product need only kernels
    that a default fit has anyway, which `mean` and a division would add to.
    """
    return values.sum(axis=1, keepdims=True) * (1 / values.shape[1])


def sum_of_all(values: Array) -> float:
    """Return the sum of an array, by the same CuPy kernel as `row_means` uses."""
    return float(to_host(values.reshape(1, -1).sum(axis=1))[0])


def row_squares(values: Array) -> Any:
    """Return each row's sum of squares, as float64 on the host.

    It is taken as a matrix product, which needs no second matrix to hold the squares.
    """
    return to_host(values[:, None] @ values[:, :, None])[:, 0, 0].astype(float)


def running_totals(values: Array) -> Array:
    """Return the n + 1 cumulative sums of n values in float64, from 0 to the sum of all.

    The values are laid out as one row, as CuPy's scan has a fixed order only along an axis of a
    matrix.
    """
    xp = array_module(values)
    from_zero = xp.concatenate([xp.zeros(1, np.float64), values])
    return xp.cumsum(from_zero[None], axis=1)[0]
