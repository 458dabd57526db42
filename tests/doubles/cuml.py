"""Three of cuML's models and its TreeExplainer, over scikit-learn, XGBoost and shap."""

import json

import xgboost
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin

from tests.doubles import cupy


class RandomForestClassifier(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.ensemble"

    def __init__(self, n_estimators=100, max_depth=None, random_state=None):
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.random_state = random_state

    def fit(self, X, y, sample_weight=None):
        self._forest = ensemble.RandomForestClassifier(**self.get_params())
        self._forest.fit(X.memory, y, sample_weight)
        self.feature_importances_ = self._forest.feature_importances_
        return self

    def predict_proba(self, X):
        return cupy.ndarray(self._forest.predict_proba(X.memory))

    def as_sklearn(self):
        return self._forest


class LogisticRegression(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.linear_model"
    coef_ = None  # cuML declares it on the class

    def fit(self, X, y):
        self.coef_ = cupy.ndarray(linear_model.LogisticRegression().fit(X.memory, y).coef_)
        return self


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
        elif not isinstance(model, RandomForestClassifier):
            raise ValueError(f"Unrecognized model object type: {type(model)}")
        self._model = model

    def shap_values(self, X):
        """Rows x columns, or rows x columns x classes, on the device."""
        assert X.dtype.kind == "f", "byte codes would hide their missing values"
        if isinstance(self._model, xgboost.Booster):
            values = self._model.predict(xgboost.DMatrix(X.memory), pred_contribs=True)[..., :-1]
            return cupy.ndarray(values if values.ndim == 2 else values.transpose(0, 2, 1))
        import shap

        forest = self._model.as_sklearn()
        if max(_most_columns_on_a_path(each.tree_) for each in forest.estimators_) > 31:
            raise ValueError("Tree depth must be < 32")
        return cupy.ndarray(shap.TreeExplainer(forest).shap_values(X.memory))
