"""MinimalSet's method: remove columns step by step, and keep the fewest that score as well."""

from dataclasses import dataclass
from typing import Any

from gpusel._findings import Rule
from gpusel._methods.base import Inputs, Method
from gpusel._methods.elimination import EliminationRule
from gpusel._models.own_learner import path_boosting
from gpusel._trial.folds import FoldTrials
from gpusel._trial.trials import Trials


@dataclass(frozen=True)
class MinimalMethod(Method):
    """The method of `MinimalSet`. Each of its trials fits and scores one set on one fold."""

    n_features: int | None = None
    max_features: int | None = None
    tolerance: float | str = "auto"
    scoring: Any = None
    importance: Any = "shap"

    trials_side_by_side = 5
    checkpoint_format = 2
    scores_the_model = True
    looks_ahead = True

    def start(self, inputs: Inputs) -> Rule:
        return EliminationRule(
            inputs,
            n_features=self.n_features,
            max_features=self.max_features,
            tolerance=self.tolerance,
        )

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        # The trees start from a linear fit only with SHAP, as other importances would not see it.
        return path_boosting(n_rows) | {"linear_start": self.importance == "shap"}

    def trials(self, **parts: Any) -> Trials:
        return FoldTrials(**parts, scoring=self.scoring)
