"""Mean absolute SHAP values of a trial's model, by each of the four explainers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusel._backend.base import Backend, Device
from gpusel._backend.containers import array_module, to_host
from gpusel._importance.booster_shap import ShapSums, chunked_sums, contribs_sums, fused_sums
from gpusel._learners.base import Fitted
from gpusel._learners.estimator import FittedEstimator
from gpusel._learners.families import Family, family_of, final_step
from gpusel._probes import Design
from gpusel._types import Array

EXPLAINERS = ("auto", "fused", "xgboost", "cuml", "shap")


def choose_explainer(explainer: str, model: Any, device: Device) -> str:
    """None is gpusel's own model."""
    family = Family.XGBOOST if model is None else family_of(model)
    if explainer == "auto":
        by_family = {Family.XGBOOST: device.default_explainer, Family.CUML: "cuml"}
        return by_family.get(family, "shap")
    if explainer in ("fused", "xgboost") and family is not Family.XGBOOST:
        raise ValueError(
            f'explainer="{explainer}" needs an XGBoost model, not {type(model).__name__}.'
        )
    return explainer


def shap_sums(
    explainer: str, fitted: Fitted, design: Design, row_max: bool, backend: Backend
) -> ShapSums:
    matrix, weights, view = design.cells.T, design.rows.weights, fitted.view
    if isinstance(fitted, FittedEstimator):
        matrix = fitted.last_step_input(matrix)
    if view is not None and explainer == "fused":
        return fused_sums(view, matrix, weights, row_max, backend)
    if view is not None and explainer == "xgboost":
        return contribs_sums(view, matrix, weights, row_max)
    values_of = _cuml_values(fitted) if explainer == "cuml" else _library_values(fitted)

    def explain(chunk: Array) -> Array:
        if chunk.dtype == np.uint8 and view is not None:
            chunk = array_module(chunk).where(chunk == view.missing, np.float32(np.nan), chunk)
        values = values_of(chunk)
        return values[:, None] if values.ndim == 2 else values.transpose(0, 2, 1)

    return chunked_sums(explain, matrix, weights, row_max)


def _cuml_values(fitted: Fitted) -> Callable[[Array], Array]:
    try:
        from cuml.explainer import TreeExplainer
    except ImportError as error:
        message = 'explainer="cuml" needs cuML: install gpusel[rapids13] or gpusel[rapids12].'
        raise ImportError(message) from error
    model = fitted.view.booster if fitted.view else final_step(fitted.model)
    return TreeExplainer(model=model).shap_values


def _library_values(fitted: Fitted) -> Callable[[Array], Array]:
    import shap

    model: Any = fitted.view.booster if fitted.view else final_step(fitted.model)
    if family_of(model) is Family.CUML:
        model = model.as_sklearn()
    if isinstance(fitted, FittedEstimator) and hasattr(final_step(fitted.model), "coef_"):
        return _linear_values(fitted)
    try:
        trees = shap.TreeExplainer(model)
    except ValueError as error:
        raise TypeError(
            f"shap cannot explain model {type(model).__name__} ({error}). Use "
            'importance="model", importance="permutation" or a function.'
        ) from error
    return lambda chunk: trees.shap_values(to_host(chunk), check_additivity=False)


def _linear_values(fitted: FittedEstimator) -> Callable[[Array], Array]:
    import shap

    inputs = to_host(fitted.last_step_input(fitted.train.cells.T))
    # Independent columns' SHAP values depend on the background only through its mean.
    mean = np.average(inputs, axis=0, weights=fitted.train.rows.weights)
    background = shap.maskers.Independent(mean[None])
    linear = shap.LinearExplainer(final_step(fitted.model), background)
    return lambda chunk: linear.shap_values(to_host(chunk))
