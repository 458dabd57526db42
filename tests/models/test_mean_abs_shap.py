"""`mean_abs_shap` on XGBoost's models, against `pred_contribs` and Shapley's formula."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gpusel import mean_abs_shap
from gpusel._models import mean_abs_shap as mean_abs_shap_module
from gpusel._models import shap_sums
from tests.scripted import GOLDEN


def training_data(rng, n_rows=600, n_columns=20):
    """Return a table with missing values, and a target with an interaction."""
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y


def from_contribs(booster, X, weights=None, outputs="sum", **matrix_options):
    """Return what `mean_abs_shap` should, computed from XGBoost's full matrix of SHAP values."""
    matrix = xgboost.DMatrix(X, enable_categorical=True, **matrix_options)
    values = booster.predict(matrix, pred_contribs=True, strict_shape=True)[..., :-1]
    magnitudes = np.abs(values).astype(float)
    by_row = magnitudes.max(axis=1) if outputs == "max" else magnitudes.sum(axis=1)
    return np.average(by_row, axis=0, weights=weights)


def assert_agree(actual, expected):
    assert expected.max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * expected.max())


@pytest.fixture
def fused_only(monkeypatch):
    """Make any fall-back to `pred_contribs` an error."""
    monkeypatch.delattr(mean_abs_shap_module, "contribs_sums")


MODELS = {
    "stumps": {"max_depth": 1},
    "binary": {"objective": "binary:logistic"},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "forest": {"num_parallel_tree": 5, "subsample": 0.6, "colsample_bynode": 0.4},
    "forest of classes": {
        "objective": "multi:softprob",
        "num_class": 3,
        "num_parallel_tree": 2,
        "subsample": 0.7,
    },
    "deep": {"max_depth": 20},
    "leaf-wise": {"max_depth": 0, "max_leaves": 150, "grow_policy": "lossguide"},
    "pruned": {"tree_method": "exact", "gamma": 8},
    "absolute error": {"objective": "reg:absoluteerror"},
}


@pytest.mark.parametrize("outputs", ["sum", "max"])
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_pred_contribs(device, rng, fused_only, name, outputs):
    X, y = training_data(rng)
    params = MODELS[name]
    if params.get("objective") == "binary:logistic":
        y = y > 0
    elif params.get("objective") == "multi:softprob":
        y = np.digitize(y, [-1, 1])
    weights = rng.exponential(size=len(X))
    booster = xgboost.train(params, xgboost.DMatrix(X, y, weight=weights), 4)

    actual = mean_abs_shap(
        booster, device.put(X), device.name, sample_weight=weights, outputs=outputs
    )
    assert_agree(actual, from_contribs(booster, X, weights, outputs))


@given(
    seed=st.integers(0, 2**32),
    n_rows=st.integers(20, 300),
    n_columns=st.integers(1, 9),
    depth=st.integers(1, 12),
    levels=st.integers(2, 40),
)
def test_agrees_on_any_small_model(seed, n_rows, n_columns, depth, levels):
    rng = np.random.default_rng(seed)
    X, unseen = rng.integers(levels, size=(2, n_rows, n_columns)).astype(np.float32)
    X[rng.random(X.shape) < 0.2] = np.nan
    unseen[rng.random(X.shape) < 0.2] = np.nan
    booster = xgboost.train({"max_depth": depth}, xgboost.DMatrix(X, rng.normal(size=n_rows)), 3)
    assert_agree(mean_abs_shap(booster, unseen), from_contribs(booster, unseen))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_agrees_with_shapleys_own_formula(rng, fused_only, strategy):
    """On a full grid, a tree's cover-weighted expectation is the plain conditional mean."""
    if strategy == "multi_output_tree":
        pytest.importorskip("xgboost", "3.2")
    X = np.array(list(itertools.product(range(3), repeat=4)), np.float32)
    params = {"max_depth": 7, "multi_strategy": strategy}
    booster = xgboost.train(params, xgboost.DMatrix(X, rng.normal(size=(len(X), 2))), 2)
    predicted = booster.inplace_predict(X)
    row = X[40]

    def conditional_mean(known_columns):
        matches_row = (X[:, known_columns] == row[known_columns]).all(axis=1)
        return predicted[matches_row].mean(axis=0)

    values = np.zeros((4, 2))  # columns x outputs
    for order in map(list, itertools.permutations(range(4))):
        for position, column in enumerate(order):
            gain = conditional_mean(order[: position + 1]) - conditional_mean(order[:position])
            values[column] += gain / math.factorial(4)
    assert_agree(mean_abs_shap(booster, row[None]), np.abs(values).sum(axis=1))


