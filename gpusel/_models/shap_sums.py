"""Sums of absolute SHAP values over a block of rows, fused or from chunks of full values."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.shap_program import Levels, ShapProgram, compile_trees
from gpusel._models.learner import BoosterView
from gpusel._models.libraries.base import as_array, joined, with_level_numbers
from gpusel._models.libraries.xgboost import read_trees, training_levels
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


@dataclass(frozen=True)
class TreeModel:
    """Fitted trees of any library, as the fused kernels take them."""

    program: ShapProgram
    cells_of: Callable[[Any], Array]
    missing: float = np.nan
    n_mirrors: int = 1

    def sums_of_cells(
        self, cells: Array, weights: Array | None, row_max: bool, backend: Backend
    ) -> ShapSums:
        table, sums = _by_column(cells, backend), np.zeros(cells.shape[1])
        found = backend.shap_sums(self.program, table, weights, self.missing, row_max)
        sums[self.program.features] = found * (1 if row_max else self.n_mirrors)
        return ShapSums(sums, len(cells) if weights is None else float(weights.sum()))

    def values(self, chunk: Any, backend: Backend) -> Array:
        program, table = self.program, _by_column(self.cells_of(chunk), backend)
        values = backend.xp.zeros((program.n_outputs, *table.shape), np.float32)
        found = backend.shap_values(program, table, self.missing)
        values[:, backend.asarray(program.features)] = found
        return values.transpose(2, 0, 1)


def _by_column(cells: Array, backend: Backend) -> Array:
    return backend.asarray(cells, None if cells.dtype == np.uint8 else np.float32).T


def fused_sums(
    view: BoosterView, matrix: Array, weights: Array | None, row_max: bool, backend: Backend
) -> ShapSums:
    if trees := of_booster(view):
        return trees.sums_of_cells(matrix, weights, row_max, backend)
    return contribs_sums(view, matrix, weights, row_max)


def program_of(booster: xgboost.Booster) -> ShapProgram | None:
    """The booster as the fused kernels run it, or None if they cannot take it."""
    trees = read_trees(booster)
    return None if trees is None else compile_trees(*trees)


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
    return float(np.max([*errors, _error_at_zero(backend)]))


def _error_at_zero(backend: Backend) -> float:
    """Other libraries' `x <= 0` is `x <` a denormal here, which a GPU may take for 0."""
    values = np.array([[0.0], [0.0], [0.0], [1.0]], np.float32)
    thresholds = np.array([np.nextafter(np.float32(0), 1), 0, 4], np.float32)
    nodes = [1, -1, -1], [2, -1, -1], [0, 0, 0], thresholds, [0, 0, 0], [4, 3, 1]
    stump = joined([0], [nodes])
    stump = stump._replace(threshold=thresholds, cover=stump.cover.astype(np.float32))
    program = compile_trees(stump, Levels.of(stump, {}, True))
    assert program is not None
    found = TreeModel(program, np.asarray).sums_of_cells(values, None, False, backend)
    return abs(found.mean[0] - 1.5) / 1.5


def of_booster(view: BoosterView) -> TreeModel | None:
    program = program_of(view.booster)

    def cells_of(X: Any) -> Array:
        known = None
        if hasattr(X, "iloc") and "c" in (view.booster.feature_types or ()):
            known = training_levels(view.booster)
        return as_array(with_level_numbers(X, known))

    return None if program is None else TreeModel(program, cells_of, view.missing)
