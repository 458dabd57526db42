"""Compiles a `.cu` file for the host behind shim.h, and launches its kernels."""

import ctypes
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

SANITIZE = "GPUSEL_TEST_SANITIZE"


@cache
def expanded(source):
    """Return the source with its macros expanded."""
    command = ["g++", "-E", "-P", "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def kernel_names(source):
    pattern = r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)"
    return re.findall(pattern, expanded(source))


def with_shared_memory(source):
    """Make each `__shared__` variable static, and fill it with garbage when a block starts.

    It must be declared alone, inside a function and with a fixed size.
    """
    declaration = r"__shared__([^;\[]*?(\w+)\s*(?:\[[^;\]]+\])*;)"
    return re.sub(declaration, r"static\1 START_AS_GARBAGE(\2)", expanded(source))


@cache
def build(source):
    entries = "".join(f"HOST_ENTRY({name})\n" for name in kernel_names(source))
    flags = ["-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["g++", "-std=c++17", "-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
        command += ["-Wno-unknown-pragmas", "-fno-strict-aliasing", "-fvisibility-inlines-hidden"]
        command += ["-U_FORTIFY_SOURCE"]  # It would forbid a jump to a fibre's stack.
        if os.environ.get(SANITIZE):
            command += flags
        command += ["-include", Path(__file__).with_name("shim.h"), "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=with_shared_memory(source) + entries, text=True, check=True)
        return ctypes.PyDLL(str(library))  # holds the GIL, as the shim has one grid for all threads


def launch(library, name, grid, block, arguments):
    """`arguments` are NumPy arrays and scalars, whose types must match the kernel's."""
    describe = getattr(library, f"signature_{name}")
    describe.restype = ctypes.c_char_p
    boxed = []
    for code, value in zip(describe().decode(), arguments, strict=True):
        if isinstance(value, np.ndarray):
            assert code == "P", f"{name} got an array for a scalar"
            value = np.uint64(value.ctypes.data)
        elif code == "P":
            assert (value, value.itemsize) == (0, 8), f"{name} got a scalar for a pointer"
        else:
            assert value.dtype == np.dtype(code), f"{name} got {value.dtype} for {np.dtype(code)}"
        boxed.append(np.array([value]))
    assert 0 < grid[0] < 2**31
    assert 0 < grid[1] < 2**16
    assert 0 < block[0] <= 1024
    pointers = (ctypes.c_void_p * len(boxed))(*(value.ctypes.data for value in boxed))
    have_met = getattr(library, f"launch_{name}")(*grid, *block, pointers)
    assert have_met, f"{name} has a barrier that not all threads of a block reach"
