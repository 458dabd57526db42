import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from xgboost import XGBClassifier

from gpusel import BorutaShap, ConditionalFDR, MinimalSet, PowerShap, ShadowFDR
from tests.tables import SELECTORS, make_frame, quick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ALL_SELECTORS = [*SELECTORS, MinimalSet, ConditionalFDR]

# docs/reference/scikit-learn.md explains each.
DEPARTURES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "each copy of a row gets its own shadow value, and its own place in a split",
)


def cheap(kind):
    """Return a quick selector that selects something, so no check passes on an empty table."""
    if kind is MinimalSet:
        return quick(kind, screen=None, n_features=2, cv=2)
    if kind is ConditionalFDR:
        return quick(kind, given=[0], cv=2)
    if kind is PowerShap:
        return quick(kind, n_trials=2, alpha=0.99)
    if kind is ShadowFDR:
        return quick(kind, n_trials=2, fdr=0.9, screens=False)
    return quick(kind, n_trials=2, rough_fix=True, percentile=0)


def cheap_on_frames(kind):
    """Return `cheap(kind)` for checks that also fit on frames, where a position is no name."""
    if kind is ConditionalFDR:
        return quick(kind, given="others", fdr=0.99, cv=2)
    return cheap(kind)


@estimator_checks.parametrize_with_checks(
    [cheap(kind) for kind in ALL_SELECTORS],
    expected_failed_checks=lambda selector: (
        {} if isinstance(selector, ConditionalFDR) else DEPARTURES
    ),
)
def test_standard_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ALL_SELECTORS)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
    ],
)
def test_checks_that_the_standard_set_leaves_out(kind, check):
    getattr(estimator_checks, check)(kind.__name__, cheap_on_frames(kind))


@pytest.mark.parametrize("kind", ALL_SELECTORS)
@pytest.mark.parametrize(
    "check", ["check_set_output_transform_pandas", "check_global_output_transform_pandas"]
)
def test_pandas_output_departs_only_for_a_frame_after_a_fit_on_an_array(kind, check):
    """There the check expects the frame's own names to be lost even without `set_output`."""
    with pytest.raises(AssertionError, match=r"fit\.transform/array/df"):
        getattr(estimator_checks, check)(kind.__name__, cheap_on_frames(kind))


@pytest.mark.parametrize("kind", ALL_SELECTORS)
def test_pandas_output_after_a_fit_on_an_array_keeps_a_frames_index(kind):
    X, y = make_frame()
    X.index += 10
    selector = quick(kind).set_output(transform="pandas").fit(X.to_numpy(), y)
    expected = X.loc[:, selector.support_].set_axis(selector.get_feature_names_out(), axis=1)
    pd.testing.assert_frame_equal(selector.transform(X), expected)
    pd.testing.assert_frame_equal(selector.transform(X.to_numpy()), expected.reset_index(drop=True))


def test_grid_search_routes_weights_and_groups(monkeypatch):
    X, y = make_frame()
    seen = []
    fit = BorutaShap.fit

    def recording(self, X, y, sample_weight=None, groups=None):
        seen.append((len(X), len(sample_weight), len(groups)))
        return fit(self, X, y, sample_weight, groups)

    with sklearn.config_context(enable_metadata_routing=True):
        selector = quick(cv=GroupKFold(3)).set_fit_request(sample_weight=True, groups=True)
        model = LogisticRegression().set_fit_request(sample_weight=False)
        monkeypatch.setattr(BorutaShap, "fit", recording)
        pipeline = make_pipeline(selector, model).set_output(transform="pandas")
        search = GridSearchCV(
            pipeline,
            {"borutashap__percentile": [99, 100]},
            cv=GroupKFold(2),
            scoring=lambda model, X, y: model.score(X, y),
        )
        search.fit(X, y, sample_weight=1 + y, groups=np.arange(400) % 50)
    assert seen == [(200, 200, 200)] * 4 + [(400, 400, 400)]
    assert list(search.best_estimator_[-1].feature_names_in_) == ["a", "b", "c"]


def test_clone_pickle_and_set_params_with_a_splitter():
    X, y = make_frame()
    groups = np.arange(400) % 50
    selector = quick(PowerShap, cv=GroupKFold(3), n_trials=4)
    history = selector.fit(X, y, groups=groups).history_
    for twin in (clone(selector), pickle.loads(pickle.dumps(selector))):
        pd.testing.assert_frame_equal(twin.fit(X, y, groups=groups).history_, history)
    assert selector.model is None
    selector.set_params(model=XGBClassifier(n_estimators=2))
    assert not selector.fit(X, y, groups=groups).history_.equals(history)
