"""Tells which columns of a table really matter: Boruta, BorutaShap and PowerShap, on GPU or CPU.

Public are the names in `__all__` and `gpusel.compat`. Whatever starts with an underscore is not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusel._assess.evaluation import Evaluation as Evaluation
    from gpusel._assess.evaluation import evaluate as evaluate
    from gpusel._assess.stability import Stability as Stability
    from gpusel._assess.stability import stability as stability
    from gpusel._models.mean_abs_shap import mean_abs_shap as mean_abs_shap
    from gpusel._selectors.base import load as load
    from gpusel._selectors.boruta import Boruta as Boruta
    from gpusel._selectors.boruta import BorutaShap as BorutaShap
    from gpusel._selectors.conditional import ConditionalFDR as ConditionalFDR
    from gpusel._selectors.minimal import MinimalSet as MinimalSet
    from gpusel._selectors.powershap import PowerShap as PowerShap
    from gpusel._selectors.shadow_fdr import ShadowFDR as ShadowFDR
    from gpusel._user_table import Table as Table
    from gpusel._warnings import SelectionWarning as SelectionWarning

__version__ = "0.3.0"
# Each selector by its `--method`. Public names are loaded on first use, so that `gpusel --help`
# need not wait for scikit-learn and XGBoost.
_SELECTORS = {
    "boruta": "_selectors.boruta.Boruta",
    "boruta-shap": "_selectors.boruta.BorutaShap",
    "conditional": "_selectors.conditional.ConditionalFDR",
    "minimal": "_selectors.minimal.MinimalSet",
    "powershap": "_selectors.powershap.PowerShap",
    "shadow-fdr": "_selectors.shadow_fdr.ShadowFDR",
}
_OTHERS = (
    *("_assess.evaluation.Evaluation", "_assess.evaluation.evaluate"),
    *("_assess.stability.Stability", "_assess.stability.stability"),
    *("_models.mean_abs_shap.mean_abs_shap", "_selectors.base.load"),
    *("_user_table.Table", "_warnings.SelectionWarning"),
)
_HOMES = dict(each.rsplit(".", 1)[::-1] for each in (*_SELECTORS.values(), *_OTHERS))
_METHODS = {method: home.rpartition(".")[2] for method, home in _SELECTORS.items()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "compat":
        return import_module("gpusel.compat")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusel' has no attribute {name!r}")
    return getattr(import_module(f"gpusel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
