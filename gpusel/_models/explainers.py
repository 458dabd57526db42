"""The SHAP values of a trial's model, by each of the four explainers.

- "fused" is gpusel's own kernel.
- "xgboost" is XGBoost's `pred_contribs`.
- "cuml" is cuML's TreeExplainer.
- "shap" is the shap library, CatBoost's own SHAP, or the formula for a linear model.

A fitted model may turn out to be beyond the explainer that was asked for. Another one then takes
over, so the functions here also return the name of the one that did the work.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.cuda_memory import keeping_the_pool
from gpusel._models.estimator import FittedEstimator
from gpusel._models.float32_trees import ROUNDING_SAMPLE_ROWS, compile_estimator
from gpusel._models.learner import Design, Fitted
from gpusel._models.libraries import final_step, has_tree_parser, library_of, trained_step
from gpusel._models.libraries.base import is_forest
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.shap_sums import (
    Explain,
    ShapSums,
    TreeModel,
    chunked_sums,
    compile_booster,
    contribs_explainer,
    fused_fault,
    warn_of_fault,
)
from gpusel._target.target import Target
from gpusel._types import Array
from gpusel._warnings import warn

EXPLAINERS = ("auto", "fused", "xgboost", "cuml", "shap")

_Reduced = TypeVar("_Reduced")
_LibraryExplain = Callable[[Array], Array]
"""Like `Explain`, in the layout of the shap library: rows x columns, then any outputs."""


def choose_explainer(explainer: str, model: Any) -> str:
    """Return the explainer to use for `model`. Raise a ValueError if the one named cannot be."""
    library = library_of(model)
    if explainer == "auto":
        return library.default_explainer(final_step(model))
    if library is XGBOOST:
        return explainer

    if explainer == "xgboost":
        raise ValueError(f'explainer="xgboost" needs an XGBoost model, not {type(model).__name__}.')
    if explainer == "fused" and not has_tree_parser(model):
        raise ValueError(
            'explainer="fused" needs an XGBoost model, or trees of LightGBM, CatBoost, cuML or '
            f"scikit-learn, not {type(model).__name__}."
        )
    return explainer


def check_explainer(explainer: str, model: Any, target: Target) -> None:
    """Refuse, before any training, what RAPIDS would refuse after it."""
    last_step = final_step(model)
    library = library_of(model)
    library.check_has_shap(last_step)
    if explainer != "cuml":
        return

    is_linear = getattr(last_step, "booster", None) == "gblinear"
    if is_linear or not (library.cuml_explains or is_forest(last_step)):
        raise ValueError(
            'explainer="cuml" needs a random forest, or the trees of XGBoost or LightGBM, which '
            f'this {type(last_step).__name__} is not. Use explainer="auto".'
        )
    if target.values.shape[1] > 1:
        raise ValueError('explainer="cuml" takes only one target column. Use explainer="auto".')


def shap_sums(
    explainer: str, fitted: Fitted, design: Design, row_max: bool, backend: Backend
) -> tuple[ShapSums, str]:
    """Return the sums of absolute SHAP values by column of `design`, and the explainer used."""
    weights = design.rows.weights
    if _owners(fitted) is not None:
        # A column's derived features must be added up before the absolute value is taken. That
        # needs the values themselves, which the fused sums never hold.
        reduce = partial(chunked_sums, matrix=design.cells.T, weights=weights, row_max=row_max)
        return reduced(explainer, fitted, backend, reduce)

    explainer = _in_place_of_cuml(explainer, fitted, backend)
    matrix = _last_step_input(fitted, design.cells.T)
    tree_model = _tree_model(explainer, fitted, matrix)
    if tree_model is not None:
        cells = tree_model.cells_of(matrix)
        return tree_model.sums_of_cells(cells, weights, row_max, backend), explainer

    reduce = partial(chunked_sums, matrix=matrix, weights=weights, row_max=row_max)
    return _reduce_without_kernel(explainer, fitted, reduce)


def reduced(
    explainer: str, fitted: Fitted, backend: Backend, reduce: Callable[[Explain], _Reduced]
) -> tuple[_Reduced, str]:
    """Return what `reduce` makes of the model's SHAP values, and the explainer used.

    `reduce` is given a function that explains rows of a design matrix. Its values are by column of
    the design, also where a pipeline derives other features from those.
    """

    def reduce_by_design_column(explain_last_step: Explain) -> _Reduced:
        def explain_design(chunk: Array) -> Array:
            values = explain_last_step(_last_step_input(fitted, chunk))
            owners = _owners(fitted)
            return values if owners is None else values @ array_module(values).asarray(owners)

        return reduce(explain_design)

    explainer = _in_place_of_cuml(explainer, fitted, backend)
    first_rows = fitted.train.cells.T[:ROUNDING_SAMPLE_ROWS]
    tree_model = _tree_model(explainer, fitted, _last_step_input(fitted, first_rows))
    if tree_model is not None:
        return reduce_by_design_column(partial(tree_model.values, backend=backend)), explainer
    return _reduce_without_kernel(explainer, fitted, reduce_by_design_column)


def by_output(library_explain: _LibraryExplain, chunk: Array) -> Array:
    """Return a library's SHAP values of `chunk` as rows x outputs x columns."""
    values = library_explain(chunk)
    return values[:, None] if values.ndim == 2 else values.transpose(0, 2, 1)


