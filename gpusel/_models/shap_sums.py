"""Sums of absolute SHAP values over a block of rows, for each column.

There are two routes. The fused kernel adds the values up as it computes them. Any other explainer
returns the values themselves, so it is given one chunk of rows at a time. Before the fused kernel
is trusted on a GPU, it is checked there against XGBoost.

With several outputs, a row counts with the sum of its magnitudes, or, if `row_max` is true, with
the largest of them.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.shap_program import ShapProgram, compile_trees
from gpusel._backend.trees import CategoricalSplits, Trees
from gpusel._models.learner import BoosterView
from gpusel._models.libraries.parsed_trees import as_array, with_level_numbers
from gpusel._models.libraries.xgboost_trees import parse_booster, training_levels
from gpusel._types import Array, Floats
from gpusel._warnings import warn

# These bound the memory of a chunk of SHAP values. They change only the rounding of the sums.
_CHUNK_CELLS = 2**24  # rows x outputs x columns
_ASSUMED_OUTPUTS = 16  # until the first chunk shows how many there are

# The error at which the fused kernel fails its check, as a share of the largest value. Rounding
# gives about 1e-7.
_MAX_KERNEL_ERROR = 1e-4

# The outcome of that check, for each device that has had it. The CPU needs none.
_faults: dict[str, str | None] = {"cpu": None}

Explain = Callable[[Any], Array]
"""A function from a chunk of rows to its SHAP values: rows x outputs x columns, on any device."""


class ShapSums(NamedTuple):
    """Each column's weighted sum of absolute SHAP values, and the total weight of the rows."""

    sums: Floats
    weight: float

    @property
    def mean(self) -> Floats:
        return self.sums / self.weight


@dataclass(frozen=True)
class TreeModel:
    """Fitted trees of any library, as the fused kernels take them."""

    program: ShapProgram
    cells_of: Callable[[Any], Array]  # turns a table into the numbers that the program compares
    missing: float = np.nan  # the number that marks a missing cell, besides NaN
    n_mirrors: int = 1  # the outputs that each of the program's stands for, up to their sign

    def sums_of_cells(
        self, cells: Array, weights: Array | None, row_max: bool, backend: Backend
    ) -> ShapSums:
        """Return the sums for `cells`, which are rows x columns as `cells_of` gives them."""
        table = _kernel_table(cells, backend)
        feature_sums = backend.shap_sums(self.program, table, weights, self.missing, row_max)

        sums = np.zeros(cells.shape[1])  # a column that no tree splits on stays at 0
        sums[self.program.features] = feature_sums * (1 if row_max else self.n_mirrors)
        total_weight = len(cells) if weights is None else float(weights.sum())
        return ShapSums(sums, total_weight)

    def values(self, chunk: Any, backend: Backend) -> Array:
        """Return the SHAP values of a chunk of a table, as rows x outputs x columns."""
        table = _kernel_table(self.cells_of(chunk), backend)
        values = backend.xp.zeros((self.program.n_outputs, *table.shape), np.float32)
        feature_values = backend.shap_values(self.program, table, self.missing)
        values[:, backend.asarray(self.program.features)] = feature_values
        return values.transpose(2, 0, 1)


def _kernel_table(cells: Array, backend: Backend) -> Array:
    """Return the cells as the kernels take them: columns x rows, of uint8 or float32."""
    return backend.asarray(cells, None if cells.dtype == np.uint8 else np.float32).T


def program_of(booster: xgboost.Booster) -> ShapProgram | None:
    """Return the booster as the fused kernels run it, or None if they cannot take it."""
    parsed = parse_booster(booster)
    if parsed is None:
        return None
    trees, categorical = parsed
    return compile_trees(trees, categorical)


def compile_booster(view: BoosterView) -> TreeModel | None:
    """Return an XGBoost model ready for the fused kernels, or None if they cannot take it."""
    program = program_of(view.booster)
    if program is None:
        return None

    def cells_of(X: Any) -> Array:
        levels = None
        if hasattr(X, "iloc") and "c" in (view.booster.feature_types or ()):
            levels = training_levels(view.booster)
        return as_array(with_level_numbers(X, levels))

    return TreeModel(program, cells_of, view.missing)


def fused_sums(
    view: BoosterView, matrix: Array, weights: Array | None, row_max: bool, backend: Backend
) -> ShapSums:
    """Return a booster's sums by the fused kernel if it can take the booster, or by XGBoost."""
    tree_model = compile_booster(view)
    if tree_model is None:
        return contribs_sums(view, matrix, weights, row_max)
    return tree_model.sums_of_cells(matrix, weights, row_max, backend)


def contribs_sums(view: BoosterView, matrix: Any, weights: Array | None, row_max: bool) -> ShapSums:
    """Return a booster's sums by XGBoost's own `pred_contribs`."""
    return chunked_sums(contribs_explainer(view), matrix, weights, row_max)


def contribs_explainer(view: BoosterView) -> Explain:
    """Return an explainer that calls `pred_contribs`, which brings every value to the host."""
    booster = view.booster
    config = json.loads(booster.save_config())
    is_linear = config["learner"]["gradient_booster"]["name"] == "gblinear"
    if is_linear:
        # On CUDA, XGBoost reads a linear model's base score from the host, and the process dies.
        booster = booster.copy()
        booster.set_param({"device": "cpu"})

    def explain(chunk: Any) -> Floats:
        matrix = xgboost.DMatrix(
            to_host(chunk) if is_linear else chunk,
            missing=view.missing,
            feature_types=view.feature_types,
            enable_categorical=True,
        )
        values = booster.predict(
            matrix, pred_contribs=True, strict_shape=True, validate_features=False
        )
        return values[:, :, :-1]  # the last column is the bias

    return explain


