"""cuML, which trains and explains on the GPU, and the proxies of ``cuml.accel``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusel._models.libraries.base import Library, is_forest
from gpusel._models.libraries.parsed_trees import ParsedTrees
from gpusel._models.libraries.scikit_learn import ScikitLearn
from gpusel._types import Array


class CuML(Library):
    package = "cuml"
    needs_gpu = True
    uses_gpu_by_itself = True
    takes_device_arrays = True
    label_kinds = ""  # it always gets the numbers of the classes

    def can_parse(self, model: Any) -> bool:
        return is_forest(model)

    def parse_trees(self, model: Any) -> ParsedTrees | None:
        return ScikitLearn().parse_trees(_exported(model))

    def default_explainer(self, model: Any) -> str:
        return "cuml" if is_forest(model) else "shap"

    def check_has_shap(self, model: Any) -> None:
        is_linear = hasattr(type(model), "coef_") and getattr(model, "kernel", "linear") == "linear"
        if not (is_forest(model) or is_linear):
            raise TypeError(
                f"Of cuML's models, only forests and linear ones have SHAP values, and "
                f'{type(model).__name__} is neither. Use importance="permutation" or a function.'
            )

    def shap_values(self, model: Any) -> Callable[[Array], Array]:
        """Explain the model's scikit-learn equivalent, which the shap library knows."""
        return super().shap_values(_exported(model))


class CuMLAccel(ScikitLearn):
    """Under ``cuml.accel``, scikit-learn's classes are proxies, with its parameters and inputs.

    Each fit trains a model of cuML's, or one of scikit-learn's for data that cuML cannot take.
    """

    package = "cuml.accel"
    uses_gpu_by_itself = True

    def without_proxy(self, model: Any) -> Any:
        """Use private names, as a proxy's own copy of a forest has NaN for its importances."""
        return model._cpu if model._gpu is None else model._gpu

    def can_parse(self, model: Any) -> bool:
        return super().can_parse(model._cpu)


def _exported(forest: Any) -> Any:
    """Return a forest of cuML's as one of scikit-learn's, with all that its SHAP values need."""
    exported = forest.as_sklearn()
    for estimator in exported.estimators_:
        tree = estimator.tree_
        # cuML gives only the counts of the rows, and their weights come out as NaN.
        tree.weighted_n_node_samples[:] = tree.n_node_samples
        # cuML splits at values of the data, which scikit-learn rounds before it compares them.
        tree.threshold[:] = tree.threshold.astype(np.float32)
    return exported
