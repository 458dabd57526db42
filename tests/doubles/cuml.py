"""cuML's forest and TreeExplainer, over scikit-learn, XGBoost and shap."""

import xgboost
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin

from tests.doubles import cupy


class RandomForestClassifier(ClassifierMixin, BaseEstimator):
    __module__ = "cuml.ensemble"

    def __init__(self, n_estimators=100, max_depth=None, random_state=None):
        self.n_estimators, self.max_depth, self.random_state = n_estimators, max_depth, random_state

    def fit(self, X, y, sample_weight=None):
        self._forest = ensemble.RandomForestClassifier(**self.get_params())
        self._forest.fit(X.memory, y, sample_weight)
        self.feature_importances_ = self._forest.feature_importances_
        return self

    def predict_proba(self, X):
        return cupy.ndarray(self._forest.predict_proba(X.memory))

    def as_sklearn(self):
        return self._forest


class TreeExplainer:
    def __init__(self, *, model):
        self._model = model

    def shap_values(self, X):
        """Rows x columns, or rows x columns x classes, on the device."""
        assert X.dtype.kind == "f", "byte codes would hide their missing values"
        if isinstance(self._model, xgboost.Booster):
            values = self._model.predict(xgboost.DMatrix(X.memory), pred_contribs=True)[..., :-1]
            return cupy.ndarray(values if values.ndim == 2 else values.transpose(0, 2, 1))
        import shap

        return cupy.ndarray(shap.TreeExplainer(self._model.as_sklearn()).shap_values(X.memory))
