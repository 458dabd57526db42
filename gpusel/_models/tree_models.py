"""A fitted model of any library that has a reader, as the fused kernels take it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.shap_program import Levels, ShapProgram, compile_trees
from gpusel._models.learner import BoosterView
from gpusel._models.libraries import (
    final_step,
    has_reader,
    library_of,
)
from gpusel._models.libraries.base import as_array, with_level_numbers
from gpusel._models.shap_sums import (
    Explain,
    ShapSums,
    program_of,
    program_sums,
    program_values,
)
from gpusel._types import Array, Floats

PROBED_ROWS = 2048


@dataclass(frozen=True)
class TreeModel:
    program: ShapProgram
    cells_of: Callable[[Any], Array]
    missing: float = np.nan
    n_mirrors: int = 1

    def sums_of_cells(
        self, cells: Array, weights: Array | None, row_max: bool, backend: Backend
    ) -> ShapSums:
        found = program_sums(self.program, cells, weights, self.missing, row_max, backend)
        return found._replace(sums=found.sums * (1 if row_max else self.n_mirrors))

    def values(self, backend: Backend) -> Explain:
        explain = program_values(self.program, self.missing, backend)
        return lambda chunk: explain(self.cells_of(chunk))


def of_booster(view: BoosterView) -> TreeModel | None:
    program = program_of(view.booster)

    def cells_of(X: Any) -> Array:
        known = None
        if hasattr(X, "iloc") and "c" in (view.booster.feature_types or ()):
            known = _training_levels(view.booster)
        return as_array(with_level_numbers(X, known))

    return None if program is None else TreeModel(program, cells_of, view.missing)


def _training_levels(booster: Any) -> list[Any] | None:
    """XGBoost has stored them since 3.1."""
    if not hasattr(booster, "get_categories"):
        return None
    stored = booster.get_categories(export_to_arrow=True)
    return None if stored.empty() else [each.to_pylist() for _, each in stored.to_arrow() if each]


def of_model(model: Any, X: Any) -> TreeModel | None:
    """Columns of `X` that float32 would send down another branch go in as ranks of thresholds."""
    read = library_of(model).read(final_step(model)) if has_reader(model) else None
    if read is None:
        return None
    trees, step = read.trees, -(-X.shape[0] // PROBED_ROWS)
    on_numbers = trees.left >= 0
    on_numbers[list(read.left_levels)] = False
    thresholds, ranked = trees.threshold.copy(), dict[int, Floats]()
    sample = np.empty(0) if read.in_float32 else read.numbers_of(getattr(X, "iloc", X)[::step])
    if not read.in_float32 and sample.dtype != np.float32:
        sample = to_host(sample)
        for column in np.unique(trees.feature[on_numbers]).tolist():
            nodes, values = on_numbers & (trees.feature == column), sample[:, column]
            cuts = np.unique(thresholds[nodes])
            if (cuts.searchsorted(values) != cuts.searchsorted(_float32(values))).any():
                ranked[column], thresholds[nodes] = cuts, cuts.searchsorted(thresholds[nodes])
    narrow: Array = _float32(thresholds)  # the kernels test for less than the next float32 above
    narrow = np.where(on_numbers & (narrow <= thresholds), np.nextafter(narrow, np.inf), narrow)
    trees = trees._replace(threshold=narrow, cover=trees.cover.astype(np.float32))
    program = compile_trees(trees, Levels.of(trees, read.left_levels, True))

    def cells_of(X: Any) -> Array:
        values = read.numbers_of(X)
        xp, cells = array_module(values), _float32(values)
        for column, cuts in ranked.items():
            own = values[:, column].astype(np.float64)
            cells[:, column] = xp.where(own != own, np.nan, xp.searchsorted(xp.asarray(cuts), own))
        return cells

    return None if program is None else TreeModel(program, cells_of, n_mirrors=read.n_mirrors)


def _float32(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)
