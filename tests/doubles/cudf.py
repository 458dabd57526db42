"""The part of cuDF that gpusel uses, over pandas, with cuDF's refusals."""

import numpy as np
import pandas as pd

from tests.doubles import cupy


class _OnDevice:
    def __init__(self, host):
        self.host = host

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")

    def __len__(self):
        return len(self.host)

    @property
    def shape(self):
        return self.host.shape

    @property
    def iloc(self):
        return _Positions(self.host)

    def astype(self, dtype):
        if np.dtype(dtype).kind in "iu" and self.host.dtype.kind in "iu":
            # cuDF keeps nulls through this cast, where pandas needs a nullable type.
            dtype = "Int64" if dtype == np.int64 else "UInt64"
        return type(self)(self.host.astype(dtype))

    def to_cupy(self, na_value=None):
        dtypes = self.host.dtypes if self.host.ndim == 2 else [self.host.dtype]
        (dtype,) = {getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes}
        if dtype.kind not in "biuf":
            raise TypeError(f"{dtype} cannot be exported")
        assert dtype.kind == "f" or na_value == na_value, "cuDF fills before it casts"
        return cupy.ndarray(self.host.to_numpy(dtype, na_value=na_value))

    def to_pandas(self):
        cupy.downloads.append(int(np.sum(pd.DataFrame(self.host).memory_usage(index=False))))
        return self.host.copy()


class _Positions:
    def __init__(self, host):
        self._host = host

    def __getitem__(self, key):
        return from_pandas(self._host.iloc[key])


class _Accessor:
    def __init__(self, accessor):
        self._accessor = accessor

    @property
    def categories(self):
        return self._accessor.categories

    def reorder_categories(self, categories):
        return Series(self._accessor.reorder_categories(categories))

    def tz_convert(self, zone):
        return Series(self._accessor.tz_convert(zone))


class Index(_OnDevice):
    pass


class Series(_OnDevice):
    dtype = property(lambda self: self.host.dtype)
    cat = property(lambda self: _Accessor(self.host.cat))
    dt = property(lambda self: _Accessor(self.host.dt))

    def isna(self):
        return Series(self.host.isna())

    def factorize(self, sort=False):
        codes, levels = self.host.factorize(sort=sort)
        return cupy.ndarray(codes), Index(levels)


class DataFrame(_OnDevice):
    columns = property(lambda self: self.host.columns)
    dtypes = property(lambda self: self.host.dtypes)


def from_pandas(host):
    return DataFrame(host) if host.ndim == 2 else Series(host)


class Proxy:
    """What `cudf.pandas` hands out in place of a frame."""

    def __init__(self, fast):
        self._fast = fast

    def as_gpu_object(self):
        return self._fast

    def as_cpu_object(self):
        return self._fast.to_pandas()

    @property
    def iloc(self):
        return self

    def __getitem__(self, key):
        return Proxy(self._fast.iloc[key])


def is_proxy_object(data):
    return isinstance(data, Proxy)
