"""Puts the doubles in place of the real libraries for one test."""

import json
import sys

import xgboost

from tests.doubles import cudf, cuml, cupy


def install_libraries(monkeypatch):
    modules = {
        "cupy": cupy,
        "cudf": cudf,
        "cudf.pandas": cudf,
        "cuml": cuml,
        "cuml.explainer": cuml,
    }
    for name, double in modules.items():
        monkeypatch.setitem(sys.modules, name, double)
    for log in (cupy.downloads, cupy.uploads, cupy.launches):
        log.clear()


def _unwrapped(value):
    if isinstance(value, cupy.ndarray):
        return value.memory
    if isinstance(value, cudf.DataFrame):
        return value.host
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def pretend_xgboost_has_a_gpu(monkeypatch):
    """XGBoost takes the double's arrays, trains on the CPU, and reports the device asked for."""

    def hand_off(owner, name, returns_array=False):
        original = getattr(owner, name)

        def call(*arguments, **options):
            on_device = any(isinstance(value, cupy.ndarray) for value in arguments)
            options = {key: _unwrapped(value) for key, value in options.items()}
            result = original(*_unwrapped(arguments), **options)
            return cupy.ndarray(result) if returns_array and on_device else result

        monkeypatch.setattr(owner, name, call)

    for owner in (xgboost.DMatrix, xgboost.QuantileDMatrix):
        hand_off(owner, "__init__")
    hand_off(xgboost.Booster, "inplace_predict", returns_array=True)
    hand_off(xgboost.XGBClassifier, "predict_proba", returns_array=True)

    train, save_config, set_param = (
        xgboost.train,
        xgboost.Booster.save_config,
        xgboost.Booster.set_param,
    )

    def train_on_cpu(params, *arguments, **options):
        booster = train({**params, "device": "cpu"}, *arguments, **options)
        booster.set_attr(asked_for=params.get("device") or "cpu")
        return booster

    def reported_config(booster):
        config = json.loads(save_config(booster))
        config["learner"]["generic_param"]["device"] = booster.attr("asked_for") or "cpu"
        return json.dumps(config)

    def set_param_on_cpu(booster, params, value=None):
        if isinstance(params, dict) and "device" in params:
            params = {**params, "device": "cpu"}
        set_param(booster, params, value)

    monkeypatch.setattr(xgboost, "train", train_on_cpu)
    monkeypatch.setattr(xgboost.sklearn, "train", train_on_cpu)
    monkeypatch.setattr(xgboost.Booster, "save_config", reported_config)
    monkeypatch.setattr(xgboost.Booster, "set_param", set_param_on_cpu)
