"""Mean absolute SHAP values of a trial's model, by each of the four explainers."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import array_module, to_host, widened
from gpusel._backend.shap_program import Levels, compile_trees
from gpusel._models.estimator import FittedEstimator
from gpusel._models.learner import Design, Fitted
from gpusel._models.libraries import final_step, has_reader, library_of
from gpusel._models.libraries.base import is_forest
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.shap_sums import (
    Explain,
    ShapSums,
    TreeModel,
    chunked_sums,
    contribs_values,
    of_booster,
)
from gpusel._target.target import Target
from gpusel._types import Array, Floats
from gpusel._warnings import warn

EXPLAINERS = ("auto", "fused", "xgboost", "cuml", "shap")
_Reduced = TypeVar("_Reduced")
PROBED_ROWS = 2048


def choose_explainer(explainer: str, model: Any) -> str:
    if explainer == "auto":
        return library_of(model).default_explainer(final_step(model))
    others = ", or trees of LightGBM, CatBoost or scikit-learn" * (explainer == "fused")
    is_readable = library_of(model) is XGBOOST or (others and has_reader(model))
    if explainer in ("fused", "xgboost") and not is_readable:
        raise ValueError(
            f'explainer="{explainer}" needs an XGBoost model{others}, not {type(model).__name__}.'
        )
    return explainer


def check_explainer(explainer: str, model: Any, rows: Target) -> None:
    """Refuse, before any training, what RAPIDS would refuse after it."""
    last, library = final_step(model), library_of(model)
    library.check_has_shap(last)
    if explainer != "cuml":
        return
    is_linear = getattr(last, "booster", None) == "gblinear"
    if is_linear or not (library.cuml_explains or is_forest(last)):
        raise ValueError(
            'explainer="cuml" needs a random forest, or the trees of XGBoost or LightGBM, which '
            f'this {type(last).__name__} is not. Use explainer="auto".'
        )
    if rows.values.shape[1] > 1:
        raise ValueError('explainer="cuml" takes only one target column. Use explainer="auto".')


def shap_sums(
    explainer: str, fitted: Fitted, design: Design, row_max: bool, backend: Backend
) -> tuple[ShapSums, str]:
    """The sums, and the explainer that gave them: a model may be beyond the one asked for."""
    weights = design.rows.weights
    if _owners(fitted) is not None:
        reduce = partial(chunked_sums, matrix=design.cells.T, weights=weights, row_max=row_max)
        return reduced(explainer, fitted, backend, reduce)
    matrix = _last_step_input(fitted, design.cells.T)
    if trees := _tree_model(explainer, fitted, matrix):
        return trees.sums_of_cells(trees.cells_of(matrix), weights, row_max, backend), explainer
    return _by_library(explainer, fitted, lambda of: chunked_sums(of, matrix, weights, row_max))


def reduced(
    explainer: str, fitted: Fitted, backend: Backend, reduce: Callable[[Explain], _Reduced]
) -> tuple[_Reduced, str]:
    """What `reduce` makes of a design's SHAP values, and the explainer that gave them."""

    def by_slot(explain: Explain) -> _Reduced:
        def of_design(chunk: Array) -> Array:
            values, owners = explain(_last_step_input(fitted, chunk)), _owners(fitted)
            return values if owners is None else values @ owners

        return reduce(of_design)

    if trees := _tree_model(
        explainer, fitted, _last_step_input(fitted, fitted.train.cells.T[:PROBED_ROWS])
    ):
        return by_slot(partial(trees.values, backend=backend)), explainer
    return _by_library(explainer, fitted, by_slot)


def _last_step_input(fitted: Fitted, matrix: Array) -> Array:
    return fitted.last_step_input(matrix) if isinstance(fitted, FittedEstimator) else matrix


def _owners(fitted: Fitted) -> Array | None:
    return (
        fitted.preprocessor.owners
        if isinstance(fitted, FittedEstimator) and fitted.preprocessor
        else None
    )


def _tree_model(explainer: str, fitted: Fitted, matrix: Array) -> TreeModel | None:
    if explainer != "fused":
        return None
    return of_booster(fitted.view) if fitted.view else of_model(fitted.model, matrix)


