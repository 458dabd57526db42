"""Tries the fused kernel on each GPU, once in a process, before it is trusted there."""

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._models.learner import BoosterView
from gpusel._models.shap_sums import contribs_sums, fused_sums
from gpusel._warnings import warn

_TOLERANCE = 1e-4  # of the largest value; rounding gives about 1e-7
_faults: dict[str, str | None] = {"cpu": None}


def fused_fault(backend: Backend) -> str | None:
    """What is wrong with the kernel on this device, if anything."""
    if backend.name not in _faults:
        try:
            with backend.activated():
                error = _largest_error(backend)
            fault = None if error <= _TOLERANCE else f"differs from XGBoost's SHAP by {error:.1e}"
        except Exception as failure:  # NVRTC, the loader and the driver share no error class
            fault = f"does not run ({failure})"
        _faults[backend.name] = fault and f"On {backend.name}, gpusel's fused SHAP kernel {fault}"
    return _faults[backend.name]


def warn_of(fault: str | None) -> bool:
    if fault:
        message = f"{fault}, so XGBoost's slower `pred_contribs` is used. Please report this."
        warn(message)
    return fault is not None


def _largest_error(backend: Backend) -> float:
    """A model of two outputs with gaps and weights, trained and explained on the CPU."""
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(8, size=(300, 5), dtype=np.uint8), rng.random(300)
    target = codes[:, :2] * codes[:, 2:4] + rng.normal(size=(300, 2))
    codes[rng.random(codes.shape) < 0.1] = MISSING_CODE
    rows = xgboost.DMatrix(codes, target, missing=MISSING_CODE, nthread=1)
    view = BoosterView(xgboost.train({"max_depth": 4, "nthread": 1}, rows, 2), MISSING_CODE)
    errors = []
    for dtype, row_max in ((np.uint8, False), (np.float32, True)):
        expected = contribs_sums(view, codes, weights, row_max).sums
        found = fused_sums(view, codes.astype(dtype), weights, row_max, backend).sums
        errors.append(np.abs(found - expected).max() / expected.max())
    return float(np.max(errors))
