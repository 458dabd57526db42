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
from gpusel._models import mean_abs_shap as public
from gpusel._models import shap_sums
from tests.scripted import GOLDEN


def training_data(rng, n_rows=600, n_columns=20):
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y


def from_contribs(booster, X, weights=None, outputs="sum", **options):
    rows = xgboost.DMatrix(X, enable_categorical=True, **options)
    sizes = np.abs(booster.predict(rows, pred_contribs=True, strict_shape=True)[..., :-1])
    return np.average(getattr(sizes.astype(float), outputs)(axis=1), axis=0, weights=weights)


def assert_agree(found, expected):
    assert expected.max() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * expected.max())


@pytest.fixture
def fused_only(monkeypatch):
    monkeypatch.delattr(public, "contribs_sums")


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
    (X, y), params = training_data(rng), MODELS[name]
    y = {"binary:logistic": y > 0, "multi:softprob": np.digitize(y, [-1, 1])}.get(
        params.get("objective"), y
    )
    weights = rng.exponential(size=len(X))
    booster = xgboost.train(params, xgboost.DMatrix(X, y, weight=weights), 4)
    found = mean_abs_shap(
        booster, device.put(X), device.name, sample_weight=weights, outputs=outputs
    )
    assert_agree(found, from_contribs(booster, X, weights, outputs))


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
    X[rng.random(X.shape) < 0.2], unseen[rng.random(X.shape) < 0.2] = np.nan, np.nan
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
    predicted, row = booster.inplace_predict(X), X[40]

    def worth(known):
        return predicted[(X[:, known] == row[known]).all(axis=1)].mean(axis=0)

    values = np.zeros((4, 2))
    for order in map(list, itertools.permutations(range(4))):
        for place, column in enumerate(order):
            values[column] += (worth(order[: place + 1]) - worth(order[:place])) / math.factorial(4)
    assert_agree(mean_abs_shap(booster, row[None]), np.abs(values).sum(axis=1))


def test_reductions_over_outputs_are_the_references():
    golden = GOLDEN["multiclass_reduction"]
    values = np.transpose(golden["shap_rows_features_classes"], (0, 2, 1))
    for row_max, name in ((True, "powershap_max_then_mean"), (False, "borutashap_sum_then_mean")):
        assert (
            shap_sums.weighted_magnitudes(values, np.full(2, 0.5), row_max).tolist() == golden[name]
        )


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("case", ["dropout", "linear", "categories", "sparse"])
def test_the_rest_goes_to_pred_contribs_in_chunks(device, rng, monkeypatch, case):
    monkeypatch.setattr(shap_sums, "_CHUNK_CELLS", 2000)
    (X, y), weights = training_data(rng), rng.random(600)
    if case == "categories":
        X = (
            pd.DataFrame(X)
            .rename(columns=str)
            .assign(level=pd.Categorical(np.round(y) % 5 // 1).rename_categories(int))
        )
    elif case == "sparse":
        X = sparse.csr_matrix(np.nan_to_num(X))
    params = {"dropout": {"booster": "dart", "rate_drop": 0.5}, "linear": {"booster": "gblinear"}}
    booster = xgboost.train(params.get(case, {}), xgboost.DMatrix(X, y, enable_categorical=True), 4)
    before = booster.save_config()
    assert_agree(
        mean_abs_shap(booster, X, device.name, sample_weight=weights),
        from_contribs(booster, X, weights),
    )
    assert booster.save_config() == before


def test_a_tree_deeper_than_the_stack_goes_to_pred_contribs():
    X = np.eye(70, dtype=np.float32).repeat(2, axis=0)
    params = {"max_depth": 0, "grow_policy": "lossguide", "lambda": 0, "base_score": 0}
    booster = xgboost.train(params, xgboost.DMatrix(X, np.arange(140) // 2), 1)
    assert shap_sums.program_of(booster) is None
    assert_agree(mean_abs_shap(booster, X), from_contribs(booster, X))


def test_an_estimator_keeps_its_best_round_and_its_missing_value(device, rng, monkeypatch):
    monkeypatch.setattr(public, "_BLOCK_CELLS", 5000)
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
    for arguments, options, message in [
        (("model.json", X), {}, "XGBoost estimator or Booster"),
        ((xgboost.XGBRegressor(), X), {}, "fit"),
        ((model, X[:0]), {}, "no rows"),
        ((model, X[["a", "b"]]), {}, "trained on 3"),
        ((model, X[["b", "a", "c"]]), {}, "'b' where the model has 'a'"),
        ((model, X, "tpu"), {}, "device"),
        ((model, X), {"outputs": "mean"}, "outputs"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mean_abs_shap(*arguments, **options)
