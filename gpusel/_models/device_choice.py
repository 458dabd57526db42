"""The device that a model can be trained and explained on."""

from typing import Any

import xgboost

from gpusel._models.libraries import final_step, host_step_name, library_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._readers.base import Reader
from gpusel._warnings import warn


def device_for(model: Any, device: str, explainer: str, reader: Reader) -> str:
    """Narrow the user's `device` to what the model and the explainer can do.

    A `model` of None is gpusel's own learner. The result is still "auto" if any device will do.
    """
    library = library_of(model)
    if device == "cpu" and (library.needs_gpu or explainer == "cuml"):
        raise ValueError('cuML needs a GPU, but device="cpu" was given.')
    uses_cuml_on_device = library.needs_gpu or (library is XGBOOST and explainer == "cuml")
    if device == "auto" and uses_cuml_on_device:
        device = "cuda"
    if model is None:
        return device
    if library.uses_gpu_by_itself:
        host_step = host_step_name(model)
        if host_step and reader.device is not None and device != "cpu":
            warn(
                f"Each trial's columns are copied from the GPU, as {host_step} takes its data from "
                "the host. Use only cuML's own classes to keep them on the GPU."
            )
        return device

    if library is not XGBOOST or final_step(model) is not model:
        cause = f"{type(model).__name__} takes its data from the host"
        return _fall_back_to_cpu(device, reader, cause, remedy="Use an XGBoost or cuML model")

    device = _xgboost_device(model, device)
    if setting := _cpu_only_setting(model):
        cause = f"XGBoost has {setting} only on the CPU"
        return _fall_back_to_cpu(device, reader, cause, remedy="Leave that setting at its default")
    return device


def _xgboost_device(model: xgboost.XGBModel, device: str) -> str:
    """Reconcile the user's `device` with the one that an XGBoost model names.

    The user's choice wins. The model's settles "auto", and which GPU a plain "cuda" means.
    """
    models_device = (model.device or device).replace("gpu", "cuda")
    if device == "auto":
        return models_device

    is_same_kind = models_device[:3] == device[:3]  # These letters tell "cpu" from "cuda:1".
    if not is_same_kind:
        warn(f'device="{device}" overrides the model\'s own device="{model.device}".')
    if device == "cuda" and models_device.startswith("cuda"):
        return models_device
    return device


def _cpu_only_setting(model: xgboost.XGBModel) -> str | None:
    """Return, in words for a message, a way of growing trees that XGBoost has only on the CPU."""
    if model.booster == "gblinear":
        return None
    if updater := model.get_params().get("updater"):
        return None if "grow_gpu" in updater else f"updater={updater!r}"
    return "tree_method='exact'" if model.tree_method == "exact" else None


def _fall_back_to_cpu(device: str, reader: Reader, cause: str, remedy: str) -> str:
    """Return "cpu", unless a GPU was asked for. Warn if the table must be copied from one."""
    if device.startswith("cuda"):
        raise ValueError(
            f'device="{device}" cannot be honoured: {cause}. {remedy}, or pass device="cpu".'
        )
    if device == "auto" and reader.device is not None:
        warn(
            f"The table is copied from the GPU and selection runs on the CPU, as {cause}. "
            f'{remedy} to stay on the GPU, or pass device="cpu".'
        )
    return "cpu"
