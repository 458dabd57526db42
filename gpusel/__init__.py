"""Feature selection: finds which columns of a table matter for a target, on the CPU or a GPU.

The names in `__all__` and `gpusel.compat` are public. Any that starts with an underscore is not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusel._assess.evaluation import Evaluation as Evaluation
    from gpusel._assess.evaluation import evaluate as evaluate
    from gpusel._assess.stability import Stability as Stability
    from gpusel._assess.stability import stability as stability
    from gpusel._each.associations import Associations as Associations
    from gpusel._each.select import select_each as select_each
    from gpusel._models.mean_abs_shap import mean_abs_shap as mean_abs_shap
    from gpusel._selectors.boruta import Boruta as Boruta
    from gpusel._selectors.boruta import BorutaShap as BorutaShap
    from gpusel._selectors.conditional import ConditionalFDR as ConditionalFDR
    from gpusel._selectors.loading import load as load
    from gpusel._selectors.minimal import MinimalSet as MinimalSet
    from gpusel._selectors.powershap import PowerShap as PowerShap
    from gpusel._selectors.shadow_fdr import ShadowFDR as ShadowFDR
    from gpusel._user_table import Table as Table
    from gpusel._warnings import SelectionWarning as SelectionWarning

__version__ = "0.3.0"

# Each public name is imported on first use, so that `gpusel --help` need not wait for scikit-learn
# and XGBoost.
_MODULE_OF = {
    "Associations": "gpusel._each.associations",
    "Boruta": "gpusel._selectors.boruta",
    "BorutaShap": "gpusel._selectors.boruta",
    "ConditionalFDR": "gpusel._selectors.conditional",
    "Evaluation": "gpusel._assess.evaluation",
    "MinimalSet": "gpusel._selectors.minimal",
    "PowerShap": "gpusel._selectors.powershap",
    "SelectionWarning": "gpusel._warnings",
    "ShadowFDR": "gpusel._selectors.shadow_fdr",
    "Stability": "gpusel._assess.stability",
    "Table": "gpusel._user_table",
    "evaluate": "gpusel._assess.evaluation",
    "load": "gpusel._selectors.loading",
    "mean_abs_shap": "gpusel._models.mean_abs_shap",
    "select_each": "gpusel._each.select",
    "stability": "gpusel._assess.stability",
}

# The class name of each selector, by its name for `--method`. `load` builds only these.
_METHODS = {
    "boruta": "Boruta",
    "boruta-shap": "BorutaShap",
    "conditional": "ConditionalFDR",
    "minimal": "MinimalSet",
    "powershap": "PowerShap",
    "shadow-fdr": "ShadowFDR",
}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "compat":
        return import_module("gpusel.compat")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gpusel' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