def in_chunks(explain: Explain, matrix: Any) -> Iterator[tuple[slice, Array]]:
    """Yield each chunk of rows of an array or frame, as a slice, with its SHAP values."""
    n_rows, n_columns = matrix.shape
    by_position = getattr(matrix, "iloc", matrix)
    first_row = 0
    n_outputs = _ASSUMED_OUTPUTS
    while first_row < n_rows:
        chunk_rows = max(1, _CHUNK_CELLS // (n_columns * n_outputs))
        chunk = slice(first_row, first_row + chunk_rows)
        values = explain(by_position[chunk])
        yield chunk, values
        first_row = chunk.stop
        n_outputs = values.shape[1]


def chunked_sums(explain: Explain, matrix: Any, weights: Array | None, row_max: bool) -> ShapSums:
    """Return the sums of the values that `explain` gives for `matrix`, which is rows x columns."""
    weights = np.ones(matrix.shape[0]) if weights is None else to_host(weights)
    sums = np.zeros(matrix.shape[1])
    for chunk, values in in_chunks(explain, matrix):
        sums += weighted_magnitudes(values, weights[chunk], row_max)
    return ShapSums(sums, float(weights.sum()))


def weighted_magnitudes(values: Array, weights: Floats, row_max: bool) -> Floats:
    """Reduce SHAP values (rows x outputs x columns) to a sum for each column, on the host."""
    xp = array_module(values)
    magnitudes = xp.abs(values).max(axis=1) if row_max else xp.abs(values).sum(axis=1)
    magnitudes *= xp.asarray(weights, magnitudes.dtype)[:, None]
    return to_host(magnitudes.sum(axis=0, dtype=np.float64))


def fused_fault(backend: Backend) -> str | None:
    """Return what is wrong with the fused kernel on this device, or None if it works.

    Each device is checked once in a process.
    """
    if backend.name not in _faults:
        _faults[backend.name] = _find_fault(backend)
    return _faults[backend.name]


def warn_of_fault(fault: str | None) -> bool:
    """Warn of a fault that `fused_fault` found, and return whether there was one."""
    if fault:
        warn(f"{fault}, so XGBoost's slower `pred_contribs` is used. Please report this.")
    return fault is not None


def _find_fault(backend: Backend) -> str | None:
    subject = f"On {backend.name}, gpusel's fused SHAP kernel"
    try:
        with backend.activated():
            error = _largest_error(backend)
    except Exception as failure:  # NVRTC, the loader and the driver share no error class
        return f"{subject} does not run ({failure})"

    if error <= _MAX_KERNEL_ERROR:
        return None
    return f"{subject} differs from XGBoost's SHAP by {error:.1e}"


def _largest_error(backend: Backend) -> float:
    """Return the fused kernel's largest relative error on a few small cases.

    The reference is a model of two outputs, with missing values and weights, that XGBoost trains
    and explains on the CPU.
    """
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=(300, 5), dtype=np.uint8)
    weights = rng.random(300)
    y = codes[:, :2] * codes[:, 2:4] + rng.normal(size=(300, 2))
    codes[rng.random(codes.shape) < 0.1] = MISSING_CODE

    matrix = xgboost.DMatrix(codes, y, missing=MISSING_CODE, nthread=1)
    booster = xgboost.train({"max_depth": 4, "nthread": 1}, matrix, num_boost_round=2)
    view = BoosterView(booster, MISSING_CODE)

    errors = []
    for dtype, row_max in ((np.uint8, False), (np.float32, True)):
        expected = contribs_sums(view, codes, weights, row_max).sums
        actual = fused_sums(view, codes.astype(dtype), weights, row_max, backend).sums
        errors.append(np.abs(actual - expected).max() / expected.max())
    errors.append(_error_at_zero(backend))
    return float(np.max(errors))  # unlike Python's `max`, this keeps a NaN


def _error_at_zero(backend: Backend) -> float:
    """Return the fused kernel's relative error on a stump that splits at ``x <= 0``.

    Other libraries have such splits. The kernel tests for ``x <`` the smallest denormal instead,
    which a GPU may take for 0.
    """
    just_above_zero = np.nextafter(np.float32(0), 1)
    stump = Trees(
        roots=np.array([0]),
        outputs=np.array([0]),
        left=np.array([1, -1, -1], np.int32),
        right=np.array([2, -1, -1], np.int32),
        feature=np.zeros(3, np.int32),
        threshold=np.array([just_above_zero, 0, 4], np.float32),
        missing_goes_left=np.zeros(3, np.uint8),
        cover=np.array([4, 3, 1], np.float32),
    )
    no_categories = CategoricalSplits.from_level_sets(stump, {}, members_go_left=True)
    program = compile_trees(stump, no_categories)
    assert program is not None

    # The stump predicts 0, 0, 0 and 4, with a mean of 1, so the SHAP values are -1, -1, -1 and 3.
    cells = np.array([[0.0], [0.0], [0.0], [1.0]], np.float32)
    expected = 1.5
    tree_model = TreeModel(program, cells_of=np.asarray)
    sums = tree_model.sums_of_cells(cells, weights=None, row_max=False, backend=backend)
    return abs(sums.mean[0] - expected) / expected