def _last_step_input(fitted: Fitted, matrix: Array) -> Array:
    """Return rows of a design matrix as they reach the model, after a pipeline's earlier steps."""
    return fitted.last_step_input(matrix) if isinstance(fitted, FittedEstimator) else matrix


def _owners(fitted: Fitted) -> Array | None:
    """Return the matrix that maps a preprocessor's features to the design's columns, if any."""
    if isinstance(fitted, FittedEstimator) and fitted.preprocessor:
        return fitted.preprocessor.owners
    return None


def _in_place_of_cuml(explainer: str, fitted: Fitted, backend: Backend) -> str:
    """Return the explainer, or another if it is cuML's and would give wrong values unnoticed."""
    if explainer != "cuml":
        return explainer
    model = _explained_model(fitted)
    misread = library_of(model).misread_by_cuml(model)
    if misread is None:
        return explainer
    warn(f"cuML's SHAP values can be wrong for {misread}, so gpusel computes them itself.")
    return "xgboost" if warn_of_fault(fused_fault(backend)) else "fused"


def _tree_model(explainer: str, fitted: Fitted, matrix: Array) -> TreeModel | None:
    """Return the model ready for the fused kernel, if that is asked for and can take it."""
    if explainer != "fused":
        return None
    if fitted.view is not None:
        return compile_booster(fitted.view)
    return compile_estimator(fitted.model, matrix)


def _reduce_without_kernel(
    explainer: str, fitted: Fitted, reduce: Callable[[Explain], _Reduced]
) -> tuple[_Reduced, str]:
    """Return what `reduce` makes of the last step's values by another library, and its name."""
    view = fitted.view
    if view is not None and explainer in ("fused", "xgboost"):
        return reduce(contribs_explainer(view)), "xgboost"

    def explain(library_explain: _LibraryExplain, chunk: Array) -> Array:
        if view is not None and chunk.dtype == np.uint8:
            # Only XGBoost can be told which code marks a missing value.
            chunk = array_module(chunk).where(chunk == view.missing, np.float32(np.nan), chunk)
        return by_output(library_explain, chunk)

    if explainer == "cuml":
        try:
            return reduce(partial(explain, _cuml_explainer(fitted))), explainer
        except ValueError as error:
            # Only the finished trees tell: a deep one is fine if it repeats its columns.
            if "Tree depth" not in str(error):
                raise
        warn(
            "cuML cannot explain a tree with more than 31 columns on a path, so the shap library "
            "does, which is far slower. Give the model a max_depth of at most 31."
        )
    return reduce(partial(explain, _shap_explainer(fitted))), "shap"


def _explained_model(fitted: Fitted) -> Any:
    """Return the object that another library explains: a booster, or a pipeline's last step."""
    return fitted.view.booster if fitted.view else trained_step(fitted.model)


def _cuml_explainer(fitted: Fitted) -> _LibraryExplain:
    try:
        with keeping_the_pool():
            from cuml.explainer import TreeExplainer
    except ImportError as error:
        message = 'explainer="cuml" needs cuML: install gpusel[rapids13] or gpusel[rapids12].'
        raise ImportError(message) from error
    return TreeExplainer(model=_explained_model(fitted)).shap_values


def _shap_explainer(fitted: Fitted) -> _LibraryExplain:
    if isinstance(fitted, FittedEstimator) and hasattr(final_step(fitted.model), "coef_"):
        return _linear_explainer(fitted)
    model = _explained_model(fitted)
    return library_of(model).shap_values(model)


def _linear_explainer(fitted: FittedEstimator) -> _LibraryExplain:
    """Return the explainer of a linear model, which takes the columns to be independent.

    A SHAP value is then the coefficient times the value's distance from its training mean.
    """
    inputs = to_host(fitted.last_step_input(fitted.train.cells.T))
    means = np.average(inputs, axis=0, weights=to_host(fitted.train.rows.weights))
    coefficients = fitted.coefficients().T  # columns x outputs
    return lambda chunk: (to_host(chunk) - means)[:, :, None] * coefficients
