"""Some of cuML's classes and its proxies, over scikit-learn, XGBoost and shap."""

import copy
import json

import numpy as np
import xgboost
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone

from tests.doubles import cupy

_LEVELS_IN_A_WORD = 32


def _values(X):
    return X.memory if isinstance(X, cupy.ndarray) else X


def _placed_like(X, values):
    """cuML answers on the device that its input came from."""
    return cupy.ndarray(values) if isinstance(X, cupy.ndarray) else values


class RandomForestClassifier(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.ensemble"

    def __init__(self, n_estimators=100, max_depth=None, random_state=None):
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.random_state = random_state

    def fit(self, X, y, sample_weight=None):
        self._forest = ensemble.RandomForestClassifier(**self.get_params())
        self._forest.fit(_values(X), y, sample_weight)
        self.feature_importances_ = self._forest.feature_importances_
        self.n_features_in_ = X.shape[1]
        return self

    def predict_proba(self, X):
        return _placed_like(X, self._forest.predict_proba(_values(X)))

    def as_sklearn(self):
        """The trees keep the counts of their rows, and lose their weights and impurities."""
        exported = copy.deepcopy(self._forest)
        for estimator in exported.estimators_:
            tree = estimator.tree_
            tree.n_node_samples[:] = tree.weighted_n_node_samples.round()
            tree.weighted_n_node_samples[:] = np.nan
            tree.impurity[:] = np.nan
        return exported


class LogisticRegression(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.linear_model"
    coef_ = None  # cuML declares it on the class

    def fit(self, X, y, sample_weight=None):
        self._model = linear_model.LogisticRegression().fit(_values(X), y, sample_weight)
        self.coef_ = _placed_like(X, self._model.coef_)
        return self

    def as_sklearn(self):
        return self._model


class MaxAbsScaler(TransformerMixin, BaseEstimator):
    __module__ = "cuml.preprocessing"

    def fit(self, X, y=None):
        self.scale_ = np.abs(_values(X)).max(axis=0)
        return self

    def transform(self, X):
        return _placed_like(X, _values(X) / self.scale_)


class _Proxy(BaseEstimator):
    """What `cuml.accel` hands out for a class of scikit-learn's, of which it is no subclass."""

    __module__ = "cuml.accel.estimator_proxy"

    def __init__(self, **params):
        self._cpu = self._cpu_class(**params)
        self._gpu = None

    def get_params(self, deep=True):
        return self._cpu.get_params(deep)

    def set_params(self, **params):
        self._cpu.set_params(**params)
        return self

    def __sklearn_clone__(self):
        return type(self)(**clone(self._cpu).get_params())

    def __sklearn_tags__(self):
        return self._cpu.__sklearn_tags__()

    def __sklearn_is_fitted__(self):
        return hasattr(self._cpu, "n_features_in_")

    def fit(self, X, y, sample_weight=None):
        if np.isnan(_values(X)).any():  # cuML cannot take these, so scikit-learn does.
            self._cpu.fit(_values(X), y, sample_weight)
            return self
        params = {name: getattr(self._cpu, name) for name in self._gpu_class().get_params()}
        self._gpu = self._gpu_class(**params).fit(X, y, sample_weight)
        self._cpu = self._gpu.as_sklearn()
        return self

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._cpu, name)


def accelerated(cpu_class):
    """Return the proxy class for scikit-learn's RandomForestClassifier or LogisticRegression."""
    name = cpu_class.__name__
    module = cpu_class.__module__.rpartition(".")[0]
    members = {"__module__": module, "_cpu_class": cpu_class, "_gpu_class": globals()[name]}
    return type(name, (_Proxy,), members)


class KNeighborsClassifier(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.neighbors"

    def fit(self, X, y):
        raise AssertionError("training began")


def _most_columns_on_a_path(tree, node=0, above=frozenset()):
    if tree.children_left[node] < 0:
        return len(above)
    children = (tree.children_left, tree.children_right)
    columns = above | {tree.feature[node]}
    return max(_most_columns_on_a_path(tree, side[node], columns) for side in children)


class TreeExplainer:
    def __init__(self, *, model):
        if isinstance(model, xgboost.Booster):
            learner = json.loads(model.save_config())["learner"]
            if learner["gradient_booster"]["name"] == "gblinear":
                raise RuntimeError("Only GBTree or DART boosters are currently supported.")
            if learner["learner_model_param"]["num_target"] != "1":
                raise NotImplementedError("TreeExplainer does not support multi-target models")
        elif not isinstance(model, RandomForestClassifier | ensemble.RandomForestClassifier):
            raise ValueError(f"Unrecognized model object type: {type(model)}")
        self._model = model

    def shap_values(self, X):
        """Rows x columns, or rows x columns x classes."""
        assert X.dtype.kind == "f", "byte codes would hide their missing values"
        if isinstance(self._model, xgboost.Booster):
            return _placed_like(X, _booster_values(self._model, _values(X)))
        import shap

        forest = getattr(self._model, "_forest", self._model)
        if max(_most_columns_on_a_path(each.tree_) for each in forest.estimators_) > 31:
            raise ValueError("Tree depth must be < 32")
        return _placed_like(X, shap.TreeExplainer(forest).shap_values(_values(X)))


def _booster_values(booster, X):
    """Like cuML, this gives wrong values without a word for parallel trees and for many levels."""
    dump = json.loads(booster.save_raw("json"))
    trees = dump["learner"]["gradient_booster"]["model"]
    n_classes = max(trees["tree_info"]) + 1
    trees["tree_info"] = [number % n_classes for number in range(len(trees["trees"]))]
    as_read = xgboost.Booster(model_file=bytearray(json.dumps(dump).encode()))

    # For a level past the first word, cuML may read any memory. Here it reads that word again.
    types = booster.feature_types
    X = np.where(np.equal(types or "q", "c"), X % _LEVELS_IN_A_WORD, X)
    matrix = xgboost.DMatrix(X, feature_types=types, enable_categorical=True)
    values = as_read.predict(matrix, pred_contribs=True)[..., :-1]
    return values if values.ndim == 2 else values.transpose(0, 2, 1)
