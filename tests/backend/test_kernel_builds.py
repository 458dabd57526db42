"""The `.cu` files under NVIDIA's run-time compiler, and under AddressSanitizer."""

import ctypes
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from gpusel._backend.cuda_launch import kernel_folder
from tests.doubles.host_kernels import SANITIZE, kernel_names

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC and libasan need Linux")
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def nvrtc():
    files = {file.name.partition(".so")[0]: file for file in metadata.files("nvidia-cuda-nvrtc")}
    ctypes.CDLL(str(files["libnvrtc-builtins"].locate()), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(files["libnvrtc"].locate()))


def fetched(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def compiled(nvrtc, source, architecture, *more_options):
    """Return the machine code, ptxas's report on it, and the rest of the log."""
    program = ctypes.c_void_p()
    assert not nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"k.cu", 0, None, None
    )
    as_by_cupy = ["--std=c++17", "-ftz=true", f"-arch={architecture}"]
    options = [option.encode() for option in (*as_by_cupy, "--ptxas-options=-v", *more_options)]
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    log = fetched(nvrtc, program, "ProgramLog").decode().strip("\0\n")
    assert status == 0, log
    report_line = re.compile(r"^ptxas (?:info|  ).*\n?", re.MULTILINE)
    report = "".join(report_line.findall(log))
    return fetched(nvrtc, program, "CUBIN"), report, report_line.sub("", log)


def spilled_bytes(report):
    """Return the bytes of registers that each function stores in local memory."""
    found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", report)
    return {name: int(n_bytes) for name, n_bytes in found}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("file", sorted(kernel_folder().glob("*.cu")), ids=lambda file: file.name)
def test_nvrtc_compiles_without_a_warning_or_a_spill(nvrtc, file, architecture):
    source = file.read_text()
    cubin, report, warnings = compiled(nvrtc, source, architecture)
    assert warnings == ""
    names = kernel_names(source)
    assert names
    assert all(f".text.{name}\0".encode() in cubin for name in names)
    spills = spilled_bytes(report)
    assert set(names) <= set(spills)
    assert not any(spills.values()), spills


def test_the_report_would_show_a_spill(nvrtc):
    source = """
    extern "C" __global__ void hoard(volatile float* values) {
      float held[64];
      for (int at = 0; at < 64; ++at) held[at] = values[at];
      for (int at = 0; at < 64; ++at) values[at] = held[63 - at];
    }"""
    _, report, _ = compiled(nvrtc, source, "sm_90", "--maxrregcount=32")
    assert spilled_bytes(report)["hoard"] > 0


def run_sanitized(*arguments):
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",  # else every malloc unwinds
        SANITIZE: "1",
    }
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_kernels_are_clean_under_address_sanitizer():
    files = sorted(Path(__file__).parent.glob("test_*kernels.py"))
    done = run_sanitized("-m", "pytest", "-qs", *files, "-k", "double")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_sanitizer_would_see_an_overrun():
    overrun = """
import numpy as np
from tests.doubles import host_kernels
library = host_kernels.build(open("kernels/tree_shap.cu").read())
arguments = np.zeros(256), np.int64(2), np.zeros(2)
host_kernels.launch(library, "sum_lanes", (1, 1), (2,), arguments)
"""
    assert "heap-buffer-overflow" in run_sanitized("-c", overrun).stderr
