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

# From this many cells on, device="auto" sends a table on the host to a GPU. The size is
# provisional, not measured: benchmarks.gpu_check measures where a GPU overtakes the CPU.
AUTO_CUDA_CELLS = 2_000_000

_INSTALL_ADVICE = (
    "Install the extra that matches the driver, gpusel[cuda13] or gpusel[cuda12], or pass "
    'device="cpu".'
)


def check_device(device: Any) -> None:
    """Raise a ValueError unless `device` is a valid name. The device need not exist."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')


def choose_backend(
    device: str, data: Any, n_cells: int, n_jobs: int | None, *, for_xgboost: bool = True
) -> Backend:
    """Return the backend for `device`, or raise `CudaUnavailableError` if a named GPU fails.

    "auto" takes the GPU that holds `data`, or the current GPU for a large table on the host. It
    falls back to the CPU. With `for_xgboost`, a GPU counts only if XGBoost can train on it.
    """
    check_device(device)
    n_threads = joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs)
    data_device = device_of(data)

    if device.startswith("cuda"):
        ordinal = int(device.removeprefix("cuda:")) if ":" in device else data_device
        return _working_cuda(ordinal, n_threads, for_xgboost)

    if device == "auto" and (data_device is not None or n_cells >= AUTO_CUDA_CELLS):
        try:
            return _working_cuda(data_device, n_threads, for_xgboost)
        except CudaUnavailableError as error:
            if data_device is not None:
                warn(f"The table is copied from the GPU and selection runs on the CPU. {error}")
    return CpuBackend(n_threads)


def _working_cuda(ordinal: int | None, n_threads: int, for_xgboost: bool) -> CudaBackend:
    """Return the backend of a GPU that has passed every check. None means the current GPU."""
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(f"CUDA needs CuPy ({error}). {_INSTALL_ADVICE}") from error

    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        remedy = 'Start this process by "spawn"' if is_forked() else "Install an NVIDIA driver"
        message = f'CuPy finds no GPU ({error}). {remedy}, or pass device="cpu".'
        raise CudaUnavailableError(message) from error

    if ordinal is None:
        ordinal = cupy.cuda.Device().id
    if ordinal >= n_devices:
        gpus = counted(n_devices, "GPU")
        raise CudaUnavailableError(f"There is no cuda:{ordinal}: CuPy finds {gpus}.")

    backend = CudaBackend(cupy, ordinal, n_threads)
    with backend.activated():
        _try_cupy(backend)
        if for_xgboost:
            _try_xgboost(backend)
    return backend


def _try_cupy(backend: CudaBackend) -> None:
    """Run one kernel and one matrix product, as NVRTC and cuBLAS are loaded only on first use."""
    try:
        column = backend.xp.zeros(1, np.uint8)
        backend.uniform_column(column, None, np.zeros(2, np.uint32), UniformValues(2, 0.0, 1.0))
        square = backend.asarray(np.ones((2, 2), np.float32))
        _ = square @ square
        backend.synchronize()
    except Exception as error:  # NVRTC, the loader and the driver share no error class
        remedy = 'CUDA does not survive a fork: use "spawn".' if is_forked() else _INSTALL_ADVICE
        message = f"CuPy cannot run a kernel or a matrix product ({error}). {remedy}"
        raise CudaUnavailableError(message) from error


def _try_xgboost(backend: CudaBackend) -> None:
    """Train one round on two rows, and check that XGBoost did so on the backend's GPU."""
    matrix = xgboost.DMatrix(np.eye(2), label=np.arange(2))
    try:
        with warnings.catch_warnings():
            # XGBoost only warns when it falls back; the check below turns that into an error.
            warnings.simplefilter("ignore", UserWarning)
            booster = xgboost.train({"device": backend.name}, matrix, num_boost_round=1)
    except xgboost.core.XGBoostError as error:
        raise CudaUnavailableError(f"XGBoost cannot train on {backend.name}: {error}") from error
    backend.check_ran_here(booster)
