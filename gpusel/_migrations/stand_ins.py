"""Lets the pickles of `gpusel.compat`'s classes from releases up to 0.2.0 load.

Such a pickle holds its fitted selector under the name of a private subclass. The plain selector
takes the same attributes, so the stored name need only lead to it.

These pickles also name `gpusel.compat._classic.LabelledSplits` and `gpusel._plan.Outcome`, and a
pickled summary names `gpusel._display.summary.Summary`. All of these must stay importable.
"""

import sys


def provide_stored_names(*, boruta_shap: type, power_shap: type) -> None:
    """Make the stored names lead to `gpusel.BorutaShap` and `gpusel.PowerShap`.

    `gpusel.compat` calls this as it is imported, which `pickle` has done before it looks up a name
    inside that package. The classes are arguments because they lie in a higher layer.
    """
    vars(sys.modules["gpusel.compat._classic"])["ClassicBoruta"] = boruta_shap
    vars(sys.modules["gpusel.compat._powershap"])["_ClassicPowerShap"] = power_shap
