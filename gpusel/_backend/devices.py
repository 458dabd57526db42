"""Turns `device=` into a backend that is known to work."""

import re
import warnings
from typing import Any

import joblib
import numpy as np
import xgboost

from gpusel._backend.base import Backend, UniformValues
from gpusel._backend.containers import device_of
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cuda import CudaBackend, CudaUnavailableError
from gpusel._backend.host import is_forked
from gpusel._warnings import warn
from gpusel._words import counted

# Provisional: benchmarks.gpu_check measures where a GPU overtakes the CPU.
AUTO_CUDA_CELLS = 2_000_000

_INSTALL = (
    "Install the extra that matches the driver, gpusel[cuda13] or gpusel[cuda12], or pass "
    'device="cpu".'
)


def check_device(device: Any) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')


def choose_backend(
    device: str, data: Any, n_cells: int, n_jobs: int | None, *, for_xgboost: bool = True
) -> Backend:
    """Honour `device` or raise. "auto" follows device data, and sends a large table to a GPU."""
    check_device(device)
    n_threads = joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs)
    data_device = device_of(data)
    if device.startswith("cuda"):
        ordinal = int(device[5:]) if ":" in device else data_device
        return _working_cuda(ordinal, n_threads, for_xgboost)
    if device == "auto" and (data_device is not None or n_cells >= AUTO_CUDA_CELLS):
        try:
            return _working_cuda(data_device, n_threads, for_xgboost)
        except CudaUnavailableError as error:
            if data_device is not None:
                message = f"The table is copied from the GPU and selection runs on the CPU. {error}"
                warn(message)
    return CpuBackend(n_threads)


def _working_cuda(ordinal: int | None, n_threads: int, for_xgboost: bool) -> CudaBackend:
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(f"CUDA needs CuPy ({error}). {_INSTALL}") from error
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        remedy = 'Start this process by "spawn"' if is_forked() else "Install an NVIDIA driver"
        message = f'CuPy finds no GPU ({error}). {remedy}, or pass device="cpu".'
        raise CudaUnavailableError(message) from error
    ordinal = cupy.cuda.Device().id if ordinal is None else ordinal
    if ordinal >= n_devices:
        found = counted(n_devices, "GPU")
        raise CudaUnavailableError(f"There is no cuda:{ordinal}: CuPy finds {found}.")

    backend = CudaBackend(cupy, ordinal, n_threads)
    with backend.activated():
        try:
            column = cupy.zeros(1, np.uint8)
            backend.uniform_column(column, None, np.zeros(2, np.uint32), UniformValues(2, 0.0, 1.0))
            square = backend.asarray(np.ones((2, 2), np.float32))
            _ = square @ square  # loads cuBLAS
            backend.synchronize()
        except Exception as error:  # NVRTC, the loader and the driver share no error class
            remedy = 'CUDA does not survive a fork: use "spawn".' if is_forked() else _INSTALL
            message = f"CuPy cannot run a kernel or a matrix product ({error}). {remedy}"
            raise CudaUnavailableError(message) from error
        if for_xgboost:
            _try_xgboost(backend)
    return backend


def _try_xgboost(backend: CudaBackend) -> None:
    rows = xgboost.DMatrix(np.eye(2), np.arange(2))
    try:
        with warnings.catch_warnings():
            # XGBoost only warns when it falls back; the check below turns that into an error.
            warnings.simplefilter("ignore", UserWarning)
            booster = xgboost.train({"device": backend.name}, rows, 1)
    except xgboost.core.XGBoostError as error:
        raise CudaUnavailableError(f"XGBoost cannot train on {backend.name}: {error}") from error
    backend.check_ran_here(booster)
