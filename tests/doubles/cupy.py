"""The part of CuPy that gpusel uses.

Like CuPy, it never mixes host and device arrays unasked, nor arrays of two GPUs, and it takes
float32 denormals for zero wherever it computes. Each call is checked against the real signature.
"""

import operator
import re
import threading
from types import SimpleNamespace

import numpy as np

from tests.doubles import host_kernels
from tests.doubles.real_cupy import check_use

downloads = []  # the bytes of each copy to the host
uploads = []
strided_uploads = []
launches = []  # each kernel's name, and its threads
allocators = set()  # each one that was current when a kernel was launched
compiled = set()  # what CuPy would compile: an operation, for its operands' types and layouts
_NOT_COMPILED = re.compile(r"zeros|view|reshape|transpose|sort$|matmul|ascontiguousarray")


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]


_current = _Current()


class Device:
    def __init__(self, ordinal=None):
        self.id = _current.devices[-1] if ordinal is None else ordinal

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _current.devices.pop()

    def synchronize(self):
        """Host builds of the kernels have finished when they return."""


class _Pool:
    def __init__(self):
        self.n_releases = 0

    def malloc(self, n_bytes):
        raise AssertionError("the double's arrays are NumPy's")

    def free_all_blocks(self):
        self.n_releases += 1


_pool = _Pool()
_allocator = _pool.malloc


def _set_allocator(allocator):
    global _allocator
    _allocator = allocator


__version__ = "double"
cuda = SimpleNamespace(
    Device=Device,
    get_allocator=lambda: _allocator,
    set_allocator=_set_allocator,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda ordinal: {"name": b"no GPU", "uuid": b"%16d" % ordinal},
        driverGetVersion=lambda: 0,
        memGetInfo=lambda: (2**35, 2**36),
    ),
)


def _generator(seed):
    draw = np.random.default_rng(seed).random
    return SimpleNamespace(random=lambda size, dtype: ndarray(draw(size, dtype)))


random = SimpleNamespace(default_rng=_generator)


def get_default_memory_pool():
    return _pool


def _operand(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return type(value)(map(_operand, value))
    if isinstance(value, ndarray):
        assert value.device.id == Device().id, "an array of another GPU was used"
        return value.memory
    return value


def _flushed(value):
    if getattr(value, "dtype", None) != np.float32:
        return value
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.copysign(0, value), value)


def _index(key):
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return _operand(key) if isinstance(key, ndarray) else key


def _note(name, operands, options=()):
    """Only an estimate: CuPy shares kernels among some calls, and needs several for others."""

    def form(value):
        if isinstance(value, list | tuple):
            return tuple(dict.fromkeys(map(form, value))) if name != "ones" else ""
        if not isinstance(value, np.ndarray):
            return getattr(value, "__name__", "")
        return f"{value.dtype}" if value.flags.c_contiguous else f"{value.dtype} strided"

    if not _NOT_COMPILED.search(name):
        operation = re.sub(r"ndarray\.|__[ri]?(?=[a-z]{3,}__)|__", "", name)
        compiled.add((operation, tuple(map(form, operands)), "axis" in options))


def _is_plain_copy(target, source):
    """CuPy needs no kernel for it."""
    alike = all(getattr(source, each, 0) == getattr(target, each) for each in ("shape", "strides"))
    return alike and source.dtype == target.dtype and target.flags.c_contiguous


def _on_device(name, function, computes):
    def call(*arguments, **options):
        check_use(name, len(arguments), tuple(options))
        operands = [_operand(value) for value in arguments]
        if computes and (name != "ndarray.astype" or operands[0].dtype != operands[1]):
            operands = list(map(_flushed, operands))
        result = function(*operands, **{key: _operand(value) for key, value in options.items()})
        if name != "ndarray.astype" or result is not operands[0]:
            _note(name, operands, options)
        return None if result is None else ndarray(result)

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, memory, device=None):
        self.memory = np.asarray(memory)
        self.device = device or Device()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def get(self):
        downloads.append(self.memory.nbytes)
        return self.memory.copy()

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, key):
        taken = self.memory[_index(key)]
        if taken.size and taken.ndim and not np.may_share_memory(taken, self.memory):
            _operand(self)  # a view can be made from any GPU, but a copy cannot
            _note("take", [self.memory, _index(key)])
        return ndarray(taken, self.device)

    def __setitem__(self, key, value):
        source = _operand(value)
        if not (isinstance(key, slice) and _is_plain_copy(self.memory[key], source)):
            _note("put", [self.memory, _index(key), source])
        _operand(self)[_index(key)] = _operand(value)

    @property
    def T(self):
        return ndarray(self.memory.T, self.device)


def _add_methods(names, computes):
    for name in names.split():
        setattr(ndarray, name, _on_device(f"ndarray.{name}", getattr(np.ndarray, name), computes))


def _add_functions(names, computes):
    for name in names.split():
        globals()[name] = _on_device(name, getattr(np, name), computes)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "strides", "flags", "nbytes"):
    setattr(ndarray, _name, property(operator.attrgetter(f"memory.{_name}")))
_add_methods("view reshape transpose copy sort", computes=False)
_add_methods("astype sum mean min max argmax all any", computes=True)
_add_methods("__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __invert__", computes=True)
_ARITHMETIC = "add sub mul truediv floordiv mod and or xor rshift pow matmul"
for _name in _ARITHMETIC.split():
    _add_methods(f"__{_name}__ __r{_name}__", computes=True)
    _add_methods(f"__i{_name}__", computes=False)
_add_functions("zeros ones arange stack concatenate ascontiguousarray", computes=False)
_add_functions("sort argsort searchsorted flatnonzero where", computes=False)
_add_functions("abs minimum maximum isnan isinf isfinite expm1 log1p exp log", computes=True)


def cumsum(array, **options):
    is_ordered = array.dtype.kind != "f" or (array.ndim > 1 and "axis" in options)
    assert is_ordered, "CUB's scan adds floats in no fixed order"
    return _on_device("cumsum", np.cumsum, computes=True)(array, **options)


def empty(shape, dtype, /):
    """Filled with rubbish, as reused device memory is."""
    return ndarray(np.full(shape, 77, dtype))


def asarray(data, dtype=None, /):
    if isinstance(data, ndarray):
        return ndarray(data.memory).astype(dtype or data.dtype, copy=False)
    memory = np.array(data, dtype)
    if memory.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    uploads.append(memory.nbytes)
    if isinstance(data, np.ndarray) and not data.flags.forc:
        strided_uploads.append(memory.nbytes)
    return ndarray(memory)


class RawModule:
    def __init__(self, *, code, options):
        self._library = host_kernels.build(code)

    def get_function(self, name):
        def kernel(grid, block, arguments):
            launches.append((name, grid[0] * grid[1] * block[0]))
            allocators.add(_allocator)
            host_kernels.launch(self._library, name, grid, block, _operand(arguments))

        return kernel
