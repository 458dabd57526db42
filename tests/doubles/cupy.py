"""The part of CuPy that gpusel uses. Like CuPy, it never mixes host and device arrays unasked."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.doubles import host_kernels

downloads = []  # the bytes of each copy to the host
uploads = []
launches = []
_current = [0]


class Device:
    def __init__(self, ordinal=None):
        self.id = _current[-1] if ordinal is None else ordinal

    def __enter__(self):
        _current.append(self.id)
        return self

    def __exit__(self, *_):
        _current.pop()

    def synchronize(self):
        """Host builds of the kernels have finished when they return."""


__version__ = "double"
cuda = SimpleNamespace(
    Device=Device,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda _: {"name": b"no GPU"},
        driverGetVersion=lambda: 0,
        memGetInfo=lambda: (2**35, 2**36),
    ),
)
random = SimpleNamespace(
    default_rng=lambda seed: SimpleNamespace(random=_on_device(np.random.default_rng(seed).random))
)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


def _operand(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return type(value)(map(_operand, value))
    if isinstance(value, ndarray):
        assert value.device.id == _current[-1], "an array of another GPU was used"
        return value.memory
    return value


def _index(key):
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return key.memory if isinstance(key, ndarray) else key


def _on_device(function):
    def call(*arguments, **options):
        options = {name: _operand(value) for name, value in options.items()}
        return ndarray(function(*map(_operand, arguments), **options))

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, memory, device=None):
        self.memory, self.device = np.asarray(memory), device or Device()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def get(self):
        downloads.append(self.memory.nbytes)
        return self.memory.copy()

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __float__(self):
        return float(self.memory)

    def __getitem__(self, key):
        return ndarray(self.memory[_index(key)], self.device)

    def __setitem__(self, key, value):
        self.memory[_index(key)] = _operand(value)

    @property
    def T(self):
        return ndarray(self.memory.T, self.device)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "strides", "flags", "nbytes"):
    setattr(ndarray, _name, property(operator.attrgetter(f"memory.{_name}")))
for _name in (
    "astype",
    "view",
    "reshape",
    "transpose",
    "copy",
    "sum",
    "mean",
    "min",
    "max",
    "all",
    "any",
):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "and",
    "or",
    "xor",
    "rshift",
    "pow",
    "matmul",
):
    for _side in ("", "r", "i"):
        _special = f"__{_side}{_name}__"
        setattr(ndarray, _special, _on_device(getattr(np.ndarray, _special)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "invert"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in (
    *("zeros", "arange", "stack", "sort", "argsort", "ascontiguousarray", "searchsorted", "where"),
    *("abs", "minimum", "maximum", "isnan", "isinf", "isfinite"),
):
    globals()[_name] = _on_device(getattr(np, _name))


def empty(shape, dtype):
    """Filled with rubbish, as reused device memory is."""
    return ndarray(np.full(shape, 77, dtype))


def asarray(data, dtype=None):
    if isinstance(data, ndarray):
        return ndarray(np.asarray(data.memory, dtype))
    memory = np.array(data, dtype)
    if memory.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    uploads.append(memory.nbytes)
    return ndarray(memory)


class RawModule:
    def __init__(self, *, code, options):
        self._library = host_kernels.build(code)

    def get_function(self, name):
        def kernel(grid, block, arguments):
            launches.append(name)
            host_kernels.launch(self._library, name, grid, block, _operand(arguments))

        return kernel
