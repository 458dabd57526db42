"""Decides on which devices a model can be trained."""

from typing import Any

import xgboost

from gpusel._models.libraries.families import Family, family_of, final_step
from gpusel._table.source import Source
from gpusel._warnings import warn


def host_only_setting(model: xgboost.XGBModel) -> str | None:
    """A way of growing trees that XGBoost has only on the CPU."""
    if model.booster == "gblinear":
        return None
    if updater := model.get_params().get("updater"):
        return None if "grow_gpu" in updater else f"updater={updater!r}"
    return "tree_method='exact'" if model.tree_method == "exact" else None


def device_for(model: Any, device: str, explainer: str, source: Source) -> str:
    """Narrow `device` to what the model and the explainer can do; None is gpusel's own model."""
    family = Family.XGBOOST if model is None else family_of(model)
    if device == "cpu" and (family is Family.CUML or explainer == "cuml"):
        raise ValueError('cuML needs a GPU, but device="cpu" was given.')
    if family is Family.CUML or (family is Family.XGBOOST and explainer == "cuml"):
        device = "cuda" if device == "auto" else device
    if family is Family.CUML or model is None:
        return device
    if family is not Family.XGBOOST or final_step(model) is not model:
        cause = f"{type(model).__name__} takes its data from the host"
        return _on_host(device, source, cause, "Use an XGBoost or cuML model")
    device = _xgboost_device(model, device)
    if setting := host_only_setting(model):
        cause = f"XGBoost has {setting} only on the CPU"
        return _on_host(device, source, cause, "Leave that setting at its default")
    return device


def _on_host(device: str, source: Source, cause: str, remedy: str) -> str:
    if device.startswith("cuda"):
        message = f'device="{device}" cannot be honoured: {cause}. {remedy}, or pass device="cpu".'
        raise ValueError(message)
    if device == "auto" and source.device is not None:
        warn(
            f"The table is copied from the GPU and selection runs on the CPU, as {cause}. "
            f'{remedy} to stay on the GPU, or pass device="cpu".'
        )
    return "cpu"


def _xgboost_device(model: xgboost.XGBModel, device: str) -> str:
    own = (model.device or device).replace("gpu", "cuda")
    if device != "auto" and own[:3] != device[:3]:
        message = f'device="{device}" overrides the model\'s own device="{model.device}".'
        warn(message)
    return own if device == "auto" or (device == "cuda" and own.startswith("cuda")) else device
