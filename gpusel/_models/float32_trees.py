"""Adapts the trees of LightGBM, CatBoost and scikit-learn to the fused kernels' float32.

Those libraries send a row left when its value is at most a float64 threshold. The kernels send it
left when its float32 value is below a float32 threshold. So each threshold becomes the next
float32 above it.

That fails for a column whose values change sides when they are rounded, or whose thresholds are
beyond the range of float32. In such a column, values and thresholds are replaced by their ranks
among the column's thresholds. Ranks are small whole numbers, which compare exactly.
"""

import math
from typing import Any

import numpy as np

from gpusel._backend.containers import array_module, to_host, widened
from gpusel._backend.shap_program import compile_trees
from gpusel._backend.trees import CategoricalSplits
from gpusel._models.libraries import has_tree_parser, library_of, trained_step
from gpusel._models.libraries.parsed_trees import ParsedTrees
from gpusel._models.shap_sums import TreeModel
from gpusel._types import Array, Floats, Mask

# The most rows that are tried for values that change sides. This is a judgement: more rows take
# longer for every model, and with fewer, a column in which such values are rare is missed.
ROUNDING_SAMPLE_ROWS = 2048


def compile_estimator(model: Any, X: Any) -> TreeModel | None:
    """Return a fitted model ready for the fused kernels, or None if they cannot take it.

    `X` holds rows like those that will be explained. Evenly spaced ones decide which columns are
    replaced by ranks.
    """
    if not has_tree_parser(model):
        return None
    trained = trained_step(model)
    parsed = library_of(trained).parse_trees(trained)
    if parsed is None:
        return None

    trees = parsed.trees
    is_numeric_split = trees.left >= 0
    is_numeric_split[list(parsed.left_levels)] = False
    stride = math.ceil(X.shape[0] / ROUNDING_SAMPLE_ROWS)
    sample = to_host(parsed.to_numbers(getattr(X, "iloc", X)[::stride]))

    thresholds = trees.threshold.copy()
    ranked_cuts: dict[int, Floats] = {}  # the sorted thresholds of each column that needs ranks
    for column in np.unique(trees.feature[is_numeric_split]).tolist():
        is_on_column = is_numeric_split & (trees.feature == column)
        cuts = np.unique(thresholds[is_on_column])
        if _needs_ranks(sample[:, column], cuts, parsed.rounds_to_float32):
            ranked_cuts[column] = cuts
            thresholds[is_on_column] = cuts.searchsorted(thresholds[is_on_column])

    trees = trees._replace(
        threshold=_strict_thresholds(thresholds, is_numeric_split),
        cover=trees.cover.astype(np.float32),
    )
    categorical = CategoricalSplits.from_level_sets(trees, parsed.left_levels, members_go_left=True)
    program = compile_trees(trees, categorical)
    if program is None:
        return None
    return TreeModel(
        program,
        cells_of=lambda table: _float32_cells(table, parsed, ranked_cuts),
        n_mirrors=parsed.n_mirrors,
    )


def _needs_ranks(values: Array, cuts: Floats, library_rounds: bool) -> bool:
    """Return whether float32 fails a column with these values and these sorted thresholds."""
    if np.abs(cuts).max() > np.finfo(np.float32).max:
        return True
    if library_rounds or values.dtype == np.float32:
        return False
    return bool((cuts.searchsorted(values) != cuts.searchsorted(_as_float32(values))).any())


def _strict_thresholds(thresholds: Array, is_numeric_split: Mask) -> Array:
    """Return the next float32 above each numeric split's threshold. Other entries are rounded."""
    rounded = _as_float32(thresholds)
    needs_raising = is_numeric_split & (rounded <= thresholds)
    with np.errstate(over="ignore"):
        return np.where(needs_raising, np.nextafter(rounded, np.inf), rounded)


def _float32_cells(X: Any, parsed: ParsedTrees, ranked_cuts: dict[int, Floats]) -> Array:
    """Return a table as float32 rows x columns, with ranks in the columns of `ranked_cuts`."""
    values = parsed.to_numbers(X)
    xp = array_module(values)
    cells = _as_float32(values)
    if ranked_cuts and cells is values:
        cells = cells.copy()  # it may be the caller's own array

    compared_values = cells if parsed.rounds_to_float32 else values
    for column, cuts in ranked_cuts.items():
        exact = widened(compared_values[:, column])
        is_missing = exact != exact
        cells[:, column] = xp.where(is_missing, np.nan, xp.searchsorted(xp.asarray(cuts), exact))
    return cells


def _as_float32(values: Array) -> Array:
    """Round to float32. A value beyond its range becomes infinite, without a warning."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)
