"""Stand-ins for BorutaShap, kxy's Boruta, PowerShap and BorutaPy: change only the import.

Each has its original's parameters, results and decision rule, and also takes `device`.
docs/guides/switching.md lists every deliberate difference.
"""

from gpusel._migrations.stand_ins import provide_stored_names as _provide_stored_names
from gpusel._selectors.boruta import BorutaShap as _BorutaShapSelector
from gpusel._selectors.powershap import PowerShap as _PowerShapSelector
from gpusel.compat._boruta_py import BorutaPy
from gpusel.compat._boruta_shap import BorutaShap, load_data
from gpusel.compat._kxy import Boruta
from gpusel.compat._powershap import PowerShap

__all__ = ["Boruta", "BorutaPy", "BorutaShap", "PowerShap", "load_data"]

_provide_stored_names(boruta_shap=_BorutaShapSelector, power_shap=_PowerShapSelector)
