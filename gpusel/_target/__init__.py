"""One class for each kind of target: its reading, objective, residuals and score."""

from importlib import import_module
from typing import Any

# By task. They are loaded on first use, so that `gpusel --help` can list them at once.
TASKS = {
    "classification": "classes.Classes",
    "regression": "quantities.Quantities",
    "count": "counts.Counts",
    "survival": "survival.Survival",
    "ranking": "ranking.Ranking",
}
CLASSIFICATION, REGRESSION, COUNT, SURVIVAL, RANKING, *_ = TASKS


def target_kind(task: str) -> Any:
    module, name = TASKS[task].split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)()
