"""cuML, which trains and explains on the GPU."""

from collections.abc import Callable
from typing import Any

from gpusel._models.libraries.base import Library, is_forest
from gpusel._types import Array


class CuML(Library):
    package = "cuml"
    needs_gpu = True
    label_kinds = ""  # it always gets the numbers of the classes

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
        return super().shap_values(model.as_sklearn())
