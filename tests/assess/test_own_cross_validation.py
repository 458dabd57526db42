"""A user's model is scored as its owner would score it, with its categories as categories."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier, XGBRegressor

import gpusel
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def shops(n_rows=600):
    """Return a table in which neighbouring shops have opposite effects, and a score."""
    rng = np.random.default_rng(0)
    shop = rng.integers(30, size=n_rows)
    size = rng.integers(3, size=n_rows)
    names = np.char.add("shop ", np.arange(10, 41).astype(str))
    X = pd.DataFrame(
        {
            "price": rng.normal(size=n_rows),
            "shop": pd.Categorical(names[shop], rng.permutation(names)),
            "constant": 1,
            "size": pd.Categorical.from_codes(size, ["small", "medium", "large"], ordered=True),
            "noise": rng.normal(size=n_rows),
        }
    )
    return X, X["price"] + 2 * (shop % 2) + (size == 1) + rng.normal(size=n_rows)


QUIET = {"silent": True, "allow_writing_files": False, "thread_count": 1}
MODELS = {
    "LightGBM": lambda: LGBMClassifier(
        n_estimators=8, colsample_bytree=0.6, min_data_per_group=5, verbose=-1, n_jobs=1
    ),
    "XGBoost": lambda: XGBClassifier(
        n_estimators=8, enable_categorical=True, subsample=0.7, random_state=3, n_jobs=1
    ),
    "CatBoost": lambda: CatBoostClassifier(iterations=8, cat_features=("shop", "size"), **QUIET),
    "histogram boosting": lambda: HistGradientBoostingClassifier(max_iter=8),
    "a search": lambda: GridSearchCV(MODELS["LightGBM"](), {"num_leaves": [3, 6]}, cv=2),
    "a pipeline": lambda: make_pipeline(
        make_column_transformer(
            (OneHotEncoder(sparse_output=False), ["shop", "size"]), remainder="passthrough"
        ),
        RandomForestClassifier(5, random_state=1),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_score_of_all_columns_is_that_of_cross_val_score(name):
    X, score = shops()
    if name != "CatBoost":  # It takes no missing category.
        X.loc[::17, "shop"] = np.nan
    y = score > 1.3
    options = {"scoring": "neg_log_loss", "cv": StratifiedKFold(2, shuffle=True, random_state=0)}
    evaluation = gpusel.evaluate(quick(n_trials=1), X, y, model=MODELS[name](), **options)
    expected = cross_val_score(MODELS[name](), X, y, **options)
    np.testing.assert_allclose(evaluation.folds["score_all"], expected, rtol=1e-6)


def test_catboost_is_told_of_text_and_categories_that_it_was_not_given():
    X, score = shops()
    options = {"scoring": "roc_auc", "cv": StratifiedKFold(2)}
    model = CatBoostClassifier(iterations=8, **QUIET)
    as_text = X.astype({"shop": str})
    evaluation = gpusel.evaluate(quick(n_trials=1), as_text, score > 1.3, model=model, **options)
    expected = cross_val_score(MODELS["CatBoost"](), X, score > 1.3, **options)
    assert evaluation.score_all == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(n_estimators=3, num_leaves=4, learning_rate=0.7, min_data_per_group=5),
        XGBRegressor(n_estimators=3, max_depth=2, learning_rate=0.7),
    ],
)
def test_a_minimal_set_sees_what_a_category_is_worth_to_shallow_trees(model):
    """Such trees get next to nothing from thirty numbered levels whose effects alternate."""
    X, y = shops()
    selector = gpusel.MinimalSet(model, screen=None, n_features=2, cv=3, random_state=0)
    selector.fit(X.astype({"shop": str}), y)
    assert selector.selected_ == ["price", "shop"]
    assert selector.path_["score"].iloc[-1] > 0.45