def _by_library(
    explainer: str, fitted: Fitted, reduce: Callable[[Explain], _Reduced]
) -> tuple[_Reduced, str]:
    view = fitted.view
    if view is not None and explainer in ("fused", "xgboost"):
        return reduce(contribs_values(view)), "xgboost"

    def explain(values_of: Callable[[Array], Array], chunk: Array) -> Array:
        if view is not None and chunk.dtype == np.uint8:
            chunk = array_module(chunk).where(chunk == view.missing, np.float32(np.nan), chunk)
        return by_output(values_of, chunk)

    if explainer == "cuml":
        try:
            return reduce(partial(explain, _cuml_values(fitted))), explainer
        except ValueError as error:
            # Only the finished trees tell: a deep one is fine if it repeats its columns.
            if "Tree depth" not in str(error):
                raise
        warn(
            "cuML cannot explain a tree with more than 31 columns on a path, so the shap library "
            "does, which is far slower. Give the model a max_depth of at most 31."
        )
    return reduce(partial(explain, _library_values(fitted))), "shap"


def by_output(values_of: Callable[[Array], Array], chunk: Array) -> Array:
    values = values_of(chunk)
    return values[:, None] if values.ndim == 2 else values.transpose(0, 2, 1)


def _cuml_values(fitted: Fitted) -> Callable[[Array], Array]:
    try:
        from cuml.explainer import TreeExplainer
    except ImportError as error:
        message = 'explainer="cuml" needs cuML: install gpusel[rapids13] or gpusel[rapids12].'
        raise ImportError(message) from error
    model = fitted.view.booster if fitted.view else final_step(fitted.model)
    return TreeExplainer(model=model).shap_values


def _library_values(fitted: Fitted) -> Callable[[Array], Array]:
    if isinstance(fitted, FittedEstimator) and hasattr(final_step(fitted.model), "coef_"):
        return _linear_values(fitted)
    model = fitted.view.booster if fitted.view else final_step(fitted.model)
    return library_of(model).shap_values(model)


def _linear_values(fitted: FittedEstimator) -> Callable[[Array], Array]:
    """With independent columns, a SHAP value is the coefficient times the gap to the mean."""
    inputs = to_host(fitted.last_step_input(fitted.train.cells.T))
    mean = np.average(inputs, axis=0, weights=to_host(fitted.train.rows.weights))
    coefficients = fitted.coefficients().T
    return lambda chunk: (to_host(chunk) - mean)[:, :, None] * coefficients


def of_model(model: Any, X: Any) -> TreeModel | None:
    """Columns that float32 would send down another branch, or whose thresholds are beyond it, go
    in as ranks of thresholds.
    """
    read = library_of(model).read(final_step(model)) if has_reader(model) else None
    if read is None:
        return None
    trees, step = read.trees, -(-X.shape[0] // PROBED_ROWS)
    on_numbers = trees.left >= 0
    on_numbers[list(read.left_levels)] = False
    thresholds, ranked = trees.threshold.copy(), dict[int, Floats]()
    sample = to_host(read.numbers_of(getattr(X, "iloc", X)[::step]))
    for column in np.unique(trees.feature[on_numbers]).tolist():
        nodes, values = on_numbers & (trees.feature == column), sample[:, column]
        cuts = np.unique(thresholds[nodes])
        is_rounded = not read.in_float32 and values.dtype != np.float32
        moves = (
            is_rounded and (cuts.searchsorted(values) != cuts.searchsorted(_float32(values))).any()
        )
        if moves or np.abs(cuts).max() > np.finfo(np.float32).max:
            ranked[column], thresholds[nodes] = cuts, cuts.searchsorted(thresholds[nodes])
    narrow: Array = _float32(thresholds)  # the kernels test for less than the next float32 above
    with np.errstate(over="ignore"):
        narrow = np.where(on_numbers & (narrow <= thresholds), np.nextafter(narrow, np.inf), narrow)
    trees = trees._replace(threshold=narrow, cover=trees.cover.astype(np.float32))
    program = compile_trees(trees, Levels.of(trees, read.left_levels, True))

    def cells_of(X: Any) -> Array:
        values = read.numbers_of(X)
        xp, cells = array_module(values), _float32(values)
        cells = cells.copy() if ranked and cells is values else cells
        for column, cuts in ranked.items():
            own = widened((cells if read.in_float32 else values)[:, column])
            cells[:, column] = xp.where(own != own, np.nan, xp.searchsorted(xp.asarray(cuts), own))
        return cells

    return None if program is None else TreeModel(program, cells_of, n_mirrors=read.n_mirrors)


def _float32(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)
