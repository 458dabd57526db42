"""Tells which columns of a table really matter: Boruta, BorutaShap and PowerShap, on GPU or CPU.

Public are the names in `__all__` and `gpusel.compat`. Whatever starts with an underscore is not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusel._assess.evaluation import Evaluation, evaluate
    from gpusel._assess.stability import Stability, stability
    from gpusel._models.mean_abs_shap import mean_abs_shap
    from gpusel._selectors.boruta import Boruta, BorutaShap
    from gpusel._selectors.loading import load
    from gpusel._selectors.minimal import MinimalSet
    from gpusel._selectors.powershap import PowerShap
    from gpusel._selectors.shadow_fdr import ShadowFDR
    from gpusel._warnings import SelectionWarning

__version__ = "0.2.0"
__all__ = [
    "Boruta",
    "BorutaShap",
    "Evaluation",
    "MinimalSet",
    "PowerShap",
    "SelectionWarning",
    "ShadowFDR",
    "Stability",
    "evaluate",
    "load",
    "mean_abs_shap",
    "stability",
]

# Loaded on first use, so that `gpusel --help` need not wait for scikit-learn and XGBoost.
_HOMES = {
    "Boruta": "_selectors.boruta",
    "BorutaShap": "_selectors.boruta",
    "Evaluation": "_assess.evaluation",
    "evaluate": "_assess.evaluation",
    "load": "_selectors.loading",
    "MinimalSet": "_selectors.minimal",
    "PowerShap": "_selectors.powershap",
    "SelectionWarning": "_warnings",
    "ShadowFDR": "_selectors.shadow_fdr",
    "Stability": "_assess.stability",
    "stability": "_assess.stability",
    "mean_abs_shap": "_models.mean_abs_shap",
}


def __getattr__(name: str) -> Any:
    if name == "compat":
        return import_module("gpusel.compat")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusel' has no attribute {name!r}")
    return getattr(import_module(f"gpusel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
