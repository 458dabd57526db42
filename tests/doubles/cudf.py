"""The part of cuDF that gpusel uses, over pandas, with cuDF's refusals."""

import numpy as np
import pandas as pd

from tests.doubles import cupy

__version__ = "26.08.00"

column_steps = []  # each thing that cuDF does in Python for one column


class _OnDevice:
    def __init__(self, host):
        self._host = host
        self._device = cupy.Device().id

    @property
    def host(self):
        assert cupy.Device().id == self._device, "cuDF ran on a GPU that does not hold the data"
        return self._host

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")

    def __len__(self):
        return len(self._host)

    shape = property(lambda self: self._host.shape)
    ndim = property(lambda self: self._host.ndim)
    iloc = property(lambda self: _Positions(self.host))

    @property
    def index(self):
        return Index(self._host.index)

    @index.setter
    def index(self, labels):
        self._host = self.host.set_axis(labels.host if isinstance(labels, Index) else labels)

    def copy(self, deep=True):
        return type(self)(self.host.copy(deep))

    def reset_index(self, drop=False):
        return type(self)(self.host.reset_index(drop=drop))

    def _columns(self):
        return [column for _, column in pd.DataFrame(self.host).items()]

    def _by_column(self, step):
        column_steps.extend([step] * len(self._columns()))

    def fillna(self, value):
        self._by_column("fillna")
        return type(self)(self.host.fillna(value))

    def astype(self, dtype):
        self._by_column("astype")
        if np.dtype(dtype).kind in "iu" and self.host.isna().any():
            if self.host.dtype.kind in "mM":  # nulls stay nulls
                return Series(self.host.astype(dtype).astype("Int64").mask(self.host.isna()))
            raise ValueError("cannot convert NA to integer")  # as under cudf.pandas
        return type(self)(self.host.astype(dtype))

    def to_cupy(self, na_value=None):
        (dtype,) = {getattr(each.dtype, "numpy_dtype", each.dtype) for each in self._columns()}
        if dtype.kind not in "biuf":
            raise TypeError(f"{dtype} cannot be exported")
        has_nulls = self.host.isna().to_numpy().any()
        if na_value is not None or has_nulls:
            self._by_column("to_cupy")
        if na_value is None and has_nulls:
            dtype = dtype if dtype.kind == "f" else np.float64
            na_value = np.nan
        return cupy.ndarray(self.host.to_numpy(dtype, na_value=na_value or 0))

    def to_pandas(self):
        cupy.downloads.append(int(np.sum(pd.DataFrame(self.host).memory_usage(index=False))))
        return self.host.copy()


class _Positions:
    def __init__(self, host):
        self._host = host

    def __getitem__(self, key):
        taken = from_pandas(self._host.iloc[key])
        taken._by_column("iloc")
        return taken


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
    def to_pandas(self):
        """A range is held on the host."""
        return self._host if isinstance(self._host, pd.RangeIndex) else super().to_pandas()


class Series(_OnDevice):
    dtype = property(lambda self: self._host.dtype)
    cat = property(lambda self: _Accessor(self.host.cat))
    dt = property(lambda self: _Accessor(self.host.dt))

    def isna(self):
        return Series(self.host.isna())

    def factorize(self, sort=False):
        codes, levels = self.host.factorize(sort=sort)
        return cupy.ndarray(codes), Index(levels)


class DataFrame(_OnDevice):
    columns = property(lambda self: self._host.columns)

    @property
    def dtypes(self):
        """As under cudf.pandas."""
        for name, dtype in self._host.dtypes.items():
            if str(dtype).startswith("decimal"):
                raise TypeError(f"Column {name!r} has a type which is not supported in pandas.")
        return self._host.dtypes

    def __getitem__(self, name):
        column_steps.append("getitem")
        return Series(self.host[name])

    def __setitem__(self, name, values):
        self.host[name] = values.memory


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

    def __len__(self):
        return len(self._fast)

    @property
    def index(self):
        return Proxy(self._fast.index)

    @property
    def iloc(self):
        return self

    def __getitem__(self, key):
        return Proxy(self._fast.iloc[key])


def is_proxy_object(data):
    return isinstance(data, Proxy)
