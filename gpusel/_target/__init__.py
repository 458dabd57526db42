"""Reads the target, and holds one class for each kind of target.

A kind says how its target is read, which objective learns it, what its residuals are and how
predictions are scored. See `TargetKind` in `target.py`.
"""

from importlib import import_module
from typing import Any

CLASSIFICATION = "classification"
REGRESSION = "regression"
COUNT = "count"
SURVIVAL = "survival"
RANKING = "ranking"

# Each task's kind, as "module.Class". The kinds are loaded on first use, so that `gpusel --help`
# can list the tasks without waiting for NumPy and pandas.
TASKS = {
    CLASSIFICATION: "classes.Classes",
    REGRESSION: "quantities.Quantities",
    COUNT: "counts.Counts",
    SURVIVAL: "survival.Survival",
    RANKING: "ranking.Ranking",
}


def target_kind(task: str) -> Any:
    """Return the `TargetKind` of a task."""
    module_name, class_name = TASKS[task].split(".")
    module = import_module(f"{__name__}.{module_name}")
    return getattr(module, class_name)()
