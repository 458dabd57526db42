"""Puts the doubles in place of the real libraries for one test."""

import json
import sys

import xgboost
from xgboost import collective

from gpusel._backend.cuda import CudaBackend
from tests.doubles import cudf, cuml, cupy


class SegmentationFault(BaseException):
    """Where the real library would end the process."""


def install_libraries(monkeypatch, rapids=True):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    # The host builds are no faster than the CPU's own kernels, so they get the same budget.
    monkeypatch.setattr(CudaBackend, "search_factor", 1)
    if rapids:
        modules = {"cudf": cudf, "cudf.pandas": cudf, "cuml": cuml, "cuml.explainer": cuml}
        for name, double in modules.items():
            monkeypatch.setitem(sys.modules, name, double)
    clear_logs()


def clear_logs():
    for log in (cupy.downloads, cupy.uploads, cupy.strided_uploads, cupy.launches, cupy.compiled):
        log.clear()
    cupy.allocators.clear()
    cudf.column_steps.clear()


def _unwrapped(value):
    if isinstance(value, cupy.ndarray):
        return value.memory
    if isinstance(value, cudf.DataFrame):
        return value.host
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def _gpu_of(data):
    if isinstance(data, cudf.DataFrame):
        return data._device
    return data.device.id if isinstance(data, cupy.ndarray) else None


def _ordinal(device):
    return None if device == "cpu" else int(device.partition(":")[2] or 0)


def _check_gpu(matrix, device):
    held_by = getattr(matrix, "gpu", None)
    if None not in (held_by, _ordinal(device)) and held_by != _ordinal(device):
        raise xgboost.core.XGBoostError("New device ordinal is different from previous one.")


def _check_training(params, device):
    grower = params.get("updater") or params.get("tree_method")
    if device != "cpu" and grower in ("exact", "grow_colmaker", "grow_quantile_histmaker"):
        raise xgboost.core.XGBoostError(f"The `{grower}` tree method is not supported on GPU.")
    if device != "cpu" and collective.is_distributed():
        own = cupy.cuda.runtime.getDeviceProperties(_ordinal(device))["uuid"]
        gpus = [collective.broadcast(own, rank) for rank in range(collective.get_world_size())]
        if len(set(gpus)) < len(gpus):
            raise xgboost.core.XGBoostError("Multiple processes running on same CUDA device.")


def pretend_xgboost_has_a_gpu(monkeypatch):
    """XGBoost takes the double's arrays and works on the CPU, but reports and fails as on a GPU."""

    def hand_off(owner, name):
        original = getattr(owner, name)

        def call(self, data, *arguments, **options):
            options = {key: _unwrapped(value) for key, value in options.items()}
            result = original(self, _unwrapped(data), *_unwrapped(arguments), **options)
            if name == "__init__":
                self.gpu = _gpu_of(data)
            return result if result is None or _gpu_of(data) is None else cupy.ndarray(result)

        monkeypatch.setattr(owner, name, call)

    hand_off(xgboost.DMatrix, "__init__")
    hand_off(xgboost.QuantileDMatrix, "__init__")
    hand_off(xgboost.Booster, "inplace_predict")
    hand_off(xgboost.XGBClassifier, "predict_proba")

    train = xgboost.train
    set_config = xgboost.config.set_config
    real = vars(xgboost.Booster).copy()

    def device_of(booster):
        return booster.attr("asked_for") or "cpu"

    def train_on_cpu(params, matrix, *arguments, **options):
        device = params.get("device") or "cpu"
        _check_gpu(matrix, device)
        _check_training(params, device)
        booster = train({**params, "device": "cpu"}, matrix, *arguments, **options)
        booster.set_attr(asked_for=device)
        return booster

    def reported_config(booster):
        config = json.loads(real["save_config"](booster))
        config["learner"]["generic_param"]["device"] = device_of(booster)
        return json.dumps(config)

    def set_param_on_cpu(booster, params, value=None):
        if isinstance(params, dict) and params.get("device"):
            booster.set_attr(asked_for=params["device"])
            params = {**params, "device": "cpu"}
        real["set_param"](booster, params, value)

    def predict(booster, data, *arguments, **options):
        _check_gpu(data, device_of(booster))
        if options.get("pred_contribs") and device_of(booster) != "cpu":
            if '"gblinear"' in booster.save_config():
                raise SegmentationFault
            cupy.downloads.append(4 * data.num_row() * data.num_col())
        return real["predict"](booster, data, *arguments, **options)

    def set_config_without_a_pool(**config):
        set_config(**{name: value for name, value in config.items() if "async" not in name})

    monkeypatch.setattr(xgboost, "train", train_on_cpu)
    monkeypatch.setattr(xgboost.sklearn, "train", train_on_cpu)
    monkeypatch.setattr(xgboost.config, "set_config", set_config_without_a_pool)
    monkeypatch.setattr(xgboost.Booster, "save_config", reported_config)
    monkeypatch.setattr(xgboost.Booster, "set_param", set_param_on_cpu)
    monkeypatch.setattr(xgboost.Booster, "predict", predict)
