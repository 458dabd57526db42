"""`gpusel.load`."""

import os
from pathlib import Path

from gpusel._selectors.base import Selector
from gpusel._selectors.boruta import Boruta, BorutaShap
from gpusel._selectors.minimal import MinimalSet
from gpusel._selectors.powershap import PowerShap
from gpusel._selectors.saving import read_selection
from gpusel._selectors.shadow_fdr import ShadowFDR

_KINDS = {kind.__name__: kind for kind in (Boruta, BorutaShap, MinimalSet, PowerShap, ShadowFDR)}


def load(path: str | os.PathLike[str]) -> Selector:
    """Read a fitted selector that `save` wrote. No code from the file is run.

    A damaged file, or one of a later version, raises ValueError.
    """
    return read_selection(Path(path), _KINDS)