def test_reductions_over_outputs_are_the_references():
    golden = GOLDEN["multiclass_reduction"]
    values = np.transpose(golden["shap_rows_features_classes"], (0, 2, 1))
    weights = np.full(2, 0.5)

    by_largest = shap_sums.weighted_magnitudes(values, weights, row_max=True)
    assert by_largest.tolist() == golden["powershap_max_then_mean"]
    by_sum = shap_sums.weighted_magnitudes(values, weights, row_max=False)
    assert by_sum.tolist() == golden["borutashap_sum_then_mean"]


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("case", ["dropout", "linear", "categories", "sparse"])
def test_the_rest_goes_to_pred_contribs_in_chunks(device, rng, monkeypatch, case):
    monkeypatch.setattr(shap_sums, "_CHUNK_CELLS", 2000)
    X, y = training_data(rng)
    weights = rng.random(600)
    params = {}
    if case == "dropout":
        params = {"booster": "dart", "rate_drop": 0.5}
    elif case == "linear":
        params = {"booster": "gblinear"}
    elif case == "categories":
        level = pd.Categorical(np.round(y) % 5 // 1).rename_categories(int)
        X = pd.DataFrame(X).rename(columns=str).assign(level=level)
    elif case == "sparse":
        X = sparse.csr_matrix(np.nan_to_num(X))
    booster = xgboost.train(params, xgboost.DMatrix(X, y, enable_categorical=True), 4)
    config_before = booster.save_config()

    actual = mean_abs_shap(booster, X, device.name, sample_weight=weights)
    assert_agree(actual, from_contribs(booster, X, weights))
    assert booster.save_config() == config_before


def test_a_tree_deeper_than_the_stack_goes_to_pred_contribs():
    X = np.eye(70, dtype=np.float32).repeat(2, axis=0)
    params = {"max_depth": 0, "grow_policy": "lossguide", "lambda": 0, "base_score": 0}
    booster = xgboost.train(params, xgboost.DMatrix(X, np.arange(140) // 2), 1)
    assert shap_sums.program_of(booster) is None
    assert_agree(mean_abs_shap(booster, X), from_contribs(booster, X))


def test_an_estimator_keeps_its_best_round_and_its_missing_value(device, rng, monkeypatch):
    monkeypatch.setattr(mean_abs_shap_module, "_BLOCK_CELLS", 5000)
    X, y = training_data(rng)
    X = pd.DataFrame(np.nan_to_num(X, nan=-9.9)).add_prefix("c")
    model = xgboost.XGBRegressor(early_stopping_rounds=5, missing=-9.9)
    model.fit(X[:400], y[:400], eval_set=[(X[400:], y[400:])], verbose=False)

    expected = from_contribs(model.get_booster()[: model.best_iteration + 1], X, missing=-9.9)
    assert_agree(mean_abs_shap(model, device.put_frame(X)), expected)


def test_a_model_without_splits_gives_zeros(device, rng):
    X, y = training_data(rng)
    booster = xgboost.train({"gamma": 1e9}, xgboost.DMatrix(X, y), 2)
    assert mean_abs_shap(booster, X, device.name).tolist() == [0] * 20


def test_bad_input_names_its_cause(rng):
    X, y = training_data(rng, n_columns=3)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    model = xgboost.XGBRegressor(n_estimators=1).fit(X, y)

    for bad_arguments, message in [
        ({"model": "model.json"}, "XGBoost estimator or Booster"),
        ({"model": xgboost.XGBRegressor()}, "fit"),
        ({"X": X[:0]}, "no rows"),
        ({"X": X[["a", "b"]]}, "trained on 3"),
        ({"X": X[["b", "a", "c"]]}, "'b' where the model has 'a'"),
        ({"device": "tpu"}, "device"),
        ({"outputs": "mean"}, "outputs"),
    ]:
        arguments = {"model": model, "X": X} | bad_arguments
        with pytest.raises((ValueError, TypeError), match=message):
            mean_abs_shap(**arguments)
