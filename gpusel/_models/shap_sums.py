"""Sums of absolute SHAP values over a block of rows, fused or from chunks of full values."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.shap_program import ShapProgram, compile_trees
from gpusel._models.learner import BoosterView
from gpusel._models.libraries.xgboost import read_trees
from gpusel._types import Array, Floats
from gpusel._warnings import warn

_CHUNK_CELLS = 2**24
_OUTPUTS_ASSUMED = 16  # until the first chunk shows how many there are

Explain = Callable[[Any], Array]
"""The SHAP values of a chunk of rows: rows x outputs x columns, on any device."""
_TOLERANCE = 1e-4  # of the largest value; rounding gives about 1e-7
_faults: dict[str, str | None] = {"cpu": None}


class ShapSums(NamedTuple):
    sums: Floats
    weight: float

    @property
    def mean(self) -> Floats:
        return self.sums / self.weight


def program_of(booster: xgboost.Booster) -> ShapProgram | None:
    """The booster as the fused kernels run it, or None if they cannot take it."""
    trees = read_trees(booster)
    return None if trees is None else compile_trees(*trees)


def fused_sums(
    view: BoosterView, matrix: Array, weights: Array | None, row_max: bool, backend: Backend
) -> ShapSums:
    program = program_of(view.booster)
    if program is None:
        return contribs_sums(view, matrix, weights, row_max)
    return program_sums(program, matrix, weights, view.missing, row_max, backend)


def program_sums(
    program: ShapProgram,
    matrix: Array,
    weights: Array | None,
    missing: float,
    row_max: bool,
    backend: Backend,
) -> ShapSums:
    cells = backend.asarray(matrix, None if matrix.dtype == np.uint8 else np.float32).T
    sums = np.zeros(len(cells))
    sums[program.features] = backend.shap_sums(program, cells, weights, missing, row_max)
    return ShapSums(sums, len(matrix) if weights is None else float(weights.sum()))


def program_values(program: ShapProgram, missing: float, backend: Backend) -> Explain:
    def explain(chunk: Array) -> Array:
        cells = backend.asarray(chunk, None if chunk.dtype == np.uint8 else np.float32).T
        values = backend.xp.zeros((program.n_outputs, *cells.shape), np.float32)
        values[:, backend.asarray(program.features)] = backend.shap_values(program, cells, missing)
        return values.transpose(2, 0, 1)

    return explain


def contribs_sums(view: BoosterView, matrix: Any, weights: Array | None, row_max: bool) -> ShapSums:
    return chunked_sums(contribs_values(view), matrix, weights, row_max)


def contribs_values(view: BoosterView) -> Explain:
    """Use XGBoost's `pred_contribs`, which always returns every value to the host."""
    booster = view.booster
    kind = json.loads(booster.save_config())["learner"]["gradient_booster"]["name"]
    is_linear = kind == "gblinear"
    if is_linear:
        # On CUDA, XGBoost reads a linear model's base score from the host, and the process dies.
        booster = booster.copy()
        booster.set_param({"device": "cpu"})

    def explain(chunk: Any) -> Floats:
        rows = xgboost.DMatrix(
            to_host(chunk) if is_linear else chunk,
            missing=view.missing,
            feature_types=view.feature_types,
            enable_categorical=True,
        )
        values = booster.predict(
            rows, pred_contribs=True, strict_shape=True, validate_features=False
        )
        return values[:, :, :-1]

    return explain


def in_chunks(explain: Explain, matrix: Any) -> Iterator[tuple[slice, Array]]:
    """The values of a bounded number of rows at a time."""
    (n_rows, width), rows = matrix.shape, getattr(matrix, "iloc", matrix)
    first, n_outputs = 0, _OUTPUTS_ASSUMED
    while first < n_rows:
        chunk = slice(first, first + max(1, _CHUNK_CELLS // (width * n_outputs)))
        values = explain(rows[chunk])
        yield chunk, values
        first, n_outputs = chunk.stop, values.shape[1]


def chunked_sums(explain: Explain, matrix: Any, weights: Array | None, row_max: bool) -> ShapSums:
    weights = np.ones(matrix.shape[0]) if weights is None else to_host(weights)
    sums = np.zeros(matrix.shape[1])
    for chunk, values in in_chunks(explain, matrix):
        sums += weighted_magnitudes(values, weights[chunk], row_max)
    return ShapSums(sums, float(weights.sum()))


def weighted_magnitudes(values: Array, weights: Floats, row_max: bool) -> Floats:
    xp = array_module(values)
    sizes = xp.abs(values).max(axis=1) if row_max else xp.abs(values).sum(axis=1)
    sizes *= xp.asarray(weights, sizes.dtype)[:, None]
    return to_host(sizes.sum(axis=0, dtype=np.float64))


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
